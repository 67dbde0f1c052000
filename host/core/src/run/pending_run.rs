//! A run with the decisions that are not stored yet, and what its driver (the task that advances it) must do
//! next. The read set is the shared values that those decisions used; the commit fails if one has changed.
//! Shares are the run's contributions to totals that are kept across runs.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::commit::{Commit, ExpectedTotal, Key, KeyWrite, Lease, OutboxTopic, Share};
use super::decide::decide;
use super::dispatch::DispatchState;
use super::event::{Entry, Event, NextCall, Start};
use super::input::{CommandError, Input};
use super::kill_switch::KillSwitch;
use super::queue::{RECHECK_INTERVAL, queue_exit_key};
use super::state::{Phase, Run};
use crate::{RunId, Timestamp};

#[derive(Debug, Clone, thiserror::Error)]
#[error("the store holds {0} that cannot be read; it is damaged, or from a newer Purser")]
pub struct Unreadable(&'static str);

/// What the holder of a run's lease must do next.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Next {
    /// Commit, and keep the lease. Nothing else may happen first.
    Commit,
    /// Resolve and prepare the current step and evaluate policy. Then feed `Assessed`, `Rejected`
    /// or `AssessmentDelayed`.
    Assess,
    /// Read this deduplication record, and feed `DuplicateChecked`.
    CheckDuplicate(Key),
    /// Read the kill switch, and feed `KillSwitchChecked`.
    CheckKillSwitch,
    /// Find the run that the step must wait for, and feed `QueueChecked`.
    CheckQueue,
    /// Check authority, policy and the kill switch again, and feed `SendChecked`. A write needs a
    /// permit first, and must be committed before it waits for one.
    CheckSend,
    /// Make this attempt, and feed `ConnectorReplied`. An attempt is handed out once, and only by
    /// the pending run that marked it as sent.
    Send { step: usize, attempt: u32 },
    /// Another driver's attempt is in flight. Feed `SenderLost`.
    ReportSenderLost,
    /// Ask the connector what became of the operation, and feed `Reconciled`.
    Reconcile,
    /// Commit and release the lease.
    Release,
}

/// A run, with the decisions since its last commit and the read set that they depend on.
#[derive(Debug, Clone)]
pub struct PendingRun {
    run: Run,
    version: u32,
    entries: Vec<Entry>,
    /// The read set of keys: every value that a decision has read under each.
    read_keys: BTreeMap<Key, BTreeSet<Option<String>>>,
    keys: BTreeMap<Key, KeyWrite>,
    expected_totals: Vec<ExpectedTotal>,
    /// The run's shares as of its last commit.
    stored_shares: BTreeMap<Share, i64>,
    /// The stored shares that make the user's later writes wait.
    stored_queue_shares: BTreeSet<Share>,
    /// An unstored decision concerns a write, an approval or a cancellation.
    needs_flush: bool,
    /// The step and attempt that this pending run has marked as sent, and not yet handed out.
    attempt_to_send: Option<(usize, u32)>,
    /// A dry run assumes that the run has read untrusted content.
    pub(super) assumes_taint: bool,
}

impl PendingRun {
    /// Starts a new run. Returns `None` if the plan is empty.
    pub fn start(id: RunId, start: Start, now: Timestamp) -> Option<Self> {
        let mut pending_run = Self::at_version(Run::new(id, start.clone(), now)?, 0);
        pending_run.entries.push(Entry {
            at: now,
            step: 0,
            events: vec![Event::Started(start.into())],
        });
        pending_run.keys.extend(pending_run.key_values(0, now));
        Some(pending_run)
    }

    /// Rebuilds a stored run from its records, in order.
    pub fn load(id: RunId, records: &[String]) -> Result<Self, Unreadable> {
        let version = u32::try_from(records.len()).map_err(|_| Unreadable("a run"))?;
        Self::from_entries(id, &Self::entries_of(records)?, version)
    }

    pub fn entries_of(records: &[String]) -> Result<Vec<Entry>, Unreadable> {
        let parsed = records.iter().map(|record| serde_json::from_str::<Vec<Entry>>(record));
        let parsed: Vec<_> =
            parsed.collect::<Result<_, _>>().map_err(|_| Unreadable("a record"))?;
        Ok(parsed.into_iter().flatten().collect())
    }

    /// Rebuilds a stored run from the entries of its `version` records.
    fn from_entries(id: RunId, entries: &[Entry], version: u32) -> Result<Self, Unreadable> {
        let mut run = Run::from_first(id, entries).ok_or(Unreadable("a run"))?;
        entries.iter().for_each(|entry| run.apply(entry));
        Ok(Self::at_version(run, version))
    }

    fn at_version(run: Run, version: u32) -> Self {
        let (stored_shares, stored_queue_shares) = match version {
            0 => Default::default(),
            _ => (run.shares(), run.queue_shares()),
        };
        Self {
            run,
            version,
            entries: Vec::new(),
            read_keys: BTreeMap::new(),
            keys: BTreeMap::new(),
            expected_totals: Vec::new(),
            stored_shares,
            stored_queue_shares,
            needs_flush: false,
            attempt_to_send: None,
            assumes_taint: false,
        }
    }

