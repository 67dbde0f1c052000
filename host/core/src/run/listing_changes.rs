//! Works out how a commit changes its run's rows in the inbox and in the listing of effects (writes that have
//! happened, or may have). A run of reads that needs no person changes neither.

use super::effect_row::EffectRow;
use super::event::Entry;
use super::request_row::RequestRow;
use super::state::Run;

/// One change to a listing. It is about the run that the commit is for.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum ListingChange {
    /// Adds or replaces the run's row in the inbox.
    PutRequest(Box<RequestRow>),
    RemoveRequest,
    /// Adds or replaces a step's effect.
    PutEffect(Box<EffectRow>),
    RemoveEffect {
        step: usize,
    },
}

impl Run {
    /// Whether the run has asked for approval or been uncertain, and so concerns approvers.
    pub fn is_escalated(&self) -> bool {
        self.was_uncertain
            || !self.requests().is_empty()
            || !self.batches().is_empty()
            || self.steps().iter().any(|step| step.standing_use().is_some())
    }

    /// Returns the changes that follow from `entries`, which must have been applied.
    pub(super) fn listing_changes(&self, entries: &[Entry]) -> Vec<ListingChange> {
        let mut changes = Vec::new();
        if entries.is_empty() {
            return changes;
        }
        let is_escalated = self.is_escalated();
        if is_escalated {
            changes.push(match self.request_row() {
                Some(row) => ListingChange::PutRequest(Box::new(row)),
                None => ListingChange::RemoveRequest,
            });
        }
        for step in self.steps().iter().filter(|step| step.may_be_listed()) {
            // When a later step needs a person, approvers come to see the earlier effects too.
            if is_escalated || entries.iter().any(|entry| entry.step == step.number) {
                changes.push(match self.effect_row(step) {
                    Some(row) => ListingChange::PutEffect(Box::new(row)),
                    None => ListingChange::RemoveEffect { step: step.number },
                });
            }
        }
        changes
    }

    /// Returns every row that the run has, for a journal that lacks them.
    pub fn listing_rows(&self) -> Vec<ListingChange> {
        let request = self.request_row().map(Box::new).map(ListingChange::PutRequest);
        let effects = self.effect_rows().into_iter().map(Box::new).map(ListingChange::PutEffect);
        request.into_iter().chain(effects).collect()
    }
}
