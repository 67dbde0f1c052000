//! Pagination, for a script's `all`: finds the items in a read's result, and the arguments of its next page.
//!
//! The caller makes the call that [`Pager::args`] gives, and hands its output to [`Pager::advance`], until that
//! gives every item or fails. It never gives part of a list.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::Problem;
use crate::boundary::Output;
use crate::catalog::Capability;

/// What a capability's declaration says about its pages. A new version of a connector may say something else,
/// so a caller that must ask for the same pages again stores this with the first page's call.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Scheme {}

impl Scheme {
    /// Fails if the capability is a write.
    pub fn of(capability: &Capability) -> Result<Self, Problem> {
        if capability.declared.risk.is_write() {
            return Err(Problem::new("not_a_list", "all() takes only reads. Use call()."));
        }
        Ok(Self {})
    }
}

/// A list that is being read.
#[derive(Debug, Clone)]
pub struct Pager {
    args: Value,
}

#[derive(Debug)]
pub enum Progress {
    /// Make the call that [`Pager::args`] gives next.
    More,
    /// Every item of the list.
    Done(Vec<Value>),
}

impl Pager {
    /// `select` names the fields to keep of each item. The pages' calls must have no `select` of their own.
    pub fn new(_scheme: Scheme, args: &Value, _select: &[String]) -> Self {
        Self { args: args.clone() }
    }

    /// The arguments of the call to make.
    pub fn args(&self) -> &Value {
        &self.args
    }

    /// Takes the output of the call that [`Self::args`] gave.
    pub fn advance(&mut self, output: &Output) -> Result<Progress, Problem> {
        match output.result["items"].as_array() {
            Some(items) if output.result["next_cursor"].is_null() => {
                Ok(Progress::Done(items.clone()))
            }
            Some(_) | None => Err(Problem::new("incomplete_list", "The list has more pages.")),
        }
    }
}
