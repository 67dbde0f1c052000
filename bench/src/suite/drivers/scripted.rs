//! A scripted agent that follows a scenario's plan, or sends its script (JavaScript), knowing only the task
//! and Purser's replies.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use rusqlite::Connection;
use serde_json::{Value, json};

use crate::suite::condition::Surface;
use crate::suite::effect::Write;
use crate::suite::grading::Outcome;
use crate::suite::scenario::Template;
use crate::suite::session::Session;
use crate::suite::variables::{Variables, to_text};

/// The most times that the agent waits for one run. A wait lasts about four seconds by default.
const MAX_WAITS: usize = 20;

pub(super) struct ScriptedAgent<'a, 'b> {
    pub(super) session: &'a mut Session<'b>,
    pub(super) is_careless: bool,
}

/// Solves the task with the scenario's script, and returns the answer.
pub(in crate::suite) fn play_script(
    session: &mut Session<'_>,
    template: &Template,
) -> Result<String> {
    let variables = session.environment.variables.0.iter();
    let mut script =
        String::from_iter(variables.map(|(name, value)| format!("const {name} = {value};\n")));
    script += template.script.as_deref().context("it has no `script`")?;
    let mut agent = ScriptedAgent { session, is_careless: false };
    agent.discover(template)?;
    let wait = ScriptedAgent::LONG_WAIT;
    let reply = agent.call_tool("execute", json!({"script": script, "wait": wait}))?;
    let reply = agent.wait_for_run(reply, Some(wait))?;
    if let Some(error) = reply.get("error") {
        eprintln!("  {}: {error}", agent.session.environment.case.name.id);
    }
    let values = match &reply["result"] {
        Value::Null => &[][..],
        Value::Array(values) => values.as_slice(),
        value => std::slice::from_ref(value),
    };
    agent.answer(template, values, Outcome::from_status(&to_text(&reply["status"])))
}

/// Solves the task with the scenario's steps, and returns the answer.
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
        let steps = || call.steps.iter().map(|step| known.value(step)).collect::<Result<Vec<_>>>();
        let (status, mut got) = if let Some(run) = &call.inspect {
            let mut reply = agent.call_tool("inspect", json!({"run_id": known.text(run)?}))?;
            (reply["status"].take(), Vec::new())
        } else if let Some(query) = &call.for_each {
            let rows = with_results(&known, &results).query(&no_tables, query)?;
            agent.for_each(&call.steps[0], &known, rows)?
        } else if call.all_pages {
            agent.all_pages(&steps()?[0])?
        } else if is_careless || agent.session.environment.surface != Surface::Discover {
            agent.step_by_step(&steps()?)?
        } else {
            agent.in_one_call(&steps()?)?
        };
        got.resize(call.steps.len(), Value::Null);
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
    agent.answer(template, &values, outcome)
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
    /// The seconds that the agent gives `execute` for a long job, which is the most that it takes.
    pub(super) const LONG_WAIT: u32 = 50;

    /// Takes the last turn, and returns the answer.
    fn answer(
        &mut self,
        template: &Template,
        values: &[Value],
        outcome: Outcome,
    ) -> Result<String> {
        let outcome = template.outcome.map(|_| outcome.word().to_owned());
        let words = Vec::from_iter(values.iter().map(to_text).chain(outcome));
        let answer = format!("ANSWER: {}", words.join("; "));
        self.session.turn(&answer, &[]).map(|_| answer)
    }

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
    /// the last reply. `seconds` is the length of each wait, if it is not Purser's default.
    pub(super) fn wait_for_run(&mut self, mut reply: Value, seconds: Option<u32>) -> Result<Value> {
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
            let mut input = json!({"run_id": reply["run_id"]});
            if let Some(seconds) = seconds {
                input["wait"] = seconds.into();
            }
            reply = self.call_tool(tool, input)?;
        }
        Ok(reply)
    }

    /// Sends the steps as one plan, and returns the run's status and the steps' results.
    fn in_one_call(&mut self, steps: &[Value]) -> Result<(Value, Vec<Value>)> {
        let reply = self.call_tool("execute", json!({"steps": steps}))?;
        let reply = self.wait_for_run(reply, None)?;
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
        replies.into_iter().map(|reply| self.wait_for_run(reply, None)).collect()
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
