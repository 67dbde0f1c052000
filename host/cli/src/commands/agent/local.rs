//! The home's own engine, as an agent's Purser. Each call shows its token at the door, as over HTTP.

use std::sync::Arc;

use async_trait::async_trait;
use purser_agent::{Caller, Minted, Purser, PurserError};
use purser_core::authority::Scopes;
use purser_core::token::Secret;
use purser_core::{Problem, TraceParent};
use purser_engine::tokens::Narrowing;
use purser_engine::{Engine, Error};
use purser_mcp::Tool;
use serde_json::Value;

use crate::host::Host;

pub(super) struct Local {
    engine: Arc<Engine>,
    own: Secret,
}

fn said(error: Error) -> PurserError {
    error.problem().into()
}

impl Local {
    pub(super) fn new(host: &Host, own: Secret) -> Self {
        host.engine.embed_soon();
        Self { engine: Arc::clone(&host.engine), own }
    }
}

#[async_trait]
impl Purser for Local {
    async fn caller(&self) -> Result<Caller, PurserError> {
        let agent = self.engine.agent(&self.own).await.map_err(said)?;
        Ok(Caller { principal: agent.principal().clone(), scopes: agent.scopes().await })
    }

    async fn tools(&self) -> Result<Vec<Value>, PurserError> {
        Ok(Tool::listed())
    }

    async fn mint(&self, scopes: &[String]) -> Result<Minted, PurserError> {
        let scopes = scopes.iter().map(|scope| scope.parse()).collect::<Result<_, _>>();
        let scopes = scopes.map_err(|error| Problem::new("invalid_request", format!("{error}")))?;
        let narrowing = Narrowing { scopes: Some(Scopes(scopes)), ..Narrowing::default() };
        let (token, secret) = self
            .engine
            .minter(&self.own)
            .await
            .map_err(said)?
            .mint(narrowing)
            .await
            .map_err(said)?;
        Ok(Minted { id: token.id, secret })
    }

    async fn call(
        &self,
        token: Option<&Secret>,
        tool: &str,
        arguments: &Value,
        trace: Option<TraceParent>,
    ) -> Result<Value, PurserError> {
        let agent =
            self.engine.agent(token.unwrap_or(&self.own)).await.map_err(said)?.continuing(trace);
        let (tool, arguments) = Tool::named(tool)
            .zip(arguments.as_object())
            .ok_or_else(|| Problem::new("unknown_tool", "there is no such tool"))?;
        Ok(tool.call(&agent, arguments.clone(), agent.reply_bytes()).await.body)
    }
}
