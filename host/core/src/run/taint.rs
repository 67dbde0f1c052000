//! Tracks where a run holds untrusted content (third-party text, which may hold a prompt injection), and
//! whether a user is tainted (their agent has recently been shown such content).

use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::commit::Key;
use super::state::{Run, Step};
use crate::{Digest, Principal, Timestamp, media, pointer};

/// The pattern that stands for a whole result, and for an error in its place.
pub(super) const EVERYTHING: &str = "";

/// The value under a user's taint key. This is a stored format.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct TaintRecord {
    /// No reply after this instant has carried untrusted content. While the user stays active, the
    /// instant advances with their calls, to within [`Self::precision`].
    pub until: Option<Timestamp>,
}

impl TaintRecord {
    pub fn key(principal: &Principal) -> Key {
        Digest::of_json(json!(["taint", principal]))
    }

    /// Returns the record to store before a reply with untrusted content at `now`, unless this one
    /// covers that time. The new record reaches a second ahead, so that a burst of reads shares one
    /// flush.
    pub fn renewed(self, now: Timestamp) -> Option<Self> {
        let is_covered = self.until.is_some_and(|until| now <= until);
        (!is_covered).then(|| Self { until: Some(now + Duration::from_secs(1)) })
    }

    /// How far the record may be behind the user's last call, so that few calls need a write.
    pub fn precision(window: Duration) -> Duration {
        window / 60
    }

    /// Whether the user is tainted at `at`, given that a taint ends after `window` without a call.
    pub fn is_tainted_at(self, at: Timestamp, window: Duration) -> bool {
        self.until.is_some_and(|until| at < until + window + Self::precision(window))
    }

    /// Returns the record to store for a tool call at `now`, if the user is tainted and this record
    /// has fallen behind.
    pub fn prolonged(self, now: Timestamp, window: Duration) -> Option<Self> {
        let is_behind = self.until.is_some_and(|until| until + Self::precision(window) <= now);
        (is_behind && self.is_tainted_at(now, window)).then_some(Self { until: Some(now) })
    }
}

impl Run {
    /// Whether untrusted content may have shaped the current step. The user's taint is judged at
    /// the run's start, so waiting does not clear it. Once approval has been requested the answer
    /// is fixed, whatever the agent reads meanwhile.
    pub fn is_tainted(&self, taint_record: TaintRecord, window: Duration) -> bool {
        let step = self.current();
        if let Some(request) = self.request_for(step.number) {
            return request.history.tainted;
        }
        let earlier = self.steps().iter().zip(self.untrusted_patterns()).take(step.number - 1);
        let mut results =
            earlier.filter_map(|(step, patterns)| Some((step.output.as_ref()?, patterns)));
        taint_record.is_tainted_at(self.submitted_at(), window)
            || self.is_tainted_by_script()
            || results.any(|(output, patterns)| {
                patterns.iter().any(|pattern| pointer::matches_content(pattern, &output.result))
            })
    }

    /// Whether the current step's arguments take untrusted content through a reference, or may through a script.
    pub fn takes_untrusted_content(&self) -> bool {
        self.is_tainted_by_script()
            || references_untrusted(self.current(), &self.untrusted_patterns())
    }

    /// Whether this is a script that has been given untrusted content, or a later call of one.
    fn is_tainted_by_script(&self) -> bool {
        self.call_of.as_ref().is_some_and(|call| call.is_tainted)
            || self.script.as_ref().is_some_and(|script| script.progress.is_tainted)
    }

    /// For each step, the patterns for where its result may hold untrusted content. A step that was
    /// given such content through a reference can repeat it anywhere.
    pub(super) fn untrusted_patterns(&self) -> Vec<Vec<&str>> {
        let mut all: Vec<Vec<&str>> = Vec::new();
        for step in self.steps() {
            let declared = step.assessed.iter().flat_map(|(proposal, _)| &proposal.untrusted);
            let takes_untrusted =
                all.iter().any(|patterns| !patterns.is_empty()) && references_untrusted(step, &all);
            let mut patterns = if takes_untrusted || self.is_tainted_by_script() {
                vec![EVERYTHING]
            } else {
                declared.map(String::as_str).collect()
            };
            // Media is untrusted whatever its connector declares.
            let blocks =
                step.output.as_ref().and_then(|output| output.result.pointer(media::CONTENT));
            if blocks.is_some_and(Value::is_array) && !patterns.contains(&EVERYTHING) {
                patterns.push(media::CONTENT);
            }
            all.push(patterns);
        }
        all
    }
}

fn references_untrusted(step: &Step, earlier: &[Vec<&str>]) -> bool {
    step.references().iter().any(|reference| {
        let mut patterns = earlier.get(reference.from_step - 1).into_iter().flatten();
        patterns.any(|pattern| pointer::overlaps(pattern, &reference.path))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn taint_lasts_while_calls_go_on_costs_few_writes_and_ends_after_silence() {
        let window = Duration::from_hours(1);
        let at = |secs: i64| Timestamp::from_millis(secs * 1_000);
        let mut taint_record = TaintRecord { until: Some(at(0)) };
        let mut writes = 0;
        for second in 1..=10_830 {
            if let Some(prolonged) = taint_record.prolonged(at(second), window) {
                taint_record = prolonged;
                writes += 1;
            }
        }
        assert_eq!(writes, 180);
        assert!(taint_record.is_tainted_at(at(10_830 + 3_600), window));
        assert!(!taint_record.is_tainted_at(at(10_830 + 3_660), window));
        assert_eq!(taint_record.prolonged(at(10_830 + 3_660), window), None);
        assert_eq!(TaintRecord::default().prolonged(at(1), window), None);
    }
}
