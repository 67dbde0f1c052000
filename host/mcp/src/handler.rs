//! Implements rmcp's `ServerHandler`: lists the tools, and handles calls of them and requests about tasks.

use std::sync::Arc;

use purser_core::media::EmbeddedText;
use purser_core::token::Secret;
use purser_core::{Digest, TraceParent};
use purser_engine::{Agent, Engine, Error};
use rmcp::model::{
    CacheScope, CallToolRequestParams, CallToolResponse, CallToolResult, CancelTaskParams,
    GetTaskParams, GetTaskResult, Implementation, ListToolsResult, PaginatedRequestParams,
    ProtocolVersion, ServerCapabilities, ServerConfig, UpdateTaskParams,
};
use rmcp::service::RequestContext;
use rmcp::{ErrorData, RoleServer, ServerHandler};
use serde_json::json;

use crate::call::{Call, CallOutput, ParseError, catch_panic};
use crate::form::{self, FormTransport};
use crate::open_calls::{CallKey, OpenCall, OpenCalls};
use crate::session::SESSION_ID;
use crate::sign_in::{Progress, SignIn, Waiting};
use crate::{Reply, Surface, Tool, blocks, per_capability, request, tasks};

const HOUR_MS: u64 = 3_600_000;

#[derive(Clone)]
pub(crate) struct Handler {
    pub(crate) surface: Surface,
    pub(crate) caller: Caller,
}

#[derive(Clone)]
pub(crate) enum Caller {
    /// The HTTP route has authenticated each request, and left its [`Agent`] in the extensions.
    Http { has_session: bool, open_calls: OpenCalls },
    /// The connection has one token. It is checked on every call, so that revoking it takes effect.
    Stdio(Arc<Engine>, Secret),
}

impl ServerHandler for Handler {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().enable_tasks().build())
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
        if context.ct.is_cancelled()
            && let Some(open_call) = context.extensions.remove::<Arc<OpenCall>>()
        {
            open_call.linger();
        }
        response.unwrap_or_else(|error| Ok(tool_result(error.into(), &context).into()))
    }

    async fn get_task(
        &self,
        request: GetTaskParams,
        mut context: RequestContext<RoleServer>,
    ) -> Result<GetTaskResult, ErrorData> {
        let answer = Box::pin(catch_panic(async {
            let agent = self.active_agent(&mut context).await?;
            tasks::get(&agent, &request.task_id, self.surface, &context).await
        }));
        answer.await.map_err(|error| tasks::protocol_error(&error))
    }

    async fn update_task(
        &self,
        request: UpdateTaskParams,
        mut context: RequestContext<RoleServer>,
    ) -> Result<(), ErrorData> {
        let answer = Box::pin(catch_panic(async {
            let agent = self.active_agent(&mut context).await?;
            tasks::update(&agent, &request.task_id, &request.input_responses).await
        }));
        answer.await.map_err(|error| tasks::protocol_error(&error))
    }

    async fn cancel_task(
        &self,
        request: CancelTaskParams,
        mut context: RequestContext<RoleServer>,
    ) -> Result<(), ErrorData> {
        let answer = Box::pin(catch_panic(async {
            tasks::cancel(&self.active_agent(&mut context).await?, &request.task_id).await
        }));
        answer.await.map_err(|error| tasks::protocol_error(&error))
    }
}

