//! Applies a grant (an operator's permissions for a connector) to the operations imported from an API.
//! The importer only proposes their risk and scopes. Each is offered to agents as its line in the grant
//! declares it, and is not offered if it has no line.

use std::sync::Arc;

use purser_core::Digest;
use purser_core::catalog::{Capability, CapabilitySet};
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
            match self.capabilities.get(&declared.name) {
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
