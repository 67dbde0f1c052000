//! `discover`, with and without the embedding model. The model is real, and is downloaded from a mock hub.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use axum::response::{IntoResponse, Redirect};
use purser_harness::until;
use serde_json::{Value, json};

use crate::demo_home::{
    Agent, Demo, REFUND, array, assert_refused, text, wait_for_log, wait_until,
};
use crate::mock::Mock;

/// A query that has no word in common with any capability.
const PARAPHRASE: &str = "remuneration";

fn model() -> PathBuf {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../.tools/model");
    assert!(folder.exists(), "{} is missing; `make test` installs it", folder.display());
    folder
}

fn discover(agent: &mut Agent, query: &str) -> Value {
    agent.call("discover", &json!({ "query": query }))
}

fn names(reply: &Value) -> Vec<&str> {
    array(&reply["capabilities"]).iter().map(|entry| text(&entry["name"])).collect()
}

fn discover_in_mode(search: &str, agent: &mut Agent, query: &str) -> Value {
    let reply = || Ok(Some(discover(agent, query)).filter(|reply| reply["search"] == search));
    until(&format!("search is {search}"), reply).unwrap()
}

#[test]
fn a_query_finds_each_of_its_tasks_and_their_lookups_within_the_callers_scopes() {
    let (demo, server, mut finance) = Demo::served_as("acme/finance");
    for query in ["Refund this customer's last payment", "reimburse"] {
        let found = discover(&mut finance, query);
        let chain = [REFUND, "billing.payments.list", "crm.accounts.search"];
        assert!(chain.iter().all(|name| names(&found).contains(name)), "{:?}", names(&found));
        assert!(found["capabilities"][0]["detail"].is_null() && found["next"].is_null(), "{found}");
    }
    let named = discover(&mut finance, REFUND);
    assert!(names(&named) == [REFUND] && named["capabilities"][0]["detail"].is_object());
    assert_eq!(named["acting_for"], "acme/finance");
    let first =
        finance.call("discover", &json!({"query": "Refund Acme's last payment", "limit": 1}));
    assert_eq!(names(&first), [REFUND]);
    let asked = discover(&mut finance, "Which payments of this customer were refunded?");
    assert!(names(&asked).contains(&"billing.payments.list") && !names(&asked).contains(&REFUND));
    let unrelated = discover(&mut finance, "book a flight for the customer");
    assert!(text(&unrelated["next"]).starts_with("Nothing fits well"), "{unrelated}");

    let paged = discover(&mut finance, "billing.mrr_changes");
    let start = "billing.mrr_changes(month: string /* The month, as YYYY-MM */) -> page of {id,";
    assert!(text(&paged["capabilities"][0]["signature"]).starts_with(start), "{paged}");
    assert!(text(&paged["paging"]).contains("limit?: integer 1..50 = 20, cursor?: string"));

    let found =
        discover(&mut finance, "List the overdue invoices that are past due, then payroll.");
    assert!(names(&found)[..3].contains(&"people.payroll.by_department"), "{:?}", names(&found));

    let four = "Refund Acme's last payment. Reply to their ticket. Mark their deal lost. File a P1 issue for the outage.";
    let found = discover(&mut demo.admin(&server), four);
    let writes =
        [REFUND, "support.ticket.reply", "crm.deal.update_stage", "engineering.issue.create"];
    assert!(writes.iter().all(|name| names(&found).contains(name)), "{:?}", names(&found));

    let token = demo.purser(&["token", "issue", "acme/finance", "--scope", "billing.refund"]);
    let mut narrow = Agent::new(&server, token.trim());
    assert_eq!(names(&discover(&mut narrow, "Refund this customer's last payment")), [REFUND]);
    let nothing = discover(&mut narrow, "payroll");
    assert!(
        names(&nothing).is_empty() && text(&nothing["next"]).ends_with("can use: billing."),
        "{nothing}"
    );
}

