//! A loopback MCP server that lists a suite's tools, answers with recorded results, and notes which
//! calls arrive.

use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::Result;
use axum::Router;
use parking_lot::Mutex;
use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CallToolResult, ListToolsResult,
    PaginatedRequestParams, ServerCapabilities, ServerConfig, Tool,
};
use rmcp::service::RequestContext;
use rmcp::transport::streamable_http_server::session::never::NeverSessionManager;
use rmcp::transport::{StreamableHttpServerConfig, StreamableHttpService};
use rmcp::{ErrorData, RoleServer, ServerHandler};
use serde_json::{Value, json};
use tokio::net::TcpListener;

#[derive(Clone)]
pub(super) struct Mock {
    address: SocketAddr,
    tools: Arc<Vec<Tool>>,
    result: Arc<Mutex<Value>>,
    arrivals: Arc<Mutex<Vec<String>>>,
}

impl Mock {
    /// Serves the tools until the runtime is dropped.
    pub(super) async fn start(tools: Vec<Tool>) -> Result<Self> {
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let mock = Self {
            address: listener.local_addr()?,
            tools: Arc::new(tools),
            result: Arc::default(),
            arrivals: Arc::default(),
        };
        let config = StreamableHttpServerConfig::default()
            .with_legacy_session_mode(false)
            .with_json_response(true);
        let handler = mock.clone();
        let service = StreamableHttpService::new(
            move || Ok(handler.clone()),
            Arc::new(NeverSessionManager::default()),
            config,
        );
        let routes = Router::new().route_service("/mcp", service);
        tokio::spawn(axum::serve(listener, routes).into_future());
        Ok(mock)
    }

    pub(super) fn url(&self) -> String {
        format!("http://{}/mcp", self.address)
    }

    pub(super) fn answer_with(&self, result: &Value) {
        self.result.lock().clone_from(result);
    }

    /// Returns the name of the tool of each call that has arrived since this was last called.
    pub(super) fn take_arrivals(&self) -> Vec<String> {
        std::mem::take(&mut *self.arrivals.lock())
    }
}

impl ServerHandler for Mock {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        Ok(ListToolsResult::with_all_items(self.tools.to_vec()))
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        _: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        self.arrivals.lock().push(request.name.to_string());
        let result = self.result.lock().clone();
        Ok(CallToolResult::structured(json!({"result": result})).into())
    }
}
