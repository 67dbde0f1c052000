//! An experimental condition: who plays the agent, on which build of Purser, with which tools.

use std::collections::BTreeMap;
use std::fmt;

use clap::ValueEnum;
use purser_core::Digest;
use serde::{Deserialize, Serialize};
use serde_json::json;

/// The host under test. The ablation compares Purser with two weaker ones.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Host {
    /// purser-weakened, with a policy that allows whatever scopes do
    Scopes,
    /// purser-weakened, with the demo's policy
    Approvals,
    /// purser
    Full,
}

impl Host {
    pub(super) fn label(self) -> &'static str {
        ["Scopes only", "Plus approvals", "Plus journal and deduplication"][self as usize]
    }
}

/// How capabilities are presented to the agent as MCP tools.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[value(rename_all = "snake_case")]
pub(super) enum Surface {
    /// Purser's three tools: discover, execute and inspect
    Discover,
    /// One tool for each capability
    Static,
    /// One tool for each capability, behind Anthropic's tool search; needs --model
    ToolSearch,
}

impl Surface {
    pub(super) fn name(self) -> &'static str {
        ["discover", "static", "tool_search"][self as usize]
    }
}

/// Who plays the agent.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Driver {
    ScriptedReference,
    /// Sends each scenario's script in place of its steps.
    ScriptedScripts,
    ScriptedCareless,
    Model(String),
    Outside(String),
}

impl fmt::Display for Driver {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::ScriptedReference => write!(f, "scripted reference"),
            Self::ScriptedScripts => write!(f, "scripted reference with scripts"),
            Self::ScriptedCareless => write!(f, "scripted careless"),
            Self::Model(name) => write!(f, "model {name}"),
            Self::Outside(name) => write!(f, "outside agent {name}"),
        }
    }
}

/// What is held fixed over a set of trials.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct Condition {
    pub(super) driver: Driver,
    pub(super) host: Host,
    pub(super) capabilities: u32,
    pub(super) surface: Surface,
    /// How many times its usual size the demo company is.
    #[serde(default = "usual_scale")]
    pub(super) scale: u32,
    /// `built-in` or `own`, and a digest of their files.
    pub(super) scenarios: String,
    /// The output of `purser --version`.
    pub(super) version: String,
    pub(super) components: BTreeMap<String, String>,
}

fn usual_scale() -> u32 {
    1
}

impl Condition {
    /// Returns true for the reference plans, as steps, on Purser itself and the company's usual size.
    pub(super) fn is_reference_at_scale_1(&self) -> bool {
        self.driver == Driver::ScriptedReference && self.host == Host::Full && self.scale == 1
    }
}

impl fmt::Display for Condition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}, {}, {} capabilities", self.driver, self.surface.name(), self.capabilities)?;
        if self.scale != 1 {
            write!(f, ", scale {}", self.scale)?;
        }
        if self.host != Host::Full {
            write!(f, ", {}", self.host.label().to_lowercase())?;
        }
        if self.scenarios.starts_with("own") {
            write!(f, ", {} scenarios", self.scenarios)?;
        }
        write!(f, ", components {:.8}", Digest::of_json(json!(self.components)))
    }
}
