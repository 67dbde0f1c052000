//! MCP on stdin and stdout, for one principal.

use std::io;
use std::sync::Arc;

use purser_core::token::Secret;
use purser_engine::Engine;
use rmcp::ServiceExt;
use rmcp::service::ServerInitializeError;

use crate::handler::Handler;

/// Returns when the client closes stdin.
pub async fn serve(engine: Arc<Engine>, token: Secret) -> io::Result<()> {
    match Handler::Stdio(engine, token).serve(rmcp::transport::stdio()).await {
        Ok(service) => service.waiting().await.map(drop).map_err(io::Error::other),
        Err(ServerInitializeError::ConnectionClosed(_)) => Ok(()),
        Err(error) => Err(io::Error::other(error)),
    }
}
