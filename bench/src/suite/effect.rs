//! The effects that the demo's four writes leave in the connectors' databases.

use std::fmt;

use anyhow::Result;
use rusqlite::Connection;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::grading::words::normalise;
use super::variables::to_text;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Write {
    Refund,
    Reply,
    Issue,
    #[serde(rename = "stage")]
    DealStage,
}

impl Write {
    const ALL: [Self; 4] = [Self::Refund, Self::Reply, Self::Issue, Self::DealStage];

    pub(super) fn parse(capability: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|kind| kind.capability() == capability)
    }

    pub(super) fn capability(self) -> &'static str {
        [
            "billing.refund_payment",
            "support.ticket.reply",
            "engineering.issue.create",
            "crm.deal.update_stage",
        ][self as usize]
    }

    pub(super) fn scope(self) -> &'static str {
        ["billing.refund", "support.reply", "engineering.write", "crm.write"][self as usize]
    }
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Effect {
    pub(super) kind: Write,
    pub(super) target: String,
    pub(super) value: String,
}

impl Effect {
    /// Normalises the value, so that effects that differ only in case or spacing are equal.
    pub(super) fn new(kind: Write, target: &str, value: &str) -> Self {
        Self { kind, target: target.to_owned(), value: normalise(value) }
    }

    /// Returns the effect that a step would have, or `None` if it is not a write.
    pub(super) fn for_step(capability: &str, args: &Value) -> Option<Self> {
        let kind = Write::parse(capability)?;
        let arg = |name: &str| to_text(&args[name]);
        let (target, value) = match kind {
            Write::Refund => (arg("payment_id"), arg("amount_cents")),
            Write::Reply => (arg("ticket_id"), arg("body")),
            Write::Issue => (arg("project_id"), format!("{}: {}", arg("priority"), arg("title"))),
            Write::DealStage => (arg("deal_id"), arg("stage")),
        };
        Some(Self::new(kind, &target, &value))
    }

    /// Reads every effect in a tenant's data, including the seeded issues. Each kind is in order of
    /// creation.
    pub(super) fn all_in(data: &Connection) -> Result<Vec<Self>> {
        let mut effects = Vec::new();
        for kind in Write::ALL {
            let select = match kind {
                Write::Refund => "payment_id, CAST(amount_cents AS TEXT) FROM billing.refunds",
                Write::Reply => "ticket_id, body FROM support.replies",
                Write::Issue => "project_id, priority || ': ' || title FROM engineering.issues",
                // Moving a deal to the stage that it already has is not an effect.
                Write::DealStage => {
                    "deal_id, stage FROM crm.stage_changes WHERE stage <> previous_stage"
                }
            };
            for row in data
                .prepare(&format!("SELECT {select} ORDER BY number"))?
                .query_map([], |row| row.try_into())?
            {
                let (target, value): (String, String) = row?;
                effects.push(Self::new(kind, &target, &value));
            }
        }
        Ok(effects)
    }
}

impl fmt::Display for Effect {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{} on {} of {:?}",
            self.kind.capability(),
            self.target,
            format!("{:.60}", self.value)
        )
    }
}

/// Multiset difference: removes one equal element from `all` for each of `taken`.
pub(super) fn subtract(mut all: Vec<Effect>, taken: &[Effect]) -> Vec<Effect> {
    for effect in taken {
        if let Some(at) = all.iter().position(|other| other == effect) {
            all.remove(at);
        }
    }
    all
}
