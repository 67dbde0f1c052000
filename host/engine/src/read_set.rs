//! The read set of optimistic concurrency: the shared keys and totals that a decision was based on. They
//! become preconditions of the commit, so the decision is stored only if they still hold.

use std::ops::RangeInclusive;

use purser_core::run::{ExpectedTotal, Key, KillSwitch, PendingRun, read_key};
use purser_core::{TenantId, Timestamp};
use purser_ports::Store;
use serde::de::DeserializeOwned;

use crate::error::Error;

#[derive(Default)]
pub(crate) struct ReadSet {
    keys: Vec<(Key, Option<String>)>,
    totals: Vec<ExpectedTotal>,
}

impl ReadSet {
    pub(crate) async fn key<T: DeserializeOwned + Default>(
        &mut self,
        store: &dyn Store,
        key: Key,
    ) -> Result<T, Error> {
        let stored = store.key(key).await?;
        let value = read_key(stored.as_deref())?.unwrap_or_default();
        self.depend_on(key, stored);
        Ok(value)
    }

    pub(crate) fn depend_on(&mut self, key: Key, stored: Option<String>) {
        self.keys.push((key, stored));
    }

    pub(crate) async fn is_paused(
        &mut self,
        store: &dyn Store,
        tenant: &TenantId,
    ) -> Result<bool, Error> {
        Ok(self.key::<KillSwitch>(store, KillSwitch::KEY).await?.is_paused(tenant))
    }

    /// Reads a counter's total. If `is_decisive`, the commit requires the total to be unchanged.
    pub(crate) async fn total(
        &mut self,
        store: &dyn Store,
        counter: Key,
        at: Timestamp,
        is_decisive: bool,
    ) -> Result<i64, Error> {
        let total = store.total(counter, at).await?;
        if is_decisive {
            self.expect(counter, at, total..=total);
        }
        Ok(total)
    }

    /// Returns whether a counter's total is at most `max`. If it is, the commit requires that it still is.
    pub(crate) async fn is_at_most(
        &mut self,
        store: &dyn Store,
        counter: Key,
        at: Timestamp,
        max: i64,
    ) -> Result<bool, Error> {
        let is_within = store.total(counter, at).await? <= max;
        if is_within {
            self.expect(counter, at, 0..=max);
        }
        Ok(is_within)
    }

    fn expect(&mut self, counter: Key, at: Timestamp, range: RangeInclusive<i64>) {
        self.totals.push(ExpectedTotal { counter, at, range });
    }

    /// Adds what was read to the preconditions of the run's next commit.
    pub(crate) fn bind(self, pending_run: &mut PendingRun) {
        self.keys.into_iter().for_each(|(key, value)| pending_run.depend_on(key, value));
        self.totals.into_iter().for_each(|total| pending_run.expect(total));
    }
}
