//! Shows a run (one execution of a plan) as a *task*: a job that a client polls until it has a result.
//!
//! A task's result never changes, but an uncertain run can be settled and go on. So a task ends where its run
//! first ended or became uncertain, which the journal shows.

use std::time::Duration;

use purser_core::run::{PendingRun, Report, Status};
use purser_core::{RunId, Timestamp};

use super::Agent;
use crate::error::Error;

pub struct Task {
    /// The run as it was when the task ended. Until then, it is the run as it is, without results.
    pub report: Report,
    /// The run's present status.
    pub run_status: Status,
    pub created_at: Timestamp,
    pub updated_at: Timestamp,
    /// How long after its creation the task can be read, if retention limits that.
    pub lifetime: Option<Duration>,
}

impl Agent {
    /// Reads one of the caller's runs as a task. Someone else's is reported as missing.
    pub async fn task(&self, id: &RunId) -> Result<Task, Error> {
        let records = self.context.store.records(id).await?;
        if records.is_empty() {
            return Err(Error::NoSuchRun);
        }
        let latest = PendingRun::load(id.clone(), &records)?.into_run();
        if latest.principal != self.authority.principal {
            return Err(Error::NoSuchRun);
        }
        let (run, updated_at) = PendingRun::load_first_outcome(id.clone(), &records)?;
        let report = if run.status().is_in_progress() {
            let mut report = run.report_without_results();
            report.approval.iter_mut().for_each(|notice| self.context.add_links(notice));
            report
        } else {
            self.report(&run).await?
        };
        let retention = self.context.rules.load().retention;
        let lifetime = latest.finished_at().zip(retention).map(|(finished_at, retention)| {
            finished_at.since(latest.started_at).saturating_add(retention)
        });
        Ok(Task {
            report,
            run_status: latest.status(),
            created_at: run.started_at,
            updated_at,
            lifetime,
        })
    }
}
