//! Turns a bearer token into an [`Authority`] (its user, roles and scopes), when a request arrives and again
//! before a step is sent.

use std::time::Duration;

use purser_core::authority::Authority;
use purser_core::token::{Audience, Secret, Token};
use purser_core::{Problem, TokenId};
use purser_ports::{Identity, TokenChange};

use super::same_person::record_identifiers;
use super::tokens::{Issuer, inherit_end};
use crate::context::Context;
use crate::error::Error;
use crate::rules::Rules;

/// A token's last use is written no more often than this.
const LAST_USED_PRECISION: Duration = Duration::from_secs(60);

pub(crate) struct Authenticator<'a>(pub(crate) &'a Context);

impl Authenticator<'_> {
    /// Finds the token and its authority. If `audience` is `None`, a token of either audience is accepted.
    pub(crate) async fn authenticate(
        &self,
        secret: &Secret,
        audience: Option<Audience>,
    ) -> Result<(Token, Authority), Error> {
        self.identify(secret, audience).await.inspect_err(|error| {
            if let Error::Unauthenticated(problem) = error {
                self.0.observer.refused(None, &problem.code);
            }
        })
    }

    async fn identify(
        &self,
        secret: &Secret,
        audience: Option<Audience>,
    ) -> Result<(Token, Authority), Error> {
        let Context { store, rules, clock, .. } = self.0;
        rules.wait_until_fresh().await?;
        let found = if secret.is_issued_by_purser() {
            store.token_by_digest(secret.digest()).await?
        } else {
            Box::pin(self.verify_federated(secret)).await?
        };
        let mut token = found.ok_or_else(|| {
            Error::unauthenticated(
                "unknown_token",
                "The token is not one that this Purser has issued.",
            )
        })?;
        if let Some(audience) = audience.filter(|wanted| token.audience != *wanted) {
            let message = format!(
                "This request takes an {audience} token, and was given an {} token. \
                 Issue one with `purser token issue TENANT/USER --for {audience}`.",
                token.audience
            );
            return Err(Error::unauthenticated("wrong_audience", message));
        }
        inherit_end(store.as_ref(), &mut token).await?;
        let authority = rules.load().directory.authority(&token).map_err(Error::Unauthenticated)?;
        let now = clock.now();
        if token.has_expired(now) {
            return Err(Error::unauthenticated("token_expired", "The token has expired."));
        }
        if token.last_used_at.is_none_or(|at| now.since(at) >= LAST_USED_PRECISION) {
            // If the store cannot be written, the call itself fails later, with a better message.
            store.change_token(&token.id, TokenChange::Used(now)).await.ok();
        }
        Ok((token, authority))
    }

    /// Verifies an identity provider's token, which is done on every request. The token is stored on its
    /// first use, so that it can be listed, revoked and minted from, and so that its runs can continue
    /// without it.
    async fn verify_federated(&self, secret: &Secret) -> Result<Option<Token>, Error> {
        let Context { store, clock, .. } = self.0;
        let rules = self.0.rules.get();
        let Some(provider) = &rules.identity_provider else { return Ok(None) };
        let Identity { principal, groups, expires_at, identifiers } =
            provider.verify(secret).await?;
        if rules.directory.roles_of(&principal, Some(&groups)).is_none() {
            return Err(Error::unauthenticated(
                "unknown_user",
                "The token's tenant is not one of this Purser's.",
            ));
        }
        let token = match store.token_by_digest(secret.digest()).await? {
            Some(known) => Some(known),
            None => {
                record_identifiers(self.0, &principal, &identifiers).await?;
                let new = Token::new(
                    Issuer::from_context(self.0).new_id(),
                    principal.clone(),
                    Audience::Mcp,
                    clock.now(),
                );
                let new =
                    Token { groups: Some(groups.clone()), expires_at: Some(expires_at), ..new };
                store.add_token(secret.digest(), new).await?;
                store.token_by_digest(secret.digest()).await?
            }
        };
        if token
            .as_ref()
            .is_some_and(|token| token.principal != principal || token.groups != Some(groups))
        {
            return Err(Error::unauthenticated(
                "invalid_token",
                "The mapping of claims has changed. Get a new token.",
            ));
        }
        Ok(token)
    }

    /// Returns the authority that a token has now, or the reason why it has none.
    pub(crate) async fn current_authority(
        &self,
        id: &TokenId,
        rules: &Rules,
    ) -> Result<Result<Authority, Problem>, Error> {
        let store = &self.0.store;
        self.0.rules.require_fresh()?;
        let Some(mut token) = store.token(id).await? else {
            return Ok(Err(Problem::new("token_revoked", "The token is gone.")));
        };
        inherit_end(store.as_ref(), &mut token).await?;
        Ok(rules.directory.authority(&token))
    }
}
