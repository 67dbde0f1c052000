//! Group commit, in two round trips. The first takes the head's lock and reads all that the batch depends
//! on. The second writes, and commits. There is no timer: a lone write waits for nobody.
//!
//! A batch leaves a receipt. If its answer is lost, the next try waits for the lock, by when the first
//! has ended one way or the other, and the receipt says which.

use std::sync::Arc;
use std::time::Duration;

use purser_ports::{CommitError, StoreError};
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, sleep, timeout};

use super::batch::{Batch, Job};
use super::pool::{Columns, Pool, query};
use super::{rollback, schema};
use crate::health::Health;
use crate::rollback::{Advance, RollbackGuard};
use crate::seal::Seal;

const MAX_BATCH: usize = 256;
/// How long a batch in doubt waits for a database that is away.
const DOUBT_FOR: Duration = Duration::from_secs(3);

type Verdict = Result<(), CommitError>;

pub(super) struct Writer {
    queue: mpsc::UnboundedSender<(Job, oneshot::Sender<Verdict>)>,
    pub(super) health: Arc<Health>,
}

impl Writer {
    /// Its task ends when it is dropped.
    pub(super) fn start(pool: Pool, seal: Seal, rollback_guard: RollbackGuard) -> Self {
        let id = rand::random::<[u8; 16]>().to_vec();
        let (queue, mut queued) = mpsc::unbounded_channel::<(Job, oneshot::Sender<Verdict>)>();
        let mut committer = Committer { pool, seal, rollback_guard, id, number: 0 };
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
                let verdicts = committer.commit(&jobs).await;
                // Before the replies, so that whoever is refused also finds the store not ready.
                health.end_write(verdicts.as_ref().err());
                let verdicts = verdicts.unwrap_or_else(|error| vec![Err(error.into()); jobs.len()]);
                for (reply, verdict) in replies.into_iter().zip(verdicts) {
                    reply.send(verdict).ok();
                }
            }
        });
        writer
    }

    pub(super) async fn write(&self, job: Job) -> Verdict {
        let (reply, replied) = oneshot::channel();
        self.queue
            .send((job, reply))
            .map_err(|_| StoreError::Unavailable("its writer has stopped".into()))?;
        replied.await.map_err(|_| StoreError::Unconfirmed("its writer has stopped".into()))?
    }
}

struct Committer {
    pool: Pool,
    seal: Seal,
    rollback_guard: RollbackGuard,
    id: Vec<u8>,
    /// That of the last batch to be sent.
    number: i64,
}

/// What is known of a batch over its tries.
#[derive(Default)]
struct Fate {
    /// The verdicts that hold if the last sending was committed, while that is not known.
    in_doubt: Option<Vec<Verdict>>,
    /// The high-water mark that holds if the last sending was committed.
    advance: Option<Advance>,
    sendings: u32,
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
        let mut lent = self.pool.lend().await?;
        lent.begin("BEGIN", &[add]).await?;
        lent.commit(&[query!("DELETE FROM journal WHERE number = -1")]).await
    }

    async fn commit(&mut self, jobs: &[Job]) -> Result<Vec<Verdict>, StoreError> {
        let (mut fate, mut first_failure) = (Fate::default(), None);
        for tries in 1.. {
            let error = match self.attempt(jobs, &mut fate).await {
                Ok(verdicts) => {
                    self.rollback_guard.advance(fate.advance);
                    return Ok(verdicts);
                }
                Err(error) => error,
            };
            let has_waited = first_failure.get_or_insert_with(Instant::now).elapsed() >= DOUBT_FOR;
            fate.cause = Some(error.clone());
            match error {
                // The connection may only have been stale.
                StoreError::Unavailable(_) if tries == 1 => {}
                _ if fate.in_doubt.is_none() => return Err(error),
                _ if !has_waited => sleep(Duration::from_millis(50)).await,
                _ => break,
            }
        }
        Err(StoreError::Unconfirmed(fate.cause.map(|it| it.to_string()).unwrap_or_default()))
    }

    async fn attempt(&mut self, jobs: &[Job], fate: &mut Fate) -> Result<Vec<Verdict>, StoreError> {
        let mut lent = self.pool.lend().await?;
        let mark = self.rollback_guard.mark()?;
        // Each statement after the first sees all that was committed before the lock was had.
        let mut reads = vec![
            schema::lock_head(),
            query!(
                "SELECT now_ms(), (SELECT batch FROM receipts WHERE writer = $1)",
                self.id.clone()
            ),
            rollback::observe(mark),
        ];
        reads.extend(Batch::reads(jobs));
        let answers = lent.begin("BEGIN", &reads).await;
        if lent.was_locked_out() {
            drop(lent);
            self.pool.end_stalled().await?;
            return Err(StoreError::Unavailable("another replica holds the journal's lock".into()));
        }
        let mut answers = answers?.into_iter();
        let (head, own) = (answers.next().unwrap_or_default(), answers.next().unwrap_or_default());
        let (now, receipt): (i64, Option<i64>) = (own[0].value(0)?, own[0].value(1)?);
        let observed = rollback::observation(&answers.next().unwrap_or_default()[0], mark)?;

        if let Some(verdicts) = fate.in_doubt.clone().filter(|_| receipt == Some(self.number)) {
            // It can be seen here before a standby has it. A later write that is acknowledged proves both.
            let touch =
                query!("UPDATE receipts SET at = $2 WHERE writer = $1", self.id.clone(), now);
            return lent.commit(&[touch]).await.map(|()| verdicts);
        }
        (fate.in_doubt, fate.advance) = (None, None);
        // Twice sent and never committed: the fault is not the network's.
        if let Some(cause) = fate.cause.take().filter(|_| fate.sendings >= 2) {
            return Err(cause);
        }
        let pause = observed.pause();
        let mut batch =
            Batch::new(&self.seal, schema::head(&self.seal, &head)?, now, jobs, answers)?;
        if let Some(pause) = &pause {
            batch.pause(pause);
        }
        let verdicts: Vec<_> = jobs.iter().map(|job| batch.apply(job)).collect();
        if pause.is_none() && verdicts.iter().all(Result::is_err) {
            lent.commit(&[]).await.ok();
            return Ok(verdicts);
        }
        fate.advance =
            batch.last_flushed().and_then(|(number, seal)| observed.advance_to(number, &seal));
        self.number += 1;
        let mut writes = batch.writes();
        writes.push(query!(
            "INSERT INTO receipts VALUES ($1, $2, $3) ON CONFLICT (writer) DO UPDATE SET batch = $2, at = $3",
            self.id.clone(),
            self.number,
            now
        ));
        (fate.in_doubt, fate.sendings) = (Some(verdicts.clone()), fate.sendings + 1);
        lent.commit(&writes).await?;
        Ok(verdicts)
    }
}
