//! A parsed Cedar policy rule, with its name and its location for error messages.

use std::sync::Arc;

use cedar_policy::{ActionConstraint, EntityUid, Policy};
use miette::Diagnostic;
use purser_core::manifest::Risk;
use purser_core::{Digest, TenantId};
use serde_json::Value;

use crate::context_reads::ContextRead;

const DECIMAL_HINT: &str = "; compare a decimal as in `.greaterThan(decimal(\"33.5\"))`, with one to \
    four places in the rule; an argument may have more";

/// A `.cedar` file.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct PolicyFile {
    pub name: String,
    /// The tenant that the rules are for. `None` means every tenant.
    pub tenant: Option<TenantId>,
    pub text: String,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, thiserror::Error)]
#[error("{file}{}: {message}", line.map(|line| format!(":{line}")).unwrap_or_default())]
pub struct PolicyError {
    pub file: String,
    pub line: Option<usize>,
    pub message: String,
}

#[derive(Debug)]
pub(crate) struct Rule {
    pub(crate) policy: Policy,
    pub(crate) source: Arc<PolicyFile>,
    /// The byte offset at which the rule begins in its source.
    pub(crate) offset: usize,
    pub(crate) actions: ActionConstraint,
    /// The `when` and `unless` clauses in Cedar's JSON form, or null if the rule has no such form.
    pub(crate) conditions: Value,
    /// The parts of Cedar's `context` that the conditions read.
    pub(crate) context_reads: Vec<ContextRead>,
    /// True if the conditions read `action`.
    pub(crate) reads_action: bool,
    /// The digest of the rule's text.
    pub(crate) digest: Digest,
}

impl PolicyFile {
    fn line(&self, offset: usize) -> Option<usize> {
        self.text.get(..offset).map(|before| before.matches('\n').count() + 1)
    }

    pub(crate) fn error_at(&self, offset: Option<usize>, message: String) -> PolicyError {
        PolicyError {
            file: self.name.clone(),
            line: offset.and_then(|offset| self.line(offset)),
            message,
        }
    }

    /// Converts one of Cedar's own errors.
    pub(crate) fn diagnose(&self, error: &dyn Diagnostic) -> PolicyError {
        let label = error.labels().and_then(|mut labels| labels.next());
        let remarks = label.iter().filter_map(|label| label.label().map(str::to_owned));
        let remarks = remarks.chain(error.help().map(|help| help.to_string()));
        let message = std::iter::once(error.to_string()).chain(remarks).collect::<Vec<_>>();
        let offset = label.as_ref().map(miette::LabeledSpan::offset);
        let hint = purser_core::text::lookalike_hint(&self.text, offset.unwrap_or(self.text.len()));
        let mut message = message.join("; ") + hint;
        if message.contains("but saw decimal")
            || message.contains("at most 4 digits")
            || offset.is_some_and(|offset| self.is_fraction_at(offset))
        {
            message.push_str(DECIMAL_HINT);
        }
        self.error_at(offset, message)
    }

    /// Returns true if the digits after a number's decimal point begin at `offset`.
    fn is_fraction_at(&self, offset: usize) -> bool {
        let around = self.text.as_bytes().get(offset.saturating_sub(2)..=offset);
        matches!(around, Some([b'0'..=b'9', b'.', b'0'..=b'9']))
    }
}

impl Rule {
    pub(crate) fn name(&self) -> &str {
        self.policy.id().as_ref()
    }

    /// The rule's location as `FILE:LINE`.
    pub(crate) fn location(&self) -> String {
        format!("{}:{}", self.source.name, self.source.line(self.offset).unwrap_or(1))
    }

    /// An error that is located at the first occurrence of `word` in the rule.
    pub(crate) fn error_at(&self, word: &str, message: String) -> PolicyError {
        let within = self.source.text[self.offset..].find(word).unwrap_or(0);
        self.source.error_at(Some(self.offset + within), message)
    }

    /// Returns true if the conditions read this top-level field of the context.
    pub(crate) fn reads(&self, field: &str) -> bool {
        self.context_reads.iter().any(|read| read.path.first().is_none_or(|first| first == field))
    }

    pub(crate) fn reads_money(&self) -> bool {
        self.reads("amount") || self.reads("totals")
    }

    /// Returns true if the rule's action scope includes a capability. If not, the rule can neither apply
    /// nor fail.
    pub(crate) fn covers(&self, capability: &str, risk: Risk) -> bool {
        let is = |action: &EntityUid, name: &str| action.id().unescaped() == name;
        match &self.actions {
            ActionConstraint::Any => true,
            ActionConstraint::Eq(only) => is(only, capability),
            ActionConstraint::In(listed) => {
                listed.iter().any(|action| is(action, capability) || is(action, risk.as_str()))
            }
        }
    }

    /// The ids of the entities of one type that the rule names.
    pub(crate) fn named(&self, kind: &str) -> Vec<String> {
        let literals = self.policy.entity_literals().into_iter();
        let of_kind = literals.filter(|entity| entity.type_name().to_string() == kind);
        of_kind.map(|entity| entity.id().unescaped().to_owned()).collect()
    }
}
