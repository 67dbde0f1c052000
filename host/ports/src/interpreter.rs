//! The trait through which the engine runs scripts (agents' JavaScript programs). A script computes in turns,
//! and between them the engine makes the calls that it asked for.

use async_trait::async_trait;
use purser_core::script::{Delivery, ScriptLimits, Turn};
use purser_core::{Digest, RunId, TenantId, Timestamp};

/// Everything that a script's turns depend on, apart from what is delivered to it.
#[derive(Debug, Clone, Copy)]
pub struct Launch<'a> {
    pub tenant: &'a TenantId,
    /// Seeds `Math.random`.
    pub run: &'a RunId,
    /// What [`Interpreter::pin`] returned when the run began.
    pub interpreter: Digest,
    /// As the agent sent it. It may have a byte order mark, or be inside a Markdown fence.
    pub source: &'a str,
    /// The time that the script sees, throughout.
    pub started_at: Timestamp,
    pub limits: ScriptLimits,
}

/// A failure of the host, and not of the script.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum InterpreterError {
    /// Running the script again from its start may succeed.
    #[error("the script interpreter is unavailable ({0})")]
    Unavailable(String),
    #[error("the interpreter that the script is pinned to, {0:.12}, is gone or cannot be loaded")]
    Gone(Digest),
}

#[async_trait]
pub trait Interpreter: Send + Sync {
    /// Returns the digest of the interpreter for new scripts, once a copy is stored where an upgraded Purser
    /// and other replicas will find it. The first call in a home compiles it, which takes seconds, so call this
    /// before a reply's time starts to count. Later calls are cheap.
    async fn pin(&self) -> Result<Digest, InterpreterError>;

    /// Takes a script's first turn. It first waits while the tenant has too many sessions, which are counted
    /// apart from connectors' calls. Dropping the future stops the script.
    async fn start(
        &self,
        launch: Launch<'_>,
    ) -> Result<(Box<dyn ScriptSession>, Turn), InterpreterError>;
}

/// A script that is in memory. Drop it when the script has to wait for long.
#[async_trait]
pub trait ScriptSession: Send {
    /// Takes the next turn. The last one must have been [`Turn::Calls`], and `deliveries` has one entry for each
    /// of those calls, in their order. If the future is dropped, the session cannot be used again.
    async fn resume(&mut self, deliveries: Vec<Delivery>) -> Result<Turn, InterpreterError>;
}
