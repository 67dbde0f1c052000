//! A component tries each forbidden request against loopback mocks, and the host stops it.

use std::sync::Arc;

use axum::http::StatusCode;
use axum::response::IntoResponse;
use purser_harness::Server;
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio_rustls::TlsAcceptor;

use crate::demo_home::{Demo, RUNTIME, ending};
use crate::mock::{API_KEY, Mock, hang_up, order};

#[test]
fn nothing_goes_to_an_origin_that_is_not_granted_directly_or_by_a_redirect() {
    let other = Mock::start(|_| "other");
    let location = other.url.clone();
    let vendor =
        Mock::start(move |_| (StatusCode::TEMPORARY_REDIRECT, [("location", location.clone())]));
    let demo = Demo::with_shop(&vendor.url);
    let server = demo.serve(&[]).unwrap();
    let mut admin = demo.admin(&server);
    let (granted, elsewhere) = (&vendor.url["http://".len()..], &other.url["http://".len()..]);
    for url in [
        other.url.clone(),
        vendor.url.replace("http:", "https:"),
        vendor.url.replace("127.0.0.1", "localhost"),
        format!("http://{granted}@{elsewhere}/"),
    ] {
        let reply = admin.run("shop.send", &order("POST", &url, None));
        assert!(
            matches!(ending(&reply), ("failed", "origin_not_granted" | "request_refused")),
            "{url}: {reply}"
        );
    }
    assert!(vendor.take().is_empty());
    assert_eq!(
        admin.run("shop.fetch", &order("GET", "/", None))["steps"][0]["result"]["status"],
        307
    );
    assert_eq!(
        ending(&admin.run("shop.fetch", &order("GET", "/", Some("follow_redirect")))).1,
        "origin_not_granted"
    );
    assert!(other.take().is_empty());
    assert!(
        demo.purser(&["connector", "logs", "shop"])
            .contains(&format!("{} is not in its grant", other.url))
    );

    // Even where the second origin is granted, the first one's credential stays behind.
    demo.configure(&format!(
        "[tenants.acme.connectors.shop.origins.{:?}]\nprivate = true",
        other.url
    ))
    .unwrap();
    let server = demo.serve(&[]).unwrap();
    demo.admin(&server).run("shop.fetch", &order("GET", "/", Some("follow_redirect")));
    assert_eq!(vendor.next().header("authorization"), format!("Bearer {API_KEY}"));
    assert_eq!(other.next().header("authorization"), "");
}

#[test]
fn a_read_may_only_get_or_post_to_a_listed_path() {
    let vendor = Mock::start(|_| "ok");
    let demo = Demo::with_shop(&vendor.url);
    let server = demo.serve(&[]).unwrap();
    let mut admin = demo.admin(&server);
    for (method, url) in [
        ("POST", "/orders"),
        ("DELETE", "/search/a"),
        ("PUT", "/search/a"),
        ("get", "/orders"),
        ("POST", "/search/a/b"),
        ("POST", "/search/.."),
        ("POST", "/search/%2e%2e"),
        ("POST", "/search/..%2forders"),
    ] {
        assert_eq!(
            ending(&admin.run("shop.fetch", &order(method, url, None))),
            ("failed", "read_only"),
            "{method} {url}"
        );
    }
    let disguised =
        json!({"method": "GET", "url": "/orders", "headers": {"X-HTTP-Method-Override": "DELETE"}});
    assert_eq!(ending(&admin.run("shop.fetch", &disguised)).1, "read_only");
    assert_eq!(ending(&admin.run("shop.send", &order("TRACE", "/", None))).1, "method_denied");
    let misnamed = json!({"method": "GET", "url": "/", "headers": {"Host": "other.example"}});
    assert_eq!(admin.run("shop.fetch", &misnamed)["status"], "failed");
    assert!(vendor.take().is_empty());

    for (method, url) in [("GET", "/orders?a=1"), ("HEAD", "/"), ("POST", "/search/a")] {
        assert_eq!(
            admin.run("shop.fetch", &order(method, url, None))["status"],
            "done",
            "{method}"
        );
        assert_eq!(vendor.next().uri, url);
    }
}

#[test]
fn a_private_address_needs_leave() {
    let vendor = Mock::start(|_| "ok");
    let demo = Demo::with_shop(&vendor.url);
    demo.edit("purser.toml", ", private = true", "");
    let server = demo.serve(&[]).unwrap();
    assert_eq!(
        ending(&demo.admin(&server).run("shop.send", &order("POST", "/", None))),
        ("failed", "private_address")
    );
    assert!(vendor.take().is_empty());
}

