//! Opens the database, and migrates its schema to the current format.

use std::path::Path;
use std::time::Duration;

use rusqlite::{Connection, TransactionBehavior};

use super::error::Result;
use super::{backfill, journal, read_only, tokens};
use crate::downgrade;
use crate::integrity::too_new;
use crate::seal::{SealKey, Sealed};

/// New migrations go at the end. The statements of a released migration are never edited.
const MIGRATIONS: &[&str] = &[
    include_str!("migrations/001_journal.sql"),
    include_str!("migrations/002_oversight.sql"),
    include_str!("migrations/003_run_writes.sql"),
    include_str!("migrations/004_token_seals.sql"),
];
/// The first format with the table `run_writes`. An older journal needs a backfill.
const RUN_WRITES_FORMAT: usize = 3;
/// The first format whose tokens are sealed.
const TOKEN_SEALS_FORMAT: usize = 4;
/// How long to wait for another process's transaction.
pub(super) const BUSY_TIMEOUT: Duration = Duration::from_secs(3);

pub(crate) fn connect(path: &Path) -> rusqlite::Result<Connection> {
    let connection = Connection::open(path)?;
    connection.busy_timeout(BUSY_TIMEOUT)?;
    connection.set_prepared_statement_cache_capacity(64);
    // On macOS, a plain fsync leaves the data in the drive's cache.
    connection.execute_batch("PRAGMA synchronous = FULL; PRAGMA fullfsync = ON")?;
    // What is pruned or erased must not linger in free pages.
    connection.pragma_update(None, "secure_delete", true)?;
    // The writer makes the checkpoints, because an automatic one drops its error.
    connection.pragma_update(None, "wal_autocheckpoint", 0)?;
    Ok(connection)
}

pub(super) fn version(connection: &Connection) -> rusqlite::Result<usize> {
    connection.pragma_query_value(None, "user_version", |row| row.get(0))
}

pub(crate) fn migrate(connection: &mut Connection, seal_key: &SealKey) -> Result<()> {
    if version(connection)? == MIGRATIONS.len() {
        return Ok(());
    }
    let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
    // The version is read again under the lock, in case another process has just migrated.
    let found = version(&transaction)?;
    let missing = MIGRATIONS.get(found..).ok_or_else(|| too_new(found, MIGRATIONS.len()))?;
    let lacks_token_seals = (1..TOKEN_SEALS_FORMAT).contains(&found);
    read_only::suspended(&transaction, || {
        if lacks_token_seals {
            upgrade_head(&transaction, seal_key)?;
        }
        missing.iter().try_for_each(|script| transaction.execute_batch(script))?;
        if found == 0 {
            let head = seal_key.seal(Sealed::Head { last: 0 });
            transaction.execute("INSERT INTO journal_head VALUES (0, ?1)", [head])?;
        } else if found < RUN_WRITES_FORMAT {
            backfill::run(&transaction, seal_key)?;
        }
        if lacks_token_seals { tokens::seal_all(&transaction, seal_key) } else { Ok(()) }
    })?;
    transaction.pragma_update(None, "user_version", MIGRATIONS.len())?;
    Ok(transaction.commit()?)
}

/// Gives the head its current kind of seal. Fails if the journal only claims to date from before
/// tokens were sealed.
fn upgrade_head(connection: &Connection, seal_key: &SealKey) -> Result<()> {
    let upgraded = downgrade::upgrade_head(seal_key, journal::head_row(connection)?)?;
    connection.execute("UPDATE journal_head SET seal = ?1", [upgraded])?;
    Ok(())
}
