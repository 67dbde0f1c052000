//! Stores and reads the rows of the inbox and of effects. [`crate::listing`] builds the statements that read.

use async_trait::async_trait;
use purser_core::run::{ListingChange, Summary};
use purser_ports::StoreError;
use rusqlite::types::{Assign, ToSql};
use rusqlite::{Connection, params, params_from_iter};
use serde_json::json;

use super::SqliteStore;
use super::error::Result;
use super::statements::Statements;
use crate::listing::sql::{Dialect, Statement, Value};
use crate::listing::{Database, FromRow, columns};

impl ToSql for Value {
    /// A list becomes JSON, for `json_each`.
    fn to_sql(&self, parameter: Assign) -> rusqlite::Result<()> {
        match self {
            Self::Integer(number) => number.to_sql(parameter),
            Self::Text(text) => text.to_sql(parameter),
            Self::Integers(numbers) => json!(numbers).to_string().into_sql(parameter),
            Self::Texts(texts) => json!(texts).to_string().into_sql(parameter),
        }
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
