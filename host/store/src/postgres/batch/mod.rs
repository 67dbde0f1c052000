//! The rows that a batch of commits touches, in memory. Each commit is checked against them and applied
//! to them in turn, as SQLite does to its pages, and then they are written a table at a time.

mod writes;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::convert::Infallible;

use purser_core::run::{Commit, Key, KeyWrite, ListedWrite, Share, Summary, Tally, Topic};
use purser_core::{RunId, TenantId, Timestamp};
use purser_ports::precondition::{self, RunFence, StoreView};
use purser_ports::{CommitError, StoreError};
use tokio_postgres::Row;

use super::pool::{Query, each, query};
use crate::rows::{self, Columns, damaged};
use crate::seal::{Seal, Sealed};

pub(super) enum Job {
    Commit(Box<Commit>),
    /// It is `Stale` unless the key has the expected value.
    Swap {
        tenant: Option<TenantId>,
        expected: Option<String>,
        write: KeyWrite,
    },
    /// Proves that the journal can be written.
    Probe,
}

/// All that the jobs read, each once and in order.
#[derive(Default)]
struct BatchReads<'a> {
    runs: BTreeSet<&'a RunId>,
    keys: BTreeSet<Key>,
    totals: BTreeSet<(Key, Timestamp)>,
    shares: BTreeSet<&'a Share>,
}

impl<'a> BatchReads<'a> {
    fn of(jobs: &'a [Job]) -> Self {
        let mut wanted = Self::default();
        for job in jobs {
            match job {
                Job::Commit(commit) => {
                    wanted.runs.insert(&commit.summary.run_id);
                    wanted.keys.extend(commit.expected_keys.iter().map(|(key, _)| key));
                    wanted
                        .totals
                        .extend(commit.expected_totals.iter().map(|it| (it.counter, it.at)));
                    wanted.shares.extend(commit.shares.iter().map(|(share, _)| share));
                }
                Job::Swap { write, .. } => _ = wanted.keys.insert(write.key),
                Job::Probe => {}
            }
        }
        wanted
    }
}

fn owner(share: &Share) -> String {
    share.run.as_ref().map(RunId::to_string).unwrap_or_default()
}

#[derive(Default)]
struct RunRow<'a> {
    fence: RunFence,
    /// The last commit to it in this batch, and its wake time since.
    written: Option<(&'a Commit, Option<i64>)>,
}

#[derive(Default)]
struct ShareRow<'a> {
    stored: i64,
    amount: i64,
    tenant: Option<&'a TenantId>,
}

struct Record<'a> {
    number: u64,
    run: &'a str,
    version: u32,
    text: &'a str,
}

pub(super) struct Batch<'a> {
    seal: &'a Seal,
    last_record: u64,
    /// By the database's clock.
    now: i64,
    must_flush: bool,
    records: Vec<Record<'a>>,
    runs: BTreeMap<&'a RunId, RunRow<'a>>,
    run_writes: Vec<(&'a Summary, &'a ListedWrite)>,
    stored_keys: BTreeMap<Key, String>,
    keys: BTreeMap<Key, (Option<&'a TenantId>, &'a KeyWrite)>,
    stored_totals: BTreeMap<(Key, Timestamp), i128>,
    shares: BTreeMap<&'a Share, ShareRow<'a>>,
    topics: Vec<(&'a Topic, &'a Summary)>,
    tallies: HashMap<(&'a TenantId, Tally), i64>,
}

impl StoreView for Batch<'_> {
    type Error = Infallible;

    fn run(&self, id: &RunId) -> Result<Option<RunFence>, Infallible> {
        Ok(self.runs.get(id).map(|row| row.fence.clone()))
    }

    fn key(&self, key: Key) -> Result<Option<String>, Infallible> {
        Ok(self
            .keys
            .get(&key)
            .map(|(_, write)| &write.value)
            .or(self.stored_keys.get(&key))
            .cloned())
    }

    fn total(&self, counter: Key, at: Timestamp) -> Result<i64, Infallible> {
        let live =
            self.shares.iter().filter(|(share, _)| share.counter == counter && share.until > at);
        let added: i128 = live.map(|(_, row)| i128::from(row.amount - row.stored)).sum();
        let stored = self.stored_totals.get(&(counter, at)).unwrap_or(&0);
        Ok(i64::try_from(stored + added).unwrap_or(i64::MAX))
    }
}

impl<'a> Batch<'a> {
    /// A statement for each kind of row that is wanted. Each answers with the place of what was asked.
    /// None is a plain join, which if planned while its table was small would go on to walk all of it.
    pub(super) fn reads(jobs: &[Job]) -> Vec<Query> {
        let BatchReads { runs, keys, totals, shares } = BatchReads::of(jobs);
        let reads = [
            // Leases are taken under no lock but the row's.
            (runs.len(), query!(
                "SELECT place, found.* FROM unnest($1::text[]) WITH ORDINALITY AS asked (id, place),
                 LATERAL (SELECT version, worker, lease_until FROM runs WHERE id = asked.id FOR UPDATE) AS found",
                each(&runs, |it| it.to_string()),
            )),
            (keys.len(), query!(
                "SELECT place, value FROM unnest($1::bytea[]) WITH ORDINALITY AS asked (key, place),
                 LATERAL (SELECT value FROM keys WHERE key = asked.key LIMIT 1) AS found",
                each(&keys, |it| it.0.to_vec()),
            )),
            (totals.len(), query!(
                "SELECT place, (SELECT coalesce(sum(amount), 0)::text FROM shares WHERE counter = asked.counter AND until > at)
                 FROM unnest($1::bytea[], $2::bigint[]) WITH ORDINALITY AS asked (counter, at, place)",
                each(&totals, |(counter, _)| counter.0.to_vec()),
                each(&totals, |(_, at)| at.millis()),
            )),
            (shares.len(), query!(
                "SELECT place, amount FROM unnest($1::bytea[], $2::bigint[], $3::text[])
                 WITH ORDINALITY AS asked (counter, until, run_id, place), LATERAL (
                     SELECT amount FROM shares WHERE (counter, until, run_id) = (asked.counter, asked.until, asked.run_id) LIMIT 1
                 ) AS found",
                each(&shares, |it| it.counter.0.to_vec()),
                each(&shares, |it| it.until.millis()),
                each(&shares, |it| owner(it)),
            )),
        ];
        reads.into_iter().filter(|(count, _)| *count > 0).map(|(_, read)| read).collect()
    }

