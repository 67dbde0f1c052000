//! The origins, credentials and settings that a connector asks an operator to grant.

use serde_json::{Value, json};

/// A service that the connector calls. Purser attaches the credential, which the connector never
/// sees.
///
/// ```
/// # use purser_sdk::Origin;
/// const SHOP: Origin = Origin::new("https://api.shop.example/v1").bearer("api_key").read_posts(&["/search"]);
/// ```
#[derive(Debug, Clone, Copy)]
#[must_use]
pub struct Origin {
    pub(crate) url: Option<&'static str>,
    pub(crate) setting: &'static str,
    credential: Option<Credential>,
    read_posts: &'static [&'static str],
    read_deletes: &'static [&'static str],
}

#[derive(Debug, Clone, Copy)]
enum Credential {
    Secret { kind: &'static str, secret: &'static str },
    Header { header: &'static str, secret: &'static str },
    Query { parameter: &'static str, secret: &'static str },
    Cookie { cookie: &'static str, secret: &'static str },
    OAuth(OAuth),
}

/// How Purser gets OAuth access tokens. Each flow uses the secrets `client_id` and `client_secret`.
#[derive(Debug, Clone, Copy)]
#[must_use]
pub struct OAuth {
    kind: &'static str,
    authorize_url: Option<&'static str>,
    token_url: &'static str,
    scope: Option<&'static str>,
    client_in_body: bool,
}

impl OAuth {
    /// The client credentials flow. `token_url` may be a path on the origin.
    pub const fn client_credentials(token_url: &'static str) -> Self {
        Self {
            kind: "oauth_client_credentials",
            authorize_url: None,
            token_url,
            scope: None,
            client_in_body: false,
        }
    }

    /// The refresh token flow, which also uses the secret `refresh_token`.
    pub const fn refresh(token_url: &'static str) -> Self {
        Self { kind: "oauth_refresh", ..Self::client_credentials(token_url) }
    }

    /// The authorisation code flow: a person signs in at `authorize_url`, which may be a path on the origin.
    /// An operator does that with `purser connector login`.
    pub const fn code(authorize_url: &'static str, token_url: &'static str) -> Self {
        Self {
            kind: "oauth_code",
            authorize_url: Some(authorize_url),
            ..Self::client_credentials(token_url)
        }
    }

    /// Sets the scopes to ask for, separated by spaces.
    pub const fn scope(self, scope: &'static str) -> Self {
        Self { scope: Some(scope), ..self }
    }

    /// Sends the client's id and secret in the form body, for an upstream that does not accept them
    /// in a Basic header.
    pub const fn client_in_body(self) -> Self {
        Self { client_in_body: true, ..self }
    }
}

impl Origin {
    /// An origin with a default base URL, which an operator can override with the setting
    /// `base_url`.
    pub const fn new(base_url: &'static str) -> Self {
        Self { url: Some(base_url), ..Self::unset() }
    }

    /// An origin with no default URL, so an operator must set `base_url`.
    pub const fn unset() -> Self {
        Self {
            url: None,
            setting: "base_url",
            credential: None,
            read_posts: &[],
            read_deletes: &[],
        }
    }

    /// Names the setting that holds the base URL. A second origin needs one other than `base_url`.
    pub const fn setting(self, setting: &'static str) -> Self {
        Self { setting, ..self }
    }

    /// Sends the secret of this name as a bearer token.
    pub const fn bearer(self, secret: &'static str) -> Self {
        Self { credential: Some(Credential::Secret { kind: "bearer", secret }), ..self }
    }

    /// Uses Basic authentication. The secret of this name holds `USER:PASSWORD`.
    pub const fn basic(self, secret: &'static str) -> Self {
        Self { credential: Some(Credential::Secret { kind: "basic", secret }), ..self }
    }

    /// Sends the secret of this name as the value of a header.
    pub const fn header(self, header: &'static str, secret: &'static str) -> Self {
        Self { credential: Some(Credential::Header { header, secret }), ..self }
    }

    /// Sends the secret of this name as the value of a query parameter.
    pub const fn query(self, parameter: &'static str, secret: &'static str) -> Self {
        Self { credential: Some(Credential::Query { parameter, secret }), ..self }
    }

    /// Sends the secret of this name as the value of a cookie.
    pub const fn cookie(self, cookie: &'static str, secret: &'static str) -> Self {
        Self { credential: Some(Credential::Cookie { cookie, secret }), ..self }
    }

    /// Has Purser get, renew and send OAuth access tokens.
    pub const fn oauth(self, oauth: OAuth) -> Self {
        Self { credential: Some(Credential::OAuth(oauth)), ..self }
    }

    /// Paths to which a POST changes nothing, so that a read may use them. `*` stands for one segment.
    /// Mark such a request with [`read_only`](crate::http::Request::read_only).
    pub const fn read_posts(self, paths: &'static [&'static str]) -> Self {
        Self { read_posts: paths, ..self }
    }

    /// Like [`Self::read_posts`], for a DELETE, such as one that ends a session.
    pub const fn read_deletes(self, paths: &'static [&'static str]) -> Self {
        Self { read_deletes: paths, ..self }
    }

    /// Returns the origin's entry in the manifest.
    pub(crate) fn declare(&self) -> Value {
        let credential = self.credential.map(|credential| match credential {
            Credential::Secret { kind, secret } => json!({ "kind": kind, "secret": secret }),
            Credential::Header { header, secret } => json!({ "kind": "header", "header": header, "secret": secret }),
            Credential::Query { parameter, secret } => {
                json!({ "kind": "query", "parameter": parameter, "secret": secret })
            }
            Credential::Cookie { cookie, secret } => json!({ "kind": "cookie", "cookie": cookie, "secret": secret }),
            Credential::OAuth(OAuth { kind, authorize_url, token_url, scope, client_in_body }) => {
                let mut declared =
                    json!({ "kind": kind, "token_url": token_url, "scope": scope, "client_in_body": client_in_body });
                if let Some(url) = authorize_url {
                    declared["authorize_url"] = url.into();
                }
                declared
            }
        });
        json!({
            "url": self.url, "setting": self.setting, "credential": credential,
            "read_posts": self.read_posts, "read_deletes": self.read_deletes,
        })
    }
}

/// A value that an operator may set for each tenant. Read it with [`setting`](crate::setting). It
/// must not be a secret.
#[derive(Debug, Clone, Copy)]
#[must_use]
pub struct Setting {
    pub(crate) name: &'static str,
    summary: &'static str,
    pub(crate) default: Option<&'static str>,
    required: bool,
}

impl Setting {
    /// An optional setting with no default.
    pub const fn new(name: &'static str, summary: &'static str) -> Self {
        Self { name, summary, default: None, required: false }
    }

    /// Sets the value to use when the operator gives none.
    pub const fn default(self, value: &'static str) -> Self {
        Self { default: Some(value), ..self }
    }

    /// Makes the setting required. The connector's status is `held` until an operator sets it.
    pub const fn required(self) -> Self {
        Self { required: true, ..self }
    }

    /// Returns the setting's entry in the manifest.
    pub(crate) fn declare(&self) -> Value {
        json!({ "name": self.name, "summary": self.summary, "default": self.default, "required": self.required })
    }
}
