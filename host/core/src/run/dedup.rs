//! The stored formats that keep a write which an agent sends twice from taking effect twice.
//!
//! Equal writes, such as two credits of $30 on one order, have the same *deduplication key*. The
//! *deduplication record* for that key says which step is making the write, and how the last one
//! ended. An agent that wants a second effect passes the earlier write's `repeat_of` handle.
//!
//! The step that is making the write owns the record. The owner changes only by compare-and-swap,
//! and nobody else writes the record until the owner has ended.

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

/// For this long, a second deliberate repeat, or a second submission of a plan whose writes take
/// references, is treated as a re-send of the first.
pub(super) const RESEND_WINDOW: Duration = Duration::from_secs(600);
/// How long a record is kept after it has used up a `repeat_of`, however short its window.
const USED_HANDLE_KEPT_FOR: Duration = Duration::from_hours(24);

/// A write's deduplication key. Steps with the same key are equal writes.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct DedupKey {
    /// The store key of the deduplication record.
    pub key: Key,
    /// How long after a write has ended an equal one counts as its duplicate.
    pub window_secs: u64,
    /// True if the connector does not declare which arguments define the write. The deduplication
    /// key then covers one user and all arguments, so a match only suggests a re-send. A declared
    /// key holds across the tenant, and a match is the same effect.
    #[serde(default, skip_serializing_if = "is_default")]
    pub assumed: bool,
    /// True if the write sets a state, so that an equal one that has ended does not stop it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub idempotent: bool,
    /// True if the connector acts with each user's own account.
    #[serde(default, skip_serializing_if = "is_default")]
    pub per_user: bool,
}

impl DedupKey {
    /// Returns a write's key, or `None` for a read.
    pub fn for_write(
        caller: &Principal,
        capability: &Capability,
        args: &Args,
        facts: &Facts,
    ) -> Option<Self> {
        let dedup = Self::across_tenant(caller, capability, args, facts)?;
        let user_key = || Digest::of_json(json!(["assumed", dedup.key, caller.user]));
        Some(Self { key: if dedup.assumed { user_key() } else { dedup.key }, ..dedup })
    }

    /// Like [`Self::for_write`], but without the user. Journals of release 0.1.0 keep the records of
    /// assumed keys under this key.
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
            per_user: false,
        })
    }

    /// Whether an equal write may need to run again after some other write has followed it.
    pub fn can_go_stale(self) -> bool {
        self.assumed || self.idempotent
    }
}

/// The state of all the writes with one deduplication key.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct DedupRecord {
    /// The step that owns the key and has not ended.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub open: Option<DedupOwner>,
    /// The last write that succeeded, with its result. It is kept if a later owner ends without
    /// effect.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub done: Option<(Completion, Output)>,
    /// The last write whose upstream tool answered with an error, if that was after `done`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tool_error: Option<(Completion, Problem)>,
    /// The last write that an approver declined, if that was after `done`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub declined: Option<Completion>,
}

/// The step that has reserved a deduplication key. Equal steps wait for it.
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

/// Which step last owned a deduplication key, and when it ended.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Completion {
    pub run: RunId,
    /// Zero in a record of release 0.1.0.
    #[serde(default, skip_serializing_if = "is_default")]
    pub step: usize,
    pub user: UserId,
    /// True if the step was a deliberate repeat.
    pub repeat: bool,
    pub at: Timestamp,
    /// The end of the deduplication window.
    pub until: Timestamp,
    /// The `repeat_of` handle that the step used up.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub repeat_of: Option<RepeatHandle>,
    /// The fingerprint of the step's plan, if that has several steps.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub plan: Option<Digest>,
    /// The account that the connector pointed at. A record that names none matches any.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub account: Option<Digest>,
    /// True if the write was made with its user's own account, so that its outcome is theirs alone.
    #[serde(default, skip_serializing_if = "is_default")]
    pub per_user: bool,
    /// The [write count](super::WriteCount) just after this write. A different count later means
    /// that something else has been written since.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub writes: Option<i64>,
    /// A digest of each argument, under a declared key. Equal writes may differ outside the effect fields.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub args: Option<BTreeMap<String, Digest>>,
}

impl Completion {
    /// Whether the write was made with the own account of someone other than `reader`.
    pub(super) fn is_hidden_from(&self, reader: &UserId) -> bool {
        self.per_user && self.user != *reader
    }
}

/// An equal write that has ended. It is part of an event, and so a stored format.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct OriginalWrite {
    pub run: RunId,
    #[serde(default, skip_serializing_if = "is_default")]
    pub step: usize,
    pub user: UserId,
    /// When the write ended. Events of release 0.1.0 do not have this.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub at: Option<Timestamp>,
    /// The write's result. It is null if the write ended in a tool's error, has been undone, or was made
    /// with another user's own account.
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

    /// Returns the latest write, without what the upstream answered if `reader` may not see that.
    pub(super) fn earlier(&self, reader: &UserId) -> Option<(&Completion, OriginalWrite)> {
        let completion = self.latest()?;
        let is_hidden = completion.is_hidden_from(reader);
        let tool_error = self.tool_error.as_ref().map(|(_, error)| match is_hidden {
            true => Problem::new(&error.code, "The tool answered another user with an error."),
            false => error.clone(),
        });
        let done = self.done.as_ref().filter(|_| tool_error.is_none() && !is_hidden);
        let earlier = OriginalWrite {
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

    /// Whether this user's step owns the record, or was the last owner and is still within its
    /// window.
    pub fn is_owned_by(&self, user: &UserId, now: Timestamp) -> bool {
        match (&self.open, self.declined.as_ref().or(self.latest())) {
            (Some(owner), _) => owner.user == *user,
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

    /// The time from which the record may be pruned, or `None` while it has an owner.
    pub(super) fn prunable_from(&self, now: Timestamp) -> Option<Timestamp> {
        let kept_until = |completion: &Completion| match completion.repeat_of {
            Some(_) => completion.until.max(completion.at + USED_HANDLE_KEPT_FOR),
            None => completion.until,
        };
        let completions = self.latest().into_iter().chain(&self.declined);
        self.open.is_none().then(|| completions.map(kept_until).fold(now, Timestamp::max))
    }
}
