//! Checks rows against their seals: the head, one run's records, and the whole journal.

use purser_core::RunId;
use purser_ports::{StoreError, Verification};

use crate::seal::{Seal, Sealed};

/// More would only repeat the point.
const MAX_FAULTS: usize = 50;
/// Appended to the seal in the row of a run that was cancelled while it could not be read. The seal
/// then never verifies, so the run stays stopped even if its records are repaired.
pub(crate) const ABANDONED: &[u8] = b"abandoned";

/// The number of the last record. Building on a head that has been changed would seal the change.
pub(crate) fn head(seal: &Seal, row: Option<(u64, Vec<u8>)>) -> Result<u64, StoreError> {
    match row {
        Some((last, stored)) if seal.verifies(Sealed::Head { last }, &stored) => Ok(last),
        _ => Err(StoreError::Damaged(
            "the journal's head does not match its key: either the key is another home's, \
             or the journal has been changed"
                .into(),
        )),
    }
}

pub(crate) fn too_new(found: impl std::fmt::Display, known: usize) -> StoreError {
    StoreError::Damaged(format!(
        "the journal has format {found}, and this Purser reads formats up to {known}; \
         use the newer Purser that wrote it"
    ))
}

/// One of a run's records, read at the same moment as the seal on their number.
pub(crate) struct RecordRow {
    pub(crate) number: u64,
    pub(crate) text: String,
    pub(crate) seal: Vec<u8>,
    pub(crate) tip: Option<Vec<u8>>,
    pub(crate) was_pruned: Option<bool>,
}

/// Checks each seal, so that an approval written straight into the database moves nothing.
pub(crate) fn records(
    seal: &Seal,
    run: &RunId,
    rows: Vec<RecordRow>,
) -> Result<Vec<String>, StoreError> {
    let stored_tip = rows.first().and_then(|row| row.tip.as_deref());
    if stored_tip.is_some_and(|tip| tip.ends_with(ABANDONED)) {
        return Err(StoreError::Damaged(format!(
            "{run} was cancelled because its records could not be read, so what it had done is unknown"
        )));
    }
    let tampered = |version| {
        StoreError::Damaged(format!("record {version} of {run} has been changed or removed"))
    };
    let (run, mut records, mut version, mut tip) = (run.as_str(), Vec::new(), 0, None);
    for row in rows {
        version += 1;
        let sealed = Sealed::Record { number: row.number, run, version, text: &row.text };
        if row.was_pruned == Some(true) || !seal.verifies(sealed, &row.seal) {
            return Err(tampered(version));
        }
        records.push(row.text);
        tip = row.tip;
    }
    if version > 0 && !seal.verifies(Sealed::Tip { run, version }, &tip.unwrap_or_default()) {
        return Err(tampered(version + 1));
    }
    Ok(records)
}

/// The numbers of removed records, as ranges from first to last.
pub(crate) fn gaps(mut numbers: Vec<u64>) -> Vec<(u64, u64)> {
    numbers.sort_unstable();
    numbers.chunk_by(|a, b| a + 1 == *b).map(|range| (range[0], range[range.len() - 1])).collect()
}

/// Finds runs whose rows do not count their records, records with no row, and writes that are listed
/// under another tenant than their run. Both databases accept it.
pub(crate) const MISMATCHES: &str = "
    SELECT id || ' should have ' || version || ' records, and has ' || kept FROM
        (SELECT id, version, (SELECT count(*) FROM journal WHERE run_id = id) AS kept FROM runs) AS counted
    WHERE kept <> version
    UNION ALL SELECT DISTINCT run_id || ' has been removed from the table `runs`' FROM journal
    WHERE NOT EXISTS (SELECT 1 FROM runs WHERE id = run_id)
    UNION ALL SELECT DISTINCT run_id || ' has the wrong tenant in the table `run_writes`'
    FROM run_writes JOIN runs ON id = run_id WHERE run_writes.tenant <> runs.tenant
    LIMIT 50";

/// Walks the record numbers from 1 to the head. Each must be a sealed record or in a sealed gap.
pub(crate) struct Walk<'a> {
    seal: &'a Seal,
    next: u64,
    found: Verification,
}

impl<'a> Walk<'a> {
    pub(crate) fn new(seal: &'a Seal) -> Self {
        Self { seal, next: 1, found: Verification::default() }
    }

    pub(crate) fn fault(&mut self, text: String) {
        if self.found.faults.len() < MAX_FAULTS {
            self.found.faults.push(text);
        }
    }

    fn missing(&mut self, last: u64) {
        self.fault(match self.next {
            first if first == last => format!("record {first} has been removed"),
            first => format!("records {first} to {last} have been removed"),
        });
    }

    /// Takes the next row by number: a record, with its run, version and text, or else a gap.
    pub(crate) fn take(
        &mut self,
        (first, last): (u64, u64),
        stored: &[u8],
        record: Option<(&str, u32, &str)>,
    ) {
        if first > self.next {
            self.missing(first - 1);
        } else if first < self.next {
            self.fault(format!("record {first} was pruned, and has been put back"));
        }
        if let Some((run, version, text)) = record {
            if !self.seal.verifies(Sealed::Record { number: first, run, version, text }, stored) {
                self.fault(format!(
                    "record {first} (number {version} of {run}) has been edited, moved or forged"
                ));
            }
            self.found.records += 1;
        } else if self.seal.verifies(Sealed::Gap { first, last }, stored) {
            self.found.pruned += last + 1 - first;
        } else {
            self.fault(format!("the note that records {first} to {last} were pruned is forged"));
        }
        self.next = self.next.max(last.saturating_add(1));
    }

    pub(crate) fn reach(&mut self, head_row: Option<(u64, Vec<u8>)>) {
        match head(self.seal, head_row) {
            Ok(last) if last >= self.next => self.missing(last),
            Ok(last) if last + 1 < self.next => {
                self.fault(format!("the head says {last}, and there are later records"))
            }
            Ok(last) => self.found.head = last,
            Err(error) => self.fault(error.to_string()),
        }
    }

    pub(crate) fn end(self, runs: u64) -> Verification {
        Verification { runs, ..self.found }
    }
}
