//! An HTTP server on loopback that plays a vendor or a webhook's receiver.

use std::collections::BTreeMap;
use std::io::Write;
use std::net::TcpStream;
use std::sync::{Arc, Mutex};

use axum::http::{HeaderMap, Method, Uri};
use axum::response::{IntoResponse, Response};
use purser_harness::{Output, Server};
use serde_json::{Value, json};

use crate::demo_home::{Agent, Demo, RUNTIME, wait_until};

#[derive(Debug, Clone)]
pub(crate) struct Request {
    pub(crate) method: Method,
    pub(crate) uri: Uri,
    pub(crate) headers: HeaderMap,
    pub(crate) body: String,
}

impl Request {
    pub(crate) fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", |value| value.to_str().unwrap())
    }

    /// Returns the value of a query parameter.
    pub(crate) fn query(&self, name: &str) -> Option<String> {
        parse_form(self.uri.query().unwrap_or_default()).remove(name)
    }

    /// Parses the body, or returns null if it is not JSON.
    pub(crate) fn json(&self) -> Value {
        serde_json::from_str(&self.body).unwrap_or_default()
    }

    /// Sends this request to another server, and returns the status and the body.
    pub(crate) fn send_to(&self, server: &Server) -> (u16, String) {
        let mut stream = TcpStream::connect(server.address).unwrap();
        let own = self.headers.iter().filter(|(name, _)| *name != "content-length");
        let own: String =
            own.map(|(name, value)| format!("{name}: {}\r\n", value.to_str().unwrap())).collect();
        let Self { method, uri, body, .. } = self;
        write!(
            stream,
            "{method} {uri} HTTP/1.0\r\n{own}content-length: {}\r\n\r\n{body}",
            body.len()
        )
        .unwrap();
        let response = std::io::read_to_string(stream).unwrap();
        (response[9..12].parse().unwrap(), response.split_once("\r\n\r\n").unwrap().1.into())
    }
}

/// Parses a query string or a URL-encoded form.
pub(crate) fn parse_form(text: &str) -> BTreeMap<String, String> {
    url::form_urlencoded::parse(text.as_bytes()).into_owned().collect()
}

pub(crate) struct Mock {
    pub(crate) url: String,
    requests: Arc<Mutex<Vec<Request>>>,
}

/// When called in a mock's handler, closes the connection without a response.
pub(crate) fn hang_up() -> Response {
    std::panic::resume_unwind(Box::new(()))
}

impl Mock {
    pub(crate) fn start<R: IntoResponse>(
        answer: impl Fn(&Request) -> R + Send + Sync + 'static,
    ) -> Self {
        let (requests, answer) = (Arc::<Mutex<Vec<_>>>::default(), Arc::new(answer));
        let record = Arc::clone(&requests);
        let receive = move |method, uri, headers, body| async move {
            let request = Request { method, uri, headers, body };
            record.lock().unwrap().push(request.clone());
            tokio::task::block_in_place(|| answer(&request).into_response())
        };
        let listener = RUNTIME.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        RUNTIME.spawn(axum::serve(listener, axum::Router::new().fallback(receive)).into_future());
        Self { url, requests }
    }

    /// Takes the requests received since the last take.
    pub(crate) fn take(&self) -> Vec<Request> {
        std::mem::take(&mut self.requests.lock().unwrap())
    }

    /// Waits for the oldest request that has not been taken.
    pub(crate) fn next(&self) -> Request {
        wait_until("a request comes", || !self.requests.lock().unwrap().is_empty());
        self.requests.lock().unwrap().remove(0)
    }
}

pub(crate) const API_KEY: &str = "sk_test/4f9a+1c";

impl Demo {
    /// Returns a demo home in which acme has fixtures/caller, which sends any HTTP request, as `shop`.
    pub(crate) fn with_shop(base_url: &str) -> Self {
        let demo = Self::new();
        demo.write_bytes("connectors/shop.wasm", purser_bundle::fixtures::CALLER);
        demo.purser(&[
            "connector",
            "grant",
            "shop",
            "--tenant",
            "acme",
            "--set",
            &format!("base_url={base_url}"),
        ]);
        demo.set_secret("acme/shop/api_key", API_KEY);
        demo
    }

    /// Runs `connector add --yes` in acme, and returns its output.
    pub(crate) fn add(&self, name: &str, rest: &[&str]) -> String {
        self.try_add(name, rest).success().unwrap()
    }

    pub(crate) fn try_add(&self, name: &str, rest: &[&str]) -> Output {
        self.run(None, &[&["connector", "add", name, "--tenant", "acme", "--yes"], rest].concat())
            .unwrap()
    }

    /// Replaces the demo's policy with one that needs no approval.
    pub(crate) fn permit_all(&self) {
        self.write("policies/demo.cedar", "permit (principal, action, resource);");
    }

    pub(crate) fn set_secret(&self, name: &str, value: &str) {
        self.run_with_input(&["secret", "set", name], value).unwrap().success().unwrap();
    }

    pub(crate) fn admin(&self, server: &Server) -> Agent {
        self.agent(server, "acme/admin")
    }
}

/// Returns the arguments of `shop.fetch` or `shop.send`. `vice` names a way for the connector to misbehave.
pub(crate) fn http_args(method: &str, url: &str, vice: Option<&str>) -> Value {
    json!({"method": method, "url": url, "vice": vice})
}
