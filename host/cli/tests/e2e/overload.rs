//! Load shedding, when there are more concurrent requests than the limits allow.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::sync::{Arc, OnceLock};

use purser_harness::{HttpError, until};
use serde_json::json;

use crate::demo_home::{Agent, Demo};
use crate::mock::{Mock, http_args};

#[test]
fn a_tenant_at_its_limit_is_refused_at_once_and_holds_up_no_other() {
    let gate = Arc::new(OnceLock::new());
    let opened = Arc::clone(&gate);
    let vendor = Mock::start(move |_| (opened.wait(), "{}").1);
    let demo = Demo::with_shop(&vendor.url);
    demo.permit_all();
    demo.configure("[limits]\nconcurrent_requests_per_tenant = 1\ncall_time = \"5m\"");
    let server = demo.serve(&[]).unwrap();
    let (mut agent, search) = (demo.admin(&server), json!({"query": "accounts"}));

    // The call returns, but its run still holds the tenant's only permit.
    let slow = agent.call(
        "execute",
        &json!({"capability": "shop.send", "args": http_args("POST", "/orders", None)}),
    );
    assert_eq!(slow["status"], "running");
    let refused = agent
        .try_call(
            "execute",
            &json!({"capability": crate::demo_home::REFUND, "args": demo.refund_args(100)}),
        )
        .unwrap_err();
    let refused = refused.downcast::<HttpError>().unwrap().0;
    assert_eq!((refused.status, refused.header("retry-after")), (503, "1"));
    assert!(
        refused.text().contains("overloaded")
            && server.log().contains("limits.concurrent_requests_per_tenant")
    );
    Agent::new(&server, &demo.mcp_token("globex/sales")).try_call("discover", &search).unwrap();

    gate.set(()).unwrap();
    until("its permit is free", || Ok(agent.try_call("discover", &search).ok())).unwrap();
    assert_eq!(demo.refunds(), [0; 0]);
}

#[test]
fn a_request_whose_body_never_arrives_releases_its_permit() {
    let demo = Demo::new();
    demo.configure("[limits]\nconcurrent_requests = 1");
    let (server, token) = (demo.serve(&[]).unwrap(), demo.mcp_token("acme/sales"));
    let (mut stalled, mut status) = (TcpStream::connect(server.address).unwrap(), [0; 12]);
    write!(stalled, "POST /mcp HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {token}\r\nContent-Length: 9\r\n\r\n{{").unwrap();
    stalled.read_exact(&mut status).unwrap();
    assert_eq!(&status, b"HTTP/1.1 408");
    Agent::new(&server, &token).try_call("discover", &json!({"query": "accounts"})).unwrap();
}
