//! Applies a grant (an operator's permissions for a connector) to the connector's capabilities (operations).
//!
//! For an API that was imported, the importer only proposes the risk and scopes. Each capability is offered to
//! agents as its line in the grant declares it, and is not offered if it has no line. Any other connector
//! declares its own capabilities, and a line can only add to those declarations.

use std::collections::BTreeSet;
use std::sync::Arc;

use purser_core::Digest;
use purser_core::catalog::{Capability, CapabilitySet};
use purser_core::destination::{UNKNOWN_AUDIENCE, requires_recipient};
use purser_core::manifest::{Declaration, Risk};
use serde_json::json;

use super::{Grant, Pin};
use crate::Description;

/// The capabilities that a component has under a grant.
#[derive(Debug, Clone)]
pub struct Classified {
    pub capability_set: Arc<CapabilitySet>,
    /// One for each capability that is left out because its line in the grant is invalid.
    pub errors: Vec<String>,
    /// One for each `hide` pointer that seems to match nothing. A schema may be incomplete, so the
    /// capability is still served.
    pub warnings: Vec<String>,
    /// The names of the capabilities that `errors` are about.
    pub(crate) invalid: BTreeSet<String>,
}

impl Grant {
    /// Returns what holds for a capability: its line if it is imported, and otherwise its own declarations
    /// with its line's additions.
    pub fn line_in_force(&self, description: &Description, declared: &Declaration) -> Pin {
        match self.capabilities.get(&declared.name) {
            Some(line) if description.recipe.is_some() => {
                with_unknown_audience(line, declared, description).unwrap_or_else(|| line.clone())
            }
            Some(line) => Pin::of(declared).with_additions_of(line),
            None => Pin::of(declared),
        }
    }

    pub fn classify(&self, description: &Description) -> Classified {
        let declared_set = &description.capability_set;
        let is_imported = description.recipe.is_some();
        let mut has_overrides = is_imported;
        let mut served = Vec::new();
        let mut errors = Vec::new();
        let mut invalid = BTreeSet::new();
        let mut unclassed = BTreeSet::new();
        for capability in declared_set.capabilities() {
            let declared = &capability.declared;
            if is_imported && !self.capabilities.contains_key(&declared.name) {
                continue;
            }
            let pin = self.line_in_force(description, declared);
            if is_imported && is_unclassed(&pin, declared) {
                unclassed.insert(declared.name.clone());
            }
            if pin == Pin::of(declared) {
                served.push(Arc::clone(capability));
                continue;
            }
            has_overrides = true;
            match pin.capability(&declared_set.connector, declared) {
                Ok(classified) => served.push(classified.into()),
                Err(why) => {
                    invalid.insert(declared.name.clone());
                    errors.push(format!(
                        "{} is not served until its line in purser.toml is fixed: {why}",
                        capability.name
                    ));
                }
            }
        }
        let warnings = served.iter().flat_map(|capability| hide_warnings(capability)).collect();
        let capability_set = if has_overrides {
            let overrides = Digest::of_json(json!(self.capabilities));
            let mut overridden = declared_set.with_overrides(overrides, served);
            overridden.unclassed = unclassed;
            Arc::new(overridden)
        } else {
            Arc::clone(declared_set)
        };
        Classified { capability_set, errors, warnings, invalid }
    }
}

/// Returns true if an imported capability is still `destructive` as imported, requires no recipient, and has a line
/// that neither calls it internal nor names a destination beyond those that the importer proposed.
fn is_unclassed(pin: &Pin, declared: &Declaration) -> bool {
    let is_vouched = pin.destinations.as_ref().is_some_and(|listed| {
        listed.is_empty() || listed.iter().any(|entry| !declared.destinations.contains(entry))
    });
    declared.risk == Risk::Destructive
        && pin.risk == Risk::Destructive
        && !is_vouched
        && !requires_recipient(declared)
}

fn hide_warnings(capability: &Capability) -> Vec<String> {
    let name = &capability.name;
    let warning = |pointer: &String| {
        format!(
            "`hide` names {pointer:?}, which the result of {name} does not have; check the pointer"
        )
    };
    capability.unmatched_hide_patterns().map(warning).collect()
}

/// Returns the line with an unknown audience, if it is a plain write that nobody has vouched for: the
/// upstream's hints classed it, the bridge did not look for destinations, and the operator has not edited it.
fn with_unknown_audience(
    pin: &Pin,
    declared: &Declaration,
    description: &Description,
) -> Option<Pin> {
    let is_unvouched = pin.risk == Risk::Write
        && pin.destinations.is_none()
        && description.recipe.as_ref()?["proposes_destinations"] != true
        && *pin == Pin::of(declared);
    is_unvouched
        .then(|| Pin { destinations: Some([UNKNOWN_AUDIENCE.to_owned()].into()), ..pin.clone() })
}
