//! Implements rmcp's `ServerHandler`: lists the tools, and handles calls of them.

use std::sync::Arc;

use purser_core::media::EmbeddedText;
use purser_core::token::Secret;
use purser_core::{Digest, TraceParent};
use purser_engine::{Agent, Engine, Error};
use rmcp::model::{
    CacheScope, CallToolRequestParams, CallToolResponse, CallToolResult, Implementation,
    ListToolsResult, PaginatedRequestParams, ProtocolVersion, ServerCapabilities, ServerConfig,
};
use rmcp::service::RequestContext;
use rmcp::{ErrorData, RoleServer, ServerHandler};
use serde_json::json;

use crate::call::{Call, CallOutput, ParseError, catch_panic};
use crate::form::{self, FormTransport};
use crate::sign_in::{Progress, SignIn, Waiting};
use crate::{Reply, Surface, Tool, blocks, per_capability};

const HOUR_MS: u64 = 3_600_000;

#[derive(Clone)]
pub(crate) struct Handler {
    pub(crate) surface: Surface,
    pub(crate) caller: Caller,
}

#[derive(Clone)]
pub(crate) enum Caller {
    /// The HTTP route has authenticated each request, and left its [`Agent`] in the extensions.
    Http { has_session: bool },
    /// The connection has one token. It is checked on every call, so that revoking it takes effect.
    Stdio(Arc<Engine>, Secret),
}

impl ServerHandler for Handler {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
            .with_server_info(Implementation::new("purser", env!("CARGO_PKG_VERSION")))
            .with_instructions(self.surface.instructions())
    }

    async fn list_tools(
        &self,
        request: Option<PaginatedRequestParams>,
        mut context: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        let refused = |error: Error| ErrorData::invalid_request(error.problem().message, None);
        let agent = self.agent(&mut context).await.map_err(refused)?;
        let list = match self.surface {
            Surface::Discover => {
                let tools = Tool::ALL.map(Tool::definition);
                ListToolsResult::with_all_items(tools.into()).with_ttl_ms(HOUR_MS)
            }
            // This list changes with connectors and roles, so a client must not cache it.
            Surface::Static => {
                agent.charge().map_err(refused)?;
                let cursor = request.and_then(|request| request.cursor);
                per_capability::list(&agent, cursor.as_deref()).await.with_ttl_ms(0)
            }
        };
        Ok(list.with_cache_scope(CacheScope::Private))
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        mut context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        // Boxed, because rmcp moves this future several times.
        let response = Box::pin(catch_panic(self.respond(request, &mut context))).await;
        response.unwrap_or_else(|error| Ok(complete(error.into(), &context)))
    }
}

/// Builds the tool's result: the reply as JSON, and then a content block for each of its media.
fn complete(reply: Reply, context: &RequestContext<RoleServer>) -> CallToolResponse {
    let result =
        if reply.is_error { CallToolResult::structured_error } else { CallToolResult::structured };
    let mut result = result(reply.body);
    // The protocol says to assume this version of a client that names none.
    let version = context.protocol_version().unwrap_or(ProtocolVersion::V_2025_03_26);
    let media = reply.media.into_iter();
    result.content.extend(media.filter_map(|media| blocks::content_block(media, &version)));
    result.into()
}

/// The caller's trace context. MCP carries it in `_meta`, and an instrumented HTTP client sends a
/// header instead.
fn callers_span(context: &RequestContext<RoleServer>) -> Option<TraceParent> {
    let header = || {
        let parts = context.extensions.get::<http::request::Parts>()?;
        parts.headers.get("traceparent")?.to_str().ok()?.parse().ok()
    };
    context.meta.get_traceparent().and_then(|text| text.parse().ok()).or_else(header)
}

impl Handler {
    async fn agent(&self, context: &mut RequestContext<RoleServer>) -> Result<Agent, Error> {
        match &self.caller {
            Caller::Stdio(engine, token) => engine.agent(token).await,
            Caller::Http { .. } => {
                let parts = context.extensions.get_mut::<http::request::Parts>();
                let agent = parts.and_then(|parts| parts.extensions.remove::<Agent>());
                agent.ok_or_else(|| Error::Internal("a request has no principal".into()))
            }
        }
    }

    /// Handles a call, and shows the client a form for each request for approval that it may
    /// confirm. The inner error is a protocol error, and the outer one becomes the tool's result.
    async fn respond(
        &self,
        request: CallToolRequestParams,
        context: &mut RequestContext<RoleServer>,
    ) -> Result<Result<CallToolResponse, ErrorData>, Error> {
        let agent = &self.agent(context).await?.continuing(callers_span(context));
        agent.note_activity().await;
        agent.charge()?;
        let has_session = !matches!(self.caller, Caller::Http { has_session: false });
        let transport = FormTransport::for_client(context, has_session);
        let arguments = request.arguments.unwrap_or_default();
        let digest = (transport.is_some() || request.request_state.is_some())
            .then(|| Digest::of_json(json!([request.name, arguments])));
        let call = match self.surface {
            Surface::Discover => Tool::parse_call(&request.name, arguments),
            Surface::Static => per_capability::parse_call(agent, &request.name, arguments).await,
        };
        let call = match call {
            Ok(call) => call,
            Err(ParseError::Refused(problem)) => return Err(Error::Refused(problem)),
            Err(unknown) => return Ok(Err(ErrorData::invalid_params(unknown.to_string(), None))),
        };
        let context = &*context;
        let finish = |output: CallOutput| {
            let reply = output.reply(self.surface, agent.reply_bytes(), EmbeddedText::Detach);
            reply.map(|reply| complete(reply, context)).map(Ok)
        };
        if !matches!(call, Call::Run { .. } | Call::Wait(_)) {
            return finish(call.execute(agent).await?);
        }
        let sign_in =
            SignIn { agent, context, transport: FormTransport::for_links(context, has_session) };
        let responses = request.input_responses.as_ref();
        let state = request.request_state.as_deref();
        let progress = match (state.and_then(Waiting::parse), state.zip(digest)) {
            (Some(waiting), _) => Box::pin(sign_in.resume(call, waiting, responses)).await?,
            (None, Some((state, digest))) => {
                let report =
                    agent.answer_form(state, digest, form::is_confirmed(responses)).await?;
                Progress::Finished(Box::new(CallOutput::Awaited(report)))
            }
            (None, None) => sign_in.execute(call).await?,
        };
        let output = match progress {
            Progress::Finished(output) => *output,
            Progress::InputRequired(result) => {
                return Ok(Ok(CallToolResponse::InputRequired(*result)));
            }
        };
        let (mut report, mut is_submission) = match output {
            CallOutput::Submitted(report) => (report, true),
            CallOutput::Awaited(report) => (report, false),
            other => return finish(other),
        };
        // If a form cannot be stored, the report still gives the run's status.
        while let Some((transport, digest)) = transport.zip(digest)
            && let Ok(Some(form)) = agent.offer(&report, digest, is_submission).await
        {
            if transport == FormTransport::InputRequired {
                return Ok(Ok(CallToolResponse::InputRequired(form::input_required(&form)?)));
            }
            (report, is_submission) = (form::elicit(agent, &form, digest, context).await?, false);
        }
        finish(CallOutput::Awaited(report))
    }
}
