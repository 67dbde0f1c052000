//! Issues tokens. A token can never do more, last longer or make more calls than the one that it comes
//! from.

use std::num::NonZeroU32;
use std::time::Duration;

use purser_core::authority::{Directory, Scopes};
use purser_core::token::{Audience, CallBudget, Secret, Token};
use purser_core::{Digest, Principal, TokenId};
use purser_ports::{Clock, Random, Store, TokenChange};

use crate::budget;
use crate::context::Context;
use crate::error::Error;

/// How long a narrowed token lasts unless its issuer says otherwise.
pub const NARROW_LIFETIME: Duration = Duration::from_mins(15);
const MAX_MINTED_LIFETIME: Duration = Duration::from_hours(1);
/// The chain of parents is bounded because every request reads all of it.
const MAX_ANCESTORS: usize = 4;

/// Limits on a token, in addition to those of its user's roles.
#[derive(Debug, Clone, Default)]
pub struct Narrowing {
    pub scopes: Option<Scopes>,
    pub lifetime: Option<Duration>,
    pub max_calls: Option<NonZeroU32>,
}

/// Issues tokens into a store. It needs no running engine.
#[derive(Clone, Copy)]
pub struct Issuer<'a> {
    pub store: &'a dyn Store,
    pub clock: &'a dyn Clock,
    pub random: &'a dyn Random,
}

impl<'a> Issuer<'a> {
    pub(crate) fn from_context(context: &'a Context) -> Self {
        Self { store: &*context.store, clock: &*context.clock, random: &*context.random }
    }

    /// The secret is returned once and stored nowhere.
    pub async fn issue(
        &self,
        directory: &Directory,
        principal: Principal,
        audience: Audience,
        narrowing: Narrowing,
    ) -> Result<(Token, Secret), Error> {
        let token = Token::new(self.new_id(), principal, audience, self.clock.now());
        self.add(directory, token, narrowing, None).await
    }

    /// Issues a token like `old`, which shares its budget of calls. The old one keeps working for
    /// `overlap`. It then expires and is not revoked, so that its runs continue.
    pub async fn rotate(
        &self,
        directory: &Directory,
        old: Token,
        overlap: Duration,
    ) -> Result<(Token, Secret), Error> {
        if old.revoked_at.is_some() {
            return Err(Error::refused("token_revoked", "that token is revoked; issue a new one"));
        }
        if old.is_replaced {
            return Err(Error::refused(
                "not_applicable",
                "that token has been rotated; rotate the one that replaced it",
            ));
        }
        if old.client.is_some() {
            let message = "that is a client's connection, which has no secret to rotate; revoke it \
                           to make the client sign in again";
            return Err(Error::refused("not_applicable", message));
        }
        if old.parent.is_some() || old.groups.is_some() {
            let message =
                "that token comes from another token or an identity provider; get a new one there";
            return Err(Error::refused("not_applicable", message));
        }
        let now = self.clock.now();
        let lifetime = old.expires_at.map(|at| at.since(old.issued_at));
        let new = Token {
            id: self.new_id(),
            issued_at: now,
            expires_at: None,
            last_used_at: None,
            ..old
        };
        let new =
            self.add(directory, new, Narrowing { lifetime, ..Narrowing::default() }, None).await?;
        self.store.change_token(&old.id, TokenChange::Replace(now + overlap)).await?;
        Ok(new)
    }

    pub(crate) fn new_id(&self) -> TokenId {
        TokenId::new(self.random.bytes())
    }

