//! Works out where a write sends data or money, so that policy can ask before it goes somewhere new.
//!
//! An injected instruction does harm by naming a new *destination*: an email address, a host, or an id
//! such as a channel or an account number. A destination is *known* only if an operator has listed it or an
//! approver has chosen to remember it. Whatever cannot be read with certainty is kept as it was written, so
//! it matches no listed address or host.

mod canonical;
mod known;
mod links;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;

use serde_json::Value;

pub use self::canonical::Destination;
pub use self::known::{KnownDestinations, ListError, Listing};
use crate::boundary::Facts;
use crate::manifest::{Declaration, Risk};
use crate::pointer;

/// In a capability's `destinations`, this says that nobody has vouched for the write's audience.
pub const UNKNOWN_AUDIENCE: &str = "*";

/// Returns the destinations of one write: those in its declared arguments, those that its connector has
/// reported in `facts`, and the hosts of the links in its text.
pub fn of_write(declared: &Declaration, args: &Value, facts: &Facts) -> BTreeSet<Destination> {
    let mut destinations = BTreeSet::new();
    let mut values = Vec::from_iter(facts.destinations());
    for argument in &declared.destinations {
        if argument == UNKNOWN_AUDIENCE {
            destinations.insert(Destination::unknown_audience());
        } else {
            values.extend(pointer::select(&pointer::to_argument(argument), args));
        }
    }
    for value in values {
        for_each_scalar(value, &mut |scalar| match scalar {
            Value::String(text) => destinations.extend(Destination::parse_list(text)),
            Value::Null | Value::Bool(false) => {}
            other => destinations.extend(Destination::parse_list(&other.to_string())),
        });
    }
    // A message always reaches someone, even if nothing says whom.
    if declared.risk == Risk::Send && destinations.is_empty() {
        destinations.insert(Destination::unknown_audience());
    }
    let has_recipient = !destinations.is_empty();
    for_each_scalar(args, &mut |scalar| {
        if let Value::String(text) = scalar {
            destinations.extend(links::hosts(text, has_recipient));
        }
    });
    destinations
}

fn for_each_scalar(value: &Value, visit: &mut dyn FnMut(&Value)) {
    match value {
        Value::Array(items) => items.iter().for_each(|item| for_each_scalar(item, visit)),
        Value::Object(fields) => fields.values().for_each(|field| for_each_scalar(field, visit)),
        scalar => visit(scalar),
    }
}