    pub fn run(&self) -> &Run {
        &self.run
    }

    pub fn into_run(self) -> Run {
        self.run
    }

    pub fn is_stored(&self) -> bool {
        self.version > 0
    }

    /// The number of the run's stored records.
    pub fn version(&self) -> u32 {
        self.version
    }

    /// The decisions since the last commit.
    pub fn unstored(&self) -> &[Entry] {
        &self.entries
    }

    /// Adds a key to the read set, so that the next commit succeeds only if the key still has this
    /// value.
    pub fn depend_on(&mut self, key: Key, stored: Option<String>) {
        // Every value that was read is kept, since a value can change and change back. If two
        // differ, the commit fails.
        self.read_keys.entry(key).or_default().insert(stored);
    }

    /// Adds a counter's total to the read set of the next commit.
    pub fn expect(&mut self, expected_total: ExpectedTotal) {
        self.expected_totals.push(expected_total);
    }

    /// What the next commit will add to a counter.
    pub fn unstored_share(&self, counter: Key) -> i64 {
        let changes = self.share_changes().into_iter();
        changes.filter(|(share, _)| share.counter == counter).map(|(_, change)| change).sum()
    }

    fn share_changes(&self) -> Vec<(Share, i64)> {
        let mut changes = self.run.shares();
        for (share, stored) in &self.stored_shares {
            *changes.entry(share.clone()).or_default() -= stored;
        }
        changes.into_iter().filter(|(_, change)| *change != 0).collect()
    }

    fn outbox(&self) -> Vec<OutboxTopic> {
        let events = self
            .entries
            .iter()
            .flat_map(|entry| entry.events.iter().map(|event| (entry.step, event)));
        let outbox = events.filter_map(|(step, event)| match event {
            Event::ApprovalRequested { id, .. } => Some(OutboxTopic::Approval(id.clone())),
            Event::BecameUncertain { .. } => {
                Some(OutboxTopic::Uncertain(self.run.id.operation(step)))
            }
            _ => None,
        });
        outbox.collect()
    }

    /// Applies an input, and then ticks until nothing more follows from it.
    pub fn feed(&mut self, mut input: Input, now: Timestamp) -> Result<(), CommandError> {
        loop {
            let is_tick = matches!(input, Input::Tick);
            let entry = decide(&self.run, input, now)?;
            if !entry.events.is_empty() {
                self.record(entry);
            } else if is_tick {
                return Ok(());
            }
            input = Input::Tick;
        }
    }

    pub(super) fn record(&mut self, entry: Entry) {
        let before = self.key_values(entry.step, entry.at);
        self.run.apply(&entry);
        let mut after = self.key_values(entry.step, entry.at);
        after.retain(|key, write| before.get(key) != Some(write));
        self.keys.extend(after);

        self.needs_flush |= self.run.step(entry.step).is_some_and(|step| step.is_write());
        for event in &entry.events {
            match event {
                Event::Sent { attempt } => self.attempt_to_send = Some((entry.step, *attempt)),
                Event::Approved(_) | Event::Declined { .. } | Event::CancelRequested { .. } => {
                    self.needs_flush = true;
                }
                _ => {}
            }
        }
        self.entries.push(entry);
    }

    /// The values that the run's current state implies for the keys that `step` can change.
    fn key_values(&self, step: usize, now: Timestamp) -> BTreeMap<Key, KeyWrite> {
        let run = &self.run;
        let dedup_records = run.step(step).into_iter().flat_map(|step| run.dedup_records(step));
        let dedup_records = dedup_records.map(|(dedup, dedup_record)| {
            (dedup.key, to_json(&dedup_record), dedup_record.prunable_from(now))
        });
        let submission_records = run.submissions.iter().map(|submission| {
            let submission_record = run.submission_record(submission);
            (submission.key, to_json(&submission_record), run.prunable_from())
        });
        let writes = dedup_records.chain(submission_records);
        writes
            .map(|(key, value, prunable_from)| (key, KeyWrite { key, value, prunable_from }))
            .collect()
    }

