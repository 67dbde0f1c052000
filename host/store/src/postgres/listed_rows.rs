//! Stores and reads the rows of the inbox and of effects. [`crate::listing`] builds the statements that read.

use std::collections::BTreeMap;

use async_trait::async_trait;
use purser_core::RunId;
use purser_core::run::{ListingChange, Summary};
use purser_ports::StoreError;
use tokio_postgres::types::ToSql;

use super::PostgresStore;
use super::pool::{Query, array, bigint, query};
use crate::listing::columns::{self, COLUMNS, Values};
use crate::listing::sql::{Builder, Dialect, Statement, Value};
use crate::listing::{Database, FromRow};

impl From<Statement> for Query {
    fn from(Statement { sql, params }: Statement) -> Self {
        let boxed = |value: Value| -> Box<dyn ToSql + Send + Sync> {
            match value {
                Value::Integer(number) => Box::new(number),
                Value::Text(text) => Box::new(text),
                Value::Integers(numbers) => Box::new(numbers),
                Value::Texts(texts) => Box::new(texts),
            }
        };
        Self { sql: sql.into(), params: array(params, boxed) }
    }
}

#[async_trait]
impl Database for PostgresStore {
    const DIALECT: Dialect = Dialect::Postgres;

    async fn select<T: FromRow>(&self, statement: Statement) -> Result<Vec<T>, StoreError> {
        self.pool.rows(statement.into()).await?.iter().map(T::read).collect()
    }
}

/// The last state that some commits give each row. `None` removes the row.
#[derive(Default)]
pub(super) struct ChangedRows<'a> {
    requests: BTreeMap<&'a RunId, Option<Values>>,
    effects: BTreeMap<(&'a RunId, usize), Option<Values>>,
}

impl<'a> ChangedRows<'a> {
    pub(super) fn add(&mut self, run: &'a Summary, change: &ListingChange) {
        let id = &run.run_id;
        match change {
            ListingChange::PutRequest(row) => {
                self.requests.insert(id, Some(columns::of_request(run, row)))
            }
            ListingChange::RemoveRequest => self.requests.insert(id, None),
            ListingChange::PutEffect(row) => {
                self.effects.insert((id, row.step), Some(columns::of_effect(run, row)))
            }
            ListingChange::RemoveEffect { step } => self.effects.insert((id, *step), None),
        };
    }

    /// Returns the statements that delete the old rows and insert the new, in that order.
    pub(super) fn statements(&self) -> Vec<Query> {
        let mut statements = Vec::new();
        if !self.requests.is_empty() {
            let ids = array(self.requests.keys(), |id| id.to_string());
            statements.push(query!("DELETE FROM requests WHERE run_id = ANY($1)", ids));
            statements.extend(insert("requests", self.requests.values().flatten().collect()));
        }
        if !self.effects.is_empty() {
            statements.push(query!(
                "DELETE FROM effects WHERE run_id = ANY($1::text[])
                   AND (run_id, step) IN (SELECT * FROM unnest($1::text[], $2::bigint[]))",
                array(self.effects.keys(), |(id, _)| id.to_string()),
                array(self.effects.keys(), |(_, step)| bigint(*step)),
            ));
            statements.extend(insert("effects", self.effects.values().flatten().collect()));
        }
        statements
    }
}

/// Returns one statement for all the rows, with an array for each column, unless there are no rows.
fn insert(table: &str, rows: Vec<&Values>) -> Option<Query> {
    if rows.is_empty() {
        return None;
    }
    let mut sql = Builder::new(Dialect::Postgres);
    let mut arrays = Vec::new();
    for column in 0..COLUMNS {
        let mut numbers = Vec::new();
        let mut texts = Vec::new();
        for row in &rows {
            match &row[column] {
                Value::Integer(number) => numbers.push(*number),
                Value::Text(text) => texts.push(text.clone()),
                Value::Integers(_) | Value::Texts(_) => {}
            }
        }
        let values = if texts.is_empty() { Value::Integers(numbers) } else { Value::Texts(texts) };
        arrays.push(sql.param(values));
    }
    let insert = format!("INSERT INTO {table} SELECT * FROM unnest({})", arrays.join(", "));
    Some(sql.finish(insert).into())
}
