//! Asks an OAuth token endpoint for an access token, with client credentials, a refresh token or a code.

use std::fmt::Display;
use std::time::Duration;

use bytes::Bytes;
use data_encoding::BASE64;
use http::header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE, HeaderValue, RETRY_AFTER};
use http::{Method, StatusCode};
use purser_core::boundary::{Delay, Refusal};
use purser_core::manifest::TokenEndpoint;
use purser_core::{Problem, Timestamp};
use purser_ports::clock;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use url::form_urlencoded::{Serializer, byte_serialize};

use crate::http_url;
use crate::secrets::{sensitive_header, unusable};
use crate::sign_in::SignIn;
use crate::transport::{self, Transport, TransportError};

const REQUEST_TIMEOUT: Duration = Duration::from_secs(15);
/// Only these codes are quoted from an error response, because other text might repeat a secret.
const ERROR_CODES: [&str; 8] = [
    "invalid_grant",
    "invalid_client",
    "invalid_scope",
    "invalid_request",
    "invalid_target",
    "unauthorized_client",
    "unsupported_grant_type",
    "incorrect_client_credentials",
];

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
    /// Present if the tokens come from a sign-in in a browser.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) sign_in: Option<SignIn>,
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
        let Self { endpoint, client_id, client_secret, refresh_token } = self;
        let mut form = match refresh_token {
            Some(first) => {
                let latest = old.refresh.as_ref().unwrap_or(first);
                vec![("grant_type", "refresh_token"), ("refresh_token", latest.as_str())]
            }
            None => vec![("grant_type", "client_credentials")],
        };
        form.extend(endpoint.scope.as_deref().map(|scope| ("scope", scope)));
        let client = Client {
            id: client_id.clone(),
            secret: Some(client_secret.clone()),
            in_body: endpoint.client_in_body,
        };
        let new =
            client.request_tokens(transport, &endpoint.token_url, &form, may_be_private).await?;
        Ok(Tokens { refresh: new.refresh.or_else(|| old.refresh.clone()), ..new })
    }
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum TokenError {
    /// A later request may succeed.
    #[error("{cause}")]
    Unavailable { after_ms: Option<u64>, cause: String },
    #[error("its token_url is refused: {0}")]
    BadUrl(String),
    /// `code` is absent if the response is not an OAuth error, as a firewall's page is not.
    #[error("its token endpoint answered {status} with {}", .code.unwrap_or("no token"))]
    Refused { status: StatusCode, code: Option<&'static str> },
}

impl TokenError {
    /// Returns true if the endpoint refused the client, and not the code or the refresh token.
    pub(crate) fn blames_client(&self) -> bool {
        matches!(
            self,
            Self::Refused {
                code: Some(
                    "invalid_client" | "unauthorized_client" | "incorrect_client_credentials"
                ),
                ..
            }
        )
    }
}

impl From<TokenError> for Refusal {
    fn from(error: TokenError) -> Self {
        match error {
            TokenError::Unavailable { after_ms, cause } => retry_later(after_ms, cause),
            error => unusable(error),
        }
    }
}

/// Purser's identity at an authorisation server. This is a stored format.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Client {
    pub(crate) id: String,
    pub(crate) secret: Option<String>,
    /// The secret goes in the form, and not in a Basic header.
    pub(crate) in_body: bool,
}

impl Client {
    pub(crate) async fn request_tokens(
        &self,
        transport: &Transport,
        url: &str,
        form: &[(&str, &str)],
        may_be_private: bool,
    ) -> Result<Tokens, TokenError> {
        let response = self.post(transport, url, form, may_be_private).await?;
        let status = response.status();
        let body = serde_json::from_slice::<Value>(response.body()).unwrap_or_default();
        let error = body["error"].as_str();
        if status.is_server_error()
            || matches!(status.as_u16(), 408 | 429)
            || matches!(error, Some("server_error" | "temporarily_unavailable"))
        {
            let header = response.headers().get(RETRY_AFTER);
            let secs = header.and_then(|header| header.to_str().ok()?.parse::<u64>().ok());
            let after_ms = secs.map(|secs| secs.saturating_mul(1_000));
            return Err(TokenError::Unavailable {
                after_ms,
                cause: format!("the endpoint answered {status}"),
            });
        }
        let Some(access) = body["access_token"].as_str().filter(|_| status.is_success()) else {
            let code = error.map(|error| {
                ERROR_CODES.into_iter().find(|code| *code == error).unwrap_or("no token")
            });
            return Err(TokenError::Refused { status, code });
        };
        let lifetime =
            body["expires_in"].as_u64().or_else(|| body["expires_in"].as_str()?.parse().ok());
        let lifetime = lifetime.filter(|secs| *secs > 0).map(Duration::from_secs);
        let refresh = body["refresh_token"].as_str().filter(|token| !token.is_empty());
        Ok(Tokens {
            access: Some(access.to_owned()),
            renew_at: lifetime.map(|lifetime| {
                clock::now() + lifetime - (lifetime / 10).min(Duration::from_secs(60))
            }),
            refresh: refresh.map(str::to_owned),
            ..Tokens::default()
        })
    }

    /// Posts a form as this client.
    pub(crate) async fn post(
        &self,
        transport: &Transport,
        url: &str,
        form: &[(&str, &str)],
        may_be_private: bool,
    ) -> Result<http::Response<Bytes>, TokenError> {
        let request = self.request(url, form)?;
        let response =
            async { transport::buffer(transport.open(request, may_be_private).await?).await };
        response.await.map_err(|error| match error {
            TransportError::Private => TokenError::BadUrl(error.to_string()),
            _ => TokenError::Unavailable { after_ms: None, cause: error.to_string() },
        })
    }

    fn request(&self, url: &str, pairs: &[(&str, &str)]) -> Result<reqwest::Request, TokenError> {
        let url = http_url(url).map_err(|error| TokenError::BadUrl(error.to_string()))?;
        let mut request = reqwest::Request::new(Method::POST, url);
        let mut form = Serializer::new(String::new());
        form.extend_pairs(pairs);
        let headers = request.headers_mut();
        headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/x-www-form-urlencoded"));
        headers.insert(ACCEPT, HeaderValue::from_static("application/json"));
        if let Some(secret) = self.secret.as_ref().filter(|_| !self.in_body) {
            let [id, secret] =
                [&self.id, secret].map(|text| byte_serialize(text.as_bytes()).collect::<String>());
            let basic = format!("Basic {}", BASE64.encode(format!("{id}:{secret}").as_bytes()));
            headers.insert(
                AUTHORIZATION,
                sensitive_header(&basic).expect("Base64 is valid in a header"),
            );
        } else {
            form.append_pair("client_id", &self.id);
            form.extend_pairs(self.secret.iter().map(|secret| ("client_secret", secret)));
        }
        *request.body_mut() = Some(form.finish().into());
        *request.timeout_mut() = Some(REQUEST_TIMEOUT);
        Ok(request)
    }
}
