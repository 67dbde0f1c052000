//! A connection on which a guest's SQL can touch its own file and nothing else, for a bounded time.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use purser_sqlite::Wal;
use rusqlite::config::DbConfig;
use rusqlite::hooks::{AuthAction, AuthContext, Authorization};
use rusqlite::limits::Limit;
use rusqlite::{Connection, ErrorCode};

use super::Access;
use crate::bindings::purser::connector::sql::Error;

pub(super) const MAX_VALUE: i32 = 8 << 20;
/// These also bound the time of a single SQLite instruction, which nothing can interrupt.
const LIMITS: [(Limit, i32); 4] = [
    (Limit::SQLITE_LIMIT_LENGTH, MAX_VALUE),
    (Limit::SQLITE_LIMIT_SQL_LENGTH, 256 << 10),
    (Limit::SQLITE_LIMIT_LIKE_PATTERN_LENGTH, 1_000),
    (Limit::SQLITE_LIMIT_ATTACHED, 0),
];
/// 16 GiB, in pages of 4 KiB.
const MAX_PAGES: u32 = 4 << 20;
/// In bytes. A longer log is checkpointed, and cut back to this when it is next begun again.
pub(super) const LONG_LOG: u64 = 4 << 20;
/// In bytes. Overlapping reads keep a log from being begun again, so at this length writes wait until
/// it has been emptied.
pub(super) const MAX_LOG: u64 = 64 << 20;
/// How long to wait for another process.
pub(super) const BUSY_TIMEOUT: Duration = Duration::from_secs(3);
const INSTRUCTIONS_PER_CHECK: i32 = 200;

pub(super) struct Confined {
    pub(super) connection: Connection,
    pub(super) access: Access,
    pub(super) watch: Arc<Watch>,
    /// As of a write's beginning. It changes when another connection commits.
    pub(super) data_version: i64,
    wal: Arc<Wal>,
}

impl Drop for Confined {
    fn drop(&mut self) {
        self.wal.before_close(&self.connection);
    }
}

/// What the connection's hooks share with its user.
#[derive(Default)]
pub(super) struct Watch {
    /// Set only while a guest's statement runs. At other times the host is speaking.
    pub(super) guest_deadline: Mutex<Option<Instant>>,
    pub(super) interrupted: AtomicBool,
}

impl Watch {
    fn is_late(&self) -> bool {
        let is_late = self.guest_deadline.lock().is_some_and(|at| Instant::now() >= at);
        self.interrupted.fetch_or(is_late, Ordering::Relaxed);
        is_late
    }
}

impl Confined {
    pub(super) fn open(path: &Path, access: Access, wal: Arc<Wal>) -> Result<Self, Error> {
        let folder = path.parent().map(std::fs::create_dir_all).transpose();
        folder.map_err(|error| Error::Unavailable(error.to_string()))?;
        let connection = Connection::open(path).map_err(translate)?;
        let mut confined = Self { connection, access, watch: Arc::default(), data_version: 0, wal };
        confined.connection.busy_timeout(BUSY_TIMEOUT).map_err(translate)?;
        Wal::enable(&confined.connection).map_err(translate_wal)?;
        confined.confine().map_err(translate)?;
        Ok(confined)
    }

    fn confine(&mut self) -> rusqlite::Result<()> {
        let connection = &mut self.connection;
        connection.set_prepared_statement_cache_capacity(64);
        // The host flushes and checkpoints, so that a commit does neither on a thread that serves calls.
        // Reading the version makes the log, if there is none.
        connection.execute_batch(&format!(
            "PRAGMA synchronous = NORMAL; PRAGMA fullfsync = ON;
             PRAGMA foreign_keys = ON; PRAGMA max_page_count = {MAX_PAGES};
             PRAGMA journal_size_limit = {LONG_LOG}; PRAGMA schema_version"
        ))?;
        connection.pragma_update(None, "query_only", self.access == Access::Read)?;
        connection.set_db_config(DbConfig::SQLITE_DBCONFIG_DEFENSIVE, true)?;
        for (limit, most) in LIMITS {
            connection.set_limit(limit, most)?;
        }

        let watch = Arc::clone(&self.watch);
        connection.authorizer(Some(move |context: AuthContext| {
            let is_host = watch.guest_deadline.lock().is_none();
            // SQLite counts instructions afresh for each statement, so only this stops a script of short ones.
            if is_host || (is_allowed(&context) && !watch.is_late()) {
                Authorization::Allow
            } else {
                Authorization::Deny
            }
        }))?;
        let watch = Arc::clone(&self.watch);
        connection.progress_handler(INSTRUCTIONS_PER_CHECK, Some(move || watch.is_late()))
    }
}

