//! Bearer tokens, as the host remembers them: never the token itself, only its digest.

use std::fmt;
use std::str::FromStr;

use data_encoding::BASE32_DNSSEC;
use serde::{Deserialize, Serialize};

use crate::authority::Scopes;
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

impl FromStr for Audience {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text {
            "mcp" => Ok(Self::Mcp),
            "operator" => Ok(Self::Operator),
            _ => Err("a token is for mcp or operator"),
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
    pub issued_at: Timestamp,
    pub expires_at: Option<Timestamp>,
    pub revoked_at: Option<Timestamp>,
}

impl Token {
    pub fn has_expired(&self, now: Timestamp) -> bool {
        self.expires_at.is_some_and(|at| at <= now)
    }
}

/// The text a client presents. It has no `Display`, and its `Debug` hides it.
#[derive(Clone)]
pub struct Secret(String);

impl Secret {
    /// The prefix lets secret scanners find a leaked token.
    pub fn new(audience: Audience, random: [u8; 25]) -> Self {
        Self(format!("purser_{audience}_{}", BASE32_DNSSEC.encode(&random)))
    }

    pub fn presented(text: &str) -> Self {
        Self(text.trim().to_owned())
    }

    /// With 200 random bits behind it, a fast hash is as safe as a slow one.
    pub fn digest(&self) -> Digest {
        Digest::of_bytes(self.0.as_bytes())
    }

    pub fn reveal(&self) -> &str {
        &self.0
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Secret(..)")
    }
}
