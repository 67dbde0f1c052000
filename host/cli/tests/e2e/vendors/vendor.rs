//! Serves an in-memory model of a vendor's API over HTTP, and injects network faults on request.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard};

use axum::http::{Method, StatusCode};
use axum::response::{IntoResponse, Response};
use purser_harness::Server;
use serde_json::Value;

use crate::demo_home::{Agent, Demo, array};
use crate::mock::{Mock, Request, hang_up};

#[derive(Clone)]
pub(crate) struct Answer {
    pub(crate) status: u16,
    pub(crate) headers: Vec<(&'static str, String)>,
    pub(crate) body: Value,
}

pub(crate) fn answer(status: u16, body: Value) -> Answer {
    Answer { status, headers: Vec::new(), body }
}

impl Answer {
    pub(crate) fn with(mut self, name: &'static str, value: impl ToString) -> Self {
        self.headers.push((name, value.to_string()));
        self
    }
}

impl IntoResponse for Answer {
    fn into_response(self) -> Response {
        let mut response =
            (StatusCode::from_u16(self.status).unwrap(), axum::Json(self.body)).into_response();
        for (name, value) in self.headers {
            response.headers_mut().insert(name, value.parse().unwrap());
        }
        response
    }
}

/// A fault to inject into one write.
pub(crate) enum Fault {
    /// The request never reaches the model, and gets no response.
    Lost,
    CommitThenDrop,
    /// The request never reaches the model, and gets this response.
    Instead(Answer),
}

pub(crate) trait Model: Default + Send + 'static {
    const BUNDLED: &str;
    /// The name of the demo connector that this vendor's connector replaces.
    const NAME: &str;
    const SECRETS: &[&str];

    fn answer(&mut self, request: &Request, path: &[&str]) -> Answer;
}

#[derive(Default)]
struct State<M> {
    model: Mutex<M>,
    faults: Mutex<VecDeque<Fault>>,
    /// Responses to give to the next reads, in place of the model's.
    read_overrides: Mutex<VecDeque<Answer>>,
}

pub(crate) struct Vendor<M> {
    pub(crate) mock: Mock,
    state: Arc<State<M>>,
}

impl<M: Model> Vendor<M> {
    pub(crate) fn start() -> Self {
        let state = Arc::<State<M>>::default();
        let shared = Arc::clone(&state);
        let mock = Mock::start(move |request| {
            let path = Vec::from_iter(request.uri.path().split('/').skip(1));
            let fault = match (&request.method, path[0]) {
                (_, "oauth") => None,
                (&Method::GET, _) => {
                    shared.read_overrides.lock().unwrap().pop_front().map(Fault::Instead)
                }
                _ => shared.faults.lock().unwrap().pop_front(),
            };
            let model = || shared.model.lock().unwrap().answer(request, &path);
            match fault {
                None => model().into_response(),
                Some(Fault::Instead(answer)) => answer.into_response(),
                Some(Fault::Lost) => hang_up(),
                Some(Fault::CommitThenDrop) => (model(), hang_up()).1,
            }
        });
        Self { mock, state }
    }

    pub(crate) fn model(&self) -> MutexGuard<'_, M> {
        self.state.model.lock().unwrap()
    }

    pub(crate) fn on_writes(&self, faults: impl IntoIterator<Item = Fault>) {
        self.state.faults.lock().unwrap().extend(faults);
    }

    pub(crate) fn on_read(&self, answer: Answer) {
        self.state.read_overrides.lock().unwrap().push_back(answer);
    }

    /// Takes the writes received since the last take.
    pub(crate) fn writes(&self) -> Vec<Request> {
        let is_write =
            |sent: &Request| sent.method != Method::GET && !sent.uri.path().starts_with("/oauth");
        self.mock.take().into_iter().filter(is_write).collect()
    }

    /// Installs `source` in place of acme's own connector, under the demo's policy.
    pub(crate) fn install(&self, demo: &Demo, source: &str) {
        demo.add(M::NAME, &[source, "--set", &format!("base_url={}", self.mock.url)]);
        for secret in M::SECRETS {
            demo.set_secret(&format!("acme/{}/{secret}", M::NAME), &format!("test-{secret}"));
        }
    }

    pub(crate) fn served() -> (Self, Demo, Server, Agent) {
        let (vendor, demo) = (Self::start(), Demo::new());
        vendor.install(&demo, M::BUNDLED);
        let (server, admin) = demo.serve_for_admin();
        (vendor, demo, server, admin)
    }

    pub(crate) fn passes_connector_test() {
        let (vendor, demo) = (Self::start(), Demo::new());
        demo.purser(&["connector", "check", M::BUNDLED]);
        let base_url = format!("base_url={}", vendor.mock.url);
        let report = demo.purser(&["connector", "test", M::BUNDLED, "--set", &base_url, "--json"]);
        let report: Vec<Value> = serde_json::from_str(&report).unwrap();
        assert!(report.iter().all(|entry| entry["result"] == "ok"), "{report:#?}");
        // Every lost response was recovered, through the idempotency key or by reconciling.
        let dropped =
            report.iter().filter(|it| it["effects"] == 1 && it["fault"] == "commit_then_drop");
        assert_eq!(dropped.map(|it| it["status"] == "done").reduce(|a, b| a && b), Some(true));
    }
}

/// Returns the ids on every page of a list.
pub(crate) fn all_pages(
    agent: &mut Agent,
    capability: &str,
    mut args: Value,
    list: &str,
) -> Vec<Value> {
    let mut ids = Vec::new();
    loop {
        let page = agent.result(capability, &args);
        ids.extend(array(&page[list]).iter().map(|item| item["id"].clone()));
        args["cursor"] = page["next_cursor"].clone();
        if args["cursor"].is_null() {
            return ids;
        }
    }
}
