//! The writes that a torture run makes. Each is a numbered job, and has its number in a text
//! argument so that its effects can be counted.

use std::collections::BTreeMap;

use anyhow::Result;
use serde_json::Value;

pub(super) const TEXT_PREFIX: &str = "Torture ";

pub(super) trait Jobs: Send + Sync {
    /// Returns a job's capability and arguments.
    fn call(&self, number: usize) -> (&'static str, Value);

    /// Returns the capability and arguments of a read that scripts can make between their writes.
    fn read(&self) -> Option<(&'static str, Value)> {
        None
    }

    fn token(&self, number: usize) -> &str;

    /// Returns true if the job's write has an idempotency key.
    fn is_keyed(&self, number: usize) -> bool;

    /// Returns the number of clients. Half of them start new writes, and half re-send earlier ones.
    fn clients(&self) -> usize {
        12
    }

    /// Returns true if the job competes with others for a budget.
    fn may_be_denied(&self, _number: usize) -> bool {
        false
    }

    /// Returns how many times each job has taken effect, by its number.
    fn effects(&self) -> Result<BTreeMap<usize, usize>>;

    /// Returns how many budgets were exceeded. `charged` has the job of each run that was charged
    /// to one.
    fn overruns(&self, _charged: &[usize], _effects: &BTreeMap<usize, usize>) -> usize {
        0
    }
}

/// Returns the number of the job that has these arguments. A read has none.
pub(super) fn number_in(args: &Value) -> Option<usize> {
    let mut values = args.as_object().into_iter().flat_map(|fields| fields.values());
    let text = values.find_map(|value| value.as_str()?.strip_prefix(TEXT_PREFIX));
    text?.parse().ok()
}
