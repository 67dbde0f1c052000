//! An operator's side of signing in to an upstream (the service that a connector calls): the loopback listener
//! that the browser comes back to, and the list of those who must sign in.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::sync::Arc;
use std::time::Duration;

use axum::http::{StatusCode, Uri};
use axum::routing::{MethodRouter, get};
use axum::{Json, Router};
use purser_connectors::ConnectorHost;
use purser_core::boundary::Refusal;
use purser_core::{ConnectorName, TenantId};
use purser_egress::client::is_loopback;
use purser_egress::{LOOPBACK_REDIRECT, SignInStatus, Subject, client_document, http_url};
use purser_engine::Engine;
use tokio::net::TcpListener;
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use crate::config::Config;
use crate::error::{Result, other};

/// How long a closing listener waits for the browser to take its page.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(1);

/// Returns `server.public_url`, without its last slash.
pub fn public_url(config: &Config) -> Option<String> {
    let url = config.server.public_url.as_ref()?;
    Some(url.0.to_string().trim_end_matches('/').into())
}

/// Serves Purser's client ID metadata document, which an upstream's authorisation server fetches.
pub(crate) fn client_document_route(engine: &Arc<Engine>) -> MethodRouter {
    let engine = Arc::clone(engine);
    get(move || {
        let document = engine.public_url().as_deref().and_then(client_document);
        std::future::ready(document.map(Json).ok_or(StatusCode::NOT_FOUND))
    })
}

/// A request that the listener has received.
pub struct Redirect {
    pub query: String,
    page: oneshot::Sender<(StatusCode, String)>,
}

impl Redirect {
    /// Shows plain text in the browser.
    pub fn answer(self, is_success: bool, text: String) {
        let status = if is_success { StatusCode::OK } else { StatusCode::BAD_REQUEST };
        self.page.send((status, text)).ok();
    }
}

/// Receives the browser's redirect on this machine.
pub struct Loopback {
    pub redirect_uri: String,
    redirects: mpsc::Receiver<Redirect>,
    stop: CancellationToken,
    /// Absent if the redirect URI is not one that this process can serve.
    server: Option<JoinHandle<std::io::Result<()>>>,
}

impl Loopback {
    /// Listens at the chosen redirect URI if that is possible. With none chosen, it takes the usual port, or a
    /// free one if that is in use.
    pub async fn listen(chosen: Option<&str>) -> Result<Self> {
        let mut redirect_uri = chosen.unwrap_or(LOOPBACK_REDIRECT).to_owned();
        let mut url = http_url(&redirect_uri).map_err(other)?;
        let mut listener = None;
        if url.scheme() == "http" && is_loopback(&url) {
            let address: IpAddr = match url.host() {
                Some(url::Host::Ipv4(address)) => address.into(),
                Some(url::Host::Ipv6(_)) => Ipv6Addr::LOCALHOST.into(),
                _ => Ipv4Addr::LOCALHOST.into(),
            };
            listener = TcpListener::bind((address, url.port().unwrap_or(80))).await.ok();
            if listener.is_none() && chosen.is_none() {
                let free = TcpListener::bind((address, 0)).await?;
                url.set_port(Some(free.local_addr()?.port())).ok();
                redirect_uri = url.into();
                listener = Some(free);
            }
        }
        let (sender, redirects) = mpsc::channel(1);
        let receive = move |uri: Uri| {
            let sender = sender.clone();
            async move {
                let (page, answer) = oneshot::channel();
                let query = uri.query().unwrap_or_default().to_owned();
                sender.send(Redirect { query, page }).await.ok();
                answer.await.unwrap_or((StatusCode::GONE, String::new()))
            }
        };
        let stop = CancellationToken::new();
        let server = listener.map(|listener| {
            let server = axum::serve(listener, Router::new().fallback(receive));
            tokio::spawn(
                server.with_graceful_shutdown(stop.clone().cancelled_owned()).into_future(),
            )
        });
        Ok(Self { redirect_uri, redirects, stop, server })
    }

    /// Returns `None` at once if nothing is listening.
    pub async fn next(&mut self) -> Option<Redirect> {
        self.redirects.recv().await
    }

    pub async fn close(self) {
        let Self { redirects, stop, server, .. } = self;
        drop(redirects);
        stop.cancel();
        if let Some(server) = server {
            tokio::time::timeout(CLOSE_TIMEOUT, server).await.ok();
        }
    }
}

/// Someone who must sign in to a connector's upstream.
pub struct Needed {
    pub tenant: TenantId,
    pub connector: ConnectorName,
    /// True if no call of the connector can succeed meanwhile.
    pub blocks_everyone: bool,
    pub remark: String,
}

/// Lists the shared sign-ins that are missing or have lapsed, and the users' that have lapsed. It asks no
/// upstream, so a revocation shows only once a call has met it.
pub async fn needed(config: &Config, connectors: &ConnectorHost) -> Result<Vec<Needed>> {
    let mut needed = Vec::new();
    for (tenant, section) in &config.tenants {
        let signed_in = connectors.vault().sign_ins(tenant).await.map_err(other)?;
        for (name, grant) in &section.connectors {
            let mut subjects = vec![Subject::Shared];
            if grant.per_user {
                let users = signed_in.iter().filter(|(connector, subject)| {
                    connector == name && *subject != Subject::Shared
                });
                subjects = users.map(|(_, subject)| subject.clone()).collect();
            }
            for subject in subjects {
                let Some(account) = connectors.upstream_account(tenant, name, grant, subject)
                else {
                    continue;
                };
                let status = account.status().await;
                let command = format!("`purser connector login {name} --tenant {tenant}`");
                let remark = match (&status, account.subject()) {
                    (Err(Refusal::Rejected(problem)), _) => problem.message.clone(),
                    (Err(Refusal::Retry(delay)), _) => delay.cause.message.clone(),
                    (Ok(SignInStatus::Missing), Subject::Shared) => {
                        format!("nobody has signed in; an operator must sign in with {command}")
                    }
                    (Ok(SignInStatus::SignedIn { lapse: Some(lapse), .. }), Subject::Shared) => {
                        format!(
                            "its sign-in {lapse}; an operator must sign in again with {command}"
                        )
                    }
                    (
                        Ok(SignInStatus::SignedIn { lapse: Some(lapse), .. }),
                        Subject::User(user),
                    ) => {
                        format!(
                            "{tenant}/{user} must sign in again in the console, because their sign-in {lapse}"
                        )
                    }
                    _ => continue,
                };
                needed.push(Needed {
                    tenant: tenant.clone(),
                    connector: name.clone(),
                    blocks_everyone: !grant.per_user
                        && !status.is_ok_and(|status| status.has_token()),
                    remark,
                });
            }
        }
    }
    Ok(needed)
}
