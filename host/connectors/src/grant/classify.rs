//! Applies a grant (an operator's permissions for a connector) to the operations imported from an API.
//! The importer only proposes their risk and scopes. Each is offered to agents as its line in the grant
//! declares it, and is not offered if it has no line.

use std::sync::Arc;

use purser_core::Digest;
use purser_core::catalog::{Capability, CapabilitySet};
use purser_core::destination::UNKNOWN_AUDIENCE;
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
}

impl Grant {
    pub fn classify(&self, description: &Description) -> Classified {
        let capability_set = &description.capability_set;
        let mut served = Vec::new();
        let mut errors = Vec::new();
        if description.recipe.is_none() {
            return Classified { capability_set: Arc::clone(capability_set), errors };
        }
        for capability in capability_set.capabilities() {
            let declared = &capability.declared;
            let line = self.capabilities.get(&declared.name);
            let unvouched = line.and_then(|pin| with_unknown_audience(pin, declared, description));
            match unvouched.as_ref().or(line) {
                None => {}
                Some(pin) if *pin == Pin::of(declared) => served.push(Arc::clone(capability)),
                Some(pin) => {
                    match Capability::new(&capability_set.connector, pin.applied_to(declared)) {
                        Ok(classified) => served.push(classified.into()),
                        Err(why) => errors.push(format!(
                            "{} is not served until its line in purser.toml is fixed: {why}",
                            capability.name
                        )),
                    }
                }
            }
        }
        let pins = Digest::of_json(json!(self.capabilities));
        Classified { capability_set: capability_set.with_overrides(pins, served).into(), errors }
    }
}

/// Returns the line with an unknown audience, if it is a plain write that nobody has vouched for: the
/// upstream's hints classed it, the bridge did not look for destinations, and the operator has not edited it.
fn with_unknown_audience(
    pin: &Pin,
    declared: &Declaration,
    description: &Description,
) -> Option<Pin> {
    let is_unvouched = pin.risk == Risk::Write
        && pin.destinations.is_empty()
        && description.recipe.as_ref()?["proposes_destinations"] != true
        && *pin == Pin::of(declared);
    is_unvouched.then(|| Pin { destinations: [UNKNOWN_AUDIENCE.to_owned()].into(), ..pin.clone() })
}
