//! MCP sessions, for clients of a 2025 revision that can show a form or a link. A session can be used only by
//! the user who opened it, with a token that has the same scope limits.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::extract::Request;
use axum::response::{IntoResponse, Response};
use http::header::ALLOW;
use http::{Method, StatusCode};
use purser_core::Problem;
use purser_core::authority::Authority;
use rmcp::transport::streamable_http_server::session::local::LocalSessionManager;
use rmcp::transport::streamable_http_server::{SessionId, SessionManager};
use rmcp::transport::{StreamableHttpServerConfig, StreamableHttpService};
use serde_json::Value;
use tokio::sync::Mutex;

use crate::handler::Handler;
use crate::reply::refusal;

pub(crate) const SESSION_ID: &str = "mcp-session-id";
/// Beyond this many, a user's least recently used session is closed.
const MAX_PER_PRINCIPAL: usize = 32;
/// Beyond this many, a new client is served without a session.
const MAX_SESSIONS: usize = 4_096;
/// A session keeps its `initialize` message in memory, so a longer one gets no session.
const MAX_INITIALIZE_BYTES: usize = 16 << 10;
const IDLE_TIMEOUT: Duration = Duration::from_hours(24);

pub(crate) struct Sessions {
    service: StreamableHttpService<Handler, LocalSessionManager>,
    manager: Arc<LocalSessionManager>,
    /// Each session's owner, and the time of its last use.
    owners: Mutex<HashMap<SessionId, (Authority, Instant)>>,
}

/// Returns true if a message is an `initialize` that declares elicitation.
pub(crate) fn wants_session(body: &[u8]) -> bool {
    body.len() <= MAX_INITIALIZE_BYTES
        && serde_json::from_slice::<Value>(body).is_ok_and(|message| {
            message["method"] == "initialize"
                && message["params"]["capabilities"]["elicitation"].is_object()
        })
}

impl Sessions {
    pub(crate) fn new(config: StreamableHttpServerConfig, handler: Handler) -> Self {
        let mut manager = LocalSessionManager::default();
        manager.session_config.keep_alive = Some(IDLE_TIMEOUT);
        manager.session_config.sse_retry = None;
        let manager = Arc::new(manager);
        let config = config.with_legacy_session_mode(true).with_sse_retry(None);
        let handler = move || Ok(handler.clone());
        Self {
            service: StreamableHttpService::new(handler, Arc::clone(&manager), config),
            manager,
            owners: Mutex::default(),
        }
    }

    pub(crate) async fn has_room(&self) -> bool {
        self.manager.sessions.read().await.len() < MAX_SESSIONS
    }

    pub(crate) async fn open(&self, opener: Authority, request: Request) -> Response {
        let response = self.service.handle(request).await.into_response();
        let Some(id) =
            response.headers().get(SESSION_ID).and_then(|id| id.to_str().ok()).map(SessionId::from)
        else {
            return response;
        };
        let mut owners = self.owners.lock().await;
        let principal = opener.principal.clone();
        owners.insert(id, (opener, Instant::now()));
        let live = self.manager.sessions.read().await;
        owners.retain(|id, _| live.contains_key(id));
        drop(live);

        let mut own: Vec<_> =
            owners.iter().filter(|(_, (owner, _))| owner.principal == principal).collect();
        own.sort_by_key(|(_, (_, used))| std::cmp::Reverse(*used));
        let surplus: Vec<_> =
            own.into_iter().skip(MAX_PER_PRINCIPAL).map(|(id, _)| id.clone()).collect();
        for id in surplus {
            owners.remove(&id);
            self.manager.close_session(&id).await.ok();
        }
        response
    }

    /// Serves a request in an existing session. Another user's session gets the same error as one
    /// that does not exist.
    pub(crate) async fn serve(&self, caller: &Authority, request: Request) -> Response {
        let id = SessionId::from(request.headers()[SESSION_ID].to_str().unwrap_or_default());
        let is_live = self.manager.has_session(&id).await.unwrap_or(false);
        match self.owners.lock().await.get_mut(&id) {
            Some((owner, used))
                if is_live
                    && owner.principal == caller.principal
                    && owner.narrowed_to() == caller.narrowed_to() =>
            {
                *used = Instant::now()
            }
            _ => {
                let problem = Problem::new(
                    "session_not_found",
                    "There is no such session. Initialize again.",
                );
                return refusal(StatusCode::NOT_FOUND, &problem);
            }
        }
        // A form is sent on the stream of its own call, so no standalone GET stream is offered.
        if request.method() == Method::GET {
            return (StatusCode::METHOD_NOT_ALLOWED, [(ALLOW, "POST, DELETE")]).into_response();
        }
        self.service.handle(request).await.into_response()
    }
}
