//! Bearer tokens, as the host remembers them: never the token itself, only its digest.

use std::collections::BTreeSet;
use std::fmt;
use std::str::FromStr;

use data_encoding::BASE32_DNSSEC;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::scope::Scopes;
use crate::{Digest, Principal, Timestamp, TokenId};

/// Which door a token opens. The two never cross, so an agent cannot approve its own request.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Audience {
    /// The three tools.
    Mcp,
    /// Approvals, and other people's runs.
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
#[error("a token is for mcp or operator")]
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

/// What is stored of a token.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Token {
    pub id: TokenId,
    #[serde(flatten)]
    pub principal: Principal,
    pub audience: Audience,
    /// Narrows what the user's roles allow. It never adds to it.
    pub scopes: Option<Scopes>,
    /// The token that minted it. It ends when that one does.
    pub parent: Option<TokenId>,
    /// Each of its calls is charged to all of these.
    pub allowances: Vec<Allowance>,
    /// Present if an identity provider issued it. Its roles then follow from these.
    pub groups: Option<Groups>,
    pub issued_at: Timestamp,
    pub expires_at: Option<Timestamp>,
    pub revoked_at: Option<Timestamp>,
    /// It has been rotated, and its expiry is the end of the overlap.
    pub is_replaced: bool,
    /// To within a minute.
    pub last_used_at: Option<Timestamp>,
}

/// The values of an identity provider's claim on roles.
pub type Groups = BTreeSet<String>;

/// A number of calls, shared by the token it was made with and all that descend from that one.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Allowance {
    pub budget: TokenId,
    pub calls: u32,
}

impl Token {
    /// A token with all that its user may do, and no end.
    pub fn new(id: TokenId, principal: Principal, audience: Audience, now: Timestamp) -> Self {
        Self {
            id,
            principal,
            audience,
            scopes: None,
            parent: None,
            allowances: Vec::new(),
            groups: None,
            issued_at: now,
            expires_at: None,
            revoked_at: None,
            is_replaced: false,
            last_used_at: None,
        }
    }

    /// The smallest of its budgets.
    pub fn max_calls(&self) -> Option<u32> {
        self.allowances.iter().map(|allowance| allowance.calls).min()
    }

    /// Makes it end no later than `ancestor` does.
    pub fn end_with(&mut self, ancestor: &Self) {
        self.revoked_at = self.revoked_at.or(ancestor.revoked_at);
        self.expires_at = self.expires_at.into_iter().chain(ancestor.expires_at).min();
    }

    pub fn has_expired(&self, now: Timestamp) -> bool {
        self.expires_at.is_some_and(|at| at <= now)
    }
}

/// The text a client presents. It has no `Display`, and its `Debug` hides it.
#[derive(Clone)]
pub struct Secret {
    text: String,
    binding: Option<Digest>,
}

impl Secret {
    /// The prefix lets secret scanners find a leaked token.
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

    /// Whether it is of Purser's own making. Any other proves nothing until its signature is checked.
    pub fn is_native(&self) -> bool {
        self.text.starts_with("purser_")
    }

    /// With 200 random bits behind it, a fast hash is as safe as a slow one. A JWT's leaves the
    /// signature out, since that can be spelt in several ways and a revocation must catch them all.
    pub fn digest(&self) -> Digest {
        if let Some(binding) = self.binding.filter(|_| self.is_native()) {
            // No bearer token has this digest: a JSON array is neither native nor a valid JWT.
            return Digest::of_json(json!(["bound", self.text, binding]));
        }
        let signed = self.text.rsplit_once('.').filter(|_| !self.is_native());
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
