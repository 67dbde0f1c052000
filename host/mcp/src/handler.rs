//! The tools, as rmcp wants them.

use std::sync::Arc;

use purser_core::Digest;
use purser_core::token::Secret;
use purser_engine::{Agent, Engine, Error};
use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CallToolResult, Implementation, ListToolsResult,
    PaginatedRequestParams, ServerCapabilities, ServerConfig,
};
use rmcp::service::RequestContext;
use rmcp::{ErrorData, RoleServer, ServerHandler};

use crate::form::{self, Means};
use crate::tools::{Answer, guarded};
use crate::{Reply, Tool};

const INSTRUCTIONS: &str = "Purser reaches this company's systems. Find capabilities with discover, \
    run them with execute, and check on a run with inspect.";

#[derive(Clone)]
pub(crate) enum Handler {
    /// The door has authenticated each request, and left its [`Agent`] in the extensions.
    Http { has_session: bool },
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
            Self::Http { .. } => {
                let parts = context.extensions.get_mut::<http::request::Parts>();
                let agent = parts.and_then(|parts| parts.extensions.remove::<Agent>());
                Ok(agent.ok_or_else(|| {
                    ErrorData::internal_error("The request has no principal.", None)
                })?)
            }
        };
        let has_session = !matches!(self, Self::Http { has_session: false });
        let response = match agent {
            // Boxed, because rmcp moves this future several times.
            Ok(agent) => {
                Box::pin(guarded(respond(tool, &agent, request, &context, has_session))).await
            }
            Err(error) => Err(error),
        };
        Ok(response.unwrap_or_else(|error| complete(error.into())))
    }
}

fn complete(reply: Reply) -> CallToolResponse {
    let result =
        if reply.is_error { CallToolResult::structured_error } else { CallToolResult::structured };
    result(reply.body).into()
}

/// Answers a call, and puts a form to the client for each request that it may confirm.
async fn respond(
    tool: Tool,
    agent: &Agent,
    request: CallToolRequestParams,
    context: &RequestContext<RoleServer>,
    has_session: bool,
) -> Result<CallToolResponse, Error> {
    let arguments = request.arguments.unwrap_or_default();
    let state = request.request_state.filter(|_| tool == Tool::Execute);
    let means = Means::of(context, has_session).filter(|_| tool == Tool::Execute);
    if means.is_none() && state.is_none() {
        return Ok(complete(tool.answer(agent, arguments).await?.into()));
    }
    let call = Digest::of_json(arguments.clone().into());
    let (mut report, mut is_submission) = match state {
        Some(state) => {
            agent.charge()?;
            let is_yes = form::is_confirmed(request.input_responses.as_ref());
            (agent.answer_form(&state, call, is_yes).await?, false)
        }
        None => match tool.answer(agent, arguments).await? {
            Answer::Submitted(report) => (report, true),
            Answer::Awaited(report) => (report, false),
            other => return Ok(complete(other.into())),
        },
    };
    // If a form cannot be stored, the report still says where the run stands.
    while let Some(means) = means
        && let Ok(Some(form)) = agent.offer(&report, call, is_submission).await
    {
        if means == Means::InputRequired {
            return Ok(CallToolResponse::InputRequired(form::input_required(&form)?));
        }
        (report, is_submission) = (form::elicit(agent, &form, call, context).await?, false);
    }
    Ok(complete(report.into()))
}
