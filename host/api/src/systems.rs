//! Operations on what is connected to Purser: connectors, the MCP clients that people have consented to, and people's
//! own accounts at the upstreams (external services) of per-user connectors.

use purser_console::{Account, Capability, Connector, MisnamedFile};
use purser_core::{ConnectorName, Principal, TokenId};
use purser_engine::Error;
use purser_engine::oauth::Connection;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::error::not_found;
use crate::operation::{Caller, Operation, Route};

const NO_SUCH_CONNECTOR: &str = "There is no such connector.";

#[derive(Debug, Serialize, JsonSchema)]
pub(crate) struct Connectors {
    connectors: Vec<Connector>,
    misnamed_files: Vec<MisnamedFile>,
}

/// List the tenant's connectors, with their state and their access.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub(crate) struct ListConnectors {}

impl Operation for ListConnectors {
    const ROUTE: Route = Route::get("list_connectors", "/connectors");

    type Output = Connectors;

    async fn run(self, caller: &Caller) -> Result<Self::Output, Error> {
        let tenant = caller.operator.audited_tenant()?;
        let inventory = &caller.services.inventory;
        let connectors = inventory.connectors(tenant).await;
        Ok(Connectors { connectors, misnamed_files: inventory.misnamed_files(tenant) })
    }
}

#[derive(Debug, Serialize, JsonSchema)]
pub(crate) struct ConnectorDetail {
    connector: Connector,
    capabilities: Vec<Capability>,
}

/// Show a connector, and the capabilities that it serves.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub(crate) struct GetConnector {
    /// The connector's name.
    id: String,
}

impl Operation for GetConnector {
    const ROUTE: Route = Route::get("get_connector", "/connectors/{id}");

    type Output = ConnectorDetail;

    async fn run(self, caller: &Caller) -> Result<Self::Output, Error> {
        let tenant = caller.operator.audited_tenant()?;
        let inventory = &caller.services.inventory;
        let connectors = inventory.connectors(tenant).await;
        let connector = connectors.into_iter().find(|found| found.name.as_str() == self.id);
        let connector = connector.ok_or_else(|| not_found(NO_SUCH_CONNECTOR))?;
        Ok(ConnectorDetail {
            capabilities: inventory.capabilities(tenant, &connector.name),
            connector,
        })
    }
}

/// List the caller's connected MCP clients. With the right to operate, this lists the tenant's.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub(crate) struct ListClients {}

impl Operation for ListClients {
    const ROUTE: Route = Route::get("list_clients", "/clients");

    type Output = Vec<Connection>;

    async fn run(self, caller: &Caller) -> Result<Self::Output, Error> {
        caller.operator.connections().await
    }
}

#[derive(Debug, Serialize, JsonSchema)]
pub(crate) struct Revoked {
    revoked: TokenId,
}

/// Revoke a connected client. That ends its tokens, and the steps of its runs that are not sent yet.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub(crate) struct RevokeClient {
    /// The connection's id.
    id: TokenId,
}

impl Operation for RevokeClient {
    const ROUTE: Route = Route::post("revoke_client", "/clients/{id}/revoke");

    type Output = Revoked;

    async fn run(self, caller: &Caller) -> Result<Self::Output, Error> {
        caller.operator.revoke_connection(&self.id).await?;
        Ok(Revoked { revoked: self.id })
    }
}

/// Returns the user whose accounts the caller manages, and the connectors that take one.
fn accounts_of(caller: &Caller) -> (Principal, Vec<ConnectorName>) {
    let person = &caller.operator.authority().principal;
    let services = &caller.services;
    (services.engine.rules().agent_of(person), services.accounts.connectors(&person.tenant))
}

/// List the caller's own accounts for per-user connectors. Connecting one takes a browser, and is done in the console.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub(crate) struct ListAccounts {}

impl Operation for ListAccounts {
    const ROUTE: Route = Route::get("list_accounts", "/accounts");

    type Output = Vec<Account>;

    async fn run(self, caller: &Caller) -> Result<Self::Output, Error> {
        let (holder, connectors) = accounts_of(caller);
        let mut accounts = Vec::new();
        for connector in &connectors {
            accounts.push(caller.services.accounts.account(&holder, connector).await);
        }
        Ok(accounts)
    }
}

/// Disconnect the caller's own account from a per-user connector.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub(crate) struct DisconnectAccount {
    /// The connector's name.
    id: String,
}

impl Operation for DisconnectAccount {
    const ROUTE: Route = Route::post("disconnect_account", "/accounts/{id}/disconnect");

    type Output = Account;

    async fn run(self, caller: &Caller) -> Result<Self::Output, Error> {
        let (holder, connectors) = accounts_of(caller);
        let connector = connectors.into_iter().find(|found| found.as_str() == self.id);
        let connector = connector.ok_or_else(|| not_found(NO_SUCH_CONNECTOR))?;
        let accounts = &caller.services.accounts;
        accounts.disconnect(&holder, &connector).await.map_err(Error::Unavailable)?;
        Ok(accounts.account(&holder, &connector).await)
    }
}