/// Builds the tool's result: the reply as JSON, and then a content block for each of its media.
pub(crate) fn tool_result(reply: Reply, context: &RequestContext<RoleServer>) -> CallToolResult {
    let result =
        if reply.is_error { CallToolResult::structured_error } else { CallToolResult::structured };
    let mut result = result(reply.body);
    // The protocol says to assume this version of a client that names none.
    let version = context.protocol_version().unwrap_or(ProtocolVersion::V_2025_03_26);
    let media = reply.media.into_iter();
    result.content.extend(media.filter_map(|media| blocks::content_block(media, &version)));
    result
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

    /// Returns the caller, after counting the request as their activity and against their rate limit.
    async fn active_agent(&self, context: &mut RequestContext<RoleServer>) -> Result<Agent, Error> {
        let agent = self.agent(context).await?.continuing(callers_span(context));
        self.open_call(&agent, context);
        agent.note_activity().await;
        agent.charge()?;
        let open_call = context.extensions.get::<Arc<OpenCall>>();
        Ok(agent.cancelled_by(open_call.map(|open_call| open_call.cancellation.clone())))
    }

    /// Lets the client cancel a request that came over HTTP. Over stdio, the transport has done that.
    fn open_call(&self, agent: &Agent, context: &mut RequestContext<RoleServer>) {
        let Caller::Http { open_calls, .. } = &self.caller else { return };
        let parts = context.extensions.get::<http::request::Parts>();
        let key = CallKey {
            token: Some(agent.authority().token.clone()),
            session: parts.and_then(|parts| parts.headers.get(SESSION_ID).cloned()),
            request: context.id.clone(),
        };
        context.extensions.insert(open_calls.open(key));
    }

    /// Handles a call, and shows the client a form for each request for approval that it may
    /// confirm. The inner error is a protocol error, and the outer one becomes the tool's result.
    async fn respond(
        &self,
        request: CallToolRequestParams,
        context: &mut RequestContext<RoleServer>,
    ) -> Result<Result<CallToolResponse, ErrorData>, Error> {
        let agent = self.active_agent(context).await?;
        let has_session = !matches!(self.caller, Caller::Http { has_session: false, .. });
        let transport = FormTransport::for_client(context, has_session);
        let mut arguments = request.arguments.unwrap_or_default();
        let digest = (transport.is_some() || request.request_state.is_some())
            .then(|| Digest::of_json(json!([request.name, arguments])));
        let takes_wait = match self.surface {
            Surface::Discover => request.name == Tool::Execute.name(),
            Surface::Static => request.name == per_capability::WAIT,
        };
        let wait = if takes_wait { request::take_wait(&mut arguments) } else { Ok(None) };
        let wait = wait.map_err(Error::Refused)?;
        let call = match self.surface {
            Surface::Discover => Tool::parse_call(&request.name, arguments),
            Surface::Static => per_capability::parse_call(&agent, &request.name, arguments).await,
        };
        let call = match call {
            Ok(call) => call,
            Err(ParseError::Refused(problem)) => return Err(Error::Refused(problem)),
            Err(unknown) => return Ok(Err(ErrorData::invalid_params(unknown.to_string(), None))),
        };
        let agent = &agent.waiting_for(call.wait_length(wait));
        let context = &*context;
        let finish = |output: CallOutput| {
            let reply = output.reply(self.surface, agent.reply_bytes(), EmbeddedText::Detach);
            reply.map(|reply| CallToolResponse::from(tool_result(reply, context))).map(Ok)
        };
        if !matches!(call, Call::Run { .. } | Call::Script { .. } | Call::Wait(_)) {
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
        let shows_forms = transport.is_some() && agent.may_confirm();
        loop {
            // If a form cannot be stored, the report still gives the run's status.
            while let Some((transport, digest)) = transport.zip(digest)
                && let Ok(Some(form)) = agent.offer(&report, digest, is_submission).await
            {
                if transport == FormTransport::InputRequired {
                    return Ok(Ok(CallToolResponse::InputRequired(form::input_required(&form)?)));
                }
                report = form::elicit(agent, &form, digest, context).await?;
                is_submission = false;
            }
            // A client that has gone away ends the wait, and not the run.
            let waited = context.ct.run_until_cancelled(agent.wait_longer(&report, shows_forms));
            let Some(later) = waited.await.transpose()?.flatten() else { break };
            report = later;
            is_submission = false;
        }
        if tasks::is_declared(context)
            && let Some(task) = tasks::create(agent, &report).await
        {
            return Ok(Ok(CallToolResponse::Task(task)));
        }
        finish(CallOutput::Awaited(report))
    }
}
