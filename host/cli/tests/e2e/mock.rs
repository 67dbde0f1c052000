//! An HTTP server on loopback that plays a vendor or a webhook's receiver.

use std::sync::{Arc, Mutex};

use axum::http::{HeaderMap, Method, Uri};
use axum::response::{IntoResponse, Response};
use purser_harness::{Server, until};
use serde_json::{Value, json};

use crate::demo_home::{Agent, Demo, RUNTIME};

#[derive(Debug, Clone)]
pub(crate) struct Seen {
    pub(crate) method: Method,
    pub(crate) uri: Uri,
    pub(crate) headers: HeaderMap,
    pub(crate) body: String,
}

impl Seen {
    pub(crate) fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", |value| value.to_str().unwrap())
    }
}

pub(crate) struct Mock {
    pub(crate) url: String,
    seen: Arc<Mutex<Vec<Seen>>>,
}

/// As an answer: the connection closes, with none.
pub(crate) fn hang_up() -> Response {
    std::panic::resume_unwind(Box::new(()))
}

impl Mock {
    pub(crate) fn start<R: IntoResponse>(
        answer: impl Fn(&Seen) -> R + Send + Sync + 'static,
    ) -> Self {
        let (seen, answer) = (Arc::<Mutex<Vec<_>>>::default(), Arc::new(answer));
        let record = Arc::clone(&seen);
        let receive = move |method, uri, headers, body| async move {
            let request = Seen { method, uri, headers, body };
            record.lock().unwrap().push(request.clone());
            tokio::task::block_in_place(|| answer(&request).into_response())
        };
        let listener = RUNTIME.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        RUNTIME.spawn(axum::serve(listener, axum::Router::new().fallback(receive)).into_future());
        Self { url, seen }
    }

    /// The requests since the last time.
    pub(crate) fn take(&self) -> Vec<Seen> {
        std::mem::take(&mut self.seen.lock().unwrap())
    }

    /// Waits for the oldest request that has not been taken.
    pub(crate) fn next(&self) -> Seen {
        let first = || {
            Some(self.seen.lock().unwrap())
                .filter(|seen| !seen.is_empty())
                .map(|mut it| it.remove(0))
        };
        until("a request comes", || Ok(first())).unwrap()
    }
}

pub(crate) const API_KEY: &str = "sk_test/4f9a+1c";

impl Demo {
    /// A demo home in which acme has the fixture that sends any request, as `shop`.
    pub(crate) fn with_shop(base_url: &str) -> Self {
        let demo = Self::new();
        demo.place("connectors/shop.wasm", purser_bundle::fixtures::CALLER);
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

    pub(crate) fn set_secret(&self, place: &str, value: &str) {
        self.run_with_input(&["secret", "set", place], value).unwrap().success().unwrap();
    }

    pub(crate) fn admin(&self, server: &Server) -> Agent {
        self.agent(server, "acme/admin")
    }
}

pub(crate) fn order(method: &str, url: &str, vice: Option<&str>) -> Value {
    json!({"method": method, "url": url, "vice": vice})
}