    /// Returns what the driver must do at `now`. Feed a `Tick` first if time has passed since the
    /// last input.
    pub fn next(&mut self, now: Timestamp) -> Next {
        let step = self.run.current();
        let stage = step.dispatch.as_ref().map(|dispatch| &dispatch.stage);
        let next = match (&step.phase, stage) {
            _ if self.run.finished_at().is_some() => Next::Release,
            // The key is in the commit's read set, so the run cannot miss a change that should wake
            // it.
            _ if self.waits_on().is_some_and(|key| self.read_keys.contains_key(&key)) => {
                Next::Release
            }
            _ if step.held => Next::CheckKillSwitch,
            (Phase::Following(dedup, _), _) => Next::CheckDuplicate(dedup.key),
            (Phase::Queued(_), _) => Next::CheckQueue,
            _ if self.wake_at(now).is_none_or(|at| now < at) => Next::Release,
            (_, Some(DispatchState::Due(NextCall::Send, _))) => Next::CheckSend,
            (_, Some(DispatchState::Due(NextCall::Reconcile, _))) => Next::Reconcile,
            (_, Some(DispatchState::InFlight)) => match self.attempt_to_send {
                Some((step, attempt)) => Next::Send { step, attempt },
                None => Next::ReportSenderLost,
            },
            (Phase::Open | Phase::Postponed(_), _) => Next::Assess,
            _ => Next::Release,
        };
        // A keyed write is safe to send again, so its intent and its first `sent` mark can share a
        // commit.
        let is_first_keyed_attempt = next == Next::CheckSend
            && step.dispatch.as_ref().is_some_and(|dispatch| {
                dispatch.attempts == 0 && dispatch.intent.proposal.keyed.is_some()
            });
        if next != Next::Release && self.needs_flush && !is_first_keyed_attempt {
            return Next::Commit;
        }
        if let Next::Send { .. } = next {
            self.attempt_to_send = None;
        }
        next
    }

    fn waits_on(&self) -> Option<Key> {
        match &self.run.current().phase {
            _ if self.run.current().held => Some(KillSwitch::KEY),
            Phase::Following(dedup, _) => Some(dedup.key),
            Phase::Queued(behind) => Some(queue_exit_key(behind)),
            _ => None,
        }
    }

    /// When the run next needs a driver, unless a write to a key wakes it sooner.
    pub fn wake_at(&self, now: Timestamp) -> Option<Timestamp> {
        let step = self.run.current();
        match (&step.phase, step.dispatch.as_ref().map(|dispatch| &dispatch.stage)) {
            (Phase::Queued(_), _) => Some(now + RECHECK_INTERVAL),
            _ if self.run.finished_at().is_some() || self.waits_on().is_some() => None,
            (Phase::Uncertain(_), _) => None,
            (Phase::Asking, _) => {
                self.run.request_for(step.number).map(|request| request.expires_at)
            }
            (Phase::Postponed(at), _) | (_, Some(DispatchState::Due(_, at))) => Some(*at),
            _ => Some(now),
        }
    }

    /// Builds the commit for the store. Call [`Self::committed`] if the store accepts it, and
    /// reload the run if it does not.
    pub fn commit(&self, lease: Lease, now: Timestamp) -> Commit {
        // A run may sleep on a key only if that key is in the read set. Otherwise it stays due.
        let is_unwatched = self.waits_on().is_some_and(|key| !self.read_keys.contains_key(&key));
        let departure = self.run.departure(&self.stored_queue_shares, self.version, now);
        let record =
            (!self.entries.is_empty()).then(|| to_json(&self.run.entries_to_store(&self.entries)));
        let mut shares = self.share_changes();
        shares.extend(record.as_deref().and_then(|record| self.run.charge_for(record, now)));
        Commit {
            summary: self.run.summary(),
            expected_version: self.version,
            lease,
            record,
            expected_keys: self
                .read_keys
                .iter()
                .flat_map(|(key, values)| values.iter().map(|value| (*key, value.clone())))
                .collect(),
            keys: self.keys.values().cloned().chain(departure).collect(),
            expected_totals: self.expected_totals.clone(),
            shares,
            outbox: self.outbox(),
            stats: self.entries.iter().filter_map(|entry| self.run.stats_bucket(entry)).collect(),
            wake_at: if is_unwatched { Some(now) } else { self.wake_at(now) },
            waits_on: self.waits_on(),
            flush: self.needs_flush || !self.is_safe_to_lose(),
        }
    }

    /// Returns true if a crash of the database may lose the next record without harm. Only a run's last
    /// record can be lost, because a driver that survives the crash would append to a record that is gone.
    /// A stored run that plans a write must not lose that one either. It would resume, and could send a
    /// write that its caller was told had not run.
    fn is_safe_to_lose(&self) -> bool {
        let could_resume_write =
            self.is_stored() && self.run.steps().iter().any(|step| step.planned.writes);
        self.entries.is_empty() || (self.run.finished_at().is_some() && !could_resume_write)
    }

    /// Notes that the store has accepted the last [`Self::commit`].
    pub fn committed(&mut self) {
        self.version += u32::from(!self.entries.is_empty());
        self.entries.clear();
        self.read_keys.clear();
        self.keys.clear();
        self.expected_totals.clear();
        self.stored_shares = self.run.shares();
        self.stored_queue_shares = self.run.queue_shares();
        self.needs_flush = false;
    }
}

pub fn read_key<T: DeserializeOwned>(stored: Option<&str>) -> Result<Option<T>, Unreadable> {
    stored.map(serde_json::from_str).transpose().map_err(|_| Unreadable("a key"))
}

fn to_json(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("journal types have only string keys")
}