#[test]
fn a_capability_that_policy_always_denies_is_hidden_until_the_rule_is_removed() {
    const PAYROLL: &str = "people.payroll.by_department";
    let demo = Demo::new();
    let rule = format!(
        r#"forbid (principal in Role::"finance", action == Action::"{PAYROLL}", resource);"#
    );
    demo.write("policies/payroll.cedar", &rule);
    let server = demo.serve(&[]).unwrap();
    let static_server = demo.serve(&["--surface", "static"]).unwrap();
    let is_found = |agent: &mut Agent| names(&discover(agent, PAYROLL)).contains(&PAYROLL);
    let is_listed = |user| {
        demo.agent(&static_server, user).list_tools(None).to_string().contains("people__payroll")
    };
    let mut finance = demo.agent(&server, "acme/finance");
    assert!(is_found(&mut demo.admin(&server)) && is_listed("acme/admin"));
    assert!(!is_found(&mut finance) && !is_listed("acme/finance"));

    demo.write("policies/payroll.cedar", "");
    wait_until("it is found", || is_found(&mut finance));
}

#[test]
fn model_pull_turns_a_running_server_hybrid_and_a_bad_download_changes_nothing() {
    let is_corrupt = Arc::new(AtomicBool::new(true));
    let corrupts = Arc::clone(&is_corrupt);
    let hub = Mock::start(move |request| {
        let (folder, file) = request.uri.path().rsplit_once('/').unwrap();
        if folder != "/store" {
            return Redirect::temporary(&format!("/store/{file}")).into_response();
        }
        let mut bytes = std::fs::read(model().join(file)).unwrap();
        bytes[500] ^= u8::from(file == "tokenizer.json" && corrupts.load(Ordering::Relaxed));
        bytes.into_response()
    });
    let (demo, server) = Demo::served(&[]);
    let pull = || {
        demo.output_of(demo.command(None, &["model", "pull"]).env("HF_ENDPOINT", &hub.url)).unwrap()
    };
    let mut finance = demo.agent(&server, "acme/finance");
    let config = || demo.read("purser.toml");
    let before = config();

    assert_refused(&pull(), "tokenizer.json: the download is not the file");
    assert_eq!(config(), before);
    assert!(names(&discover_in_mode("lexical", &mut finance, PARAPHRASE)).is_empty());

    is_corrupt.store(false, Ordering::Relaxed);
    pull().success().unwrap();
    let found = discover_in_mode("hybrid", &mut finance, PARAPHRASE);
    assert!(names(&found)[..3].contains(&"people.payroll.by_department"), "{:?}", names(&found));
    let of_sales = discover(&mut demo.agent(&server, "acme/sales"), PARAPHRASE);
    assert!(!of_sales.to_string().contains("payroll"), "{of_sales}");
    assert!(text(&discover(&mut finance, "giraffe origami")["next"]).contains("billing, crm"));

    // A second pull neither downloads the files nor computes the vectors again.
    let vectors = demo.root().join("data/vectors").read_dir().unwrap().next().unwrap().unwrap();
    let size = vectors.metadata().unwrap().len();
    hub.take();
    pull().success().unwrap();
    assert!(hub.take().is_empty() && vectors.metadata().unwrap().len() == size);
}

#[test]
fn a_broken_model_folder_is_reported_and_search_is_lexical_until_it_is_fixed() {
    let demo = Demo::new();
    let copy = |file: &str| {
        demo.write_bytes(&format!("mine/{file}"), &std::fs::read(model().join(file)).unwrap())
    };
    copy("config.json");
    copy("tokenizer.json");
    demo.write("mine/model.safetensors", "half a file");
    demo.configure("[search]\nmodel = \"mine\"");
    let server = demo.serve(&[]).unwrap();
    wait_for_log(&server, "mine/model.safetensors cannot be used");
    let mut finance = demo.agent(&server, "acme/finance");
    assert_eq!(names(&discover_in_mode("lexical", &mut finance, "refund a payment"))[0], REFUND);

    copy("model.safetensors");
    assert_eq!(names(&discover_in_mode("hybrid", &mut finance, "refund a payment"))[0], REFUND);
    let printed = demo.run(Some(&demo.mcp_token("acme/finance")), &["discover", PARAPHRASE]);
    assert!(printed.unwrap().success().unwrap().contains("people.payroll"));
    demo.edit("purser.toml", "model = \"mine\"", "");
    discover_in_mode("lexical", &mut finance, "refund a payment");
}
