//! Stores and reads the rows of the inbox and of effects. [`crate::listing`] builds the statements that read.

use async_trait::async_trait;
use purser_core::run::{ListingChange, Summary};
use purser_ports::StoreError;
use rusqlite::types::{ToSql, ToSqlOutput};
use rusqlite::{Connection, params, params_from_iter};
use serde_json::json;

use super::SqliteStore;
use super::error::Result;
use super::statements::Statements;
use crate::listing::sql::{Dialect, Statement, Value};
use crate::listing::{Database, FromRow, columns};

impl ToSql for Value {
    /// A list becomes JSON, for `json_each`.
    fn to_sql(&self) -> rusqlite::Result<ToSqlOutput<'_>> {
        Ok(match self {
            Self::Integer(number) => ToSqlOutput::from(*number),
            Self::Text(text) => ToSqlOutput::from(text.as_str()),
            Self::Integers(numbers) => ToSqlOutput::from(json!(numbers).to_string()),
            Self::Texts(texts) => ToSqlOutput::from(json!(texts).to_string()),
        })
    }
}

#[async_trait]
impl Database for SqliteStore {
    const DIALECT: Dialect = Dialect::Sqlite;

    async fn select<T: FromRow>(&self, statement: Statement) -> Result<Vec<T>, StoreError> {
        self.scan(move |connection| {
            connection.rows(&statement.sql, params_from_iter(&statement.params), |row| T::read(row))
        })
        .await
    }
}

pub(super) fn change(connection: &Connection, run: &Summary, change: &ListingChange) -> Result<()> {
    let id = run.run_id.as_str();
    match change {
        ListingChange::PutRequest(row) => connection.run(
            "REPLACE INTO requests VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
            params_from_iter(columns::of_request(run, row)),
        ),
        ListingChange::RemoveRequest => {
            connection.run("DELETE FROM requests WHERE run_id = ?1", [id])
        }
        ListingChange::PutEffect(row) => connection.run(
            "REPLACE INTO effects VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
            params_from_iter(columns::of_effect(run, row)),
        ),
        ListingChange::RemoveEffect { step } => {
            connection.run("DELETE FROM effects WHERE run_id = ?1 AND step = ?2", params![id, step])
        }
    }
    .map(drop)
}
