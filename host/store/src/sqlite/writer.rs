//! Group commit. One thread takes whatever has queued up and commits it in one transaction, with
//! one flush if any of it needs one. A lone write waits for nobody.

use std::collections::HashMap;
use std::fs::File;
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use purser_ports::{StoreError, clock};
use purser_sqlite::Wal;
use rusqlite::{Connection, ffi};
use tokio::sync::oneshot;

use super::checkpoint::Checkpointer;
use super::error::Result;
use super::flush::BackgroundFlusher;
use super::statements::Batch;
use super::{journal, schema, tallies};
use crate::health::{Health, PROBE_INTERVAL};
use crate::seal::Seal;

const MAX_BATCH: usize = 256;
/// The group-commit delay. It applies only under load, because an fsync costs more CPU than a call.
const GROUP_COMMIT_DELAY: Duration = Duration::from_micros(500);
/// The store is under load when this many writes have shared the last flush.
const FLUSHES_UNDER_LOAD: usize = 3;
/// How long a probe waits for another process's transaction. Real writes queue behind it meanwhile.
const PROBE_BUSY_TIMEOUT: Duration = Duration::from_millis(100);

trait Job: Send {
    /// An error abandons the whole batch. A job that only finds a precondition unmet says so in
    /// its value, before it has written anything.
    fn run(&mut self, batch: &mut Batch) -> Result<()>;
    fn reply(self: Box<Self>, committed: Result<(), StoreError>);
}

struct Queued<T, F> {
    work: F,
    value: Option<T>,
    reply: oneshot::Sender<Result<T, StoreError>>,
}

impl<T: Send, F: FnMut(&mut Batch) -> Result<T> + Send> Job for Queued<T, F> {
    fn run(&mut self, batch: &mut Batch) -> Result<()> {
        self.value = Some((self.work)(batch)?);
        Ok(())
    }

    fn reply(self: Box<Self>, committed: Result<(), StoreError>) {
        let value = self.value;
        self.reply.send(committed.and_then(|()| value.ok_or_else(stopped))).ok();
    }
}

fn stopped() -> StoreError {
    StoreError::Unavailable("its writer has stopped".into())
}

type Message = (Box<dyn Job>, bool);

pub(super) struct Writer {
    running: Option<(mpsc::Sender<Message>, JoinHandle<()>)>,
    pub(super) health: Arc<Health>,
}

impl Writer {
    pub(super) fn start(
        connection: Connection,
        seal: Seal,
        wal: Arc<Wal>,
        log: File,
    ) -> std::io::Result<Self> {
        let (queue, jobs) = mpsc::channel();
        let health = Arc::new(Health::default());
        let flusher = BackgroundFlusher::start(log, Arc::clone(&wal))?;
        let committer = Committer {
            connection,
            seal,
            wal,
            flusher,
            health: Arc::clone(&health),
            flushing: None,
        };
        let thread = thread::Builder::new().name("journal".into());
        let thread = thread.spawn(move || committer.serve(&jobs))?;
        Ok(Self { running: Some((queue, thread)), health })
    }

    /// Gives the value of `work` once its transaction has committed, and is on disk if `flush`.
    pub(super) async fn write<T: Send + 'static>(
        &self,
        flush: bool,
        work: impl FnMut(&mut Batch) -> Result<T> + Send + 'static,
    ) -> Result<T, StoreError> {
        let (reply, replied) = oneshot::channel();
        let (queue, _) = self.running.as_ref().ok_or_else(stopped)?;
        queue
            .send((Box::new(Queued { work, value: None, reply }), flush))
            .map_err(|_| stopped())?;
        replied.await.map_err(|_| stopped())?
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        if let Some((queue, thread)) = self.running.take() {
            drop(queue);
            thread.join().ok();
        }
    }
}

struct Committer {
    connection: Connection,
    seal: Seal,
    wal: Arc<Wal>,
    flusher: BackgroundFlusher,
    health: Arc<Health>,
    /// Whether the connection is set to flush its commits, once it has been set.
    flushing: Option<bool>,
}

impl Committer {
    fn serve(mut self, queue: &mpsc::Receiver<Message>) {
        let (mut checkpointer, mut is_under_load) = (Checkpointer::default(), false);
        loop {
            let wait = self.health.until_probe().unwrap_or(PROBE_INTERVAL);
            let received = if wait.is_zero() {
                Err(RecvTimeoutError::Timeout)
            } else {
                queue.recv_timeout(wait)
            };
            let first = match received {
                Ok(first) => first,
                Err(RecvTimeoutError::Disconnected) => break,
                Err(RecvTimeoutError::Timeout) => {
                    self.probe_if_failing();
                    continue;
                }
            };
            if is_under_load && first.1 {
                thread::sleep(GROUP_COMMIT_DELAY);
            } else {
                // On a busy machine this lets more work queue up. On an idle one it returns at once.
                thread::yield_now();
            }
            let mut jobs: Vec<_> =
                std::iter::once(first).chain(queue.try_iter()).take(MAX_BATCH).collect();
            let flushes = jobs.iter().filter(|(_, flush)| *flush).count();
            is_under_load = flushes >= FLUSHES_UNDER_LOAD;
            let committed = self.transact(flushes > 0, |batch| {
                jobs.iter_mut().try_for_each(|(job, _)| job.run(batch))
            });
            if flushes == 0 && committed.is_ok() {
                self.flusher.request();
            }
            // Before the replies, so that whoever is refused also finds the store not ready.
            self.health.end_write(committed.as_ref().err());
            for (job, _) in jobs {
                job.reply(committed.clone());
            }
            self.health.begin_write();
            checkpointer.run(&self.connection, &self.wal);
            self.health.end_write(None);
        }
        // First, because its last flush may find the log suspect.
        drop(self.flusher);
        self.wal.before_close(&self.connection);
    }

