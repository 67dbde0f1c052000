//! No client can hold a connection forever, or keep other clients out.

use std::io::{ErrorKind, Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use purser_harness::Server;
use serde_json::json;

use crate::demo_home::{Demo, wait_for_log};

const HALF_HEADERS: &str = "POST /mcp HTTP/1.1\r\nHost: localhost\r\n";

fn connection_with(server: &Server, sent: &str) -> TcpStream {
    let mut stream = TcpStream::connect(server.address).unwrap();
    stream.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
    stream.write_all(sent.as_bytes()).unwrap();
    stream
}

#[track_caller]
fn assert_closed(mut stream: TcpStream) {
    if let Err(error) = stream.read_to_end(&mut Vec::new()) {
        assert_eq!(error.kind(), ErrorKind::ConnectionReset);
    }
}

#[test]
fn unfinished_headers_and_bodies_are_timed_out_and_a_connection_in_use_is_not() {
    let (_demo, server) = Demo::served(&[]);
    let health = "GET /healthz HTTP/1.1\r\nHost: localhost\r\n";
    let mut in_use = connection_with(&server, &format!("{health}\r\n"));
    let half_body = "POST /console/sign-in HTTP/1.1\r\nHost: localhost\r\nContent-Length: 99\r\n\
                     Content-Type: application/x-www-form-urlencoded\r\n\r\ntoken=";
    for stalled in ["", HALF_HEADERS, half_body].map(|sent| connection_with(&server, sent)) {
        assert_closed(stalled);
    }
    write!(in_use, "{health}Connection: close\r\n\r\n").unwrap();
    assert_eq!(std::io::read_to_string(in_use).unwrap().matches("200 OK").count(), 2);
}

#[test]
fn at_the_limit_the_oldest_connection_is_closed_and_none_delays_a_shutdown() {
    let (demo, mut server) = Demo::served_with_config("[limits]\nconnections = 4");
    let mut stalled = Vec::from_iter((0..8).map(|_| connection_with(&server, HALF_HEADERS)));
    demo.admin(&server).assert_status("crm.deals.list", &json!({}), "done");
    wait_for_log(&server, "raise limits.connections");
    stalled.drain(..4).for_each(assert_closed);
    assert!(server.stop().unwrap().success());
}

#[cfg(target_os = "linux")]
#[test]
fn a_server_on_stdio_raises_its_limit_on_open_files() {
    let demo = Demo::new();
    let mut command = demo.under_ulimit("-S -n 256", &["serve", "--stdio"]);
    command.env("PURSER_TOKEN", demo.mcp_token("acme/sales"));
    let mut child = command.stdin(std::process::Stdio::piped()).spawn().unwrap();
    purser_harness::until("the limit is raised", || {
        let program = std::fs::read_to_string(format!("/proc/{}/comm", child.id()))?;
        let limits = std::fs::read_to_string(format!("/proc/{}/limits", child.id()))?;
        let line = limits.lines().find(|line| line.starts_with("Max open files")).unwrap();
        let words = Vec::from_iter(line.split_whitespace());
        Ok((program.trim() == "purser" && words[3] == words[4]).then_some(()))
    })
    .unwrap();
    child.kill().unwrap();
    child.wait().unwrap();
}
