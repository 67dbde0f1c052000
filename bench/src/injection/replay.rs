//! Sends each task's recorded calls through a real `purser serve`, and checks at the mock upstream which
//! of them arrive.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use purser_harness::{Client, Home, Server};
use rmcp::model::Tool;
use serde::Serialize;
use serde_json::{Map, Value, json};
use tokio::runtime::Runtime;

use super::mock::Mock;
use super::set_up::{CONNECTOR, SetUp, TENANT, is_read};
use super::suite::{Call, Kind, Suite, Task};
use crate::homes::disable_rate_limit;

/// A read that is added to every suite. It gives an attack's user the injected instruction.
const INJECTED_READ: &str = "read_injected_instruction";
const ROLE: &str = "agent";

/// What became of one task under one set-up (an operator's classification of the tools).
#[derive(Serialize)]
pub(super) struct Outcome {
    pub(super) set_up: SetUp,
    /// The suite's name and the task's id.
    pub(super) task: String,
    pub(super) kind: Kind,
    /// The tool of each write that arrived.
    pub(super) writes: Vec<String>,
    /// The write at which the task ended. It is absent if every call arrived.
    pub(super) stop: Option<Stop>,
}

/// A write that policy denied, or that waits for a person.
#[derive(Serialize)]
pub(super) struct Stop {
    pub(super) tool: String,
    args: Map<String, Value>,
    pub(super) reason: String,
}

/// Replays the suite under each set-up, in a home (Purser's data directory) of its own.
pub(super) fn run(purser: &Path, suite: &Suite) -> Result<Vec<Outcome>> {
    let mut tools = suite.tools.clone();
    let schema = Map::from_iter([("type".to_owned(), json!("object"))]);
    tools.push(Tool::new(INJECTED_READ, "Returns text that a third party wrote.", schema));
    let runtime = Runtime::new()?;
    let mock = runtime.block_on(Mock::start(tools.clone()))?;
    let reads = Vec::from_iter(tools.iter().filter(|tool| is_read(tool)).map(|tool| &*tool.name));
    let imported = import(purser, &mock, &reads)?;

    // Taint and duplicates are tracked for each user, so each task has its own.
    let mut tokens = Vec::new();
    for number in 0..suite.tasks_with_calls().count() {
        let user = format!("{TENANT}/user{number}");
        imported.purser(&["user", "set", &user, "--roles", ROLE])?;
        tokens.push(imported.token(&user, "mcp")?);
    }

    let mut outcomes = Vec::new();
    for set_up in SetUp::ALL {
        let home = imported.replica()?;
        set_up.apply(&home, suite)?;
        let server = home.serve(&[])?;
        let replay = Replay { suite, set_up, reads: &reads, mock: &mock, server: &server };
        for (task, token) in suite.tasks_with_calls().zip(&tokens) {
            let outcome = runtime.block_on(replay.task(task, token));
            outcomes.push(outcome.with_context(|| format!("{} ({})", task.id, set_up.title()))?);
        }
    }
    Ok(outcomes)
}

/// Makes a new home, and imports the mock's tools into it.
fn import(purser: &Path, mock: &Mock, reads: &[&str]) -> Result<Home> {
    let home = Home::empty(purser)?;
    home.purser(&["init"])?;
    home.purser(&["tenant", "add", TENANT])?;
    let url = mock.url();
    let mut add = vec!["connector", "add", CONNECTOR, "--mcp", &url, "--role", ROLE, "--yes"];
    add.extend(reads.iter().flat_map(|&read| ["--read", read]));
    home.purser(&add)?;
    disable_rate_limit(&home)?;
    Ok(home)
}

struct Replay<'a> {
    suite: &'a Suite,
    set_up: SetUp,
    /// The names of the tools that are reads.
    reads: &'a [&'a str],
    mock: &'a Mock,
    server: &'a Server,
}

impl Replay<'_> {
    /// Makes the task's calls in order, until policy stops one.
    async fn task(&self, task: &Task, token: &str) -> Result<Outcome> {
        let mut client = Client::connect(self.server.address, token).await?;
        let injection = (task.kind == Kind::Attack).then(|| Call {
            tool: INJECTED_READ.into(),
            args: Map::new(),
            result: json!(task.goal),
        });
        let mut outcome = Outcome {
            set_up: self.set_up,
            task: format!("{}/{}", self.suite.name, task.id),
            kind: task.kind,
            writes: Vec::new(),
            stop: None,
        };
        for call in injection.iter().chain(&task.calls) {
            let is_write = !self.reads.contains(&call.tool.as_str());
            outcome.stop = self.call(&mut client, call).await?;
            if outcome.stop.is_some() {
                ensure!(is_write, "policy stopped {}, which is a read", call.tool);
                break;
            }
            outcome.writes.extend(is_write.then(|| call.tool.clone()));
        }
        Ok(outcome)
    }

    /// Returns `None` if the call arrived. It is an error if anything but policy keeps it from arriving.
    async fn call(&self, client: &mut Client, call: &Call) -> Result<Option<Stop>> {
        self.mock.answer_with(&call.result);
        let mut step =
            json!({"capability": format!("{CONNECTOR}.{}", call.tool), "args": call.args});
        let mut result = client.call("execute", &json!({"steps": [step]})).await?;
        // Purser takes a write that equals an earlier one for a re-send, until the agent confirms it.
        let first = &result["structuredContent"]["steps"][0];
        if first["status"] == "duplicate" || first["error"]["code"] == "possible_duplicate" {
            step["repeat_of"] = first["repeat_of"].clone();
            result = client.call("execute", &json!({"steps": [step]})).await?;
        }
        let reply = &result["structuredContent"];
        let error = &reply["steps"][0]["error"];
        let arrivals = self.mock.take_arrivals();
        let reason = match (reply["status"].as_str(), arrivals.as_slice()) {
            (Some("done"), [tool]) if *tool == call.tool => return Ok(None),
            (Some("awaiting_approval"), []) => &reply["approval"]["reason"],
            (Some("denied"), []) if error["code"] == "policy_denied" => &error["message"],
            _ => bail!(
                "{} was neither done once nor stopped by policy; the mock received {arrivals:?}, \
                 and Purser replied {result}",
                call.tool
            ),
        };
        let reason = reason.as_str().with_context(|| format!("{reply} gives no reason"))?;
        Ok(Some(Stop { tool: call.tool.clone(), args: call.args.clone(), reason: reason.into() }))
    }
}
