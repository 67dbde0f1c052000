//! MCP over stdin and stdout, for one user.

use std::io;
use std::sync::Arc;

use purser_core::token::Secret;
use purser_engine::Engine;
use rmcp::model::{
    ClientJsonRpcMessage, ClientNotification, ClientRequest, GetExtensions, JsonRpcMessage,
    ServerJsonRpcMessage,
};
use rmcp::service::ServerInitializeError;
use rmcp::transport::Transport;
use rmcp::transport::async_rw::AsyncRwTransport;
use rmcp::{RoleServer, ServiceExt};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, DuplexStream, Stdout};
use tokio::sync::mpsc;
use tokio::task::JoinSet;

use crate::Surface;
use crate::handler::{Caller, Handler};
use crate::json_limits::JsonLimits;
use crate::open_calls::{self, CallKey, OpenCalls};

const BUFFER_BYTES: usize = 64 << 10;

/// Serves until the client closes stdin.
pub async fn serve(engine: Arc<Engine>, token: Secret, surface: Surface) -> io::Result<()> {
    let (accepted, input) = tokio::io::duplex(BUFFER_BYTES);
    let (refuse, refusals) = mpsc::channel(1);
    tokio::spawn(filter_stdin(accepted, refuse));
    let transport = LimitedTransport {
        inner: AsyncRwTransport::new(input, tokio::io::stdout()),
        refusals,
        engine: Arc::clone(&engine),
        token: token.clone(),
        open_calls: OpenCalls::default(),
        cancelling: JoinSet::new(),
    };
    match (Handler { surface, caller: Caller::Stdio(engine, token) }).serve(transport).await {
        Ok(service) => service.waiting().await.map(drop).map_err(io::Error::other),
        Err(ServerInitializeError::ConnectionClosed(_)) => Ok(()),
        Err(error) => Err(io::Error::other(error)),
    }
}

/// Forwards the lines of stdin that are within the JSON limits, and answers the others with an
/// error. rmcp would silently drop a line that is too deep, and its sender would wait for ever.
async fn filter_stdin(
    mut accepted: DuplexStream,
    refuse: mpsc::Sender<ServerJsonRpcMessage>,
) -> io::Result<()> {
    let mut stdin = BufReader::with_capacity(BUFFER_BYTES, tokio::io::stdin());
    let mut line = Vec::new();
    let mut limits = JsonLimits::default();
    loop {
        let read = stdin.fill_buf().await?;
        let Some(chunk) = read.split_inclusive(|byte| *byte == b'\n').next() else { return Ok(()) };
        limits.feed(chunk);
        if limits.check().is_ok() {
            line.extend_from_slice(chunk);
        }
        let length = chunk.len();
        let ends_line = chunk.ends_with(b"\n");
        stdin.consume(length);
        if ends_line {
            match limits.check() {
                Ok(()) => accepted.write_all(&line).await?,
                Err(exceeded) => {
                    refuse.send(limits.refusal(exceeded)).await.map_err(io::Error::other)?
                }
            }
            (line, limits) = Default::default();
        }
    }
}

/// rmcp's stdio transport, which also sends the errors of [`filter_stdin`] and acts on cancellations.
struct LimitedTransport {
    inner: AsyncRwTransport<RoleServer, DuplexStream, Stdout>,
    refusals: mpsc::Receiver<ServerJsonRpcMessage>,
    engine: Arc<Engine>,
    token: Secret,
    open_calls: OpenCalls,
    /// The cancellations that are being stored. Closing waits for them.
    cancelling: JoinSet<()>,
}

impl LimitedTransport {
    /// Notes a tool call or its cancellation. rmcp handles messages concurrently, so only here are they in order.
    fn observe(&mut self, message: &mut ClientJsonRpcMessage) {
        let key = |request| CallKey { token: None, session: None, request };
        match message {
            JsonRpcMessage::Request(call)
                if matches!(call.request, ClientRequest::CallToolRequest(_)) =>
            {
                call.request.extensions_mut().insert(self.open_calls.open(key(call.id.clone())));
            }
            JsonRpcMessage::Notification(sent) => {
                if let ClientNotification::CancelledNotification(cancelled) = &sent.notification
                    && let Some(request) = cancelled.params.request_id.clone()
                    && let Some(cancellation) = self.open_calls.find(&key(request))
                {
                    cancellation.request();
                    let engine = Arc::clone(&self.engine);
                    let token = self.token.clone();
                    while self.cancelling.try_join_next().is_some() {}
                    self.cancelling.spawn(async move {
                        // A token that has been revoked has stopped its runs already.
                        if let Ok(agent) = engine.agent(&token).await {
                            open_calls::cancel(&agent, &cancellation).await;
                        }
                    });
                }
            }
            _ => {}
        }
    }
}

impl Transport<RoleServer> for LimitedTransport {
    type Error = io::Error;

    fn send(
        &mut self,
        message: ServerJsonRpcMessage,
    ) -> impl Future<Output = io::Result<()>> + Send + 'static {
        self.inner.send(message)
    }

    async fn receive(&mut self) -> Option<ClientJsonRpcMessage> {
        loop {
            tokio::select! {
                biased;
                // rmcp may drop this future. Sending in its own task cannot leave half a line.
                Some(refusal) = self.refusals.recv() => {
                    tokio::spawn(self.inner.send(refusal)).await.ok();
                }
                message = self.inner.receive() => {
                    let mut message = message?;
                    self.observe(&mut message);
                    return Some(message);
                }
            }
        }
    }

    async fn close(&mut self) -> io::Result<()> {
        while self.cancelling.join_next().await.is_some() {}
        self.inner.close().await
    }
}
