//! Torture writes to the demo company, whose effects are rows in its connectors' databases.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Result;
use purser_harness::Home;
use serde_json::{Value, json};

use super::job::{Jobs, TEXT_PREFIX};

/// Each write's capability, table and text column. The first two have idempotency keys. The third
/// has none, and its outcome cannot be looked up.
const KINDS: [(&str, &str, &str); 3] = [
    ("billing.refund_payment", "refunds", "reason"),
    ("engineering.issue.create", "issues", "title"),
    ("support.ticket.reply", "replies", "body"),
];

pub(super) struct DemoJobs {
    home: Arc<Home>,
    token: String,
    /// The ids of payments that are large enough for many small refunds.
    payments: Vec<String>,
}

impl DemoJobs {
    pub(super) fn load(home: Arc<Home>) -> Result<Self> {
        let billing = home.database("acme", "billing")?;
        let mut select = billing.prepare("SELECT id FROM payments WHERE amount_cents > 500000")?;
        let payments = select.query_map([], |row| row.get(0))?.collect::<Result<_, _>>()?;
        Ok(Self { token: home.token("acme/admin", "mcp")?, home, payments })
    }
}

impl Jobs for DemoJobs {
    fn token(&self, _: usize) -> &str {
        &self.token
    }

    fn read(&self) -> Option<(&'static str, Value)> {
        Some(("engineering.projects.list", json!({})))
    }

    fn is_keyed(&self, number: usize) -> bool {
        number % KINDS.len() != 2
    }

    fn call(&self, number: usize) -> (&'static str, Value) {
        let kind = number % KINDS.len();
        let nth = number / KINDS.len();
        let (capability, _, text_field) = KINDS[kind];
        let mut args = match kind {
            0 => {
                json!({"payment_id": self.payments[nth % self.payments.len()], "amount_cents": 1 + nth / self.payments.len()})
            }
            1 => json!({"project_id": "proj_1", "priority": "P3"}),
            _ => json!({"ticket_id": "tk_0001"}),
        };
        args[text_field] = format!("{TEXT_PREFIX}{number}").into();
        (capability, args)
    }

    fn effects(&self) -> Result<BTreeMap<usize, usize>> {
        let mut effects = BTreeMap::new();
        for (capability, table, field) in KINDS {
            let database =
                self.home.database("acme", capability.split('.').next().unwrap_or_default())?;
            let mut select = database.prepare(&format!(
                "SELECT {field} FROM {table} WHERE {field} LIKE '{TEXT_PREFIX}%'"
            ))?;
            for text in select.query_map([], |row| row.get::<_, String>(0))? {
                *effects.entry(text?[TEXT_PREFIX.len()..].parse()?).or_default() += 1;
            }
        }
        Ok(effects)
    }
}
