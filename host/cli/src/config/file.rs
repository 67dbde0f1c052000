//! The shape of purser.toml. An unknown key is an error, so that a misspelt limit is not ignored.

use std::collections::BTreeMap;
use std::num::NonZeroU16;
use std::time::Duration;

use axum::http::Uri;
use jiff::{Span, SpanRelativeTo};
use purser_core::authority::Role;
use purser_core::{ConnectorName, RoleName, TenantId, UserId};
use purser_sandbox::Grant;
use serde::Deserialize;

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Config {
    pub(crate) server: Server,
    pub(crate) limits: Limits,
    pub(crate) approvals: Approvals,
    pub(crate) journal: Journal,
    pub(crate) roles: BTreeMap<RoleName, Role>,
    pub(crate) tenants: BTreeMap<TenantId, Tenant>,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Server {
    pub(crate) listen: Option<String>,
    pub(crate) public_url: Option<Url>,
    pub(crate) allowed_hosts: Vec<String>,
    pub(crate) allowed_origins: Vec<Url>,
}

#[derive(Debug, Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Limits {
    pub(crate) call_time: Period,
    pub(crate) memory_mib: NonZeroU16,
    pub(crate) result_kib: NonZeroU16,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            call_time: Period(Duration::from_secs(10)),
            memory_mib: const { NonZeroU16::new(128).unwrap() },
            result_kib: const { NonZeroU16::new(1_024).unwrap() },
        }
    }
}

#[derive(Debug, Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Approvals {
    pub(crate) lifetime: Period,
}

impl Default for Approvals {
    fn default() -> Self {
        Self { lifetime: Period(Duration::from_hours(24)) }
    }
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Journal {
    pub(crate) retention: Option<Period>,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Tenant {
    pub(crate) users: BTreeMap<UserId, User>,
    pub(crate) connectors: BTreeMap<ConnectorName, Grant>,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct User {
    pub(crate) roles: Vec<RoleName>,
}

#[derive(Debug, Clone, Copy, Deserialize)]
#[serde(try_from = "String")]
pub(crate) struct Period(pub(crate) Duration);

impl TryFrom<String> for Period {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        parse_duration(&text).map(Self)
    }
}

pub(crate) fn parse_duration(text: &str) -> Result<Duration, String> {
    let exact =
        text.parse::<Span>().and_then(|span| span.to_duration(SpanRelativeTo::days_are_24_hours()));
    let positive =
        exact.ok().and_then(|exact| Duration::try_from(exact).ok()).filter(|it| !it.is_zero());
    positive.ok_or_else(|| {
        format!("{text:?} is not a duration above zero; write one like 30s, 15m, 24h or 7d")
    })
}

#[derive(Debug, Clone, Deserialize)]
#[serde(try_from = "String")]
pub(crate) struct Url(pub(crate) Uri);

impl TryFrom<String> for Url {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let url = text
            .parse::<Uri>()
            .ok()
            .filter(|url| matches!(url.scheme_str(), Some("http" | "https")));
        url.map(Self)
            .ok_or_else(|| format!("{text:?} is not a URL; write one like https://purser.example"))
    }
}
