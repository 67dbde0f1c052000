//! Helpers for `purser connector test`, which runs a connector on a throwaway database.

use std::io;
use std::path::Path;

use rusqlite::Connection;

/// Adds triggers that count the rows which are inserted, updated or deleted in a database.
pub fn start_counting_changes(database: &Path) -> io::Result<()> {
    let begin = || {
        let connection = Connection::open(database)?;
        let triggers: Option<String> = connection.query_row(
            "SELECT group_concat(format(
                 'CREATE TRIGGER \"tally %s %w\" AFTER %s ON \"%w\"
                  BEGIN UPDATE scratch_tally SET changes = changes + 1; END;',
                 verb.value, name, verb.value, name), '')
             FROM pragma_table_list, json_each('[\"INSERT\", \"UPDATE\", \"DELETE\"]') AS verb
             WHERE schema = 'main' AND pragma_table_list.type = 'table' AND name NOT LIKE 'sqlite_%'",
            [],
            |row| row.get(0),
        )?;
        connection.execute_batch("CREATE TABLE scratch_tally AS SELECT 0 AS changes")?;
        connection.execute_batch(&triggers.unwrap_or_default())
    };
    begin().map_err(io::Error::other)
}

/// Returns the number of rows that have changed since [`start_counting_changes`].
pub fn count_changes(database: &Path) -> io::Result<i64> {
    let connection = Connection::open(database);
    connection
        .and_then(|connection| {
            connection.query_row("SELECT changes FROM scratch_tally", [], |row| row.get(0))
        })
        .map_err(io::Error::other)
}

pub fn run_script(database: &Path, script: &str) -> io::Result<()> {
    Connection::open(database)
        .and_then(|connection| connection.execute_batch(script))
        .map_err(io::Error::other)
}

/// Expires every lease in a journal. Call this only after the process that held them has died.
pub fn expire_leases(journal: &Path) -> io::Result<()> {
    run_script(journal, "PRAGMA busy_timeout = 3000; UPDATE runs SET lease_until = 0")
}
