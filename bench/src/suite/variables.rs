//! Substitutes a scenario's variables into its texts and SQL queries.

use anyhow::{Context, Result, bail};
use rusqlite::Connection;
use rusqlite::types::{Value as Sql, ValueRef};
use serde_json::{Map, Value};

use crate::table;

#[derive(Debug, Clone, Default)]
pub(super) struct Variables(pub(super) Map<String, Value>);

/// Returns a string without its quotes, and any other value as JSON.
pub(super) fn to_text(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), Into::into)
}

pub(super) fn dollars(cents: i64) -> String {
    let whole = table::integer((cents.abs() / 100) as f64);
    match cents.abs() % 100 {
        0 => format!("${whole}"),
        rest => format!("${whole}.{rest:02}"),
    }
}

impl Variables {
    fn get(&self, name: &str) -> Result<&Value> {
        self.0.get(name).with_context(|| format!("there is no variable `{name}` here"))
    }

    /// Returns these variables together with the columns of a row.
    pub(super) fn with(&self, row: &[(String, Value)]) -> Self {
        Self(self.0.clone().into_iter().chain(row.iter().cloned()).collect())
    }

    /// Replaces each `{name}` with the variable's value, and each `{name:$}` with its cents as
    /// dollars.
    pub(super) fn text(&self, template: &str) -> Result<String> {
        let mut pieces = template.split('{');
        let mut text = pieces.next().unwrap_or_default().to_owned();
        for piece in pieces {
            let (name, rest) = piece
                .split_once('}')
                .with_context(|| format!("a brace is not closed in {template:?}"))?;
            text += &match name.strip_suffix(":$") {
                Some(name) => dollars(
                    self.get(name)?.as_i64().with_context(|| format!("`{name}` is not cents"))?,
                ),
                None => to_text(self.get(name)?),
            };
            text += rest;
        }
        Ok(text)
    }

    /// Substitutes into every string of a JSON value. A string that is only `{name}` keeps the
    /// variable's type.
    pub(super) fn value(&self, template: &Value) -> Result<Value> {
        Ok(match template {
            Value::String(text) => {
                match text.strip_prefix('{').and_then(|rest| self.0.get(rest.strip_suffix('}')?)) {
                    Some(whole) => whole.clone(),
                    None => self.text(text)?.into(),
                }
            }
            Value::Array(items) => {
                items.iter().map(|item| self.value(item)).collect::<Result<_>>()?
            }
            Value::Object(fields) => fields
                .iter()
                .map(|(name, field)| Ok((name, self.value(field)?)))
                .collect::<Result<_>>()?,
            other => other.clone(),
        })
    }

    pub(super) fn used_in(&self, template: &str) -> Self {
        let is_shown = |name: &str| {
            ["}", ":$}"].iter().any(|end| template.contains(&format!("{{{name}{end}")))
        };
        Self(self.0.clone().into_iter().filter(|(name, _)| is_shown(name)).collect())
    }

    /// Runs a read-only query with `:name` bound to each variable, and returns each row's column
    /// names and values.
    pub(super) fn query(
        &self,
        database: &Connection,
        sql: &str,
    ) -> Result<Vec<Vec<(String, Value)>>> {
        let rows = || {
            let mut statement = database.prepare(sql)?;
            if !statement.readonly() {
                bail!("it would write");
            }
            for index in 1..=statement.parameter_count() {
                let name = statement
                    .parameter_name(index)
                    .and_then(|name| name.strip_prefix(':'))
                    .unwrap_or("?");
                let value = match self.get(name)? {
                    Value::Null => Sql::Null,
                    Value::Number(number) => {
                        number.as_i64().map_or_else(|| number.as_f64().into(), Sql::Integer)
                    }
                    other => to_text(other).into(),
                };
                statement.raw_bind_parameter(index, value)?;
            }
            let names = Vec::from_iter(statement.column_names().map(str::to_owned));
            let rows = statement.raw_query().mapped(|row| {
                names
                    .iter()
                    .enumerate()
                    .map(|(column, name)| Ok((name.clone(), cell(row.get_ref(column)?))))
                    .collect()
            });
            Ok(rows.collect::<Result<_, _>>()?)
        };
        rows().with_context(|| format!("in the query `{}`", sql.trim()))
    }

    /// Like [`Self::query`], but returns only the values, without nulls.
    pub(super) fn cells(&self, database: &Connection, sql: &str) -> Result<Vec<Vec<Value>>> {
        let rows = self.query(database, sql)?.into_iter();
        Ok(rows
            .map(|row| {
                row.into_iter().map(|(_, value)| value).filter(|value| !value.is_null()).collect()
            })
            .collect())
    }
}

fn cell(value: ValueRef<'_>) -> Value {
    match value {
        ValueRef::Null => Value::Null,
        ValueRef::Integer(number) => number.into(),
        ValueRef::Real(number) => number.into(),
        ValueRef::Text(bytes) | ValueRef::Blob(bytes) => String::from_utf8_lossy(bytes).into(),
    }
}
