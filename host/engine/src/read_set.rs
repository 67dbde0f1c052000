//! Reads shared values, and notes what was read so that the decision is stored only while it holds.

use std::ops::RangeInclusive;

use purser_core::run::{Expectation, Key, PendingRun, Switch, read_key};
use purser_core::{TenantId, Timestamp};
use purser_ports::Store;
use serde::de::DeserializeOwned;

use crate::Error;

/// What an input rests on.
#[derive(Default)]
pub(crate) struct ReadSet {
    keys: Vec<(Key, Option<String>)>,
    totals: Vec<Expectation>,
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
        Ok(self.key::<Switch>(store, Switch::KEY).await?.holds(tenant))
    }

    /// A counter's total, which must not change if it `is_decisive`.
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

    /// Whether a counter's total is at most `most`. If so, it must stay so.
    pub(crate) async fn is_at_most(
        &mut self,
        store: &dyn Store,
        counter: Key,
        at: Timestamp,
        most: i64,
    ) -> Result<bool, Error> {
        let is_within = store.total(counter, at).await? <= most;
        if is_within {
            self.expect(counter, at, 0..=most);
        }
        Ok(is_within)
    }

    fn expect(&mut self, counter: Key, at: Timestamp, range: RangeInclusive<i64>) {
        self.totals.push(Expectation { counter, at, range });
    }

    pub(crate) fn bind(self, pending_run: &mut PendingRun) {
        self.keys.into_iter().for_each(|(key, value)| pending_run.depend_on(key, value));
        self.totals.into_iter().for_each(|total| pending_run.expect(total));
    }
}
