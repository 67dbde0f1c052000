//! A mock HTTP service that serves its OpenAPI description, and answers other requests from a queue.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use axum::response::{IntoResponse, Response};
use purser_harness::Server;

use crate::demo_home::{Agent, Demo};
use crate::mock::{API_KEY, Mock, Request, hang_up};

pub(crate) const DESCRIPTION: &str = include_str!("shop.yaml");

pub(crate) struct Service {
    pub(crate) mock: Mock,
    /// The queued responses. `None` closes the connection without one.
    answers: Arc<Mutex<VecDeque<Option<Response>>>>,
}

impl Service {
    pub(crate) fn start() -> Self {
        let answers = Arc::<Mutex<VecDeque<Option<Response>>>>::default();
        let queue = Arc::clone(&answers);
        let mock = Mock::start(move |request| {
            if request.uri.path() == "/docs/shop.yaml" {
                return DESCRIPTION.into_response();
            }
            let next = queue.lock().unwrap().pop_front();
            next.map_or_else(|| ().into_response(), |answer| answer.unwrap_or_else(hang_up))
        });
        Self { mock, answers }
    }

    pub(crate) fn description(&self) -> String {
        format!("{}/docs/shop.yaml", self.mock.url)
    }

    /// Starts a service, imports it as `shop` into a demo home that needs no approval, and serves that home.
    pub(crate) fn served(flags: &[&str]) -> (Self, Demo, Server, Agent) {
        let (service, demo) = (Self::start(), Demo::new());
        demo.permit_all();
        demo.add("shop", &[&["--openapi", &service.description()], flags].concat());
        demo.set_secret("acme/shop/api_key", API_KEY);
        service.mock.take();
        let (server, admin) = demo.serve_for_admin();
        (service, demo, server, admin)
    }

    /// Imports this service into a home under `name`, with the test's own description.
    pub(crate) fn add_to(&self, demo: &Demo, name: &str, description: &str, flags: &[&str]) {
        let file = demo.scratch_path(&format!("{name}.yaml"));
        std::fs::write(&file, description).unwrap();
        let base_url = format!("base_url={}", self.mock.url);
        let source = ["--openapi", file.to_str().unwrap(), "--set", base_url.as_str()];
        demo.add(name, &[&source[..], flags].concat());
    }

    /// Like [`Self::served`], but imports the service as `api` with this description.
    pub(crate) fn described_by(description: &str, flags: &[&str]) -> (Self, Demo, Server, Agent) {
        let (service, demo) = (Self::start(), Demo::new());
        demo.permit_all();
        service.add_to(&demo, "api", description, flags);
        let (server, admin) = demo.serve_for_admin();
        (service, demo, server, admin)
    }

    pub(crate) fn enqueue(&self, answer: impl IntoResponse) {
        self.answers.lock().unwrap().push_back(Some(answer.into_response()));
    }

    pub(crate) fn enqueue_hang_up(&self) {
        self.answers.lock().unwrap().push_back(None);
    }

    /// Takes the only request since the last take.
    #[track_caller]
    pub(crate) fn request(&self) -> Request {
        let [only] = self.mock.take().try_into().unwrap();
        only
    }
}
