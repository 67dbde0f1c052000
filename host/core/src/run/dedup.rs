//! Deduplication keys, and the record that is stored under each. Both are stored formats.
//!
//! A record changes hands only by compare-and-swap, and while it is open only its holder writes it.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::approval::ApprovalNotice;
use super::commit::Key;
use super::status::Status;
use crate::args::{Args, canonical};
use crate::boundary::{Facts, Output};
use crate::catalog::Capability;
use crate::manifest::Effect;
use crate::{Digest, Principal, Problem, RepeatHandle, RunId, Timestamp, UserId, is_default};

/// How long a meant repetition, or a plan that could diverge, is taken for a re-send.
pub(super) const RESEND_WINDOW: Duration = Duration::from_secs(600);
/// How long a record is kept after it has used up a `repeat_of`, however short its window.
const USED_HANDLE_KEPT_FOR: Duration = Duration::from_hours(24);

/// A write's deduplication key. Steps with the same key are equal writes.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct DedupKey {
    pub key: Key,
    pub window_secs: u64,
    /// The key is one user's and covers all arguments, so a match only suggests a re-send.
    /// Otherwise it is declared: it holds across the tenant, and a match is the same effect.
    #[serde(default, skip_serializing_if = "is_default")]
    pub assumed: bool,
    /// The write sets a state, so an equal one that has ended does not stop it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub idempotent: bool,
}

impl DedupKey {
    /// Every write has a key, and no read does.
    pub fn of(
        caller: &Principal,
        capability: &Capability,
        args: &Args,
        facts: &Facts,
    ) -> Option<Self> {
        let dedup = Self::across_tenant(caller, capability, args, facts)?;
        let of_user = || Digest::of_json(json!(["assumed", dedup.key, caller.user]));
        Some(Self { key: if dedup.assumed { of_user() } else { dedup.key }, ..dedup })
    }

    /// The same key without the user. Journals of release 0.1.0 keep assumed keys' records there.
    pub fn across_tenant(
        caller: &Principal,
        capability: &Capability,
        args: &Args,
        facts: &Facts,
    ) -> Option<Self> {
        let effect = capability.declared.deduplicated_on()?;
        let values = effect.fields.iter().map(|field| {
            let all = args.as_value();
            let given = if field == Effect::ALL_ARGUMENTS { all } else { &all[field] };
            (field.clone(), canonical(facts.effect.get(field).unwrap_or(given)))
        });
        let values = Value::Object(values.collect::<Map<_, _>>());
        Some(Self {
            key: Digest::of_json(json!(["effect", caller.tenant, capability.name, values])),
            window_secs: effect.window_secs(),
            assumed: effect.is_assumed(),
            idempotent: capability.declared.idempotent,
        })
    }

    /// Whether a later write can make an earlier one worth doing again.
    pub fn can_go_stale(self) -> bool {
        self.assumed || self.idempotent
    }
}

/// All that is known of one effect.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct DedupRecord {
    /// The step that is trying to bring it about.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub open: Option<DedupOwner>,
    /// The last time it happened. It outlasts a later holder that comes to nothing.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub done: Option<(Completion, Output)>,
    /// The last time that its tool answered with an error, if that was after `done`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tool_error: Option<(Completion, Problem)>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub declined: Option<Completion>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct DedupOwner {
    pub run: RunId,
    /// Zero in a record of release 0.1.0.
    #[serde(default, skip_serializing_if = "is_default")]
    pub step: usize,
    pub user: UserId,
    pub status: Status,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub approval: Option<ApprovalNotice>,
}

/// How a holder ended.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Completion {
    pub run: RunId,
    /// Zero in a record of release 0.1.0.
    #[serde(default, skip_serializing_if = "is_default")]
    pub step: usize,
    pub user: UserId,
    pub repeat: bool,
    pub at: Timestamp,
    pub until: Timestamp,
    /// The handle that the step used up.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub repeat_of: Option<RepeatHandle>,
    /// The fingerprint of the step's plan, if that has several steps.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub plan: Option<Digest>,
    /// The account that the connector pointed at. A record that names none matches any.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub account: Option<Digest>,
    /// What the [write count](super::WriteCount) stays at for as long as nothing else is written.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub writes: Option<i64>,
    /// A digest of each argument, under a declared key. Equal writes may differ outside the effect fields.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub args: Option<BTreeMap<String, Digest>>,
}

/// An equal write that has ended. It is part of an event, and so a stored format.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Earlier {
    pub run: RunId,
    #[serde(default, skip_serializing_if = "is_default")]
    pub step: usize,
    pub user: UserId,
    /// When it ended. Events of release 0.1.0 do not say.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub at: Option<Timestamp>,
    /// Null if it ended in a tool's error, or has been undone.
    pub output: Output,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tool_error: Option<Problem>,
    /// The names of the new step's arguments that differ from this write's.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub differing_args: Vec<String>,
}

impl DedupRecord {
    /// The latest step that had the effect, or may have had part of it.
    pub fn latest(&self) -> Option<&Completion> {
        let done = self.done.as_ref().map(|(completion, _)| completion);
        self.tool_error.as_ref().map(|(completion, _)| completion).or(done)
    }

    pub(super) fn earlier(&self) -> Option<(&Completion, Earlier)> {
        let completion = self.latest()?;
        let tool_error = self.tool_error.as_ref().map(|(_, error)| error.clone());
        let done = self.done.as_ref().filter(|_| tool_error.is_none());
        let earlier = Earlier {
            run: completion.run.clone(),
            step: completion.step,
            user: completion.user.clone(),
            at: Some(completion.at),
            output: done.map_or_else(|| Value::Null.into(), |(_, output)| output.clone()),
            tool_error,
            differing_args: Vec::new(),
        };
        Some((completion, earlier))
    }

    /// Whether this user's step holds the record, or was the last to and is still within its window.
    pub fn is_held_for(&self, user: &UserId, now: Timestamp) -> bool {
        match (&self.open, self.declined.as_ref().or(self.latest())) {
            (Some(holder), _) => holder.user == *user,
            (None, completion) => completion
                .is_some_and(|completion| completion.user == *user && now < completion.until),
        }
    }

    /// Removes what the upstream answered, and keeps the fact that it did. A duplicate then gets an
    /// empty result that is marked as truncated, from which no later step can take a value.
    pub fn remove_results(&mut self) {
        if let Some((_, output)) = &mut self.done {
            *output = Output { truncated: true, ..Output::from(Value::Null) };
        }
        if let Some((_, error)) = &mut self.tool_error {
            error.message =
                "The tool's answer is older than journal.retention, and was removed.".into();
        }
    }

    pub(super) fn idle_from(&self, now: Timestamp) -> Option<Timestamp> {
        let kept_until = |completion: &Completion| match completion.repeat_of {
            Some(_) => completion.until.max(completion.at + USED_HANDLE_KEPT_FOR),
            None => completion.until,
        };
        let completions = self.latest().into_iter().chain(&self.declined);
        self.open.is_none().then(|| completions.map(kept_until).fold(now, Timestamp::max))
    }
}
