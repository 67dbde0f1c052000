//! One SQLite file in WAL mode, which any number of processes may share.
//!
//! Look-ups by key take microseconds and never wait for a writer, so they run on the caller's
//! thread. Scans go to the blocking pool, and writes to the [`Writer`].

mod audit;
mod backfill;
mod checkpoint;
mod flush;
mod journal;
mod keys;
mod listings;
mod maintenance;
mod outbox;
mod removal;
mod rollback;
mod runs;
pub(crate) mod schema;
mod shares;
mod tallies;
mod tokens;
mod writer;

use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use purser_core::run::{Commit, Key, KeyWrite, Status, Summary, Tally, Topic};
use purser_core::token::Token;
use purser_core::{Digest, RunId, TenantId, Timestamp, TokenId, WorkerId};
use purser_ports::{
    CommitError, DueFilter, DueRun, OutboxEntry, Progress, RunFilter, Store, StoreError,
    StoredRecord, TokenChange, Verification,
};
use purser_sqlite::{IdlePool, Wal};
use rusqlite::config::DbConfig;
use rusqlite::types::Type;
use rusqlite::{Connection, ErrorCode, Row};

use self::writer::Writer;
use crate::downgrade;
use crate::rollback::{RollbackGuard, note_token_change};
use crate::seal::Seal;
use crate::transfer::MOVED;

pub struct SqliteStore {
    rollback_guard: RollbackGuard,
    readers: Arc<Readers>,
    writer: Writer,
}

struct Readers {
    path: PathBuf,
    seal: Seal,
    wal: Arc<Wal>,
    idle: IdlePool<Connection>,
}

/// A [`StoreError`] that `?` can make from SQLite's errors.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Failure {
    #[error(transparent)]
    Sqlite(#[from] rusqlite::Error),
    #[error(transparent)]
    Store(#[from] StoreError),
}

impl Failure {
    /// Stops further commits if this is a failed flush.
    fn report_to(&self, wal: &Wal) {
        if let Self::Sqlite(error) = self {
            wal.observe(error);
        }
    }
}

impl From<purser_sqlite::Error> for Failure {
    fn from(error: purser_sqlite::Error) -> Self {
        use purser_sqlite::Error::{NetworkFileSystem, NotWal, Sqlite};

        match error {
            Sqlite(error) => Self::Sqlite(error),
            NetworkFileSystem(_) | NotWal(_) => StoreError::Damaged(error.to_string()).into(),
            _ => StoreError::Unavailable(error.to_string()).into(),
        }
    }
}

impl From<Failure> for StoreError {
    fn from(failure: Failure) -> Self {
        match failure {
            Failure::Store(error) => error,
            Failure::Sqlite(error) => match error.sqlite_error_code() {
                None | Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase) => {
                    Self::Damaged(format!("the journal is damaged: {error}"))
                }
                // The journal has been moved, and its fence says so.
                Some(ErrorCode::ConstraintViolation) if error.to_string() == MOVED => {
                    Self::Damaged(MOVED.into())
                }
                Some(_) => Self::Unavailable(error.to_string()),
            },
        }
    }
}

fn parsed<T: FromStr<Err: Display>>(row: &Row, column: usize) -> rusqlite::Result<T> {
    row.get_ref(column)?.as_str()?.parse().map_err(|error| unreadable(column, &error))
}

fn unreadable(column: usize, error: &impl Display) -> rusqlite::Error {
    rusqlite::Error::FromSqlConversionFailure(column, Type::Text, error.to_string().into())
}

impl Readers {
    fn read<T>(
        &self,
        read: impl FnOnce(&Connection) -> Result<T, Failure>,
    ) -> Result<T, StoreError> {
        let connection = self.idle.take().map_or_else(|| self.connect(), Ok)?;
        let value = read(&connection).inspect_err(|failure| failure.report_to(&self.wal));
        self.idle.put(connection);
        // A server reads several times a second even when it has no calls, so this needs no timer.
        self.idle.close_expired(Instant::now());
        Ok(value?)
    }

    fn connect(&self) -> Result<Connection, Failure> {
        let connection = schema::connect(&self.path)?;
        Wal::enable(&connection)?;
        // The checkpoint at the end is left to the writer, which knows whether the log is suspect.
        connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
        Ok(connection)
    }
}

/// Makes the log safe to append to, and then brings the journal up to date.
fn prepare(connection: &mut Connection, wal: &Wal, key_path: &Path) -> Result<Seal, Failure> {
    Wal::enable(connection)?;
    wal.start_writing(connection)?;
    let is_new = schema::version(connection)? == 0;
    let seal = Seal::open(key_path, is_new, "restore it from a backup")?;
    schema::migrate(connection, &seal)?;
    downgrade::record_upgrade(&seal)?;
    Ok(seal)
}

