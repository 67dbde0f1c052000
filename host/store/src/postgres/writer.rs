//! Group commit, in two round trips. The first locks the head (the row that numbers the records),
//! and reads all that the batch depends on. The second writes and commits. A lone job never waits.
//!
//! Each batch also stores its number in the table `receipts`. If the reply to a commit is lost, the
//! retry waits for the head's lock. By then the first attempt has ended, and the receipt shows
//! whether it was committed.

use std::sync::Arc;
use std::time::Duration;

use purser_ports::{CommitError, StoreError};
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, sleep, timeout};

use super::batch::{Batch, Job};
use super::pool::{Pool, lock_head, query};
use super::{rollback, schema};
use crate::health::Health;
use crate::rollback::{JournalState, MarkUpdate, RollbackDetector};
use crate::rows::Columns;
use crate::seal::SealKey;

const MAX_BATCH: usize = 256;
/// How long a batch whose outcome is unknown waits for an unavailable database.
const CONFIRM_TIMEOUT: Duration = Duration::from_secs(3);

type JobResult = Result<(), CommitError>;

pub(super) struct Writer {
    queue: mpsc::UnboundedSender<(Job, oneshot::Sender<JobResult>)>,
    pub(super) health: Arc<Health>,
}

impl Writer {
    /// Spawns the writer's task, which ends when the `Writer` is dropped.
    pub(super) fn start(
        pool: Pool,
        seal_key: SealKey,
        rollback_detector: RollbackDetector,
    ) -> Self {
        let id = rand::random::<[u8; 16]>().to_vec();
        let (queue, mut queued) = mpsc::unbounded_channel::<(Job, oneshot::Sender<JobResult>)>();
        let mut committer = Committer { pool, seal_key, rollback_detector, id, number: 0 };
        let health = Arc::new(Health::default());
        let writer = Self { queue, health: Arc::clone(&health) };
        tokio::spawn(async move {
            let mut messages = Vec::new();
            loop {
                let received = match health.until_probe() {
                    None => Some(queued.recv_many(&mut messages, MAX_BATCH).await),
                    Some(wait) if wait.is_zero() => None,
                    Some(wait) => {
                        timeout(wait, queued.recv_many(&mut messages, MAX_BATCH)).await.ok()
                    }
                };
                match received {
                    Some(0) => break,
                    Some(_) => {}
                    None => {
                        health.end_probe(committer.probe().await);
                        continue;
                    }
                }
                let (jobs, replies): (Vec<_>, Vec<_>) = messages.drain(..).unzip();
                health.begin_write();
                let results = committer.commit(&jobs).await;
                // Health is updated before the replies, so that a caller who gets an error also
                // finds the store not ready.
                health.end_write(results.as_ref().err());
                let results = results.unwrap_or_else(|error| vec![Err(error.into()); jobs.len()]);
                for (reply, result) in replies.into_iter().zip(results) {
                    reply.send(result).ok();
                }
            }
        });
        writer
    }

    pub(super) async fn write(&self, job: Job) -> JobResult {
        let (reply, replied) = oneshot::channel();
        self.queue
            .send((job, reply))
            .map_err(|_| StoreError::Unavailable("its writer has stopped".into()))?;
        replied.await.map_err(|_| StoreError::Unconfirmed("its writer has stopped".into()))?
    }
}

struct Committer {
    pool: Pool,
    seal_key: SealKey,
    rollback_detector: RollbackDetector,
    id: Vec<u8>,
    /// The number of the last batch that was sent.
    number: i64,
}

/// The state that a batch keeps from its earlier attempts.
#[derive(Default)]
struct RetryState {
    /// The results that hold if the batch was committed when it was last sent, while that is unknown.
    unconfirmed: Option<Vec<JobResult>>,
    /// The high-water mark that holds if the batch was committed when it was last sent.
    advance: Option<MarkUpdate>,
    times_sent: u32,
    cause: Option<StoreError>,
}

impl Committer {
    /// Finds out whether writes can succeed again. An empty batch needs neither space nor a flush, so
    /// this also adds and removes a record of 256 KiB that does not compress.
    async fn probe(&mut self) -> Result<(), StoreError> {
        self.commit(&[Job::Probe]).await?;
        let add = query!(
            "INSERT INTO journal (number, run_id, version, record, seal)
             SELECT -1, '', 0, string_agg(gen_random_uuid()::text, ''), ''::bytea FROM generate_series(1, 7282)"
        );
        let mut connection = self.pool.acquire().await?;
        connection.begin("BEGIN", &[add]).await?;
        connection.commit(&[query!("DELETE FROM journal WHERE number = -1")]).await
    }

