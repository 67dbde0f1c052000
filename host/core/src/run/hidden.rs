//! Applies a capability's current `hide` (the result fields that nobody is to be given) to what a run
//! (one execution of a plan) stored earlier. The journal cannot be changed, so this is done as it is read.

use std::borrow::Cow;

use super::state::{Phase, Run};
use crate::mapping;

impl Run {
    /// Returns the run as an agent or a reference may see it. `hide_of` gives a capability's patterns.
    pub fn without_hidden_fields(&self, hide_of: impl Fn(&str) -> Vec<String>) -> Cow<'_, Self> {
        let mut visible = Cow::Borrowed(self);
        for (index, step) in self.steps.iter().enumerate() {
            if step.output.is_none() && step.dispatch.is_none() && step.earlier.is_none() {
                continue;
            }
            let patterns = hide_of(&step.planned.capability);
            if let Some(stored) = &step.output
                && let Some(output) = mapping::from_stored_output(&patterns, stored)
            {
                visible.to_mut().steps[index].output = Some(output);
            }
            if let Phase::Uncertain(stored) | Phase::Ended { error: Some(stored), .. } = &step.phase
                && let Some(message) = mapping::from_stored_message(&patterns, &stored.message)
                && let Phase::Uncertain(error) | Phase::Ended { error: Some(error), .. } =
                    &mut visible.to_mut().steps[index].phase
            {
                error.message = message;
            }
        }
        visible
    }
}
