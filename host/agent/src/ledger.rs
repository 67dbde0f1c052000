//! Tracks spending on model calls. A call is allowed only if its worst-case cost fits the ceiling.

use serde::Serialize;

use crate::Usd;
use crate::model::Usage;
use crate::prices::Price;

#[derive(Debug, Clone, Serialize)]
pub struct Charge {
    /// Who is charged, such as an agent's role.
    pub account: &'static str,
    pub model: String,
    /// `None` if the provider reported no usage. The call is then charged at its worst-case cost.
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

    /// Whether a call with this worst-case cost fits under the ceiling. Nothing is reserved.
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
        self.charges.iter().map(|charge| charge.cost).sum()
    }

    /// What the same tokens would have cost on one model.
    pub fn at(&self, price: &Price) -> Usd {
        let cost = |charge: &Charge| charge.usage.map_or(charge.cost, |usage| price.of(usage));
        self.charges.iter().map(cost).sum()
    }
}
