//! A fake host, so that `cargo test` can call capabilities as plain functions. It has an in-memory
//! SQLite database, settings, and a closure that plays the upstream. Each thread, and so each test,
//! has its own.
//!
//! The fake enforces none of the host's limits and rolls nothing back. `purser connector test` runs
//! the real component in the real host.
//!
//! ```
//! # use purser_sdk::{Origin, Result, capability, connector, http, testing};
//! # #[derive(serde::Deserialize, schemars::JsonSchema)]
//! # struct Find { id: String }
//! /// Gives an order's status.
//! #[capability(risk = "read")]
//! fn status(args: Find) -> Result<String> {
//!     http::get("/orders").segment(args.id).fetch()
//! }
//!
//! connector!(status; origins = [Origin::new("https://shop.example")]);
//!
//! # fn main() {
//! testing::start::<ThisConnector>();
//! testing::vendor(|request| {
//!     assert_eq!(request.url, "https://shop.example/orders/a%2Fb");
//!     Some(http::Response::new(200, r#""paid""#))
//! });
//! assert_eq!(status(Find { id: "a/b".into() }).unwrap(), "paid");
//! # }
//! ```

use std::cell::RefCell;
use std::collections::BTreeMap;

use rusqlite::types::Value as Cell;
use rusqlite::{Connection, ErrorCode, params_from_iter};

use crate::bindings::purser::connector::sql::{Error, Table, Value};
use crate::bindings::purser::connector::types as wit;
use crate::error::HAS_WRITTEN;
use crate::export::Source;
use crate::host::{SendError, StreamingResponse};
use crate::http::{Request, Response};
use crate::{Facts, Level, Operation};

type Vendor = Box<dyn FnMut(&Request) -> Option<Response>>;

thread_local! {
    static DATABASE: RefCell<Option<Connection>> = const { RefCell::new(None) };
    static SETTINGS: RefCell<BTreeMap<String, String>> = const { RefCell::new(BTreeMap::new()) };
    static VENDOR: RefCell<Option<Vendor>> = const { RefCell::new(None) };
}

/// Gives the connector a new database with its migrations run, and its default settings.
/// `connector!` defines `ThisConnector`.
///
/// # Panics
/// If a migration fails.
pub fn start<C: Source>() {
    let database = Connection::open_in_memory()
        .and_then(|database| database.execute_batch("PRAGMA foreign_keys = ON").map(|()| database));
    DATABASE.set(Some(database.expect("SQLite opens in memory")));
    let base_urls = C::CONNECTOR
        .origins
        .iter()
        .map(|origin| (origin.setting, origin.url.or(Some("https://vendor.example"))));
    let defaults = C::CONNECTOR
        .settings
        .iter()
        .map(|setting| (setting.name, setting.default))
        .chain(base_urls);
    SETTINGS.set(defaults.filter_map(|(name, value)| Some((name.into(), value?.into()))).collect());
    VENDOR.set(None);
    HAS_WRITTEN.set(false);
    crate::sql::migrate(C::CONNECTOR.migrations).expect("the migrations run");
}

/// Sets a setting, as an operator would.
pub fn set(name: &str, value: &str) {
    SETTINGS.with_borrow_mut(|settings| settings.insert(name.into(), value.into()));
}

/// Sets the closure that answers later requests. It returns `None` to simulate a lost response.
pub fn vendor(answer: impl FnMut(&Request) -> Option<Response> + 'static) {
    VENDOR.set(Some(Box::new(answer)));
    HAS_WRITTEN.set(false);
}

/// Begins an attempt at a write. Pass the facts that its `prepare` returned, or `Facts::default()`.
pub fn operation(id: &str, facts: Facts) -> Operation {
    HAS_WRITTEN.set(false);
    let attempt = wit::Attempt {
        operation_id: id.into(),
        number: 1,
        first_sent_at: 0,
        facts: facts.into_wit(),
        reference: None,
    };
    Operation { attempt, run_id: "run_test".into(), user: "tester".into(), deadline: u64::MAX }
}

pub(crate) fn setting(name: &str) -> Option<String> {
    SETTINGS.with_borrow(|settings| settings.get(name).cloned())
}

pub(crate) fn log(level: Level, message: &str) {
    eprintln!("{level:?}: {message}");
}

pub(crate) fn open(request: &Request) -> Result<StreamingResponse, SendError> {
    VENDOR.with_borrow_mut(|vendor| {
        let answer = vendor
            .as_mut()
            .ok_or_else(|| SendError::Refused("call testing::vendor first".into()))?;
        let mut response = answer(request)
            .ok_or_else(|| SendError::ResponseLost("the response was lost".into()))?;
        let body = std::io::Cursor::new(std::mem::take(&mut response.body));
        Ok((response, Box::new(body) as _))
    })
}

fn with_database<T>(work: impl FnOnce(&Connection) -> rusqlite::Result<T>) -> Result<T, Error> {
    DATABASE.with_borrow(|database| {
        let database =
            database.as_ref().ok_or_else(|| Error::Denied("call testing::start first".into()))?;
        work(database).map_err(|error| match error.sqlite_error_code() {
            Some(ErrorCode::ConstraintViolation) => Error::Constraint(error.to_string()),
            _ => Error::Invalid(error.to_string()),
        })
    })
}

fn bind(params: &[Value]) -> impl rusqlite::Params {
    params_from_iter(params.iter().cloned().map(|param| match param {
        Value::Null => Cell::Null,
        Value::Integer(whole) => whole.into(),
        Value::Real(real) => real.into(),
        Value::Text(text) => text.into(),
        Value::Blob(bytes) => bytes.into(),
    }))
}

pub(crate) fn query(statement: &str, params: &[Value]) -> Result<Table, Error> {
    let value = |cell| match cell {
        Cell::Null => Value::Null,
        Cell::Integer(whole) => Value::Integer(whole),
        Cell::Real(real) => Value::Real(real),
        Cell::Text(text) => Value::Text(text),
        Cell::Blob(bytes) => Value::Blob(bytes),
    };
    with_database(|database| {
        let mut statement = database.prepare(statement)?;
        let columns: Vec<_> = statement.column_names().map(str::to_owned).collect();
        let rows = statement.query_map(bind(params), |row| {
            (0..columns.len()).map(|column| row.get(column).map(value)).collect()
        })?;
        Ok(Table { rows: rows.collect::<Result<_, _>>()?, columns })
    })
}

pub(crate) fn execute(statement: &str, params: &[Value]) -> Result<u64, Error> {
    with_database(|database| Ok(database.execute(statement, bind(params))? as u64))
}

pub(crate) fn execute_script(script: &str) -> Result<(), Error> {
    with_database(|database| database.execute_batch(script))
}