/// Denies by default, so that a kind of statement new to SQLite is not let through.
fn is_allowed(context: &AuthContext) -> bool {
    // A temporary object would outlive the call, on a connection that is used again. ALTER TABLE
    // reads and updates the temporary schema, though, even when that is empty.
    let is_temporary = context.database_name == Some("temp");
    match context.action {
        AuthAction::Function { function_name } => {
            !matches!(function_name, "load_extension" | "fts3_tokenizer")
        }
        // Full-text tables ask this of their own accord.
        AuthAction::Pragma { pragma_name, pragma_value } => {
            matches!((pragma_name, pragma_value), ("data_version" | "page_size", None))
        }
        AuthAction::Select
        | AuthAction::Recursive
        | AuthAction::Read { .. }
        | AuthAction::Update { .. } => true,
        AuthAction::Insert { .. }
        | AuthAction::Delete { .. }
        | AuthAction::CreateTable { .. }
        | AuthAction::CreateIndex { .. }
        | AuthAction::CreateView { .. }
        | AuthAction::CreateTrigger { .. }
        | AuthAction::CreateVtable { .. }
        | AuthAction::AlterTable { .. }
        | AuthAction::DropTable { .. }
        | AuthAction::DropIndex { .. }
        | AuthAction::DropView { .. }
        | AuthAction::DropTrigger { .. }
        | AuthAction::DropVtable { .. }
        | AuthAction::Reindex { .. }
        | AuthAction::Analyze { .. } => !is_temporary,
        _ => false,
    }
}

pub(super) fn translate(error: rusqlite::Error) -> Error {
    let (code, why) = match error {
        rusqlite::Error::SqlInputError { error, msg, .. } => (Some(error.code), msg),
        error => (error.sqlite_error_code(), error.to_string()),
    };
    match code {
        Some(ErrorCode::AuthorizationForStatementDenied) => Error::Denied(
            "the host denies ATTACH, PRAGMA, transaction control and temporary objects".into(),
        ),
        Some(ErrorCode::ReadOnly) => Error::Denied(READ_ONLY.into()),
        Some(ErrorCode::ConstraintViolation) => Error::Constraint(why),
        Some(ErrorCode::OperationInterrupted) => out_of_time(),
        Some(ErrorCode::TooBig) => Error::Limit(why),
        Some(
            ErrorCode::DatabaseBusy
            | ErrorCode::DatabaseLocked
            | ErrorCode::DiskFull
            | ErrorCode::SystemIoFailure
            | ErrorCode::OutOfMemory,
        ) => Error::Unavailable(why),
        // SQLite's own text would give the guest a path of the host.
        Some(ErrorCode::CannotOpen) => Error::Unavailable("the database cannot be opened".into()),
        _ => Error::Invalid(why),
    }
}

pub(super) fn translate_wal(error: purser_sqlite::Error) -> Error {
    match error {
        purser_sqlite::Error::Sqlite(error) => translate(error),
        error => {
            tracing::error!("a connector's database cannot be used: {error}");
            Error::Unavailable(error.to_string())
        }
    }
}

pub(super) fn out_of_time() -> Error {
    Error::Limit("the call's time ran out".into())
}

const READ_ONLY: &str = "this call is read-only, and the statement writes";
