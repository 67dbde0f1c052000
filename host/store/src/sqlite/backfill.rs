//! Stores the rows that [`crate::backfill`] derives for an old database, during its migration.

use purser_core::RunId;
use purser_ports::StoreError;
use rusqlite::{Connection, params};

use super::error::Result;
use super::statements::Statements;
use super::{journal, listed_rows, listings, shares};
use crate::backfill::{Derived, derive, select_candidates};
use crate::rows::Columns;
use crate::seal::SealKey;

pub(super) fn run(connection: &Connection, seal_key: &SealKey) -> Result<()> {
    // The ids are read first, because the loop changes the table that they come from.
    let ids = connection.rows(&select_candidates(), [], |row| Ok(row.parsed::<RunId>(0).ok()))?;
    let mut correct =
        connection.prepare("UPDATE runs SET capability = ?2 WHERE id = ?1 AND capability <> ?2")?;
    for id in ids.into_iter().flatten() {
        let records = journal::records(connection, seal_key, &id).map_err(StoreError::from);
        let Some(Derived { summary, request_share, listed }) = derive(id, records)? else {
            continue;
        };
        correct.execute(params![summary.run_id.as_str(), summary.capability])?;
        for write in &summary.writes {
            listings::add_write(connection, &summary, write)?;
        }
        for change in &listed {
            listed_rows::change(connection, &summary, change)?;
        }
        if let Some(share) = request_share {
            shares::add(connection, &summary.tenant, &share, 1)?;
        }
    }
    Ok(())
}
