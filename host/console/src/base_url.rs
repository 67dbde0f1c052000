//! The URL at which browsers reach the console, and the links and cookies that are built from it.

use std::fmt::Display;
use std::time::Duration;

use axum::http::header::{COOKIE, SET_COOKIE};
use axum::http::{HeaderMap, HeaderName};
use axum::response::Redirect;
use cookie::{Cookie, SameSite};
use purser_engine::Engine;
use url::Url;

use crate::binding::{self, BrowserKey};

#[derive(Clone)]
pub(crate) struct BaseUrl {
    /// Such as `https://purser.example`.
    pub(crate) origin: String,
    /// The console's path at that origin. A reverse proxy may add a prefix before `/console`.
    path: String,
    /// The second secret of a signed-in browser, which every link and form must carry.
    pub(crate) browser_key: Option<BrowserKey>,
}

impl BaseUrl {
    pub(crate) fn new(engine: &Engine) -> Self {
        let url = engine.public_url().and_then(|text| Url::parse(&text).ok());
        let prefix = url.as_ref().map_or("", |url| url.path().trim_end_matches('/'));
        Self {
            path: format!("{prefix}/console"),
            origin: url.map(|url| url.origin().ascii_serialization()).unwrap_or_default(),
            browser_key: None,
        }
    }

    pub(crate) fn url_without_key(&self, path: impl Display) -> String {
        format!("{}{path}", self.path)
    }

    pub(crate) fn url(&self, path: impl Display) -> String {
        let url = self.url_without_key(path);
        let Some(key) = &self.browser_key else { return url };
        let (page, fragment) = url.split_at(url.find('#').unwrap_or(url.len()));
        let separator = if page.contains('?') { '&' } else { '?' };
        format!("{page}{separator}{}={}{fragment}", binding::PARAMETER, key.reveal())
    }

    pub(crate) fn redirect(&self, path: impl Display) -> Redirect {
        Redirect::to(&self.url(path))
    }

    /// Returns a cookie's full name, its path, and whether it is `Secure`.
    ///
    /// Over HTTPS the name gets the `__Host-` prefix, so that no other host of the domain can set
    /// the cookie. That prefix requires the path `/`. Over HTTP, the console's own path keeps the
    /// cookie from most other servers on the machine.
    fn cookie_attributes(&self, name: &str) -> (String, &str, bool) {
        if self.origin.starts_with("https:") {
            (format!("__Host-{name}"), "/", true)
        } else {
            (name.to_owned(), &self.path, false)
        }
    }

    /// Returns a `Set-Cookie` header. The cookie is `SameSite=Lax`, so that someone who follows a
    /// link from a chat message is still signed in.
    pub(crate) fn set_cookie(
        &self,
        name: &str,
        value: &str,
        max_age: Duration,
    ) -> (HeaderName, String) {
        let (name, path, is_secure) = self.cookie_attributes(name);
        let cookie = Cookie::build((name, value))
            .path(path)
            .http_only(true)
            .secure(is_secure)
            .same_site(SameSite::Lax)
            .max_age(max_age.try_into().unwrap_or_default());
        (SET_COOKIE, cookie.to_string())
    }

    pub(crate) fn clear_cookie(&self, name: &str) -> (HeaderName, String) {
        self.set_cookie(name, "", Duration::ZERO)
    }

    pub(crate) fn cookie(&self, headers: &HeaderMap, name: &str) -> Option<String> {
        let mut cookies = self.cookies(headers, name).into_iter();
        cookies.find(|(found, _)| found == name).map(|(_, value)| value)
    }

    /// Returns the name and value of each cookie whose name starts with `prefix`, oldest first.
    pub(crate) fn cookies(&self, headers: &HeaderMap, prefix: &str) -> Vec<(String, String)> {
        let full_prefix = self.cookie_attributes(prefix).0;
        // Another program's cookie on this host need not be ASCII.
        let lines = headers
            .get_all(COOKIE)
            .into_iter()
            .map(|value| String::from_utf8_lossy(value.as_bytes()));
        let cookies = lines.flat_map(Cookie::split_parse).flatten();
        Vec::from_iter(cookies.filter_map(|cookie| {
            let rest = cookie.name().strip_prefix(full_prefix.as_str())?;
            Some((format!("{prefix}{rest}"), cookie.value().to_owned()))
        }))
    }
}
