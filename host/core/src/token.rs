//! Bearer tokens. Purser stores a token's digest and metadata, and never its secret.

use std::collections::BTreeSet;
use std::fmt;
use std::str::FromStr;

use data_encoding::BASE32_DNSSEC;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::scope::Scopes;
use crate::{Digest, Principal, Timestamp, TokenId};

/// Which interface accepts a token. No token works on both, so an agent cannot approve its own
/// request.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Audience {
    /// The MCP tools, which agents call.
    Mcp,
    /// The console and the operators' commands, which approve requests and read other people's
    /// runs.
    Operator,
}

impl fmt::Display for Audience {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Mcp => "mcp",
            Self::Operator => "operator",
        })
    }
}

#[derive(Debug, thiserror::Error)]
#[error("a token's audience must be mcp or operator")]
pub struct UnknownAudience;

impl FromStr for Audience {
    type Err = UnknownAudience;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text {
            "mcp" => Ok(Self::Mcp),
            "operator" => Ok(Self::Operator),
            _ => Err(UnknownAudience),
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Token {
    pub id: TokenId,
    #[serde(flatten)]
    pub principal: Principal,
    pub audience: Audience,
    /// Limits the token to these of its user's scopes. It never adds a scope.
    pub scopes: Option<Scopes>,
    /// The token that minted this one. Revoking the parent, or its expiry, ends this token too.
    pub parent: Option<TokenId>,
    /// The call budgets. Each call is charged to all of them.
    pub allowances: Vec<CallBudget>,
    /// The user's groups, if an identity provider issued the token. The roles then come from these.
    pub groups: Option<Groups>,
    /// The OAuth client, if this token is a *connection*: a person's consent, whose secret nobody holds and
    /// whose children are that client's access tokens.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub client: Option<ConnectedClient>,
    pub issued_at: Timestamp,
    pub expires_at: Option<Timestamp>,
    pub revoked_at: Option<Timestamp>,
    /// The token has been rotated, and stays valid only until `expires_at`.
    pub is_replaced: bool,
    /// Accurate to within a minute.
    pub last_used_at: Option<Timestamp>,
}

/// An OAuth client, as the person who allowed it was shown it. This is a stored format.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct ConnectedClient {
    /// The digest of its `client_id`.
    pub id_digest: Digest,
    /// The name that it gives itself, which is untrusted text.
    pub name: Option<String>,
    /// The host that serves its metadata document, and so vouches for the name. Nothing vouches for a
    /// client that has registered itself.
    pub document_host: Option<String>,
    /// The host that its code is sent to.
    pub redirect_host: String,
}

/// A user's groups, from an identity provider's roles claim.
pub type Groups = BTreeSet<String>;

/// A call budget, shared by the token that it was created with and all tokens minted from that one.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct CallBudget {
    /// The token that the budget was created with, which identifies it.
    pub budget: TokenId,
    pub calls: u32,
}

impl Token {
    /// Creates a token with all of its user's scopes and no expiry.
    pub fn new(id: TokenId, principal: Principal, audience: Audience, now: Timestamp) -> Self {
        Self {
            id,
            principal,
            audience,
            scopes: None,
            parent: None,
            allowances: Vec::new(),
            groups: None,
            client: None,
            issued_at: now,
            expires_at: None,
            revoked_at: None,
            is_replaced: false,
            last_used_at: None,
        }
    }

    /// The smallest of the token's call budgets.
    pub fn max_calls(&self) -> Option<u32> {
        self.allowances.iter().map(|allowance| allowance.calls).min()
    }

    /// Applies an ancestor's revocation and expiry to this token.
    pub fn inherit_expiry_and_revocation(&mut self, ancestor: &Self) {
        self.revoked_at = self.revoked_at.or(ancestor.revoked_at);
        self.expires_at = self.expires_at.into_iter().chain(ancestor.expires_at).min();
    }

    pub fn has_expired(&self, now: Timestamp) -> bool {
        self.expires_at.is_some_and(|at| at <= now)
    }
}

/// The secret text that a client presents. It has no `Display`, and its `Debug` hides the text.
#[derive(Clone)]
pub struct Secret {
    text: String,
    binding: Option<Digest>,
}

impl Secret {
    /// Generates a secret. Its prefix lets secret scanners find a leaked token.
    pub fn new(audience: Audience, random: [u8; 25]) -> Self {
        Self { text: format!("purser_{audience}_{}", BASE32_DNSSEC.encode(&random)), binding: None }
    }

    pub fn presented(text: &str) -> Self {
        Self { text: text.trim().to_owned(), binding: None }
    }

    /// Makes `binding` part of the digest that the token is stored under. The token is then found
    /// only with that same binding, and so never as a bearer token.
    pub fn bound_to(self, binding: Option<Digest>) -> Self {
        Self { binding, ..self }
    }

    pub fn binding(&self) -> Option<Digest> {
        self.binding
    }

    /// Returns true if Purser issued the secret. Any other is a JWT, which proves nothing until its
    /// signature is checked.
    pub fn is_issued_by_purser(&self) -> bool {
        self.text.starts_with("purser_")
    }

    /// The digest that the token is stored under. The secret has 200 random bits, so a fast hash is
    /// as safe as a slow one. A JWT's digest leaves out the signature, because that can be encoded
    /// in several ways and a revocation must catch them all.
    pub fn digest(&self) -> Digest {
        if let Some(binding) = self.binding.filter(|_| self.is_issued_by_purser()) {
            // No bearer token has this digest: a JSON array is neither Purser's format nor a valid JWT.
            return Digest::of_json(json!(["bound", self.text, binding]));
        }
        let signed = self.text.rsplit_once('.').filter(|_| !self.is_issued_by_purser());
        Digest::of_bytes(signed.map_or(&*self.text, |(signed, _)| signed).as_bytes())
    }

    pub fn reveal(&self) -> &str {
        &self.text
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Secret(..)")
    }
}
