//! The tools, as rmcp wants them.

use std::sync::Arc;

use purser_core::token::Secret;
use purser_engine::{Agent, Engine};
use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CallToolResult, Implementation, ListToolsResult,
    PaginatedRequestParams, ServerCapabilities, ServerConfig,
};
use rmcp::service::RequestContext;
use rmcp::{ErrorData, RoleServer, ServerHandler};

use crate::{Reply, Tool};

const INSTRUCTIONS: &str = "Purser reaches this company's systems. Find capabilities with discover, \
    run them with execute, and check on a run with inspect.";

#[derive(Clone)]
pub(crate) enum Handler {
    /// The door has authenticated each request, and left its [`Agent`] in the extensions.
    Http,
    /// One token for the connection. It is checked on every call, so that revoking it takes effect.
    Stdio(Arc<Engine>, Secret),
}

impl ServerHandler for Handler {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
            .with_server_info(Implementation::new("purser", env!("CARGO_PKG_VERSION")))
            .with_instructions(INSTRUCTIONS)
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        Ok(ListToolsResult::with_all_items(Tool::ALL.map(Tool::definition).into()))
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        mut context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let tool =
            Tool::ALL.into_iter().find(|tool| tool.name() == request.name).ok_or_else(|| {
                let message = "Unknown tool. The tools are discover, execute and inspect; \
                           a capability is run through execute.";
                ErrorData::invalid_params(message, None)
            })?;
        let agent = match self {
            Self::Stdio(engine, token) => engine.agent(token).await,
            Self::Http => {
                let parts = context.extensions.get_mut::<http::request::Parts>();
                let agent = parts.and_then(|parts| parts.extensions.remove::<Agent>());
                Ok(agent.ok_or_else(|| {
                    ErrorData::internal_error("The request has no principal.", None)
                })?)
            }
        };
        let reply = match agent {
            // Boxed, because rmcp moves this future several times.
            Ok(agent) => Box::pin(tool.call(&agent, request.arguments.unwrap_or_default())).await,
            Err(error) => Reply::from(error),
        };
        let result = if reply.is_error {
            CallToolResult::structured_error
        } else {
            CallToolResult::structured
        };
        Ok(result(reply.body).into())
    }
}
