//! Outsiders' text: where a run holds some, and when a user was last shown any.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::commit::Key;
use super::state::{Run, Step};
use crate::{Digest, Principal, Timestamp, pointer};

/// The pattern that stands for a whole result, and for an error in its place.
pub(super) const EVERYTHING: &str = "";

/// The value under a principal's taint key. It is a stored format.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct TaintRecord {
    /// No reply after this instant has carried untrusted content. While the user stays active, it
    /// moves on with their calls, to within [`Self::precision`].
    pub until: Option<Timestamp>,
}

impl TaintRecord {
    pub fn key(principal: &Principal) -> Key {
        Digest::of_json(json!(["taint", principal]))
    }

    /// What to store before a reply at `now`, if this does not cover it. It reaches a second ahead,
    /// so that a burst of reads shares one flush.
    pub fn renewed(self, now: Timestamp) -> Option<Self> {
        let is_covered = self.until.is_some_and(|until| now <= until);
        (!is_covered).then(|| Self { until: Some(now + Duration::from_secs(1)) })
    }

    /// How far the record may be behind the user's last call, so that few calls need a write.
    pub fn precision(window: Duration) -> Duration {
        window / 60
    }

    /// Whether the user is tainted at `at`, given that `window` of silence ends a taint.
    pub fn lasts_at(self, at: Timestamp, window: Duration) -> bool {
        self.until.is_some_and(|until| at < until + window + Self::precision(window))
    }

    /// What to store for a tool call at `now`, if the user is tainted and this does not cover it.
    pub fn prolonged(self, now: Timestamp, window: Duration) -> Option<Self> {
        let is_behind = self.until.is_some_and(|until| until + Self::precision(window) <= now);
        (is_behind && self.lasts_at(now, window)).then_some(Self { until: Some(now) })
    }
}

impl Run {
    /// Whether outsiders' text may have shaped the current step. The run's start counts and not the
    /// present, so waiting does not wash it off. Once a person has been asked, the step is fixed,
    /// and what the agent reads meanwhile changes nothing.
    pub fn is_tainted(&self, taint_record: TaintRecord, window: Duration) -> bool {
        let step = self.current();
        if let Some(request) = self.request_for(step.number) {
            return request.history.tainted;
        }
        let earlier = self.steps().iter().zip(self.untrusted_patterns()).take(step.number - 1);
        let mut results =
            earlier.filter_map(|(step, patterns)| Some((step.output.as_ref()?, patterns)));
        taint_record.lasts_at(self.started_at, window)
            || results.any(|(output, patterns)| {
                patterns.iter().any(|pattern| pointer::finds(pattern, &output.result))
            })
    }

    /// Whether the current step's arguments hold some.
    pub fn takes_untrusted_content(&self) -> bool {
        takes_any(self.current(), &self.untrusted_patterns())
    }

    /// For each step, where its result may hold outsiders' text. A step that was given such text
    /// through a reference can repeat it anywhere.
    pub(super) fn untrusted_patterns(&self) -> Vec<Vec<&str>> {
        let mut all: Vec<Vec<&str>> = Vec::new();
        for step in self.steps() {
            let declared = step.assessed.iter().flat_map(|(proposal, _)| &proposal.untrusted);
            let is_fed = all.iter().any(|it| !it.is_empty()) && takes_any(step, &all);
            all.push(if is_fed {
                vec![EVERYTHING]
            } else {
                declared.map(String::as_str).collect()
            });
        }
        all
    }
}

fn takes_any(step: &Step, earlier: &[Vec<&str>]) -> bool {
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
        assert!(taint_record.lasts_at(at(10_830 + 3_600), window));
        assert!(!taint_record.lasts_at(at(10_830 + 3_660), window));
        assert_eq!(taint_record.prolonged(at(10_830 + 3_660), window), None);
        assert_eq!(TaintRecord::default().prolonged(at(1), window), None);
    }
}
