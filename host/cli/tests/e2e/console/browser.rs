//! Drives headless Chromium, which must be on PATH, through clients/browser.mjs.

use purser_harness::Server;
use serde_json::{Value, json};

use crate::demo_home::{Demo, text};
use crate::external::{JsonProcess, installed, script};

pub(crate) struct Browser(JsonProcess);

pub(crate) fn console_url(server: &Server, path: &str) -> String {
    format!("http://{}/console{path}", server.address)
}

impl Browser {
    pub(crate) fn start(has_script: bool) -> Self {
        let path = std::env::var_os("PATH").unwrap();
        let chromium =
            std::env::split_paths(&path).map(|dir| dir.join("chromium")).find(|file| file.exists());
        let chromium = chromium.expect("chromium is not on PATH; `make test` installs it");
        Self(JsonProcess::start(
            installed("bin/node")
                .arg(script("browser.mjs"))
                .arg(chromium)
                .arg(has_script.to_string()),
        ))
    }

    /// Starts a browser, signs in as `user`, and waits for the inbox.
    pub(crate) fn signed_in(demo: &Demo, server: &Server, user: &str) -> Self {
        let mut browser = Self::start(true);
        browser.open(&console_url(server, ""));
        browser.sign_in(&demo.operator_token(user));
        browser.see("h1", "Inbox");
        browser
    }

    #[track_caller]
    pub(crate) fn command(&mut self, command: Value) -> Value {
        let mut answer = self.0.ask(&command);
        assert!(answer["error"].is_null(), "{command}: {}", text(&answer["error"]));
        answer["value"].take()
    }

    #[track_caller]
    pub(crate) fn open(&mut self, url: &str) {
        assert_eq!(self.command(json!(["open", url])), 200, "{url}");
    }

    #[track_caller]
    pub(crate) fn click(&mut self, selector: &str) {
        self.command(json!(["click", selector]));
    }

    #[track_caller]
    pub(crate) fn fill(&mut self, selector: &str, value: &str) {
        self.command(json!(["fill", selector, value]));
    }

    pub(crate) fn count(&mut self, selector: &str) -> Value {
        self.command(json!(["count", selector]))
    }

    /// Waits until an element that matches `selector` contains `wanted`, and returns all of its text.
    #[track_caller]
    pub(crate) fn see(&mut self, selector: &str, wanted: &str) -> String {
        text(&self.command(json!(["see", selector, wanted]))).to_owned()
    }

    pub(crate) fn sign_in(&mut self, token: &str) {
        self.fill("#token", token);
        self.click("button:has-text('Sign in')");
    }

    /// Checks that no script has failed or been blocked, and that nothing was loaded from another origin.
    #[track_caller]
    pub(crate) fn assert_no_problems(&mut self) {
        assert_eq!(self.command(json!(["problems"])), json!([]));
    }
}
