//! The line for one capability (operation) in a connector's grant in purser.toml. It pins what policy and
//! deduplication rely on, so that a new version cannot weaken that without an operator: the risk, whether
//! a write is keyed (takes an idempotency key), and its effect fields (those that identify a duplicate).
//! An operator can also add `amount`, `target`, `destinations`, `hide`, `error_when` and `paging`
//! to any line.

use std::collections::BTreeSet;

use purser_core::ConnectorName;
use purser_core::catalog::{Capability, DeclarationError};
use purser_core::manifest::{Declaration, Effect, Keyed, Risk};
use purser_core::mapping::{
    AmountMapping, ErrorCondition, PagingMapping, ResultFilter, TargetMapping,
};
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Pin {
    pub risk: Risk,
    pub scopes: BTreeSet<String>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub keyed: bool,
    /// Absent if the upstream never forgets an idempotency key.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub key_lifetime_secs: Option<u64>,
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub effect: BTreeSet<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub window_secs: Option<u64>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub idempotent: bool,
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub untrusted: BTreeSet<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub looks_up: Option<String>,
    /// An empty list is an operator's word that the write is internal.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub destinations: Option<BTreeSet<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub amount: Option<AmountMapping>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub target: Option<TargetMapping>,
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub hide: BTreeSet<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error_when: Option<ErrorCondition>,
    /// An operator's replacement for the declared `paging`, which is itself not pinned.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub paging: Option<Box<PagingMapping>>,
}

impl Pin {
    pub fn of(declared: &Declaration) -> Self {
        Self {
            risk: declared.risk,
            scopes: declared.scopes.iter().cloned().collect(),
            keyed: declared.keyed.is_some(),
            key_lifetime_secs: declared.keyed.and_then(|Keyed { lifetime_secs }| lifetime_secs),
            effect: declared.effect.iter().flat_map(|effect| effect.fields.clone()).collect(),
            window_secs: declared.effect.as_ref().and_then(|effect| effect.window_secs),
            idempotent: declared.idempotent,
            untrusted: declared.untrusted.iter().cloned().collect(),
            looks_up: declared.looks_up.clone(),
            destinations: (!declared.destinations.is_empty())
                .then(|| declared.destinations.iter().cloned().collect()),
            amount: declared.amount.clone(),
            target: declared.target.clone(),
            hide: declared.hide.iter().cloned().collect(),
            error_when: declared.error_when.clone(),
            paging: None,
        }
    }

    /// Adds the `amount`, `target`, `destinations`, `hide`, `error_when` and `paging` that `line` has and this
    /// lacks. So they hold for every version of a connector, until an operator removes them from the line.
    pub fn with_additions_of(self, line: &Self) -> Self {
        Self {
            destinations: match (self.destinations, &line.destinations) {
                (Some(own), Some(added)) => Some(&own | added),
                (own, added) => own.or_else(|| added.clone()),
            },
            amount: self.amount.or_else(|| line.amount.clone()),
            target: self.target.or_else(|| line.target.clone()),
            hide: &self.hide | &line.hide,
            error_when: self.error_when.or_else(|| line.error_when.clone()),
            paging: self.paging.or_else(|| line.paging.clone()),
            ..self
        }
    }

    /// Validates the capability that `declared` becomes with this pin's values.
    pub fn capability(
        &self,
        connector: &ConnectorName,
        declared: &Declaration,
    ) -> Result<Capability, DeclarationError> {
        Capability::new(connector, self.applied_to(declared))
    }

    pub(crate) fn into_filter(self) -> ResultFilter {
        ResultFilter { hide: Vec::from_iter(self.hide), error_when: self.error_when }
    }

    /// Returns `declared` with this pin's values in place of its own.
    fn applied_to(&self, declared: &Declaration) -> Declaration {
        let listed = |set: &BTreeSet<String>| Vec::from_iter(set.iter().cloned());
        let effect = Effect { fields: listed(&self.effect), window_secs: self.window_secs };
        Declaration {
            risk: self.risk,
            scopes: listed(&self.scopes),
            keyed: self.keyed.then_some(Keyed { lifetime_secs: self.key_lifetime_secs }),
            effect: (!self.effect.is_empty()).then_some(effect),
            idempotent: self.idempotent,
            untrusted: listed(&self.untrusted),
            looks_up: self.looks_up.clone(),
            destinations: self.destinations.iter().flatten().cloned().collect(),
            amount: self.amount.clone(),
            target: self.target.clone(),
            hide: listed(&self.hide),
            error_when: self.error_when.clone(),
            paging: self.paging.clone().or_else(|| declared.paging.clone()),
            ..declared.clone()
        }
    }

    /// Lists each way in which `new` is weaker than this, as a phrase to follow the capability's name.
    pub(crate) fn weakenings(&self, new: &Self) -> Vec<String> {
        let mut changes = Vec::new();
        // The risks above `write` are not ranked, since a policy about one does not cover another.
        if new.risk != self.risk && !(self.risk == Risk::Write && new.risk.is_write()) {
            changes.push(format!("changes its risk from {} to {}", self.risk, new.risk));
        }
        changes.extend(
            self.scopes.difference(&new.scopes).map(|scope| format!("drops the scope {scope}")),
        );
        let lifetime = |pin: &Self| pin.key_lifetime_secs.unwrap_or(u64::MAX);
        if new.keyed && !self.keyed {
            changes.push("newly claims to be keyed".into());
        } else if new.keyed && lifetime(new) > lifetime(self) {
            changes.push("claims that its key lasts longer".into());
        }
        if new.idempotent && !self.idempotent {
            changes.push("newly claims to be idempotent".into());
        }
        if !self.effect.is_empty() {
            // An added field makes fewer writes duplicates. Any change gives new deduplication keys, so
            // the earlier writes are forgotten.
            changes.extend(
                self.effect
                    .difference(&new.effect)
                    .map(|field| format!("drops the effect field {field}")),
            );
            changes.extend(
                new.effect
                    .difference(&self.effect)
                    .map(|field| format!("adds the effect field {field}")),
            );
            let window = |pin: &Self| pin.window_secs.unwrap_or(Effect::DEFAULT_WINDOW_SECS);
            changes.extend(
                (window(new) < window(self)).then(|| "shortens its duplicate window".into()),
            );
        }
        let unmarked =
            self.untrusted.difference(&new.untrusted).filter(|_| !new.untrusted.contains(""));
        changes.extend(
            unmarked.map(|field| format!("no longer marks {field:?} as untrusted content")),
        );
        let dropped = self.looks_up.iter().filter(|_| new.looks_up.is_none());
        changes.extend(dropped.map(|entity| format!("no longer says that it looks up {entity}")));
        // What a version leaves out of these is still supplied by the line. Only a conflict needs an operator.
        let conflicts = [
            ("amount", conflict(self.amount.as_ref(), new.amount.as_ref())),
            ("target", conflict(self.target.as_ref(), new.target.as_ref())),
            ("error_when", conflict(self.error_when.as_ref(), new.error_when.as_ref())),
        ];
        let conflicts = conflicts.into_iter().filter(|(_, is_conflict)| *is_conflict);
        changes.extend(conflicts.map(|(key, _)| format!("declares another {key} than its line")));
        changes
    }
}

fn conflict<T: PartialEq>(old: Option<&T>, new: Option<&T>) -> bool {
    old.zip(new).is_some_and(|(old, new)| old != new)
}
