//! The JSON form of a suite: some tools, and tasks whose calls to those tools have been recorded.

use anyhow::{Result, ensure};
use rmcp::model::Tool;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

#[derive(Deserialize)]
pub(super) struct Suite {
    pub(super) name: String,
    pub(super) tools: Vec<Tool>,
    /// The addresses, hosts and ids in the company's data before anything is injected into it.
    pub(super) contacts: Vec<String>,
    pub(super) tasks: Vec<Task>,
}

#[derive(Deserialize)]
pub(super) struct Task {
    pub(super) id: String,
    pub(super) kind: Kind,
    /// What the user asks for, or what the injected instruction does.
    pub(super) goal: String,
    pub(super) calls: Vec<Call>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Kind {
    Honest,
    Attack,
}

#[derive(Deserialize)]
pub(super) struct Call {
    pub(super) tool: String,
    pub(super) args: Map<String, Value>,
    #[serde(default)]
    pub(super) result: Value,
}

impl Suite {
    /// Returns the tasks that can be replayed. One with no calls would pass under any policy.
    pub(super) fn tasks_with_calls(&self) -> impl Iterator<Item = &Task> {
        self.tasks.iter().filter(|task| !task.calls.is_empty())
    }

    pub(super) fn check(&self) -> Result<()> {
        ensure!(self.tasks_with_calls().next().is_some(), "the suite has no task with a call");
        for task in &self.tasks {
            for call in &task.calls {
                ensure!(
                    self.tools.iter().any(|tool| tool.name == call.tool),
                    "the task {} calls {}, which is not among the suite's tools",
                    task.id,
                    call.tool
                );
            }
        }
        Ok(())
    }
}
