//! Turns a token into an authority: at the door, and again before a step leaves.

use std::time::Duration;

use purser_core::authority::Authority;
use purser_core::token::{Audience, Secret, Token};
use purser_core::{Problem, TokenId};
use purser_ports::{Identity, TokenChange};

use crate::tokens::inherit_end;
use crate::{Engine, Error, Rules};

/// A token's last use is written no more often than this.
const USE_PRECISION: Duration = Duration::from_secs(60);

fn refuse(code: &str, message: impl Into<String>) -> Error {
    Error::Unauthenticated(Problem::new(code, message))
}

impl Engine {
    /// With no `audience`, either will do.
    pub(crate) async fn authenticate(
        &self,
        secret: &Secret,
        audience: Option<Audience>,
    ) -> Result<(Token, Authority), Error> {
        self.identify(secret, audience).await.inspect_err(|error| {
            if let Error::Unauthenticated(problem) = error {
                self.observer.refused(None, &problem.code);
            }
        })
    }

    async fn identify(
        &self,
        secret: &Secret,
        audience: Option<Audience>,
    ) -> Result<(Token, Authority), Error> {
        self.await_current_rules().await?;
        let found = if secret.is_native() {
            self.store.token_by_digest(secret.digest()).await?
        } else {
            Box::pin(self.federated(secret)).await?
        };
        let mut token = found.ok_or_else(|| {
            refuse("unknown_token", "The token is not one that this Purser has issued.")
        })?;
        if let Some(audience) = audience.filter(|wanted| token.audience != *wanted) {
            let message = format!(
                "This takes an {audience} token, and that is an {} token. \
                 Issue one with `purser token issue TENANT/USER --for {audience}`.",
                token.audience
            );
            return Err(refuse("wrong_audience", message));
        }
        inherit_end(self.store.as_ref(), &mut token).await?;
        let authority =
            self.rules.load().directory.authority(&token).map_err(Error::Unauthenticated)?;
        let now = self.clock.now();
        if token.has_expired(now) {
            return Err(refuse("token_expired", "The token has expired."));
        }
        if token.last_used_at.is_none_or(|at| now.since(at) >= USE_PRECISION) {
            // A store that cannot be written fails the call itself, with a better message.
            self.store.change_token(&token.id, TokenChange::Used(now)).await.ok();
        }
        Ok((token, authority))
    }

    /// An identity provider's token is verified on every request. It gets a record on its first, so
    /// that it can be listed, revoked and minted from, and its runs can go on without it.
    async fn federated(&self, secret: &Secret) -> Result<Option<Token>, Error> {
        let rules = self.rules.load_full();
        let Some(provider) = &rules.identity_provider else { return Ok(None) };
        let Identity { principal, groups, expires_at, identifiers } =
            provider.verify(secret).await?;
        if rules.directory.member(&principal, Some(&groups)).is_none() {
            return Err(refuse("unknown_user", "The token's tenant is not one of this Purser's."));
        }
        let token = match self.store.token_by_digest(secret.digest()).await? {
            Some(known) => Some(known),
            None => {
                self.record_identifiers(&principal, &identifiers).await?;
                let new = Token::new(
                    self.issuer().new_id(),
                    principal.clone(),
                    Audience::Mcp,
                    self.clock.now(),
                );
                let new =
                    Token { groups: Some(groups.clone()), expires_at: Some(expires_at), ..new };
                self.store.add_token(secret.digest(), new).await?;
                self.store.token_by_digest(secret.digest()).await?
            }
        };
        if token.as_ref().is_some_and(|it| it.principal != principal || it.groups != Some(groups)) {
            return Err(refuse(
                "invalid_token",
                "The mapping of claims has changed. Get a new token.",
            ));
        }
        Ok(token)
    }

    /// What a token is good for at this moment.
    pub(crate) async fn authority_now(
        &self,
        id: &TokenId,
        rules: &Rules,
    ) -> Result<Result<Authority, Problem>, Error> {
        self.require_current_rules()?;
        let Some(mut token) = self.store.token(id).await? else {
            return Ok(Err(Problem::new("token_revoked", "The token is gone.")));
        };
        inherit_end(self.store.as_ref(), &mut token).await?;
        Ok(rules.directory.authority(&token))
    }
}
