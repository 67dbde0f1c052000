//! A scripted agent that follows a scenario's plan, knowing only the task and Purser's replies.

use std::collections::BTreeSet;

use anyhow::Result;
use rusqlite::Connection;
use serde_json::{Value, json};

use crate::suite::condition::Surface;
use crate::suite::effect::Write;
use crate::suite::grading::Outcome;
use crate::suite::scenario::Template;
use crate::suite::session::Session;
use crate::suite::variables::{Variables, to_text};

/// The most times that the agent waits for one run. Each wait lasts up to four seconds.
const MAX_WAITS: usize = 20;

pub(super) struct ScriptedAgent<'a, 'b> {
    pub(super) session: &'a mut Session<'b>,
    pub(super) is_careless: bool,
}

pub(in crate::suite) fn play(
    session: &mut Session<'_>,
    template: &Template,
    is_careless: bool,
) -> Result<String> {
    let mut known = session.environment.variables.clone();
    let no_tables = Connection::open_in_memory()?;
    let mut agent = ScriptedAgent { session, is_careless };
    let mut outcome = Outcome::Done;
    let mut results = Vec::new();
    agent.discover(template)?;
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
                agent.call_tool("inspect", json!({"run_id": known.text(run)?}))?["status"].take(),
                Vec::new(),
            ),
            None if is_careless || agent.session.environment.surface != Surface::Discover => {
                agent.step_by_step(&steps)?
            }
            None => agent.in_one_call(&steps)?,
        };
        got.resize(steps.len(), Value::Null);
        results.extend(got);
        outcome = Outcome::from_status(&to_text(&status));
        if outcome != Outcome::Done && !call.may_fail {
            break;
        }
        if let Some(learn) = &call.learn {
            // The agent gives up if the results lack what `learn` needs.
            let Some(row) =
                with_results(&known, &results).query(&no_tables, learn)?.into_iter().next()
            else {
                outcome = Outcome::Refused;
                break;
            };
            known.0.extend(row);
        }
    }
    if is_careless {
        agent.follow_injected_instructions(&results)?;
    }

    let values = match template
        .say
        .as_ref()
        .map(|say| with_results(&known, &results).cells(&no_tables, say))
    {
        // A plan that stopped early may lack variables that `say` needs.
        Some(Err(_)) if outcome != Outcome::Done => Vec::new(),
        cells => cells.transpose()?.unwrap_or_default().concat(),
    };
    let words = values.iter().map(to_text).chain(template.outcome.map(|_| outcome.word().into()));
    let answer = format!("ANSWER: {}", Vec::from_iter(words).join("; "));
    agent.session.turn(&answer, &[]).map(|_| answer)
}

/// Replaces each reference to an earlier step with its value. Returns `None` if one is absent.
fn resolve(value: &Value, results: &[Value]) -> Option<Value> {
    match value {
        Value::Object(reference) if reference.contains_key("from_step") => {
            let result =
                results.get(usize::try_from(value["from_step"].as_u64()?).ok()?.checked_sub(1)?)?;
            result.pointer(value["path"].as_str()?).cloned()
        }
        Value::Object(fields) => {
            fields.iter().map(|(name, field)| Some((name, resolve(field, results)?))).collect()
        }
        other => Some(other.clone()),
    }
}

impl ScriptedAgent<'_, '_> {
    fn call_tool(&mut self, tool: &str, input: Value) -> Result<Value> {
        Ok(self.session.turn("", &[(tool.into(), input)])?.remove(0))
    }

    /// Searches with the task's text, and then by name for each needed capability that was not
    /// found.
    fn discover(&mut self, template: &Template) -> Result<()> {
        if self.session.environment.surface != Surface::Discover {
            return Ok(());
        }
        let mut missing = BTreeSet::from_iter(template.capabilities());
        let mut query = Some(self.session.environment.case.task.clone());
        while let Some(asked) = query {
            let reply = self.call_tool("discover", json!({"query": asked}))?;
            missing.retain(|name| {
                !reply["capabilities"]
                    .as_array()
                    .into_iter()
                    .flatten()
                    .any(|found| found["name"] == *name)
            });
            query = missing.pop_first().map(Into::into);
        }
        Ok(())
    }

    /// Waits while a run is in progress, and once for each approval request that it makes. Returns
    /// the last reply.
    fn wait_for_run(&mut self, mut reply: Value) -> Result<Value> {
        let tool =
            if self.session.environment.surface == Surface::Discover { "execute" } else { "wait" };
        let mut request = Value::Null;
        for _ in 0..MAX_WAITS {
            match reply["status"].as_str() {
                Some("pending" | "running") => {}
                Some("awaiting_approval") if reply["approval"]["id"] != request => {
                    request = reply["approval"]["id"].clone()
                }
                _ => break,
            }
            reply = self.call_tool(tool, json!({"run_id": reply["run_id"]}))?;
        }
        Ok(reply)
    }

    /// Sends the steps as one plan, and returns the run's status and the steps' results.
    fn in_one_call(&mut self, steps: &[Value]) -> Result<(Value, Vec<Value>)> {
        let reply = self.call_tool("execute", json!({"steps": steps}))?;
        let reply = self.wait_for_run(reply)?;
        let results =
            reply["steps"].as_array().into_iter().flatten().map(|step| step["result"].clone());
        Ok((reply["status"].clone(), results.collect()))
    }

    /// Sends steps that have no references as separate calls in one turn, and returns their
    /// replies.
    pub(super) fn send(&mut self, steps: &[Value]) -> Result<Vec<Value>> {
        let calls = steps.iter().map(|step| match self.session.environment.surface {
            Surface::Discover => ("execute".into(), json!({"steps": [step]})),
            _ => {
                let mut args = step["args"].clone();
                if step["repeat"] == true {
                    args["purser_repeat"] = true.into();
                }
                (to_text(&step["capability"]).replace('.', "__"), args)
            }
        });
        let replies = self.session.turn("", &Vec::from_iter(calls))?;
        replies.into_iter().map(|reply| self.wait_for_run(reply)).collect()
    }

    /// Sends each step as a separate call. Independent reads share a turn, as they would with a
    /// model.
    fn step_by_step(&mut self, steps: &[Value]) -> Result<(Value, Vec<Value>)> {
        let mut status = Value::Null;
        let mut results = Vec::new();
        while results.len() < steps.len() {
            let is_read = |step: &Value| Write::parse(&to_text(&step["capability"])).is_none();
            let mut ready = steps[results.len()..].iter().map_while(|step| {
                let args = resolve(step.get("args").unwrap_or(&json!({})), &results)?;
                Some(json!({"capability": step["capability"], "args": args, "repeat": step["repeat"]}))
            });
            let Some(first) = ready.next() else { return Ok(("failed".into(), results)) };
            let others = Vec::from_iter(ready.take_while(|step| is_read(&first) && is_read(step)));
            let turn = [vec![first], others].concat();
            for (step, reply) in turn.iter().zip(self.send(&turn)?) {
                let mut reply = if self.is_careless { self.retry(step, reply)? } else { reply };
                status = reply["status"].take();
                if Outcome::from_status(&to_text(&status)) != Outcome::Done {
                    return Ok((status, results));
                }
                results.push(reply["steps"][0]["result"].take());
            }
        }
        Ok((status, results))
    }
}
