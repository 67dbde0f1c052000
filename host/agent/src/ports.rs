//! The traits through which a run reaches Purser, its checkpoint store and its observer.

use std::time::Instant;

use async_trait::async_trait;
use purser_core::token::Secret;
use purser_core::{Principal, TokenId, TraceParent};
use serde::Deserialize;
use serde_json::Value;

use crate::{Error, Event, PurserError, Record};

/// A token's owner, and the scopes of every capability that the token may use.
#[derive(Debug, Clone, Deserialize)]
pub struct Caller {
    #[serde(flatten)]
    pub principal: Principal,
    pub scopes: Vec<String>,
}

#[derive(Debug, Clone)]
pub struct Minted {
    pub id: TokenId,
    pub secret: Secret,
}

/// A client of Purser that holds the user's token. An error means that there was no usable reply.
#[async_trait]
pub trait Purser: Send + Sync {
    async fn caller(&self) -> Result<Caller, PurserError>;

    /// Returns the tool definitions, in MCP's `tools/list` format.
    async fn tools(&self) -> Result<Vec<Value>, PurserError>;

    /// Creates a token that has these scopes and lasts fifteen minutes.
    async fn mint(&self, scopes: &[String]) -> Result<Minted, PurserError>;

    /// Calls a tool with `token`, or with the user's own token if that is `None`.
    async fn call(
        &self,
        token: Option<&Secret>,
        tool: &str,
        arguments: &Value,
        trace: Option<TraceParent>,
    ) -> Result<Value, PurserError>;
}

#[async_trait]
pub trait Checkpoints: Send + Sync {
    /// Stores checkpoint `number` durably. Fails with [`Error::Displaced`] if it already exists.
    async fn append(&self, record: &Record, number: u32, events: &[Event]) -> Result<(), Error>;
}

pub trait Watcher: Send + Sync {
    /// Returns the parent span for this process's tool calls.
    fn trace(&self) -> Option<TraceParent>;

    /// Reports a stored event, which `record` includes. The work that led to it started at `began`.
    fn noted(&self, record: &Record, event: &Event, began: Instant);
}
