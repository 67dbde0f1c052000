//! Tracks an agent run's spending on LLMs. A call is allowed only if its worst-case cost fits the ceiling.

use serde::Serialize;

use crate::Usd;
use crate::model::Usage;
use crate::prices::Price;

#[derive(Debug, Clone, Serialize)]
pub struct Charge {
    /// Who is charged, such as an agent's role.
    pub account: &'static str,
    pub model: String,
    /// Absent if the provider may have billed the call and never said for what. It then costs its worst case.
    pub usage: Option<Usage>,
    #[serde(rename = "nanodollars")]
    pub cost: Usd,
}

#[derive(Debug, Clone, Default)]
pub struct Ledger {
    pub ceiling: Usd,
    charges: Vec<Charge>,
}

impl Ledger {
    pub fn new(ceiling: Usd) -> Self {
        Self { ceiling, charges: Vec::new() }
    }

    /// Returns true if a call that may cost this much fits under the ceiling. Nothing is recorded.
    pub fn admits(&self, worst_case: Usd) -> bool {
        self.spent() + worst_case <= self.ceiling
    }

    pub fn record(&mut self, charge: Charge) {
        self.charges.push(charge);
    }

    pub fn charges(&self) -> &[Charge] {
        &self.charges
    }

    pub fn spent(&self) -> Usd {
        self.charges.iter().map(|it| it.cost).sum()
    }

    /// Returns what the same tokens would have cost on one model.
    pub fn cost_at(&self, price: &Price) -> Usd {
        self.charges.iter().map(|it| it.usage.map_or(it.cost, |usage| price.cost(usage))).sum()
    }
}
