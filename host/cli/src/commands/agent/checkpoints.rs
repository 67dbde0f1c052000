//! Stores the checkpoints of `purser agent` in the store's key-value table. Each can be written only once, so if
//! two processes resume the same run, only one continues.

use std::sync::Arc;

use anyhow::{Context, Result};
use async_trait::async_trait;
use purser_agent::{Checkpoints, Error, Event, Record};
use purser_core::run::{Key, KeyWrite, parse_stored_value};
use purser_core::{Digest, Spending};
use purser_ports::{Store, clock};
use serde_json::json;

pub(super) struct StoredCheckpoints(pub(super) Arc<dyn Store>);

fn key(id: &str, number: u32) -> Key {
    Digest::of_json(json!(["agent", id, number]))
}

impl StoredCheckpoints {
    pub(super) async fn load(&self, id: &str) -> Result<Record> {
        let mut checkpoints = Vec::new();
        while let Some(events) = parse_stored_value(
            self.0.key(key(id, checkpoints.len().try_into()?)).await?.as_deref(),
        )? {
            checkpoints.push(events);
        }
        Record::load(&checkpoints)
            .with_context(|| format!("this home has no agent run with the id {id:?}"))
    }

    /// Adds these events' cost and stop reason to the tenant's totals, which the metrics report.
    async fn add_to_totals(&self, record: &Record, events: &[Event]) -> Result<()> {
        let is_charged = events.iter().any(|event| match event {
            Event::Unanswered { fault, .. } => fault.may_be_billed(),
            _ => matches!(event, Event::Answered { .. }),
        });
        let charge = record.ledger.charges().last().filter(|_| is_charged);
        let stop = record.stop.as_ref().map(|(reason, _)| reason.as_str());
        let tenant = &record.config.principal.tenant;
        let key = Spending::key(tenant);
        if charge.is_none() && stop.is_none() {
            return Ok(());
        }
        loop {
            let stored = self.0.key(key).await?;
            let mut sums: Spending = parse_stored_value(stored.as_deref())?.unwrap_or_default();
            stop.into_iter().for_each(|reason| *sums.stops.entry(reason.into()).or_default() += 1);
            if let Some(charge) = charge {
                let sum = sums.nanodollars.entry(charge.account.into()).or_default();
                *sum = sum.saturating_add(charge.cost.0);
            }
            let write = KeyWrite { key, value: json!(sums).to_string(), prunable_from: None };
            if self.0.swap_key(Some(tenant.clone()), stored, write).await? {
                return Ok(());
            }
        }
    }
}

#[async_trait]
impl Checkpoints for StoredCheckpoints {
    async fn append(&self, record: &Record, number: u32, events: &[Event]) -> Result<(), Error> {
        let id = &record.config.id;
        let tenant = record.config.principal.tenant.clone();
        // Retention removes the earliest checkpoint first, so a run is never found with a part missing.
        let write = KeyWrite {
            key: key(id, number),
            value: json!(events).to_string(),
            prunable_from: Some(clock::now()),
        };
        let is_stored = self
            .0
            .swap_key(Some(tenant), None, write)
            .await
            .map_err(|error| Error::Store(error.into()))?;
        if is_stored && let Err(error) = self.add_to_totals(record, events).await {
            tracing::warn!("a step of {id} could not be added to the agent metrics: {error}");
        }
        is_stored.then_some(()).ok_or(Error::TakenOver)
    }
}
