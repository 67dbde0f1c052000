//! The signed-in user's session, and the helpers for its CSRF token.

use std::sync::Arc;

use axum::Extension;
use maud::{Markup, html};
use purser_core::Digest;
use purser_core::authority::Right;
use purser_engine::Operator;
use serde_json::json;

use crate::base_url::BaseUrl;
use crate::binding;

pub(crate) const COOKIE: &str = "purser_session";

pub(crate) struct Session {
    pub(crate) operator: Operator,
    pub(crate) base: BaseUrl,
    pub(crate) csrf: String,
}

pub(crate) type CurrentSession = Extension<Arc<Session>>;

impl Session {
    pub(crate) fn may(&self, right: Right) -> bool {
        self.operator.authority().has_right(right)
    }

    /// Returns the hidden field that every POST form must have.
    pub(crate) fn csrf(&self) -> Markup {
        html! { input type="hidden" name="csrf" value=(self.csrf); }
    }

    /// Returns a hidden field with the browser key, a second secret that travels in the URL and binds the
    /// session to one browser. A GET form must have it, because the form's fields replace the URL's query.
    pub(crate) fn browser_key(&self) -> Markup {
        html! {
            @if let Some(key) = &self.base.browser_key {
                input type="hidden" name=(binding::PARAMETER) value=(key.reveal());
            }
        }
    }
}

/// Derives a value for one purpose from `secret`. The value cannot be guessed without the secret,
/// and does not reveal it.
pub(crate) fn derive(secret: &str, purpose: &str) -> String {
    Digest::of_json(json!([purpose, secret])).to_string()
}

/// Compares two secrets by their digests, so that the time taken reveals nothing about either.
pub(crate) fn secrets_match(given: Option<&str>, expected: &str) -> bool {
    given.is_some_and(|given| {
        Digest::of_bytes(given.as_bytes()) == Digest::of_bytes(expected.as_bytes())
    })
}
