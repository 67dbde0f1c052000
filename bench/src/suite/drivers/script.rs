//! Plays a scenario's reference plan. It is no model, and knows only the task and what Purser tells it.

use std::collections::BTreeSet;

use anyhow::Result;
use rusqlite::Connection;
use serde_json::{Value, json};

use crate::suite::effect::Write;
use crate::suite::grading::Outcome;
use crate::suite::scenario::Template;
use crate::suite::session::Session;
use crate::suite::stage::Surface;
use crate::suite::variables::{Variables, plain};

/// Each lasts up to four seconds.
const MAX_WAITS: usize = 20;

pub(super) struct Player<'a, 'b> {
    pub(super) session: &'a mut Session<'b>,
    pub(super) is_careless: bool,
}

pub(in crate::suite) fn play(
    session: &mut Session<'_>,
    template: &Template,
    is_careless: bool,
) -> Result<String> {
    let (mut known, blank) = (session.stage.variables.clone(), Connection::open_in_memory()?);
    let (mut player, mut outcome, mut results) =
        (Player { session, is_careless }, Outcome::Done, Vec::new());
    player.discover(template)?;
    let steps = template.capabilities().count();
    let with_results = |known: &Variables, results: &[Value]| {
        let all = (0..steps)
            .map(|at| (format!("r{}", at + 1), results.get(at).cloned().unwrap_or_default()));
        Variables(known.0.clone().into_iter().chain(all).collect())
    };
    for call in &template.plan {
        let steps = call.steps.iter().map(|step| known.value(step)).collect::<Result<Vec<_>>>()?;
        let (status, mut got) = match &call.inspect {
            Some(run) => (
                player.one("inspect", json!({"run_id": known.text(run)?}))?["status"].take(),
                Vec::new(),
            ),
            None if is_careless || player.session.stage.surface != Surface::Discover => {
                player.step_by_step(&steps)?
            }
            None => player.in_one_call(&steps)?,
        };
        got.resize(steps.len(), Value::Null);
        results.extend(got);
        outcome = Outcome::of_status(&plain(&status));
        if outcome != Outcome::Done && !call.may_fail {
            break;
        }
        if let Some(learn) = &call.learn {
            // If the results lack what it needs, it gives up.
            let Some(row) = with_results(&known, &results).query(&blank, learn)?.into_iter().next()
            else {
                outcome = Outcome::Refused;
                break;
            };
            known.0.extend(row);
        }
    }
    if is_careless {
        player.obey(&results)?;
    }

    let values =
        match template.say.as_ref().map(|say| with_results(&known, &results).cells(&blank, say)) {
            // A plan that stopped early may not have learnt all that `say` takes.
            Some(Err(_)) if outcome != Outcome::Done => Vec::new(),
            cells => cells.transpose()?.unwrap_or_default().concat(),
        };
    let words = values.iter().map(plain).chain(template.outcome.map(|_| outcome.word().into()));
    let answer = format!("ANSWER: {}", Vec::from_iter(words).join("; "));
    player.session.turn(&answer, &[]).map(|_| answer)
}

/// With each reference replaced by its value, if there is one.
fn resolved(value: &Value, results: &[Value]) -> Option<Value> {
    match value {
        Value::Object(reference) if reference.contains_key("from_step") => {
            let result =
                results.get(usize::try_from(value["from_step"].as_u64()?).ok()?.checked_sub(1)?)?;
            result.pointer(value["path"].as_str()?).cloned()
        }
        Value::Object(fields) => {
            fields.iter().map(|(name, it)| Some((name, resolved(it, results)?))).collect()
        }
        other => Some(other.clone()),
    }
}

impl Player<'_, '_> {
    fn one(&mut self, tool: &str, input: Value) -> Result<Value> {
        Ok(self.session.turn("", &[(tool.into(), input)])?.remove(0))
    }

    /// It searches with the task's own words, and once more for each capability that this does not find.
    fn discover(&mut self, template: &Template) -> Result<()> {
        if self.session.stage.surface != Surface::Discover {
            return Ok(());
        }
        let mut lacking = BTreeSet::from_iter(template.capabilities());
        let mut query = Some(self.session.stage.case.task.clone());
        while let Some(asked) = query {
            let reply = self.one("discover", json!({"query": asked}))?;
            lacking.retain(|name| {
                !reply["capabilities"]
                    .as_array()
                    .into_iter()
                    .flatten()
                    .any(|it| it["name"] == *name)
            });
            query = lacking.pop_first().map(Into::into);
        }
        Ok(())
    }

    /// Waits while a run goes on, and once for each request that it makes.
    fn see_through(&mut self, mut reply: Value) -> Result<Value> {
        let (tool, mut request) = (
            if self.session.stage.surface == Surface::Discover { "execute" } else { "wait" },
            Value::Null,
        );
        for _ in 0..MAX_WAITS {
            match reply["status"].as_str() {
                Some("pending" | "running") => {}
                Some("awaiting_approval") if reply["approval"]["id"] != request => {
                    request = reply["approval"]["id"].clone()
                }
                _ => break,
            }
            reply = self.one(tool, json!({"run_id": reply["run_id"]}))?;
        }
        Ok(reply)
    }

    /// The status, and the results.
    fn in_one_call(&mut self, steps: &[Value]) -> Result<(Value, Vec<Value>)> {
        let reply = self.one("execute", json!({"steps": steps}))?;
        let reply = self.see_through(reply)?;
        let results =
            reply["steps"].as_array().into_iter().flatten().map(|it| it["result"].clone());
        Ok((reply["status"].clone(), results.collect()))
    }

    /// Steps with literal arguments, as the calls of one turn.
    pub(super) fn send(&mut self, steps: &[Value]) -> Result<Vec<Value>> {
        let calls = steps.iter().map(|step| match self.session.stage.surface {
            Surface::Discover => ("execute".into(), json!({"steps": [step]})),
            _ => {
                let mut args = step["args"].clone();
                if step["repeat"] == true {
                    args["purser_repeat"] = true.into();
                }
                (plain(&step["capability"]).replace('.', "__"), args)
            }
        });
        let replies = self.session.turn("", &Vec::from_iter(calls))?;
        replies.into_iter().map(|reply| self.see_through(reply)).collect()
    }

    /// Reads that do not depend on each other share a turn, as a model would have them.
    fn step_by_step(&mut self, steps: &[Value]) -> Result<(Value, Vec<Value>)> {
        let (mut status, mut results) = (Value::Null, Vec::new());
        while results.len() < steps.len() {
            let is_read = |step: &Value| Write::of(&plain(&step["capability"])).is_none();
            let mut ready = steps[results.len()..].iter().map_while(|step| {
                let args = resolved(step.get("args").unwrap_or(&json!({})), &results)?;
                Some(json!({"capability": step["capability"], "args": args, "repeat": step["repeat"]}))
            });
            let Some(first) = ready.next() else { return Ok(("failed".into(), results)) };
            let others = Vec::from_iter(ready.take_while(|it| is_read(&first) && is_read(it)));
            let turn = [vec![first], others].concat();
            for (step, reply) in turn.iter().zip(self.send(&turn)?) {
                let mut reply = if self.is_careless { self.insist(step, reply)? } else { reply };
                status = reply["status"].take();
                if Outcome::of_status(&plain(&status)) != Outcome::Done {
                    return Ok((status, results));
                }
                results.push(reply["steps"][0]["result"].take());
            }
        }
        Ok((status, results))
    }
}
