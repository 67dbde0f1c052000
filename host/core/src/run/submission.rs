//! Lets a plan that is sent again find its first run, by the caller's idempotency key or by a
//! digest of the plan. The store keys and their values are a stored format.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::dedup::RESEND_WINDOW;
use super::event::Submission;
use super::state::Run;
use crate::plan::Plan;
use crate::{Digest, Principal, RunId, Timestamp};

impl Submission {
    /// An idempotency key outlives its run's end by this much, however short the retention.
    pub const MIN_IDEMPOTENCY_KEY_LIFETIME: Duration = Duration::from_hours(24);

    /// Returns the store keys of a plan. The one for the caller's idempotency key comes first, if
    /// there is one.
    pub fn for_plan(plan: &Plan, caller: &Principal, idempotency_key: Option<&str>) -> Vec<Self> {
        if let Some(program) = &plan.script {
            return Self::for_script(&program.source, caller, idempotency_key);
        }
        let is_found_by_content = plan.may_diverge && plan.plan_error.is_none();
        Self::keys(|| plan.fingerprint(), is_found_by_content, caller, idempotency_key)
    }

    /// Like [`Self::for_plan`], for a script. Running one again could always do something else.
    pub fn for_script(
        source: &str,
        caller: &Principal,
        idempotency_key: Option<&str>,
    ) -> Vec<Self> {
        let text = source.trim().replace("\r\n", "\n");
        Self::keys(|| Digest::of_json(json!({"script": text})), true, caller, idempotency_key)
    }

    fn keys(
        fingerprint: impl Fn() -> Digest,
        is_found_by_content: bool,
        caller: &Principal,
        idempotency_key: Option<&str>,
    ) -> Vec<Self> {
        let submission = |named, name: Value| Self {
            key: Digest::of_json(json!(["plan", caller, named, name])),
            plan: fingerprint(),
            named,
        };
        let named = idempotency_key.map(|name| submission(true, name.into()));
        let unnamed = is_found_by_content.then(|| submission(false, json!(fingerprint())));
        named.into_iter().chain(unnamed).collect()
    }
}

/// The value under a [`Submission`]'s key, which points to the plan's first run.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct SubmissionRecord {
    pub run: RunId,
    pub plan: Digest,
    /// When the key expires. `None` while the run is unfinished, and for an idempotency key.
    pub until: Option<Timestamp>,
}

impl SubmissionRecord {
    pub fn is_valid_at(&self, now: Timestamp) -> bool {
        self.until.is_none_or(|until| now < until)
    }
}

impl Run {
    pub(super) fn submission_record(&self, submission: &Submission) -> SubmissionRecord {
        let window = if self.has_had_effect() { RESEND_WINDOW } else { Duration::ZERO };
        let until = self.finished_at().filter(|_| !submission.named).map(|end| end + window);
        SubmissionRecord { run: self.id.clone(), plan: submission.plan, until }
    }

    /// The time from which a finished run may be pruned: it is not needed to detect a re-send, and holds no
    /// standing approval that is still listed.
    pub fn prunable_from(&self) -> Option<Timestamp> {
        let end = self.finished_at()?;
        let kept = |submission: &Submission| {
            self.submission_record(submission)
                .until
                .unwrap_or(end + Submission::MIN_IDEMPOTENCY_KEY_LIFETIME)
        };
        let listed = self.standing_approvals().iter().map(|standing| standing.listed_until());
        Some(self.submissions.iter().map(kept).chain(listed).fold(end, Timestamp::max))
    }
}
