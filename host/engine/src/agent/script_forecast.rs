//! The report of a dry run of a script (an agent's JavaScript program): the writes that would follow from
//! its reads, as far as they can be known. Untrusted content is third-party text, which may hold a prompt
//! injection, and a user who is shown some is *tainted*.

use std::collections::BTreeMap;

use purser_core::boundary::Money;
use purser_core::run::{Status, Totals};
use purser_core::{Problem, RunId};
use serde::Serialize;
use serde_json::Value;

use super::dry_run_report::{DryRunStep, WITHHELD_MESSAGE};
use crate::assess::Decision;

#[derive(Debug, Default, Serialize)]
pub struct ScriptForecast {
    /// The status that the run would have. Absent if a dry run cannot know it.
    #[serde(skip_serializing_if = "Option::is_none", rename = "would_be")]
    pub status: Option<Status>,
    /// The run that the same script started earlier, if `execute` would return it instead of starting one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub same_as: Option<RunId>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub would_return: Option<Value>,
    /// The error with which the script would end.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<AtLine>,
    /// Why the dry run could not go on. A real run would, and may make more writes than are listed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stopped: Option<AtLine>,
    /// The line from which the script acted on something that a real run would find otherwise.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tentative_from_line: Option<u32>,
    /// The number of calls by capability, whether they were made or only predicted.
    pub calls: BTreeMap<String, u32>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub writes: Vec<ForecastGroup>,
    /// The writes one by one, numbered among themselves.
    pub steps: Vec<ForecastWrite>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub log: Vec<String>,
    /// True if whatever could quote untrusted content is left out.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub withheld: bool,
    /// The run of the read that first gave the script untrusted content, if this report may quote that.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tainted_by: Option<RunId>,
}

/// An error, and the line of the script that it concerns.
#[derive(Debug, Serialize)]
pub struct AtLine {
    #[serde(flatten)]
    pub problem: Problem,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub line: Option<u32>,
}

/// The writes of one capability that would come out the same way.
#[derive(Debug, Serialize)]
pub struct ForecastGroup {
    pub capability: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub decision: Option<Decision>,
    #[serde(skip_serializing_if = "Option::is_none", rename = "would_be")]
    pub status: Option<Status>,
    pub count: usize,
    #[serde(skip_serializing_if = "Totals::is_empty")]
    pub total: Totals,
}

#[derive(Debug, Serialize)]
pub struct ForecastWrite {
    #[serde(flatten)]
    pub step: DryRunStep,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub line: Option<u32>,
    /// True if the write comes after [`ScriptForecast::tentative_from_line`], so that a real run may not
    /// ask for it.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub tentative: bool,
    /// True if the script had been given untrusted content by then.
    #[serde(skip)]
    pub(super) follows_untrusted_content: bool,
}

impl ScriptForecast {
    pub(super) fn add_write(&mut self, mut write: ForecastWrite, amount: Option<&Money>) {
        write.step.step = self.steps.len() + 1;
        let DryRunStep { capability, decision, status, .. } = &write.step;
        let is_its_group = |group: &ForecastGroup| {
            (&group.capability, &group.decision, &group.status) == (capability, decision, status)
        };
        let index = self.writes.iter().position(is_its_group).unwrap_or(self.writes.len());
        if index == self.writes.len() {
            self.writes.push(ForecastGroup {
                capability: capability.clone(),
                decision: *decision,
                status: *status,
                count: 0,
                total: Totals::default(),
            });
        }
        self.writes[index].count += 1;
        if let Some(money) = amount {
            self.writes[index].total.include(money);
        }
        self.steps.push(write);
    }

    /// Sets the status that the run would have. `at_end` is the status that the script's own end implies.
    pub(super) fn set_status(&mut self, at_end: Option<Status>) {
        let certain = self.steps.iter().filter(|write| !write.tentative);
        let waiting =
            certain.filter_map(|write| write.step.status).find(|status| status.is_in_progress());
        let writes = self.steps.iter().filter_map(|write| write.step.status);
        let at_end = at_end.filter(|_| self.tentative_from_line.is_none());
        self.status = waiting.or(at_end.map(|status| Status::for_run(status, writes)));
    }

    /// Leaves out whatever could quote untrusted content.
    pub(super) fn withhold(&mut self) {
        self.withheld = true;
        self.would_return = None;
        self.log.clear();
        if let Some(error) = &mut self.error {
            error.problem.message = WITHHELD_MESSAGE.into();
        }
        for write in self.steps.iter_mut().filter(|write| write.follows_untrusted_content) {
            write.step.args = None;
            write.step.ignored_args.clear();
            if let Some(error) = &mut write.step.error {
                error.message = WITHHELD_MESSAGE.into();
            }
        }
    }
}
