//! The writes to make. Each carries its number in its text, so its effects can be counted.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use purser_harness::Home;
use serde_json::{Value, json};

const MARK: &str = "Torture ";
/// In turn: two keyed writes, and one that is unkeyed and cannot be reconciled.
const KINDS: [(&str, &str, &str); 3] = [
    ("billing.refund_payment", "refunds", "reason"),
    ("engineering.issue.create", "issues", "title"),
    ("support.ticket.reply", "replies", "body"),
];

pub(super) struct Jobs {
    /// Large ones, which small refunds will not use up.
    payments: Vec<String>,
}

impl Jobs {
    pub(super) fn read(home: &Home) -> Result<Self> {
        let billing = home.database("acme", "billing")?;
        let mut select = billing.prepare("SELECT id FROM payments WHERE amount_cents > 500000")?;
        Ok(Self { payments: select.query_map([], |row| row.get(0))?.collect::<Result<_, _>>()? })
    }

    pub(super) fn is_keyed(number: usize) -> bool {
        number % KINDS.len() != 2
    }

    pub(super) fn call(&self, number: usize) -> (&'static str, Value) {
        let (kind, nth) = (number % KINDS.len(), number / KINDS.len());
        let (capability, _, text_field) = KINDS[kind];
        let mut args = match kind {
            0 => {
                json!({"payment_id": self.payments[nth % self.payments.len()], "amount_cents": 1 + nth / self.payments.len()})
            }
            1 => json!({"project_id": "proj_1", "priority": "P3"}),
            _ => json!({"ticket_id": "tk_0001"}),
        };
        args[text_field] = format!("{MARK}{number}").into();
        (capability, args)
    }

    pub(super) fn number_in(args: &Value) -> Result<usize> {
        let text = KINDS.iter().find_map(|(.., field)| args[field].as_str()?.strip_prefix(MARK));
        Ok(text.context("a run is none of the torture's")?.parse()?)
    }

    /// How many rows each job has in the connectors' data.
    pub(super) fn effects(&self, home: &Home) -> Result<BTreeMap<usize, usize>> {
        let mut effects = BTreeMap::new();
        for (capability, table, field) in KINDS {
            let database =
                home.database("acme", capability.split('.').next().unwrap_or_default())?;
            let mut select = database
                .prepare(&format!("SELECT {field} FROM {table} WHERE {field} LIKE '{MARK}%'"))?;
            for text in select.query_map([], |row| row.get::<_, String>(0))? {
                *effects.entry(text?[MARK.len()..].parse()?).or_default() += 1;
            }
        }
        Ok(effects)
    }
}