    async fn commit(&mut self, jobs: &[Job]) -> Result<Vec<JobResult>, StoreError> {
        let mut retry = RetryState::default();
        let mut first_failure = None;
        for tries in 1.. {
            let error = match self.attempt(jobs, &mut retry).await {
                Ok(results) => {
                    self.rollback_detector.advance(retry.advance);
                    return Ok(results);
                }
                Err(error) => error,
            };
            let has_waited =
                first_failure.get_or_insert_with(Instant::now).elapsed() >= CONFIRM_TIMEOUT;
            retry.cause = Some(error.clone());
            match error {
                // The first failure is retried at once, because the pooled connection may only have
                // been stale.
                StoreError::Unavailable(_) if tries == 1 => {}
                _ if retry.unconfirmed.is_none() => return Err(error),
                _ if !has_waited => sleep(Duration::from_millis(50)).await,
                _ => break,
            }
        }
        Err(StoreError::Unconfirmed(retry.cause.map(|cause| cause.to_string()).unwrap_or_default()))
    }

    async fn attempt(
        &mut self,
        jobs: &[Job],
        retry: &mut RetryState,
    ) -> Result<Vec<JobResult>, StoreError> {
        let mut connection = self.pool.acquire().await?;
        let mark = self.rollback_detector.mark()?;
        // Each statement after the first sees everything that was committed before the lock was
        // acquired.
        let mut reads = vec![
            lock_head(),
            query!(
                "SELECT now_ms(), (SELECT batch FROM receipts WHERE writer = $1)",
                self.id.clone()
            ),
            rollback::journal_state(mark),
        ];
        reads.extend(Batch::reads(jobs));
        let read_results = connection.begin("BEGIN", &reads).await;
        if connection.lock_timed_out() {
            drop(connection);
            self.pool.terminate_stalled_sessions().await?;
            return Err(StoreError::Unavailable("another replica holds the journal's lock".into()));
        }
        let mut read_results = read_results?.into_iter();
        let head = read_results.next().unwrap_or_default();
        let receipt_rows = read_results.next().unwrap_or_default();
        let now: i64 = receipt_rows[0].value(0)?;
        let receipt: Option<i64> = receipt_rows[0].value(1)?;
        let state = JournalState::read(&read_results.next().unwrap_or_default()[0], mark)?;

        if let Some(results) = retry.unconfirmed.clone().filter(|_| receipt == Some(self.number)) {
            // The batch can be visible here before a standby has it. If a later write is
            // acknowledged, the standby has both.
            let touch =
                query!("UPDATE receipts SET at = $2 WHERE writer = $1", self.id.clone(), now);
            return connection.commit(&[touch]).await.map(|()| results);
        }
        retry.unconfirmed = None;
        retry.advance = None;
        // The batch was sent twice and never committed, so the network is not the cause.
        if let Some(cause) = retry.cause.take().filter(|_| retry.times_sent >= 2) {
            return Err(cause);
        }
        let pause = state.pause();
        let mut batch = Batch::new(
            &self.seal_key,
            schema::head(&self.seal_key, &head)?,
            now,
            jobs,
            read_results,
        )?;
        if let Some(pause) = &pause {
            batch.pause(pause);
        }
        let results: Vec<_> = jobs.iter().map(|job| batch.apply(job)).collect();
        if pause.is_none() && results.iter().all(Result::is_err) {
            connection.commit(&[]).await.ok();
            return Ok(results);
        }
        retry.advance =
            batch.last_flushed().and_then(|(number, seal)| state.advance_to(number, &seal));
        self.number += 1;
        let mut writes = batch.writes();
        writes.push(query!(
            "INSERT INTO receipts VALUES ($1, $2, $3) ON CONFLICT (writer) DO UPDATE SET batch = $2, at = $3",
            self.id.clone(),
            self.number,
            now
        ));
        retry.unconfirmed = Some(results.clone());
        retry.times_sent += 1;
        connection.commit(&writes).await?;
        Ok(results)
    }
}