    /// The log may also be suspect because of another process, which may have exited since.
    fn probe_if_failing(&mut self) {
        if self.health.until_probe().is_some() || self.wal.is_suspect() {
            self.connection.busy_timeout(PROBE_BUSY_TIMEOUT).ok();
            let probed = self.transact(true, journal::probe_for_space);
            self.connection.busy_timeout(schema::BUSY_TIMEOUT).ok();
            self.health.end_probe(probed);
        }
    }

    fn transact(
        &mut self,
        flush: bool,
        work: impl FnOnce(&mut Batch) -> Result<()>,
    ) -> Result<(), StoreError> {
        self.health.begin_write();
        let committed = self.commit(flush, work).inspect_err(|error| error.report_to(&self.wal));
        if !self.connection.is_autocommit() {
            self.connection.execute_batch("ROLLBACK").ok();
        }
        committed.map_err(StoreError::from)
    }

    fn commit(&mut self, flush: bool, work: impl FnOnce(&mut Batch) -> Result<()>) -> Result<()> {
        let (connection, seal) = (&self.connection, &self.seal);
        // In WAL mode, NORMAL survives a crash of the process, and the background flush makes it durable.
        if self.flushing != Some(flush) {
            connection.pragma_update(None, "synchronous", if flush { "FULL" } else { "NORMAL" })?;
            self.flushing = Some(flush);
        }
        connection.prepare_cached("BEGIN IMMEDIATE")?.execute([])?;
        // This is asked under the write lock, since the process that last held it may have failed.
        while self.wal.is_suspect() {
            connection.execute_batch("ROLLBACK")?;
            self.wal.recover(connection)?;
            connection.execute_batch("BEGIN IMMEDIATE")?;
        }
        let mut batch = Batch {
            connection,
            seal,
            now: clock::now(),
            last_record: None,
            tallies: HashMap::new(),
        };
        work(&mut batch)?;
        journal::close(&batch)?;
        tallies::close(&batch)?;
        connection.prepare_cached("COMMIT")?.execute([]).map(drop).map_err(|error| {
            self.wal.observe(&error);
            // Once the log has all its frames, a failed flush does not take them back.
            match error.sqlite_error().map(|error| error.extended_code.get()) {
                Some(ffi::SQLITE_FULL | ffi::SQLITE_IOERR_WRITE) => error.into(),
                _ => StoreError::Unconfirmed(error.to_string()).into(),
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering};

    use super::*;

    /// The log cannot be flushed, so the flush shows as a suspect log.
    #[tokio::test]
    async fn a_commit_that_waits_for_no_flush_is_flushed_without_a_later_write() {
        for is_closed in [false, true] {
            let folder = tempfile::tempdir().unwrap();
            let seal = Seal::open(&folder.path().join("key"), true, "").unwrap();
            let wal = Arc::new(Wal::of(&folder.path().join("journal.db")));
            let connection = Connection::open_in_memory().unwrap();
            let unflushable = File::create("/dev/null").unwrap();
            let writer = Writer::start(connection, seal, Arc::clone(&wal), unflushable).unwrap();
            let create =
                |batch: &mut Batch| Ok(batch.connection.execute("CREATE TABLE t (n)", [])?);
            writer.write(false, create).await.unwrap();
            if is_closed {
                drop(writer);
                assert!(wal.is_suspect());
            } else {
                purser_harness::until("the failed flush makes the store unready", || {
                    Ok((wal.is_suspect() && writer.health.check().is_err()).then_some(()))
                })
                .unwrap();
            }
        }
    }

    #[tokio::test]
    async fn writes_that_queue_up_share_one_commit() {
        let folder = tempfile::tempdir().unwrap();
        let (mut connection, commits) =
            (Connection::open_in_memory().unwrap(), Arc::new(AtomicUsize::new(0)));
        connection.execute_batch("CREATE TABLE t (n)").unwrap();
        let counter = Arc::clone(&commits);
        connection
            .commit_hook(Some(move || counter.fetch_add(1, Ordering::SeqCst) == usize::MAX))
            .unwrap();
        let seal = Seal::open(&folder.path().join("key"), true, "").unwrap();
        let wal = Arc::new(Wal::of(&folder.path().join("journal.db")));
        let log = tempfile::tempfile().unwrap();
        let writer = Arc::new(Writer::start(connection, seal, wal, log).unwrap());

        // Each job waits for the gate, which opens only when all are queued.
        let gate = Arc::new(std::sync::OnceLock::new());
        let mut writes = tokio::task::JoinSet::new();
        let queued = Arc::new(AtomicUsize::new(0));
        for n in 0..50 {
            let (writer, gate, queued) =
                (Arc::clone(&writer), Arc::clone(&gate), Arc::clone(&queued));
            writes.spawn(async move {
                queued.fetch_add(1, Ordering::SeqCst);
                let insert = move |batch: &mut Batch| {
                    gate.wait();
                    Ok(batch.connection.execute("INSERT INTO t VALUES (?1)", [n])?)
                };
                writer.write(true, insert).await.unwrap()
            });
        }
        while queued.load(Ordering::SeqCst) < 50 {
            tokio::task::yield_now().await;
        }
        gate.set(()).unwrap();
        assert_eq!(writes.join_all().await.iter().sum::<usize>(), 50);
        assert!(commits.load(Ordering::SeqCst) <= 2);
    }
}
