//! Builds a statement and its parameters for either database. A filter's value is always a parameter.

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Dialect {
    Sqlite,
    Postgres,
}

/// The value of a parameter or a column.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Value {
    Integer(i64),
    Text(String),
    Integers(Vec<i64>),
    Texts(Vec<String>),
}

impl From<i64> for Value {
    fn from(number: i64) -> Self {
        Self::Integer(number)
    }
}

impl From<&str> for Value {
    fn from(text: &str) -> Self {
        Self::Text(text.to_owned())
    }
}

impl From<String> for Value {
    fn from(text: String) -> Self {
        Self::Text(text)
    }
}

#[derive(Debug)]
pub(crate) struct Statement {
    pub(crate) sql: String,
    pub(crate) params: Vec<Value>,
}

/// Collects the conditions of a `WHERE`, and the parameters of the whole statement.
#[derive(Debug, Clone)]
pub(crate) struct Builder {
    dialect: Dialect,
    params: Vec<Value>,
    conditions: Vec<String>,
}

impl Builder {
    pub(crate) fn new(dialect: Dialect) -> Self {
        Self { dialect, params: Vec::new(), conditions: Vec::new() }
    }

    /// Adds a parameter, and returns its placeholder.
    pub(crate) fn param(&mut self, value: impl Into<Value>) -> String {
        let value = value.into();
        let kind = match &value {
            Value::Integer(_) => "bigint",
            Value::Text(_) => "text",
            Value::Integers(_) => "bigint[]",
            Value::Texts(_) => "text[]",
        };
        self.params.push(value);
        match self.dialect {
            Dialect::Sqlite => format!("?{}", self.params.len()),
            Dialect::Postgres => format!("${}::{kind}", self.params.len()),
        }
    }

    pub(crate) fn limit(&mut self, rows: usize) -> String {
        format!("LIMIT {}", self.param(i64::try_from(rows).unwrap_or(i64::MAX)))
    }

    pub(crate) fn require(&mut self, condition: impl Into<String>) {
        self.conditions.push(condition.into());
    }

    /// Requires a comparison. `left` ends with the operator, as in `at >=`.
    pub(crate) fn compare(&mut self, left: &str, value: impl Into<Value>) {
        let value = self.param(value);
        self.require(format!("{left} {value}"));
    }

    /// Requires the column to be one of a list of values.
    pub(crate) fn one_of(&mut self, column: &str, list: Value) {
        let list = self.param(list);
        self.require(match self.dialect {
            Dialect::Sqlite => format!("{column} IN (SELECT value FROM json_each({list}))"),
            Dialect::Postgres => format!("{column} = ANY({list})"),
        });
    }

    fn position(&self) -> &'static str {
        match self.dialect {
            Dialect::Sqlite => "instr",
            Dialect::Postgres => "strpos",
        }
    }

    pub(crate) fn contains(&mut self, column: &str, text: String) {
        let text = self.param(text);
        self.require(format!("{}({column}, {text}) > 0", self.position()));
    }

    pub(crate) fn contains_all(&mut self, column: &str, texts: Vec<String>) {
        let texts = self.param(Value::Texts(texts));
        let each = match self.dialect {
            Dialect::Sqlite => format!("json_each({texts})"),
            Dialect::Postgres => format!("unnest({texts}) AS wanted (value)"),
        };
        let position = self.position();
        self.require(format!(
            "NOT EXISTS (SELECT 1 FROM {each} WHERE {position}({column}, value) = 0)"
        ));
    }

    /// Requires the row's user to have this name, which is in lower case. Users' names are ASCII.
    pub(crate) fn user_is(&mut self, name: String) {
        match self.dialect {
            Dialect::Sqlite => self.compare(r#""user" COLLATE NOCASE ="#, name),
            Dialect::Postgres => self.compare(r#"lower("user") ="#, name),
        }
    }

    /// Names a table. SQLite has no statistics to choose an index by, so it is told which to read.
    pub(crate) fn table(&self, table: &str, index: &str) -> String {
        match self.dialect {
            Dialect::Sqlite => format!("{table} INDEXED BY {index}"),
            Dialect::Postgres => table.to_owned(),
        }
    }

    pub(crate) fn conditions(&self) -> String {
        self.conditions.join(" AND ")
    }

    pub(crate) fn finish(self, sql: String) -> Statement {
        Statement { sql, params: self.params }
    }
}

/// Returns a subquery for the distinct values of a column in one tenant, under the name `name`. It is a loose
/// index scan: it seeks once for each value, however many rows have it. `tenant` is a placeholder.
pub(crate) fn distinct(table: &str, column: &str, tenant: &str) -> String {
    let first = |condition: &str| {
        format!(
            "(SELECT {column} FROM {table} WHERE tenant = {tenant} {condition} ORDER BY {column} LIMIT 1)"
        )
    };
    format!(
        "(WITH RECURSIVE seen (name) AS (
              SELECT {} UNION ALL SELECT {} FROM seen WHERE name IS NOT NULL
          ) SELECT name FROM seen WHERE name IS NOT NULL)",
        first(""),
        first(&format!("AND {column} > name")),
    )
}
