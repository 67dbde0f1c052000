//! Works out where a write sends data or money, so that policy can ask before it goes somewhere new.
//!
//! An injected instruction does harm by naming a new *destination*: an email address, a host, or an id
//! such as a channel or an account number. A destination is *known* only if an operator has listed it or an
//! approver has chosen to remember it. Whatever cannot be read with certainty is kept as it was written, so
//! it matches no listed address or host.

mod canonical;
mod joined;
mod known;
mod links;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;

use serde_json::Value;

pub use self::canonical::Destination;
pub use self::known::{KnownDestinations, ListError, Listing};
use crate::args::shape::Shape;
use crate::boundary::Facts;
use crate::manifest::{Declaration, Risk};
use crate::{media, pointer};

/// In a capability's `destinations`, this says that nobody has vouched for the write's audience.
pub const UNKNOWN_AUDIENCE: &str = "*";

/// Returns the arguments that an entry of a capability's `destinations` names.
pub(crate) fn arguments_of(entry: &str) -> Vec<&str> {
    match joined::parts(entry) {
        Some(parts) => parts,
        None if entry == UNKNOWN_AUDIENCE => Vec::new(),
        None => vec![entry],
    }
}

/// Returns true if one of a capability's `destinations` is a required argument whose name plainly says who receives
/// the write, such as `to` or `channel_id`. A URL or a repository does not say who else will see it.
pub fn requires_recipient(declared: &Declaration) -> bool {
    const RECIPIENTS: [&str; 6] = ["channel", "email", "payee", "phone", "recipient", "to"];
    const SUFFIXES: [&str; 7] = ["", "s", "address", "addresses", "email", "id", "number"];
    declared.destinations.iter().any(|argument| {
        let name = argument.to_ascii_lowercase().replace(['_', '-'], "");
        let mut endings = RECIPIENTS.into_iter().filter_map(|word| name.strip_prefix(word));
        Shape::root(&declared.args_schema).requires(argument)
            && endings.any(|ending| SUFFIXES.contains(&ending))
    })
}

/// Returns the destinations of one write: those in its declared arguments, those that its connector has
/// reported in `facts`, and the hosts of the links in its text.
pub fn of_write(declared: &Declaration, args: &Value, facts: &Facts) -> BTreeSet<Destination> {
    let mut destinations = BTreeSet::new();
    let mut values = Vec::from_iter(facts.destinations());
    for argument in &declared.destinations {
        if argument == UNKNOWN_AUDIENCE {
            destinations.insert(Destination::unknown_audience());
        } else if let Some(parts) = joined::parts(argument) {
            destinations.extend(joined::destinations(&parts, args));
        } else {
            values.extend(pointer::select(&pointer::to_argument(argument), args));
        }
    }
    for value in values {
        for_each_text(value, &mut |text, position| {
            // An object may map each address to a display name.
            if position == Position::Value || text.contains('@') {
                destinations.extend(Destination::parse_list(text));
            }
        });
    }
    // A message always reaches someone, and an upstream may take a blank recipient for a default one.
    let requires = |argument: &str| Shape::root(&declared.args_schema).requires(argument);
    let mut arguments = declared.destinations.iter().flat_map(|entry| arguments_of(entry));
    if destinations.is_empty() && (declared.risk == Risk::Send || arguments.any(requires)) {
        destinations.insert(Destination::unknown_audience());
    }
    let has_recipient = !destinations.is_empty();
    for_each_text(args, &mut |text, position| {
        destinations.extend(links::hosts(text, has_recipient && position == Position::Value));
        // An upstream may decode base64, as it does a file's. Bytes often look like a bare name by chance.
        if let Some(bytes) = media::decode(text) {
            let is_message = has_recipient && str::from_utf8(&bytes).is_ok();
            destinations.extend(links::hosts(&String::from_utf8_lossy(&bytes), is_message));
        }
    });
    destinations
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Position {
    Key,
    Value,
}

/// Visits each key in `value`, and each scalar but null and false.
fn for_each_text(value: &Value, visit: &mut dyn FnMut(&str, Position)) {
    match value {
        Value::Null | Value::Bool(false) => {}
        Value::String(text) => visit(text, Position::Value),
        Value::Bool(true) | Value::Number(_) => visit(&value.to_string(), Position::Value),
        Value::Array(items) => items.iter().for_each(|item| for_each_text(item, visit)),
        Value::Object(fields) => fields.iter().for_each(|(key, field)| {
            visit(key, Position::Key);
            for_each_text(field, visit);
        }),
    }
}
