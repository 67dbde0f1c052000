//! Derives the rows that a journal (event log) from Purser 0.1 lacks: each run's writes, its rows in the
//! inbox and among the effects, the capability (operation) that goes with its status, and the row of
//! `shares` by which a waiting approval request is found from its target.
//!
//! `purser_core` supplies the meaning of each record.

use purser_core::RunId;
use purser_core::run::{ListingChange, PendingRun, Share, Summary};
use purser_ports::StoreError;

use crate::listing::columns::MAY_WRITE;

/// Selects the runs that may need a change, in both databases: those that are unfinished, those that may have
/// written, and those whose first record names two capabilities, as every plan of several steps does. The
/// rest, which are most of a journal, are not loaded.
pub(crate) fn select_candidates() -> String {
    format!(
        r#"SELECT id FROM runs WHERE finished_at IS NULL OR EXISTS (
               SELECT 1 FROM journal WHERE run_id = id
                 AND ({MAY_WRITE} OR journal.version = 1 AND record LIKE '%"capability":%"capability":%'))"#
    )
}

pub(crate) struct Derived {
    pub(crate) summary: Summary,
    pub(crate) request_share: Option<Share>,
    pub(crate) listed: Vec<ListingChange>,
}

/// Returns `None` for a damaged run. Its rows stay as they are, for `purser audit verify` to report.
pub(crate) fn derive(
    id: RunId,
    records: Result<Vec<String>, StoreError>,
) -> Result<Option<Derived>, StoreError> {
    let run = match records {
        Err(StoreError::Damaged(_)) => None,
        records => PendingRun::load(id.clone(), &records?).ok().map(PendingRun::into_run),
    };
    if run.is_none() {
        tracing::warn!(
            "{id} cannot be read, so the inbox and the effects leave it out; run `purser audit verify`"
        );
    }
    Ok(run.map(|run| Derived {
        summary: run.summary(),
        request_share: run.request_share(),
        listed: run.listing_rows(),
    }))
}
