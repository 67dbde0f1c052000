//! Tests what a replica checks when it starts: its keys, its configuration and its database connection.

use std::fs;

use purser_harness::{Postgres, Signal};
use serde_json::Value;

use super::{replicate, serve};
use crate::demo_home::{Agent, Demo, REFUND, assert_refused, wait_for_log, wait_until};

const SERVE: [&str; 3] = ["serve", "--listen", "127.0.0.1:0"];

#[test]
fn a_replica_with_another_key_or_none_does_not_start() {
    let one = Demo::new();
    let (_postgres, two) = replicate(&one);
    for key in ["data/keys/journal.key", "data/keys/secrets.key"] {
        two.write(key, &"ab".repeat(32));
        two.assert_refuses(&SERVE, "a copy of the same data/keys");
        fs::remove_file(two.root().join(key)).unwrap();
        two.assert_refuses(&SERVE, "a copy of the same data/keys");
        fs::copy(one.root().join(key), two.root().join(key)).unwrap();
    }
    two.serve(&[]).unwrap();
}

#[test]
fn replicas_and_doctor_report_a_configuration_difference_but_ignore_comments() {
    let one = Demo::new();
    let (_postgres, two) = replicate(&one);
    two.configure("# The second machine.\n[server]\nlisten = \"127.0.0.1:9\"");
    let [first, mut second] = serve([&one, &two]);
    let running = || {
        serde_json::from_str::<Vec<Value>>(&one.purser(&["database", "replicas", "--json"]))
            .unwrap()
    };
    wait_until("both are registered", || running().len() == 2);
    assert!(!one.purser(&["doctor"]).contains("differs"));

    two.configure("[limits]\nmemory_mib = 64");
    for server in [&first, &second] {
        wait_for_log(server, "differs from this one in its configuration;");
    }
    assert!(one.purser(&["doctor"]).contains(&format!("/{} differs", second.pid())));
    second.stop().unwrap();
    assert_eq!(running().len(), 1);
}

#[test]
fn a_new_home_takes_its_database_from_the_variable_and_never_falls_back_to_a_file() {
    let (postgres, home) = (Postgres::start().unwrap(), Demo::empty());
    let with = |url: &str, args: &[&str]| {
        home.output_of(home.command(None, args).env("PURSER_DATABASE_URL", url)).unwrap()
    };
    for args in [
        &["init"][..],
        &["tenant", "add", "t"],
        &["user", "set", "t/u", "--roles", "admin"],
        &["token", "issue", "t/u"],
    ] {
        with(&postgres.url(), args).success().unwrap();
    }
    assert_eq!(postgres.sql("SELECT count(*) FROM tokens").unwrap(), "1");
    home.assert_refuses(&["pause"], "set PURSER_DATABASE_URL");
    assert!(!home.root().join("data/journal.db").exists());

    // A connector is tried out in a scratch home, away from the real journal.
    with(&postgres.url(), &["connector", "check", "people"]).success().unwrap();
    assert_eq!(postgres.sql("SELECT count(*) FROM components").unwrap(), "0");
    for (url, cause) in [
        (postgres.url().replace("a%20secret", "hunter2"), "password authentication failed"),
        ("mysql://u:hunter2@localhost/d".into(), "PURSER_DATABASE_URL is wrong"),
    ] {
        let refused = with(&url, &["token", "list"]);
        assert_refused(&refused, cause);
        assert!(!refused.stderr.contains("hunter2"));
    }
}

#[test]
fn an_empty_database_is_never_taken_for_the_journal() {
    let (one, empty) = (Demo::new(), Postgres::start().unwrap());
    let (postgres, two) = replicate(&one);
    for home in [&one, &two] {
        home.edit("purser.toml", &postgres.url(), &empty.url());
        home.assert_refuses(&SERVE, "holds no journal");
    }
    assert_eq!(
        empty.sql("SELECT count(*) FROM pg_tables WHERE schemaname = 'public'").unwrap(),
        "0"
    );
}

#[test]
fn a_syntax_error_in_the_configuration_does_not_block_the_kill_switch() {
    let demo = Demo::new();
    let (_postgres, other) = replicate(&demo);
    demo.configure("[oops");
    demo.purser(&["pause"]);
    other.purser(&["database", "claim", "acme", "billing"]);
    let server = other.serve(&[]).unwrap();
    let mut agent = Agent::new(&server, &other.mcp_token("acme/finance"));
    agent.assert_status(REFUND, &other.refund_args(100), "pending");
}

#[test]
fn tls_is_verified_and_never_silently_downgraded() {
    let (mut postgres, demo) = (Postgres::start().unwrap(), Demo::new());
    let url = postgres.url();
    demo.output_of(demo.command(None, &["database", "move"]).env("PURSER_DATABASE_URL", &url))
        .unwrap()
        .success()
        .unwrap();
    let list = |query: &str| {
        demo.output_of(
            demo.command(None, &["token", "list"])
                .env("PURSER_DATABASE_URL", format!("{url}?{query}")),
        )
        .unwrap()
    };
    let [own, other] =
        [(); 2].map(|()| rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap());
    demo.write("own.pem", &own.cert.pem());
    demo.write("other.pem", &other.cert.pem());
    assert_refused(&list("sslrootcert=own.pem"), "does not support TLS");
    list("sslmode=prefer").success().unwrap();

    postgres.write_file("server.crt", &own.cert.pem()).unwrap();
    postgres.write_file("server.key", &own.signing_key.serialize_pem()).unwrap();
    postgres.write_file("postgresql.auto.conf", "ssl = on").unwrap();
    postgres.write_file("pg_hba.conf", "hostssl all all 127.0.0.1/32 scram-sha-256").unwrap();
    postgres.stop(Signal::INT).and_then(|()| postgres.launch()).unwrap();
    assert_refused(&list("sslmode=disable"), "no encryption");
    assert_refused(&list("sslmode=require"), "certificate");
    assert_refused(&list("sslmode=verify-full&sslrootcert=other.pem"), "certificate");
    list("sslmode=verify-full&sslrootcert=own.pem").success().unwrap();
    list("sslmode=prefer").success().unwrap();

    // `verify-ca` checks the issuer, and not the name.
    let misnamed = rcgen::generate_simple_self_signed(["db.example".to_owned()]).unwrap();
    demo.write("misnamed.pem", &misnamed.cert.pem());
    postgres.write_file("server.crt", &misnamed.cert.pem()).unwrap();
    postgres.write_file("server.key", &misnamed.signing_key.serialize_pem()).unwrap();
    postgres.stop(Signal::INT).and_then(|()| postgres.launch()).unwrap();
    assert_refused(&list("sslmode=verify-full&sslrootcert=misnamed.pem"), "certificate");
    assert_refused(&list("sslmode=verify-ca&sslrootcert=other.pem"), "certificate");
    list("sslmode=verify-ca&sslrootcert=misnamed.pem").success().unwrap();
}
