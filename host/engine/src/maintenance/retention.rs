//! Removes upstream results from deduplication records (which remember a write so that it is not sent twice)
//! that are past their retention, but are kept for an unfinished run.
//!
//! A deduplication record covers the runs that started within its window, however late they reach their
//! step. So the record must stay while such a run is unfinished, but its result need not.

use purser_core::Timestamp;
use purser_core::run::{DedupRecord, Key, SubmissionRecord};
use purser_ports::{KeyFilter, KeyReplacement, Store};
use serde_json::json;

use crate::error::Error;
use crate::stored::KEYS_PER_PAGE;

/// Goes through the store keys that were idle before `cutoff`, and that `prune_keys` has left.
pub(super) async fn remove_results(store: &dyn Store, cutoff: Timestamp) -> Result<(), Error> {
    let mut after = None;
    loop {
        let page = store.list_keys(KeyFilter::IdleBefore(cutoff), after, KEYS_PER_PAGE).await?;
        let Some((last, _)) = page.last() else { return Ok(()) };
        after = Some(*last);
        let replacements: Vec<_> = page.into_iter().filter_map(replacement).collect();
        if !replacements.is_empty() {
            store.replace_keys(replacements).await?;
        }
    }
}

/// Returns the change that removes the results from a store key. A value of an unknown kind is left as it is.
fn replacement((key, stored): (Key, String)) -> Option<KeyReplacement> {
    // A submission record and a supervised agent's list of events are removed whole, because no run that has
    // started reads them.
    if stored.starts_with('[') || serde_json::from_str::<SubmissionRecord>(&stored).is_ok() {
        return Some(KeyReplacement { key, expected: stored, value: None });
    }
    let dedup_record: DedupRecord = serde_json::from_str(&stored).ok()?;
    let mut emptied = dedup_record.clone();
    emptied.remove_results();
    let value = Some(json!(emptied).to_string());
    (emptied != dedup_record).then_some(KeyReplacement { key, expected: stored, value })
}
