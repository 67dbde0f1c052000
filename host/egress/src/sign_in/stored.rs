//! What Purser keeps of a sign-in to an upstream beside its tokens, and how it renews them.

use std::collections::BTreeSet;
use std::fmt;

use purser_core::boundary::Refusal;
use purser_core::{Digest, Timestamp};
use serde::{Deserialize, Serialize};

use crate::Secrets;
use crate::token_endpoint::{Client, TokenError, Tokens};

/// This is a stored format. It is kept with the tokens, encrypted.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct SignIn {
    pub(super) id: String,
    pub(super) since: Timestamp,
    pub(super) client: Client,
    /// True if the client is the one in the connector's secrets `client_id` and `client_secret`.
    pub(super) is_preregistered: bool,
    pub(super) token_url: String,
    pub(super) revocation_url: Option<String>,
    /// The server that the tokens are for (RFC 8707).
    pub(super) resource: Option<String>,
    /// The scopes that were asked for.
    pub(super) scopes: BTreeSet<String>,
    /// Present once the upstream has answered `insufficient_scope`, which need not name a scope.
    pub(super) wanted_scopes: Option<BTreeSet<String>>,
    /// True if the upstream answered 401 and no refresh helped. The token is still sent, since some
    /// upstreams answer so for one operation only, and a success resets this.
    pub(super) is_refused: bool,
}

/// Why a subject must sign in again. Its text follows the words "the sign-in".
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Lapse {
    /// There is no token left to send.
    Ended,
    Refused,
    /// Some operations need these scopes. The others still work.
    LacksScope(BTreeSet<String>),
}

impl fmt::Display for Lapse {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Ended => f.write_str("has expired or was revoked"),
            Self::Refused => f.write_str("is refused by the upstream"),
            Self::LacksScope(scopes) if scopes.is_empty() => f.write_str("lacks a scope"),
            Self::LacksScope(scopes) => {
                write!(f, "lacks the scope {:.200}", super::challenge::scope_text(scopes))
            }
        }
    }
}

impl Tokens {
    pub(super) fn lapse(&self) -> Option<Lapse> {
        let sign_in = self.sign_in.as_ref()?;
        if !self.is_usable() && self.refresh.is_none() {
            return Some(Lapse::Ended);
        }
        let refused = sign_in.is_refused.then_some(Lapse::Refused);
        refused.or_else(|| sign_in.wanted_scopes.clone().map(Lapse::LacksScope))
    }
}

impl SignIn {
    pub(super) fn digest(&self) -> Digest {
        Digest::of_bytes(self.id.as_bytes())
    }

    /// Returns the client, with the operator's current secret if they registered it.
    pub(super) async fn current_client(&self, secrets: &Secrets) -> Result<Client, Refusal> {
        let mut client = self.client.clone();
        if self.is_preregistered
            && secrets.read_if_set("client_id").await?.as_ref() == Some(&client.id)
        {
            client.secret = secrets.read_if_set("client_secret").await?;
        }
        Ok(client)
    }

    /// Returns the tokens that replace `old`. They hold no token if the sign-in has ended.
    pub(crate) async fn refresh(
        secrets: &Secrets,
        old: &Tokens,
        may_be_private: bool,
    ) -> Result<Tokens, Refusal> {
        let ended = Tokens { sign_in: old.sign_in.clone(), ..Tokens::default() };
        let (Some(sign_in), Some(refresh_token)) = (&old.sign_in, &old.refresh) else {
            return Ok(ended);
        };
        let mut form =
            vec![("grant_type", "refresh_token"), ("refresh_token", refresh_token.as_str())];
        form.extend(sign_in.resource.as_deref().map(|resource| ("resource", resource)));
        let client = sign_in.current_client(secrets).await?;
        let transport = &secrets.egress.transport;
        match client.request_tokens(transport, &sign_in.token_url, &form, may_be_private).await {
            Ok(new) => Ok(Tokens {
                refresh: new.refresh.or_else(|| old.refresh.clone()),
                sign_in: ended.sign_in,
                ..new
            }),
            // The operator can correct their client's secret, and then the refresh token still works.
            Err(error) if sign_in.is_preregistered && error.blames_client() => Err(error.into()),
            Err(TokenError::Refused { code: Some(_), .. }) => Ok(ended),
            Err(error) => Err(error.into()),
        }
    }
}
