//! Asks an OAuth token endpoint for an access token, with client credentials or a refresh token.

use std::fmt::Display;
use std::time::Duration;

use data_encoding::BASE64;
use http::Method;
use http::header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE, HeaderValue, RETRY_AFTER};
use purser_core::boundary::{Delay, Refusal};
use purser_core::manifest::TokenEndpoint;
use purser_core::{Problem, Timestamp};
use purser_ports::clock;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use url::form_urlencoded::{Serializer, byte_serialize};

use crate::http_url;
use crate::secrets::{sensitive_header, unusable};
use crate::transport::{self, Transport, TransportError};

const REQUEST_TIMEOUT: Duration = Duration::from_secs(15);
/// Only these codes are quoted from an error response, because other text might repeat a secret.
const ERROR_CODES: [&str; 5] =
    ["invalid_grant", "invalid_client", "invalid_scope", "invalid_request", "unauthorized_client"];

/// The tokens of one credential. They are stored in this format, encrypted.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Tokens {
    pub(crate) access: Option<String>,
    /// A little before the access token expires.
    pub(crate) renew_at: Option<Timestamp>,
    /// The latest refresh token that the upstream has issued.
    pub(crate) refresh: Option<String>,
    /// The end of the lease of the process that is refreshing these tokens.
    pub(crate) refreshing_until: Option<Timestamp>,
}

impl Tokens {
    pub(crate) fn is_usable(&self) -> bool {
        self.access.is_some() && self.renew_at.is_none_or(|at| clock::now() < at)
    }
}

/// An OAuth client's endpoint, and the secrets that an operator has set for it.
pub(crate) struct Registration {
    pub(crate) endpoint: TokenEndpoint,
    pub(crate) client_id: String,
    pub(crate) client_secret: String,
    /// The first refresh token. It is absent for the client credentials flow.
    pub(crate) refresh_token: Option<String>,
}

pub(crate) fn retry_later(after_ms: Option<u64>, cause: impl Display) -> Refusal {
    let message = format!("The connector's OAuth access token could not be obtained: {cause}.");
    Refusal::Retry(Delay { after_ms, cause: Problem::new("token_endpoint_unavailable", message) })
}

impl Registration {
    /// Returns the tokens that replace `old`.
    pub(crate) async fn fetch(
        &self,
        transport: &Transport,
        old: &Tokens,
        may_be_private: bool,
    ) -> Result<Tokens, Refusal> {
        let request = self.request(old)?;
        let response =
            async { transport::buffer(transport.open(request, may_be_private).await?).await };
        let response = response.await.map_err(|error| match error {
            TransportError::Private => unusable(format_args!("its token_url is refused: {error}")),
            _ => retry_later(None, error),
        })?;
        let status = response.status();
        if status.is_server_error() || matches!(status.as_u16(), 408 | 429) {
            let header = response.headers().get(RETRY_AFTER);
            let secs = header.and_then(|header| header.to_str().ok()?.parse::<u64>().ok());
            let after_ms = secs.map(|secs| secs.saturating_mul(1_000));
            return Err(retry_later(after_ms, format_args!("the endpoint answered {status}")));
        }
        let body = serde_json::from_slice::<Value>(response.body()).unwrap_or_default();
        let Some(access) = body["access_token"].as_str().filter(|_| status.is_success()) else {
            let code =
                ERROR_CODES.into_iter().find(|code| body["error"] == *code).unwrap_or("no token");
            return Err(unusable(format_args!("its token endpoint answered {status} with {code}")));
        };
        let lifetime =
            body["expires_in"].as_u64().or_else(|| body["expires_in"].as_str()?.parse().ok());
        let lifetime = lifetime.filter(|secs| *secs > 0).map(Duration::from_secs);
        Ok(Tokens {
            access: Some(access.to_owned()),
            renew_at: lifetime.map(|lifetime| {
                clock::now() + lifetime - (lifetime / 10).min(Duration::from_secs(60))
            }),
            refresh: body["refresh_token"].as_str().map(str::to_owned).or(old.refresh.clone()),
            refreshing_until: None,
        })
    }

    fn request(&self, old: &Tokens) -> Result<reqwest::Request, Refusal> {
        let Self { endpoint, client_id, client_secret, refresh_token } = self;
        let url = http_url(&endpoint.token_url).map_err(unusable)?;
        let mut request = reqwest::Request::new(Method::POST, url);
        let mut form = Serializer::new(String::new());
        match refresh_token {
            Some(first) => form
                .append_pair("grant_type", "refresh_token")
                .append_pair("refresh_token", old.refresh.as_ref().unwrap_or(first)),
            None => form.append_pair("grant_type", "client_credentials"),
        };
        form.extend_pairs(endpoint.scope.iter().map(|scope| ("scope", scope)));
        let headers = request.headers_mut();
        headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/x-www-form-urlencoded"));
        headers.insert(ACCEPT, HeaderValue::from_static("application/json"));
        if endpoint.client_in_body {
            form.append_pair("client_id", client_id).append_pair("client_secret", client_secret);
        } else {
            let [id, secret] = [client_id, client_secret]
                .map(|text| byte_serialize(text.as_bytes()).collect::<String>());
            let basic = format!("Basic {}", BASE64.encode(format!("{id}:{secret}").as_bytes()));
            headers.insert(AUTHORIZATION, sensitive_header(&basic)?);
        }
        *request.body_mut() = Some(form.finish().into());
        *request.timeout_mut() = Some(REQUEST_TIMEOUT);
        Ok(request)
    }
}