    /// Narrows `token`, and stores it under a new secret that is [bound](Secret::bound_to) to `binding`.
    pub(crate) async fn add(
        &self,
        directory: &Directory,
        mut token: Token,
        narrowing: Narrowing,
        binding: Option<Digest>,
    ) -> Result<(Token, Secret), Error> {
        let principal = &token.principal;
        let member = directory.roles_of(principal, token.groups.as_ref()).ok_or_else(|| {
            Error::refused("unknown_user", format!("there is no user {principal}"))
        })?;
        for scope in narrowing.scopes.iter().flat_map(|scopes| &scopes.0).map(ToString::to_string) {
            let message = if !member.scopes.covers(&scope) {
                format!("{principal} does not have the scope {scope}, so no token of theirs can")
            } else if token.scopes.as_ref().is_some_and(|held| !held.covers(&scope)) {
                format!("this token does not have the scope {scope}, so none that it mints can")
            } else {
                continue;
            };
            return Err(Error::refused("missing_scope", message));
        }
        let end = narrowing.lifetime.map(|lifetime| token.issued_at + lifetime);
        token.expires_at = token.expires_at.into_iter().chain(end).min();
        token.scopes = narrowing.scopes.or(token.scopes);
        let allowance =
            |calls: NonZeroU32| CallBudget { budget: token.id.clone(), calls: calls.get() };
        token.allowances.extend(narrowing.max_calls.map(allowance));

        let secret = Secret::new(token.audience, self.random.bytes()).bound_to(binding);
        self.store.add_token(secret.digest(), token.clone()).await?;
        Ok((token, secret))
    }

    /// Returns a child of `parent`, which the caller must still narrow and store with [`Self::add`].
    pub(crate) async fn child_of(
        &self,
        mut parent: Token,
        audience: Audience,
    ) -> Result<Token, Error> {
        if inherit_end(self.store, &mut parent).await? >= MAX_ANCESTORS {
            let message =
                format!("a token has at most {MAX_ANCESTORS} ancestors; mint from an earlier one");
            return Err(Error::refused("invalid_request", message));
        }
        Ok(Token {
            id: self.new_id(),
            audience,
            parent: Some(parent.id.clone()),
            client: None,
            issued_at: self.clock.now(),
            is_replaced: false,
            last_used_at: None,
            ..parent
        })
    }
}

/// Makes `token` expire or be revoked when any of its ancestors is. Returns the number of ancestors.
pub async fn inherit_end(store: &dyn Store, token: &mut Token) -> Result<usize, Error> {
    let mut next = token.parent.clone();
    let mut ancestors = 0;
    while let Some(id) = next {
        ancestors += 1;
        let Some(ancestor) = store.token(&id).await?.filter(|_| ancestors <= MAX_ANCESTORS) else {
            token.revoked_at.get_or_insert(token.issued_at);
            break;
        };
        token.inherit_expiry_and_revocation(&ancestor);
        next = ancestor.parent;
    }
    Ok(ancestors)
}

/// Returns a token's id, and then the ids of its ancestors.
pub(crate) async fn lineage(store: &dyn Store, id: &TokenId) -> Result<Vec<TokenId>, Error> {
    let mut ids = Vec::new();
    let mut next = Some(id.clone());
    while let Some(current) = next.take().filter(|_| ids.len() <= MAX_ANCESTORS) {
        next = store.token(&current).await?.and_then(|token| token.parent);
        ids.push(current);
    }
    Ok(ids)
}

/// Mints `mcp` tokens for the holder of a token of either audience.
pub struct Minter<'a> {
    context: &'a Context,
    parent: Token,
}

impl<'a> Minter<'a> {
    pub(crate) fn new(context: &'a Context, parent: Token) -> Self {
        Self { context, parent }
    }

    pub async fn mint(self, narrowing: Narrowing) -> Result<(Token, Secret), Error> {
        let issuer = Issuer::from_context(self.context);
        let rules = self.context.rules.get();
        budget::charge_request(self.context, &self.parent.principal)?;
        let lifetime = narrowing.lifetime.unwrap_or(NARROW_LIFETIME);
        if lifetime > MAX_MINTED_LIFETIME {
            return Err(Error::refused("invalid_request", "a minted token lasts an hour at most"));
        }
        let child = issuer.child_of(self.parent, Audience::Mcp).await?;
        issuer
            .add(&rules.directory, child, Narrowing { lifetime: Some(lifetime), ..narrowing }, None)
            .await
    }
}
