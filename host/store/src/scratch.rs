//! For trying a connector out on a database that will be thrown away.

use std::io;
use std::path::Path;

use rusqlite::Connection;

/// Makes a database count the rows that are inserted, updated or deleted in it.
pub fn begin_tally(database: &Path) -> io::Result<()> {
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

/// The rows that have changed since [`begin_tally`].
pub fn tally(database: &Path) -> io::Result<i64> {
    let connection = Connection::open(database);
    connection
        .and_then(|it| it.query_row("SELECT changes FROM scratch_tally", [], |row| row.get(0)))
        .map_err(io::Error::other)
}

pub fn run_script(database: &Path, script: &str) -> io::Result<()> {
    Connection::open(database).and_then(|it| it.execute_batch(script)).map_err(io::Error::other)
}

/// Ends every lease in a journal, for a caller who has seen their holder die.
pub fn end_leases(journal: &Path) -> io::Result<()> {
    run_script(journal, "PRAGMA busy_timeout = 3000; UPDATE runs SET lease_until = 0")
}
