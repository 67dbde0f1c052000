//! Issues tokens, and turns one that is presented into an authority.

use std::time::Duration;

use purser_core::authority::{Authority, Directory, Scopes};
use purser_core::token::{Audience, Secret, Token};
use purser_core::{Principal, Problem, TokenId};

use crate::ports::{Store, TokenChange};
use crate::{Engine, Error, clock};

#[derive(Debug, Clone)]
pub struct TokenRequest {
    pub principal: Principal,
    pub audience: Audience,
    pub scopes: Option<Scopes>,
    pub lifetime: Option<Duration>,
}

/// The secret is returned once and stored nowhere.
pub async fn issue(
    store: &dyn Store,
    directory: &Directory,
    request: TokenRequest,
) -> Result<(Token, Secret), Error> {
    let TokenRequest { principal, audience, scopes, lifetime } = request;
    let member = directory
        .member(&principal)
        .ok_or_else(|| Error::refused("unknown_user", format!("there is no user {principal}")))?;
    let mut asked = scopes.iter().flat_map(|scopes| &scopes.0);
    if let Some(scope) = asked.find(|scope| !member.scopes.covers(&scope.to_string())) {
        let message =
            format!("{principal} does not have the scope {scope}, so no token of theirs can");
        return Err(Error::refused("missing_scope", message));
    }
    let (issued_at, secret) = (clock::now(), Secret::new(audience, rand::random()));
    let token = Token {
        id: TokenId::new(rand::random()),
        principal,
        audience,
        scopes,
        issued_at,
        expires_at: lifetime.map(|lifetime| issued_at + lifetime),
        revoked_at: None,
    };
    store.add_token(secret.digest(), token.clone()).await?;
    Ok((token, secret))
}

/// Issues a token like `old`, which keeps working for `overlap`. The old one expires and is not
/// revoked, so its runs go on.
pub async fn rotate(
    store: &dyn Store,
    directory: &Directory,
    old: Token,
    overlap: Duration,
) -> Result<(Token, Secret), Error> {
    if old.revoked_at.is_some() {
        return Err(Error::refused("token_revoked", "that token is revoked; issue a new one"));
    }
    let lifetime = old.expires_at.map(|at| at.since(old.issued_at));
    let Token { id, principal, audience, scopes, .. } = old;
    let new =
        issue(store, directory, TokenRequest { principal, audience, scopes, lifetime }).await?;
    store.change_token(&id, TokenChange::ExpireBy(clock::now() + overlap)).await?;
    Ok(new)
}

impl Engine {
    pub(crate) async fn authenticate(
        &self,
        secret: &Secret,
        audience: Audience,
    ) -> Result<Authority, Error> {
        let refuse = |code, message: &str| Error::Unauthenticated(Problem::new(code, message));
        let token = self.store.token_by_digest(secret.digest()).await?.ok_or_else(|| {
            refuse("unknown_token", "The token is not one that this Purser has issued.")
        })?;
        if token.audience != audience {
            let message = format!(
                "This takes an {audience} token, and that is an {} token. \
                 Issue one with `purser token issue TENANT/USER --for {audience}`.",
                token.audience
            );
            return Err(refuse("wrong_audience", &message));
        }
        if token.has_expired(clock::now()) {
            return Err(refuse("token_expired", "The token has expired."));
        }
        self.rules.load().directory.authority(&token).map_err(Error::Unauthenticated)
    }
}
