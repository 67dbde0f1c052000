//! Reads the TOML file of `policy test`. Each case is one call, with its circumstances and the decision that
//! policy should make.

use std::collections::BTreeSet;
use std::path::Path;

use purser_core::boundary::{Facts, Money, Target};
use purser_core::run::{Channel, History};
use purser_core::token::Groups;
use purser_engine::Decision;
use purser_files::parse_toml;
use serde::Deserialize;
use serde_json::Value;

use crate::disk;
use crate::error::{ConfigError, Result, require};

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Cases {
    #[serde(default, rename = "case", alias = "cases")]
    pub(super) cases: Vec<Case>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Case {
    pub(super) name: Option<String>,
    /// The caller, as `TENANT/USER`.
    pub(super) user: String,
    /// The caller's groups, if the caller comes from an identity provider.
    pub(super) groups: Option<Groups>,
    pub(super) capability: String,
    #[serde(alias = "arguments")]
    pub(super) args: Option<Value>,
    #[serde(default)]
    history: CaseHistory,
    amount: Option<CaseAmount>,
    target: Option<CaseTarget>,
    /// The destinations that the connector would report, besides those in the arguments.
    #[serde(default)]
    destinations: Vec<String>,
    /// The entries that take the place of the tenant's list of known destinations.
    pub(super) known_destinations: Option<Vec<String>>,
    pub(super) approvals: Option<Approvals>,
    /// How the approvals arrive. By default, that is with an operator token.
    pub(super) channel: Option<Channel>,
    #[serde(default)]
    pub(super) repeat: bool,
    pub(super) expect: Decision,
    /// The `@id` of a rule that must be among those that decide.
    pub(super) rule: Option<String>,
}

#[derive(Debug, Deserialize)]
#[serde(untagged, expecting = "approvals is a number, or a list of approvers as \"TENANT/USER\"")]
pub(super) enum Approvals {
    /// This many approvers, who have no role.
    Count(u8),
    Users(BTreeSet<String>),
}

// The journal's types ignore unknown keys, so a case has its own, which refuse a misspelt one.

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct CaseHistory {
    tainted: bool,
    declined: bool,
    done_before: bool,
    target_total: i64,
    user_total: i64,
    destinations_known: Option<bool>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
struct CaseAmount {
    minor_units: i64,
    currency: String,
    exponent: u8,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
struct CaseTarget {
    entity: String,
    id: String,
}

impl Cases {
    pub fn read(path: &Path) -> Result<Self> {
        let (file, _) = parse_toml::<Self>(&disk::read_text(path)?)
            .map_err(|cause| ConfigError::Toml { path: path.into(), cause })?;
        require!(!file.cases.is_empty(), ConfigError::NoCases(path.into()));
        Ok(file)
    }
}

impl Case {
    pub(super) fn history(&self) -> History {
        let CaseHistory {
            tainted,
            declined,
            done_before,
            target_total,
            user_total,
            destinations_known,
        } = self.history;
        History {
            target_total,
            user_total,
            declined,
            done_before,
            tainted,
            destinations_known,
            follows_sibling: false,
        }
    }

    /// Returns what the case says that the connector's `prepare` (its preview of a write) would report.
    pub(super) fn facts(&self) -> Facts {
        let amount = self.amount.as_ref().map(|amount| Money {
            minor_units: amount.minor_units,
            currency: amount.currency.clone(),
            exponent: amount.exponent,
        });
        let target = self
            .target
            .as_ref()
            .map(|target| Target { entity: target.entity.clone(), id: target.id.clone() });
        Facts { amount, target, ..Facts::default() }.with_destinations(&self.destinations)
    }
}
