//! How the scripted agent sends many steps: every page of a list, or one step for each of many rows.
//!
//! A turn's input is the whole conversation so far, so the agent takes as few turns as a model could. It fills
//! each plan, follows cursors with references, and makes several calls in one turn.

use anyhow::{Context, Result, ensure};
use serde_json::{Map, Value, json};

use super::model::MAX_OUTPUT_TOKENS;
use super::scripted::ScriptedAgent;
use crate::suite::grading::Outcome;
use crate::suite::tokens;
use crate::suite::variables::{Variables, to_text};

/// The most steps that `execute` takes in one plan.
const MAX_STEPS: usize = 20;
/// How many bytes of pages the agent asks for in one call. Purser cuts a reply at 24 KiB of results.
const MAX_PAGE_BYTES: usize = 20 << 10;

fn is_done(status: &Value) -> bool {
    Outcome::from_status(&to_text(status)) == Outcome::Done
}

impl ScriptedAgent<'_, '_> {
    /// Sends plans as separate calls in one turn. Returns the first status that is not a success, or else
    /// `done`, and the results of the steps before it.
    fn in_one_turn(&mut self, plans: &[&[Value]]) -> Result<(Value, Vec<Value>)> {
        let calls = plans
            .iter()
            .map(|steps| ("execute".to_owned(), json!({"steps": steps, "wait": Self::LONG_WAIT})));
        let mut results = Vec::new();
        for reply in self.session.turn("", &Vec::from_iter(calls))? {
            let reply = self.wait_for_run(reply, Some(Self::LONG_WAIT))?;
            if !is_done(&reply["status"]) {
                return Ok((reply["status"].clone(), results));
            }
            for step in reply["steps"].as_array().into_iter().flatten() {
                ensure!(
                    step["more"].is_null(),
                    "the results of {} do not fit in a reply; `select` fewer fields",
                    step["capability"]
                );
                results.push(step["result"].clone());
            }
        }
        Ok(("done".into(), results))
    }

    /// Reads every page of a list, and returns a status and one result, `{items}`. The first page tells how
    /// many more there are, and how many of them fit in a reply.
    pub(super) fn all_pages(&mut self, step: &Value) -> Result<(Value, Vec<Value>)> {
        let mut items = Vec::new();
        let mut plan = vec![step.clone()];
        loop {
            let (status, pages) = self.in_one_turn(&[plan.as_slice()])?;
            let Some(last) = pages.last() else { return Ok((status, Vec::new())) };
            let lists = pages.iter().filter_map(|page| page["items"].as_array());
            items.extend(lists.flatten().cloned());
            if last["next_cursor"].is_null() {
                return Ok((status, vec![json!({"items": items})]));
            }
            let total =
                last["total"].as_u64().context("`all_pages` needs a list with a `total`")?;
            let page_size = last["items"].as_array().map_or(0, Vec::len).max(1);
            let pages_left = (total as usize).saturating_sub(items.len()).div_ceil(page_size);
            let count = pages_left.min(MAX_PAGE_BYTES / last.to_string().len()).clamp(1, MAX_STEPS);
            plan = Vec::from_iter((0..count).map(|previous| {
                let mut next = step.clone();
                next["args"]["cursor"] = match previous {
                    0 => last["next_cursor"].clone(),
                    _ => json!({"from_step": previous, "path": "/next_cursor"}),
                };
                next
            }));
        }
    }

    /// Sends a step for each row, with the row's columns as further variables. Returns a status and one
    /// result: the rows, each with its step's `result`.
    pub(super) fn for_each(
        &mut self,
        step: &Value,
        known: &Variables,
        rows: Vec<Vec<(String, Value)>>,
    ) -> Result<(Value, Vec<Value>)> {
        let steps =
            rows.iter().map(|row| known.with(row).value(step)).collect::<Result<Vec<_>>>()?;
        let plans = Vec::from_iter(steps.chunks(MAX_STEPS));
        // A turn has as many calls as fit in the output that the benchmark allows a model.
        let longest = plans.iter().map(|plan| tokens::count(&json!(plan).to_string())).max();
        let calls_per_turn = (u64::from(MAX_OUTPUT_TOKENS) / longest.unwrap_or(1)).max(1);
        let mut results = Vec::new();
        for turn in plans.chunks(calls_per_turn as usize) {
            let (status, of_turn) = self.in_one_turn(turn)?;
            if !is_done(&status) {
                return Ok((status, Vec::new()));
            }
            results.extend(of_turn);
        }
        let rows = rows.into_iter().zip(results).map(|(row, result)| {
            Value::Object(Map::from_iter(row.into_iter().chain([("result".to_owned(), result)])))
        });
        Ok(("done".into(), vec![Value::from_iter(rows)]))
    }
}
