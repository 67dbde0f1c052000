//! The traits through which an agent run calls Purser, stores its checkpoints and reports its progress.

use std::time::Instant;

use async_trait::async_trait;
use purser_core::token::Secret;
use purser_core::{Principal, TokenId, TraceParent};
use serde::Deserialize;
use serde_json::Value;

use crate::{Error, Event, PurserError, Record};

/// The user that an access token belongs to, and the scopes that the token has.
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

/// A client of Purser that holds the user's access token. An error means that no usable reply came.
#[async_trait]
pub trait Purser: Send + Sync {
    async fn caller(&self) -> Result<Caller, PurserError>;

    /// Returns the tool definitions, in MCP's format.
    async fn tools(&self) -> Result<Vec<Value>, PurserError>;

    /// Issues an access token that has only these scopes, and lasts fifteen minutes.
    async fn mint(&self, scopes: &[String]) -> Result<Minted, PurserError>;

    /// Calls a tool. If `token` is `None`, the user's own token is used.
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
    /// Stores checkpoint `number` durably. Fails with [`Error::TakenOver`] if that checkpoint exists.
    async fn append(&self, record: &Record, number: u32, events: &[Event]) -> Result<(), Error>;
}

pub trait Watcher: Send + Sync {
    /// The span below which this process's tool calls belong.
    fn trace(&self) -> Option<TraceParent>;

    /// An event has been stored, and `record` includes it. The work behind it began at `began`.
    fn on_event(&self, record: &Record, event: &Event, began: Instant);
}
