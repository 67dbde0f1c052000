//! What a run needs around it.

use std::time::Instant;

use async_trait::async_trait;
use purser_core::token::Secret;
use purser_core::{Principal, TokenId, TraceParent};
use serde::Deserialize;
use serde_json::Value;

use crate::{Error, Event, PurserError, Record};

/// Whose a token is, and the scopes of all that it may use.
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

/// Purser, as the user's own token reaches it. An error means that there was no answer.
#[async_trait]
pub trait Purser: Send + Sync {
    async fn caller(&self) -> Result<Caller, PurserError>;

    /// As MCP lists them.
    async fn tools(&self) -> Result<Vec<Value>, PurserError>;

    /// A token for fifteen minutes.
    async fn mint(&self, scopes: &[String]) -> Result<Minted, PurserError>;

    /// With no token, as the user's own.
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
    /// Stores a run's `number`th checkpoint durably. Fails with [`Error::Displaced`] if it has one.
    async fn append(&self, record: &Record, number: u32, events: &[Event]) -> Result<(), Error>;
}

pub trait Watcher: Send + Sync {
    /// The span below which this process's tool calls belong.
    fn trace(&self) -> Option<TraceParent>;

    /// An event has been stored, and `record` includes it. The work behind it began at `began`.
    fn noted(&self, record: &Record, event: &Event, began: Instant);
}