    /// From the answers to [`Self::reads`].
    pub(super) fn new(
        seal: &'a Seal,
        last_record: u64,
        now: i64,
        jobs: &'a [Job],
        mut answers: impl Iterator<Item = Vec<Row>>,
    ) -> Result<Self, StoreError> {
        let (wanted, answers) = (BatchReads::of(jobs), &mut answers);
        Ok(Self {
            runs: matched(wanted.runs, answers, |row| {
                Ok(RunRow { fence: rows::fence(row)?, written: None })
            })?,
            stored_keys: matched(wanted.keys, answers, |row| row.value(1))?,
            stored_totals: matched(wanted.totals, answers, |row| row.parsed(1))?,
            shares: matched(wanted.shares, answers, |row| {
                row.value(1).map(|stored| ShareRow { stored, amount: stored, tenant: None })
            })?,
            seal,
            last_record,
            now,
            must_flush: false,
            records: Vec::new(),
            run_writes: Vec::new(),
            keys: BTreeMap::new(),
            topics: Vec::new(),
            tallies: HashMap::new(),
        })
    }

    pub(super) fn apply(&mut self, job: &'a Job) -> Result<(), CommitError> {
        match job {
            Job::Commit(commit) => {
                let Ok(checked) =
                    precondition::check(self, commit, Timestamp::from_millis(self.now));
                checked.map(|fence| self.commit(commit, fence))
            }
            Job::Swap { tenant, expected, write }
                if self.key(write.key) == Ok(expected.clone()) =>
            {
                self.must_flush = true;
                self.put(tenant.as_ref(), write);
                Ok(())
            }
            Job::Swap { .. } => Err(CommitError::Stale),
            Job::Probe => Ok(()),
        }
    }

    /// Sets the kill switch before any job, which makes stale the commits that would send a write.
    pub(super) fn pause(&mut self, switch: &'a KeyWrite) {
        self.must_flush = true;
        self.put(None, switch);
    }

    /// The number and seal of the batch's last record, if the batch is to be flushed.
    pub(super) fn last_flushed(&self) -> Option<(u64, [u8; 32])> {
        let &Record { number, run, version, text } = self.records.last()?;
        let sealed = Sealed::Record { number, run, version, text };
        self.must_flush.then(|| (number, self.seal.of(sealed)))
    }

    fn put(&mut self, tenant: Option<&'a TenantId>, write: &'a KeyWrite) {
        self.keys.entry(write.key).or_insert((tenant, write)).1 = write;
        for (commit, wake_at) in self.runs.values_mut().filter_map(|row| row.written.as_mut()) {
            if commit.waits_on == Some(write.key) {
                *wake_at = Some(self.now);
            }
        }
    }

    fn commit(&mut self, commit: &'a Commit, fence: RunFence) {
        let summary = &commit.summary;
        self.must_flush |= commit.flush;
        if let Some(text) = &commit.record {
            self.last_record += 1;
            self.records.push(Record {
                number: self.last_record,
                run: summary.run_id.as_str(),
                version: fence.version,
                text,
            });
        }
        commit.keys.iter().for_each(|write| self.put(Some(&summary.tenant), write));
        for (share, change) in &commit.shares {
            let row = self.shares.entry(share).or_default();
            row.amount = precondition::add_to_share(row.amount, *change);
            row.tenant = Some(&summary.tenant);
        }
        self.run_writes.extend(summary.writes.iter().map(|write| (summary, write)));
        self.topics.extend(commit.topics.iter().map(|topic| (topic, summary)));
        for tally in &commit.tallies {
            *self.tallies.entry((&summary.tenant, *tally)).or_default() += 1;
        }
        let written = Some((commit, commit.wake_at.map(Timestamp::millis)));
        self.runs.insert(&summary.run_id, RunRow { fence, written });
    }
}

/// Pairs the rows of the next answer with what was asked, unless nothing was.
fn matched<K: Ord + Copy, V>(
    asked: BTreeSet<K>,
    answers: &mut impl Iterator<Item = Vec<Row>>,
    read: impl Fn(&Row) -> Result<V, StoreError>,
) -> Result<BTreeMap<K, V>, StoreError> {
    let asked = Vec::from_iter(asked);
    let rows = if asked.is_empty() { None } else { answers.next() };
    let pairs = rows.into_iter().flatten().map(|row| {
        let key = asked.get(row.number::<usize>(0)?.wrapping_sub(1));
        Ok((*key.ok_or_else(|| damaged("a row was not asked for"))?, read(&row)?))
    });
    pairs.collect()
}
