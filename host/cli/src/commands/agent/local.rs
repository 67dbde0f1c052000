//! Lets `purser agent` call the engine in process. Each call's bearer token is checked, as it is over HTTP.

use std::sync::Arc;

use async_trait::async_trait;
use purser_agent::{Caller, Minted, Purser, PurserError};
use purser_core::authority::Scopes;
use purser_core::token::Secret;
use purser_core::{Problem, TraceParent};
use purser_engine::tokens::Narrowing;
use purser_engine::{Engine, Error};
use purser_host::Host;
use purser_mcp::Tool;
use serde_json::Value;

pub(super) struct Local {
    engine: Arc<Engine>,
    token: Secret,
}

fn to_agent_error(error: Error) -> PurserError {
    error.problem().into()
}

impl Local {
    pub(super) fn new(host: &Host, token: Secret) -> Self {
        host.engine.embed_soon();
        Self { engine: Arc::clone(&host.engine), token }
    }
}

#[async_trait]
impl Purser for Local {
    async fn caller(&self) -> Result<Caller, PurserError> {
        let agent = self.engine.agent(&self.token).await.map_err(to_agent_error)?;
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
            .minter(&self.token)
            .await
            .map_err(to_agent_error)?
            .mint(narrowing)
            .await
            .map_err(to_agent_error)?;
        Ok(Minted { id: token.id, secret })
    }

    async fn call(
        &self,
        token: Option<&Secret>,
        tool: &str,
        arguments: &Value,
        trace: Option<TraceParent>,
    ) -> Result<Value, PurserError> {
        let agent = self
            .engine
            .agent(token.unwrap_or(&self.token))
            .await
            .map_err(to_agent_error)?
            .continuing(trace);
        let (tool, arguments) = Tool::named(tool)
            .zip(arguments.as_object())
            .ok_or_else(|| Problem::new("unknown_tool", "there is no such tool"))?;
        Ok(tool.call(&agent, arguments.clone(), agent.reply_bytes()).await.body)
    }
}
