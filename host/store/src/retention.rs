//! What may be removed from a journal, and the sealed gaps that removed records leave behind.

use purser_core::Timestamp;
use purser_core::run::Tally;
use purser_ports::StoreError;

use crate::rows::Columns;
use crate::seal::{Seal, Sealed};

/// The tables from which erasure removes a tenant's rows, once its runs are gone.
pub(crate) const TENANT_TABLES: [&str; 5] = ["tokens", "keys", "shares", "outbox", "tallies"];

/// The rows of `table` that meet `condition`, in which `$1` stands for `before`.
#[derive(Clone)]
pub(crate) struct Prunable {
    pub(crate) table: &'static str,
    /// The columns that identify a row.
    pub(crate) key: &'static str,
    pub(crate) condition: String,
    pub(crate) before: Timestamp,
}

/// A deduplication key covers the runs that started within its window, however late they reach their
/// step. So it stays while such a run is unfinished. `runs` names that table, with any index hint.
pub(crate) fn idle_keys(before: Timestamp, runs: &str) -> Prunable {
    let condition = format!(
        "idle_from < $1 AND NOT EXISTS (
             SELECT 1 FROM {runs} WHERE tenant = keys.tenant AND finished_at IS NULL AND started_at <= idle_from)"
    );
    Prunable { table: "keys", key: "key", condition, before }
}

/// Expired shares, tokens that no operator issued, and old tallies. An unfinished run still needs its
/// token, and that token's ancestors. `runs` names that table, with any index hint.
pub(crate) fn expired(before: Timestamp, runs: &str) -> [Prunable; 3] {
    let is_unneeded = format!(
        r#"(parent IS NOT NULL OR groups IS NOT NULL) AND expires_at < $1 AND NOT EXISTS (
             SELECT 1 FROM {runs} WHERE tenant = tokens.tenant AND finished_at IS NULL AND "user" = tokens."user"
               AND started_at BETWEEN issued_at - 60000 AND expires_at + 60000)"#
    );
    [
        ("shares", "counter, until, run_id", "until < $1", before),
        ("tokens", "digest", is_unneeded.as_str(), before),
        ("tallies", "tenant, period, status, within_ms", "period < $1", before - Tally::KEPT_FOR),
    ]
    .map(|(table, key, condition, before)| Prunable {
        table,
        key,
        condition: condition.into(),
        before,
    })
}

/// A row of `journal_gaps`: the records from `first` to `last` were removed.
pub(crate) struct Gap {
    pub(crate) first: u64,
    pub(crate) last: u64,
    pub(crate) seal: Vec<u8>,
}

impl Gap {
    pub(crate) fn read(row: &impl Columns) -> Result<Self, StoreError> {
        Ok(Self { first: row.number(0)?, last: row.number(1)?, seal: row.value(2)? })
    }
}

/// The numbers of the records that a transaction has removed, as ranges from first to last.
pub(crate) struct Removed(Vec<(u64, u64)>);

impl Removed {
    pub(crate) fn new(numbers: Vec<u64>) -> Self {
        Self(merge(numbers.into_iter().map(|number| (number, number)).collect()))
    }

    /// Returns where a stored gap must end, and where one must begin, to touch a removed range.
    pub(crate) fn borders(&self) -> (Vec<i64>, Vec<i64>) {
        self.0.iter().map(|&(first, last)| (first as i64 - 1, last as i64 + 1)).unzip()
    }

    /// Joins the ranges with the stored gaps that touch them, so that the table does not grow with what
    /// has been removed. Returns the `first` of each gap to delete, and the gaps to insert.
    pub(crate) fn join(mut self, seal: &Seal, touching: Vec<Gap>) -> (Vec<i64>, Vec<Gap>) {
        let mut replaced = Vec::new();
        for Gap { first, last, seal: stored } in touching {
            // A forged gap stays where it is. Joining it would put a true seal on it.
            if seal.verifies(Sealed::Gap { first, last }, &stored) {
                self.0.push((first, last));
                replaced.push(first as i64);
            }
        }
        let sealed = |(first, last)| Gap {
            first,
            last,
            seal: seal.of(Sealed::Gap { first, last }).to_vec(),
        };
        (replaced, merge(self.0).into_iter().map(sealed).collect())
    }
}

fn merge(mut ranges: Vec<(u64, u64)>) -> Vec<(u64, u64)> {
    ranges.sort_unstable();
    let adjacent = ranges.chunk_by(|a, b| a.1 + 1 == b.0);
    adjacent.map(|group| (group[0].0, group[group.len() - 1].1)).collect()
}
