//! Validates a plan (the list of connector calls, or steps, that an agent submits) before its first step
//! runs.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::args::{AmbiguousNulls, canonical};
use crate::authority::Authority;
use crate::catalog::Catalog;
use crate::reference::Reference;
use crate::run::{Program, Status};
use crate::{Digest, Problem, RepeatHandle, RunId, excerpt};

pub const MAX_STEPS: usize = 20;
/// Where a refused step's capability name is cut. No real name is this long.
const MAX_NAME_BYTES: usize = 256;
const MAX_IGNORED_ARGS: usize = 50;

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct PlannedStep {
    pub capability: String,
    /// The arguments, which may hold references to earlier steps.
    pub args: Value,
    /// The fields of the result to return. Empty means all.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub select: Vec<String>,
    /// The caller wants an equal write again, on purpose. This needs an approver.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub repeat: bool,
    /// The caller has seen the outcome of this earlier, equal step, and wants the write anyway.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub repeat_of: Option<RepeatHandle>,
    /// Tells [`Self::check`] how to treat a null that could mean either "clear" or "leave alone".
    #[serde(skip)]
    pub ambiguous_nulls: AmbiguousNulls,
    /// True if empty arguments are taken as intended. Otherwise they may come from an LLM provider that
    /// cannot fill a free-form object.
    #[serde(skip)]
    pub trusts_empty_args: bool,
    /// The optional arguments that were null or "", and so are not sent. Set by [`Self::check`].
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub ignored: Vec<String>,
    /// The scopes that a reader of the result needs. Set by [`Self::check`].
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub scopes: Vec<String>,
    /// True if the capability is a write. Set by [`Self::check`].
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub writes: bool,
}

impl PlannedStep {
    pub fn new(capability: impl Into<String>, args: Value) -> Self {
        Self { capability: capability.into(), args, ..Self::default() }
    }

    /// The capability's name, if [`Self::check`] found it in the catalogue. Otherwise the name is
    /// arbitrary text from an agent.
    pub fn known_name(&self) -> Option<&str> {
        (!self.scopes.is_empty()).then_some(&self.capability)
    }

    /// Cuts a step that will never run down to an excerpt.
    pub(crate) fn abridge(&mut self) {
        excerpt::shorten(&mut self.capability, MAX_NAME_BYTES);
        excerpt::abridge_args(&mut self.args);
        excerpt::shorten_names(&mut self.select);
        excerpt::shorten_names(&mut self.ignored);
    }

    /// Checks the step's capability, scopes and references, and normalises its literal arguments.
    /// Returns true if the step is a write that takes a reference.
    pub fn check(
        &mut self,
        step: usize,
        catalog: &Catalog,
        caller: &Authority,
    ) -> Result<bool, PlanError> {
        let failed = |error| PlanError::new(step, Status::Failed, error);
        let (_, capability) = catalog.find(&self.capability, caller).map_err(failed)?;
        self.scopes.clone_from(&capability.scopes);
        // Scopes come first: an error about arguments would show the signature.
        caller
            .require(&capability.name, &capability.scopes)
            .map_err(|error| PlanError::new(step, Status::Denied, error))?;
        let literals = capability
            .normalise_literals(&self.args, self.ambiguous_nulls, self.trusts_empty_args)
            .map_err(failed)?;
        self.args = literals.value;
        self.ignored = literals.ignored;
        self.ignored.truncate(MAX_IGNORED_ARGS);
        capability.check_selection(&self.select).map_err(failed)?;
        let references = Reference::all_in(&self.args, step).map_err(failed)?;
        self.writes = capability.declared.risk.is_write();
        Ok(self.writes && !references.is_empty())
    }
}

/// Why a whole plan was refused, before any step ran.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct PlanError {
    /// The number of the refused step, from 1.
    pub step: usize,
    /// Either `Denied` or `Failed`.
    pub status: Status,
    pub error: Problem,
    /// For a `possible_duplicate`, the earlier step that this one may repeat.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub repeat_of: Option<RepeatHandle>,
    /// For a `possible_duplicate`, the first run of the same plan, whose result a reply shows.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub first_run: Option<RunId>,
}

impl PlanError {
    pub fn new(step: usize, status: Status, error: Problem) -> Self {
        Self { step, status, error, repeat_of: None, first_run: None }
    }
}

/// A list of steps that has been checked. `plan_error` is set if it was refused.
#[derive(Debug, Clone)]
pub struct Plan {
    pub steps: Vec<PlannedStep>,
    pub plan_error: Option<PlanError>,
    /// A write takes a reference, so running the plan again could do something else.
    pub may_diverge: bool,
    /// Present if a script takes the place of the steps.
    pub script: Option<Program>,
}

impl Plan {
    pub fn check(mut steps: Vec<PlannedStep>, catalog: &Catalog, caller: &Authority) -> Self {
        let mut may_diverge = false;
        let checked = steps.iter_mut().zip(1..).try_for_each(|(planned, step)| {
            planned.check(step, catalog, caller).map(|diverges| may_diverge |= diverges)
        });
        Self { steps, plan_error: checked.err(), may_diverge, script: None }
    }

    pub fn of_script(program: Program) -> Self {
        Self { steps: Vec::new(), plan_error: None, may_diverge: true, script: Some(program) }
    }

    /// Cuts a refused plan down to an excerpt, before anything copies it. That changes its fingerprint.
    pub fn abridge_if_refused(&mut self) {
        if let Some(plan_error) = &mut self.plan_error {
            excerpt::shorten(&mut plan_error.error.message, excerpt::MAX_MESSAGE_BYTES);
            self.steps.iter_mut().for_each(PlannedStep::abridge);
        }
    }

    /// A digest that is equal for plans that would do the same.
    pub fn fingerprint(&self) -> Digest {
        fingerprint(&self.steps)
    }
}

pub(crate) fn fingerprint<'a>(steps: impl IntoIterator<Item = &'a PlannedStep>) -> Digest {
    let steps = steps.into_iter().map(|step| {
        let repeat = step.repeat_of.as_ref().map_or(json!(step.repeat), |handle| json!(handle));
        json!([step.capability, canonical(&step.args), repeat])
    });
    Digest::of_json(steps.collect())
}