impl SqliteStore {
    /// Opens the journal at `path`. If it is new, so is the key at `key_path`.
    pub fn open(path: &Path, key_path: &Path) -> Result<Self, StoreError> {
        let mut connection = schema::connect(path).map_err(Failure::from)?;
        let wal = Arc::new(Wal::of(path));
        let seal = prepare(&mut connection, &wal, key_path).inspect_err(|failure| {
            failure.report_to(&wal);
            wal.before_close(&connection);
        })?;
        let writer = flush::open_log(path)
            .and_then(|log| Writer::start(connection, seal.clone(), Arc::clone(&wal), log));
        Ok(Self {
            rollback_guard: RollbackGuard::default(),
            writer: writer.map_err(|error| StoreError::Unavailable(error.to_string()))?,
            readers: Arc::new(Readers {
                path: path.to_owned(),
                seal,
                wal,
                idle: IdlePool::default(),
            }),
        })
    }

    /// Removes rows a part at a time, so that commits get in between.
    async fn drain(
        &self,
        remove: impl Fn(&writer::Batch, usize) -> Result<usize, Failure> + Copy + Send + 'static,
    ) -> Result<(), StoreError> {
        const AT_A_TIME: usize = 2_000;
        while self.writer.write(false, move |batch| remove(batch, AT_A_TIME)).await? == AT_A_TIME {}
        Ok(())
    }

    async fn scan<T: Send + 'static>(
        &self,
        scan: impl FnOnce(&Connection) -> Result<T, Failure> + Send + 'static,
    ) -> Result<T, StoreError> {
        let readers = Arc::clone(&self.readers);
        let scanned = tokio::task::spawn_blocking(move || readers.read(scan)).await;
        scanned.map_err(|error| StoreError::Unavailable(error.to_string()))?
    }
}

#[async_trait]
impl Store for SqliteStore {
    async fn check(&self) -> Result<(), StoreError> {
        self.writer.write(false, journal::probe).await
    }

    async fn health(&self) -> Result<(), StoreError> {
        self.writer.health.check()?;
        if self.readers.wal.is_suspect() {
            return Err(StoreError::Unavailable("the disk has failed to flush the journal".into()));
        }
        self.readers.read(|connection| journal::require_writable(connection, &self.readers.seal))
    }

    async fn commit(&self, commit: Commit) -> Result<(), CommitError> {
        let (guard, flush) = (self.rollback_guard.clone(), commit.flush);
        let write =
            move |batch: &mut writer::Batch| rollback::checked_commit(batch, &guard, &commit);
        let advance = self.writer.write(flush, write).await??;
        self.rollback_guard.advance(advance);
        Ok(())
    }

    async fn records(&self, run: &RunId) -> Result<Vec<String>, StoreError> {
        self.readers.read(|connection| journal::records(connection, &self.readers.seal, run))
    }

    async fn progress(&self, run: &RunId) -> Result<Option<Progress>, StoreError> {
        self.readers.read(|connection| runs::progress(connection, run))
    }

    async fn runs(&self, filter: RunFilter) -> Result<Vec<Summary>, StoreError> {
        self.scan(move |connection| listings::list(connection, &filter)).await
    }

    async fn unfinished(
        &self,
        tenant: Option<TenantId>,
    ) -> Result<Vec<(TenantId, Status, u64)>, StoreError> {
        self.scan(move |connection| listings::unfinished(connection, tenant.as_ref())).await
    }

    async fn tallies(
        &self,
        tenant: TenantId,
        since: Timestamp,
        period: Duration,
    ) -> Result<Vec<(Tally, u64)>, StoreError> {
        self.scan(move |connection| tallies::sums(connection, &tenant, since, period)).await
    }

    async fn key(&self, key: Key) -> Result<Option<String>, StoreError> {
        self.readers.read(|connection| keys::get(connection, key))
    }

    async fn swap_key(
        &self,
        tenant: Option<TenantId>,
        expected: Option<String>,
        write: KeyWrite,
    ) -> Result<bool, StoreError> {
        let swap = move |batch: &mut writer::Batch| {
            let is_as_expected = keys::get(batch.connection, write.key)? == expected;
            if is_as_expected {
                keys::put(batch, tenant.as_ref(), &write)?;
            }
            Ok(is_as_expected)
        };
        self.writer.write(true, swap).await
    }

    async fn total(&self, counter: Key, at: Timestamp) -> Result<i64, StoreError> {
        self.readers.read(|connection| shares::total(connection, counter, at))
    }

    async fn contributors(&self, counter: Key, limit: usize) -> Result<Vec<RunId>, StoreError> {
        self.readers.read(|connection| shares::contributors(connection, counter, limit))
    }

