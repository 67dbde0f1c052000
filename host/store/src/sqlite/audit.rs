//! Verifies the whole journal, and reads it out.

use purser_engine::ports::{StoredRecord, Verification};
use rusqlite::{Connection, params};

use super::{Failure, journal, parsed};
use crate::seal::{Seal, Sealed};

/// More would only repeat the point.
const MOST_FAULTS: usize = 50;

/// Walks the record numbers from 1 to the head. Each must be a sealed record or in a sealed gap.
pub(super) fn verify(connection: &Connection, seal: &Seal) -> Result<Verification, Failure> {
    // One snapshot, however much a server appends meanwhile.
    let snapshot = connection.unchecked_transaction()?;
    let mut found = Verification::default();
    let mut faults = Vec::new();
    let mut fault = |text: String| faults.extend((faults.len() < MOST_FAULTS).then_some(text));

    let mut select = snapshot.prepare(
        "SELECT number, number, seal, run_id, version, record FROM journal
         UNION ALL SELECT first, last, seal, NULL, NULL, NULL FROM journal_gaps ORDER BY 1",
    )?;
    let (mut rows, mut next) = (select.query([])?, 1);
    while let Some(row) = rows.next()? {
        // A value of the wrong kind reads as a default, and so breaks the seal.
        let number = |column| row.get::<_, u64>(column).unwrap_or_default();
        let text = |column| row.get_ref(column).ok().and_then(|value| value.as_str().ok());
        let (first, last, stored) =
            (number(0), number(1), row.get::<_, Vec<u8>>(2).unwrap_or_default());
        if first > next {
            fault(missing(next, first - 1));
        } else if first < next {
            fault(format!("record {first} was pruned, and has been put back"));
        }
        if let Some(run) = text(3) {
            let version = u32::try_from(number(4)).unwrap_or_default();
            let sealed =
                Sealed::Record { number: first, run, version, text: text(5).unwrap_or_default() };
            if !seal.verifies(sealed, &stored) {
                fault(format!(
                    "record {first} (number {version} of {run}) has been edited, moved or forged"
                ));
            }
            found.records += 1;
        } else if seal.verifies(Sealed::Gap { first, last }, &stored) {
            found.pruned += last + 1 - first;
        } else {
            fault(format!("the note that records {first} to {last} were pruned is forged"));
        }
        next = next.max(last.saturating_add(1));
    }
    match journal::head(&snapshot, seal) {
        Ok(last) if last >= next => fault(missing(next, last)),
        Ok(last) if last + 1 < next => {
            fault(format!("the head says {last}, and there are later records"))
        }
        Ok(last) => found.head = last,
        Err(Failure::Store(error)) => fault(error.to_string()),
        Err(error) => return Err(error),
    }

    let mut mismatched = snapshot.prepare(
        "SELECT id || ' should have ' || version || ' records, and has ' || kept FROM
             (SELECT id, version, (SELECT count(*) FROM journal WHERE run_id = id) AS kept FROM runs)
         WHERE kept <> version
         UNION ALL SELECT DISTINCT run_id || ' has been removed from the table `runs`' FROM journal
         WHERE run_id NOT IN (SELECT id FROM runs)",
    )?;
    for text in mismatched.query_map([], |row| row.get(0))? {
        fault(text?);
    }
    found.runs = snapshot.query_row("SELECT count(*) FROM runs", [], |row| row.get(0))?;
    Ok(Verification { faults, ..found })
}

fn missing(first: u64, last: u64) -> String {
    if first == last {
        format!("record {first} has been removed")
    } else {
        format!("records {first} to {last} have been removed")
    }
}

pub(super) fn export(
    connection: &Connection,
    after: u64,
    limit: usize,
) -> Result<Vec<StoredRecord>, Failure> {
    let mut select = connection.prepare_cached(
        "SELECT number, run_id, journal.version, tenant, record, lower(hex(journal.seal))
         FROM journal LEFT JOIN runs ON id = run_id WHERE number > ?1 ORDER BY number LIMIT ?2",
    )?;
    let records = select.query_map(params![after, limit], |row| {
        Ok(StoredRecord {
            number: row.get(0)?,
            run_id: parsed(row, 1)?,
            version: row.get(2)?,
            tenant: parsed(row, 3).ok(),
            record: row.get(4)?,
            seal: row.get(5)?,
        })
    })?;
    Ok(records.collect::<Result<_, _>>()?)
}
