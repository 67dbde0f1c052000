//! A parsed rule, with a name and a location that a person can find.

use std::sync::Arc;

use cedar_policy::{ActionConstraint, EntityUid, Policy};
use miette::Diagnostic;
use purser_core::manifest::Risk;
use purser_core::{Digest, TenantId};
use serde_json::Value;

use crate::mentions::Mention;

/// One `.cedar` file.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Source {
    pub name: String,
    /// Absent if its rules are for every tenant.
    pub tenant: Option<TenantId>,
    pub text: String,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, thiserror::Error)]
#[error("{file}{}: {message}", line.map(|line| format!(":{line}")).unwrap_or_default())]
pub struct PolicyFault {
    pub file: String,
    pub line: Option<usize>,
    pub message: String,
}

#[derive(Debug)]
pub(crate) struct Rule {
    pub(crate) policy: Policy,
    pub(crate) source: Arc<Source>,
    /// Where in its source it begins.
    pub(crate) offset: usize,
    pub(crate) actions: ActionConstraint,
    /// In Cedar's JSON form, or null if it has none.
    pub(crate) conditions: Value,
    /// What its conditions read of the context.
    pub(crate) mentions: Vec<Mention>,
    /// Its conditions read the action.
    pub(crate) reads_action: bool,
    /// Of its text.
    pub(crate) digest: Digest,
}

impl Source {
    fn line(&self, offset: usize) -> Option<usize> {
        self.text.get(..offset).map(|before| before.matches('\n').count() + 1)
    }

    pub(crate) fn fault(&self, offset: Option<usize>, message: String) -> PolicyFault {
        PolicyFault { file: self.name.clone(), line: offset.and_then(|it| self.line(it)), message }
    }

    pub(crate) fn diagnose(&self, error: &dyn Diagnostic) -> PolicyFault {
        let label = error.labels().and_then(|mut labels| labels.next());
        let remarks = label.iter().filter_map(|label| label.label().map(str::to_owned));
        let remarks = remarks.chain(error.help().map(|help| help.to_string()));
        let message = std::iter::once(error.to_string()).chain(remarks).collect::<Vec<_>>();
        let offset = label.as_ref().map(miette::LabeledSpan::offset);
        self.fault(
            offset,
            purser_core::text::fault_at(
                &self.text,
                offset.unwrap_or(self.text.len()),
                &message.join("; "),
            )
            .1,
        )
    }
}

impl Rule {
    pub(crate) fn name(&self) -> &str {
        self.policy.id().as_ref()
    }

    /// `FILE:LINE`.
    pub(crate) fn location(&self) -> String {
        format!("{}:{}", self.source.name, self.source.line(self.offset).unwrap_or(1))
    }

    /// A fault at the first place in the rule that has `word`.
    pub(crate) fn fault(&self, word: &str, message: String) -> PolicyFault {
        let within = self.source.text[self.offset..].find(word).unwrap_or(0);
        self.source.fault(Some(self.offset + within), message)
    }

    pub(crate) fn reads(&self, field: &str) -> bool {
        self.mentions.iter().any(|it| it.path.first().is_none_or(|first| first == field))
    }

    pub(crate) fn reads_money(&self) -> bool {
        self.reads("amount") || self.reads("totals")
    }

    /// Whether its scope takes in a capability. If not, it can neither apply nor fail.
    pub(crate) fn admits(&self, capability: &str, risk: Risk) -> bool {
        let is = |action: &EntityUid, name: &str| action.id().unescaped() == name;
        match &self.actions {
            ActionConstraint::Any => true,
            ActionConstraint::Eq(only) => is(only, capability),
            ActionConstraint::In(listed) => {
                listed.iter().any(|it| is(it, capability) || is(it, risk.as_str()))
            }
        }
    }

    /// The ids of the entities of one type that it names.
    pub(crate) fn named(&self, kind: &str) -> Vec<String> {
        let literals = self.policy.entity_literals().into_iter();
        let of_kind = literals.filter(|it| it.type_name().to_string() == kind);
        of_kind.map(|it| it.id().unescaped().to_owned()).collect()
    }
}