#[test]
fn the_host_knows_whether_a_write_has_left() {
    let vendor = Mock::start(|seen| match seen.uri.path() {
        "/drop" => hang_up(),
        "/refuse" => StatusCode::BAD_REQUEST.into_response(),
        _ => "ok".into_response(),
    });
    let demo = Demo::with_shop(&vendor.url);
    let server = demo.serve(&[]).unwrap();
    let mut admin = demo.admin(&server);
    for (method, path, vice, status, requests) in [
        ("POST", "/", Some("trap_before"), "failed", 0),
        ("GET", "/", Some("trap_after"), "failed", 1),
        ("POST", "/", Some("trap_after"), "uncertain", 1),
        ("POST", "/search/a", Some("trap_after"), "uncertain", 1),
        ("POST", "/drop", None, "uncertain", 1),
        ("POST", "/drop", Some("deny"), "uncertain", 1),
        ("POST", "/refuse", Some("deny"), "failed", 1),
    ] {
        let reply = admin.run("shop.send", &order(method, path, vice));
        assert_eq!(
            (ending(&reply).0, vendor.take().len()),
            (status, requests),
            "{path} {vice:?}: {reply}"
        );
    }
}

#[test]
fn requests_are_capped_in_time_size_and_number() {
    let vendor = Mock::start(|seen| match seen.uri.path() {
        "/large" => vec![b'x'; 17 << 20],
        "/slow" => (std::thread::sleep(std::time::Duration::from_secs(20)), Vec::new()).1,
        _ => Vec::new(),
    });
    let demo = Demo::with_shop(&vendor.url);
    demo.configure("[limits]\ncall_time = \"8s\"").unwrap();
    let server = demo.serve(&[]).unwrap();
    let mut admin = demo.admin(&server);
    let long_host = format!("http://{}example/", "a.".repeat(300));
    for (capability, order, expected, requests) in [
        ("shop.fetch", order("GET", "/large", None), ("failed", "response_too_large"), 1),
        ("shop.fetch", order("GET", "/", Some("flood")), ("failed", "too_many_requests"), 100),
        ("shop.send", order("POST", "/", Some("send_much")), ("failed", "request_refused"), 0),
        ("shop.send", order(&"X".repeat(33), "/", None), ("failed", "request_refused"), 0),
        ("shop.send", order("POST", &long_host, None), ("failed", "request_refused"), 0),
        ("shop.send", order("POST", "/slow", None), ("uncertain", "outcome_unknown"), 1),
    ] {
        assert_eq!(
            (ending(&admin.run(capability, &order)), vendor.take().len()),
            (expected, requests)
        );
    }
}

fn serve_with_variable(demo: &Demo, name: &str, value: impl AsRef<std::ffi::OsStr>) -> Server {
    let mut command = demo.command(None, &["serve", "--listen", "127.0.0.1:0"]);
    command.env(name, value);
    let server = Server::start(command).unwrap();
    server.wait_until_ready().unwrap();
    server
}

#[test]
fn tls_trusts_the_systems_roots_and_a_write_that_cannot_connect_has_not_left() {
    #[allow(deprecated)]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let [own, other] =
        [(); 2].map(|()| rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap());
    let config = rustls::ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .unwrap();
    let key = own.signing_key.serialize_der().try_into().unwrap();
    let acceptor = TlsAcceptor::from(Arc::new(
        config.with_no_client_auth().with_single_cert(vec![own.cert.der().clone()], key).unwrap(),
    ));
    let listener = RUNTIME.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
    let demo = Demo::with_shop(&format!("https://{}", listener.local_addr().unwrap()));
    RUNTIME.spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            if let Ok(mut stream) = acceptor.accept(stream).await
                && stream.read(&mut [0; 4_096]).await.is_ok()
            {
                stream
                    .write_all(b"HTTP/1.1 204 No Content\r\nConnection: close\r\n\r\n")
                    .await
                    .ok();
                stream.shutdown().await.ok();
            }
        }
    });
    for (root, expected) in [(other, ("failed", "vendor_unreachable")), (own, ("done", ""))] {
        std::fs::write(demo.scratch_path("roots.pem"), root.cert.pem()).unwrap();
        let server = serve_with_variable(&demo, "SSL_CERT_FILE", demo.scratch_path("roots.pem"));
        assert_eq!(
            ending(&demo.admin(&server).run("shop.send", &order("POST", "/", None))),
            expected
        );
    }
}

#[test]
fn a_proxy_in_the_environment_is_used() {
    let (proxy, demo) = (Mock::start(|_| "ok"), Demo::with_shop("http://vendor.invalid"));
    // With this, the host does not even look the name up.
    demo.purser(&["connector", "grant", "shop", "--allow-private"]);
    let server = serve_with_variable(&demo, "HTTP_PROXY", &proxy.url);
    assert_eq!(demo.admin(&server).run("shop.fetch", &order("GET", "/a", None))["status"], "done");
    assert_eq!(proxy.next().uri, "http://vendor.invalid/a");
}
