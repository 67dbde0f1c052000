//! A console session over plain HTTP, without a browser.

use purser_harness::{Response, Server};

use crate::demo_home::Demo;
use crate::raw_http::{get, post};

pub(crate) struct Session<'a> {
    server: &'a Server,
    pub(crate) cookie: String,
    pub(crate) csrf: String,
}

/// Returns the text between `before` and `after`.
#[track_caller]
pub(crate) fn between<'a>(page: &'a str, before: &str, after: &str) -> &'a str {
    let (_, rest) = page.split_once(before).unwrap_or_else(|| panic!("no {before} in {page}"));
    rest.split_once(after).unwrap().0
}

/// Returns the ids of the runs that a page links to, in order.
pub(crate) fn linked_runs(page: &str) -> Vec<String> {
    let links = page.split(r#"href="/console/runs/"#).skip(1);
    links.filter_map(|link| link.split(['"', '?']).next()).map(str::to_owned).collect()
}

pub(crate) fn sign_in(server: &Server, token: &str) -> Response {
    post(server, "/console/sign-in", &[], format!("token={token}"))
}

impl<'a> Session<'a> {
    pub(crate) fn new(demo: &Demo, server: &'a Server, user: &str) -> Self {
        Self::with_token(server, &demo.operator_token(user))
    }

    pub(crate) fn with_token(server: &'a Server, token: &str) -> Self {
        let cookie = between(sign_in(server, token).header("set-cookie"), "", ";").to_owned();
        Self::with_cookie(server, cookie)
    }

    /// Uses an existing cookie, and takes the CSRF token from a page that it opens.
    pub(crate) fn with_cookie(server: &'a Server, cookie: String) -> Self {
        let mut session = Self { server, cookie, csrf: String::new() };
        session.csrf = between(&session.page(""), r#"name="csrf" value=""#, "\"").into();
        session
    }

    pub(crate) fn get(&self, path: &str) -> Response {
        get(self.server, &format!("/console{path}"), &[("cookie", &self.cookie)])
    }

    #[track_caller]
    pub(crate) fn page(&self, path: &str) -> String {
        let response = self.get(path);
        assert_eq!(response.status, 200, "{}", response.text());
        response.text()
    }

    /// Sends a form as the console's own page would.
    pub(crate) fn submit(&self, path: &str, form: &str) -> Response {
        self.post(path, &[], &format!("csrf={}&{form}", self.csrf))
    }

    pub(crate) fn post(&self, path: &str, headers: &[(&str, &str)], form: &str) -> Response {
        let headers = [&[("cookie", self.cookie.as_str())], headers].concat();
        post(self.server, &format!("/console{path}"), &headers, form.into())
    }
}