    async fn last_contributor(
        &self,
        counters: [Key; 2],
        until: Timestamp,
    ) -> Result<Option<RunId>, StoreError> {
        self.readers.read(|connection| shares::last_contributor(connection, counters, until))
    }

    async fn lease_outbox_entries(
        &self,
        limit: usize,
        lease: Duration,
    ) -> Result<Vec<OutboxEntry>, StoreError> {
        if !self.readers.read(outbox::has_due)? {
            return Ok(Vec::new());
        }
        self.writer.write(false, move |batch| outbox::claim(batch, limit, lease)).await
    }

    async fn release_outbox_entry(
        &self,
        topic: Topic,
        again_at: Option<Timestamp>,
    ) -> Result<(), StoreError> {
        self.writer.write(false, move |batch| outbox::release(batch, &topic, again_at)).await
    }

    async fn lease_due(
        &self,
        worker: &WorkerId,
        filter: DueFilter,
    ) -> Result<Vec<DueRun>, StoreError> {
        // Candidates are found without the write lock, since an idle server asks ten times a second.
        // Passing over a backlog is a scan.
        let candidates = if filter.except.is_empty() {
            self.readers.read(|connection| runs::due(connection, &filter))?
        } else {
            self.scan(move |connection| runs::due(connection, &filter)).await?
        };
        if candidates.is_empty() {
            return Ok(candidates);
        }
        let worker = worker.clone();
        let lease = move |batch: &mut writer::Batch| {
            let mut leased = Vec::new();
            for run in &candidates {
                if runs::progress(batch.connection, &run.id)?.is_some_and(|it| it.is_due) {
                    runs::lease(batch, &worker, std::slice::from_ref(&run.id))?;
                    leased.push(run.clone());
                }
            }
            Ok(leased)
        };
        self.writer.write(false, lease).await
    }

    async fn renew(&self, worker: &WorkerId, runs: Vec<RunId>) -> Result<(), StoreError> {
        let worker = worker.clone();
        self.writer.write(false, move |batch| runs::renew(batch, &worker, &runs)).await
    }

    async fn all_runs(
        &self,
        after: Option<RunId>,
        limit: usize,
    ) -> Result<Vec<Summary>, StoreError> {
        self.scan(move |connection| listings::all(connection, after.as_ref(), limit)).await
    }

    async fn export(&self, after: u64, limit: usize) -> Result<Vec<StoredRecord>, StoreError> {
        self.scan(move |connection| audit::export(connection, after, limit)).await
    }

    async fn verify(&self) -> Result<Verification, StoreError> {
        let seal = self.readers.seal.clone();
        self.scan(move |connection| audit::verify(connection, &seal)).await
    }

    async fn remove_runs(&self, runs: Vec<RunId>) -> Result<(), StoreError> {
        self.writer.write(true, move |batch| removal::runs(batch, &runs)).await
    }

    async fn prune_keys(&self, before: Timestamp) -> Result<(), StoreError> {
        self.drain(move |batch, limit| removal::idle_keys(batch, before, limit)).await
    }

    async fn sweep(&self, before: Timestamp) -> Result<(), StoreError> {
        self.drain(move |batch, limit| removal::lapsed(batch, before, limit)).await
    }

    async fn forget_tenant(&self, tenant: &TenantId) -> Result<(), StoreError> {
        let tenant = tenant.clone();
        self.writer.write(true, move |batch| removal::tenant(batch, &tenant)).await?;
        self.scan(removal::empty_log).await
    }

    async fn add_token(&self, digest: Digest, token: Token) -> Result<(), StoreError> {
        self.writer.write(true, move |batch| tokens::add(batch, digest, &token)).await
    }

    async fn token_by_digest(&self, digest: Digest) -> Result<Option<Token>, StoreError> {
        let seal = &self.readers.seal;
        let token = self.readers.read(|connection| tokens::by_digest(connection, seal, digest))?;
        self.rollback_guard.with_revocation(Some(digest), token)
    }

    async fn token(&self, id: &TokenId) -> Result<Option<Token>, StoreError> {
        let token =
            self.readers.read(|connection| tokens::by_id(connection, &self.readers.seal, id))?;
        self.rollback_guard.with_revocation(None, token)
    }

    async fn tokens(&self) -> Result<Vec<Token>, StoreError> {
        let seal = self.readers.seal.clone();
        self.scan(move |connection| tokens::all(connection, &seal)).await
    }

    async fn change_token(&self, id: &TokenId, change: TokenChange) -> Result<(), StoreError> {
        let (id, flush) = (id.clone(), !matches!(change, TokenChange::Used(_)));
        self.writer.write(flush, move |batch| tokens::change(batch, &id, change)).await?;
        note_token_change(self, change).await;
        Ok(())
    }
}
