//! Console sessions. A session is an `operator` token of its own, so it is listed, revoked and removed like
//! any other token, and every process that shares the store accepts it.
//!
//! A session's binding is the digest of a second secret that its browser holds. The session is found only
//! with that binding.

use std::time::Duration;

use purser_core::authority::{Authority, Directory};
use purser_core::run::{Key, KeyWrite};
use purser_core::token::{Audience, Secret, Token};
use purser_core::{Digest, Principal, TokenId};
use purser_ports::{Identity, SignInAttempt, TokenChange};
use serde_json::json;

use super::authenticate::Authenticator;
use super::same_person::record_identifiers;
use super::tokens::{Issuer, Narrowing};
use crate::context::Context;
use crate::error::Error;
use crate::stored;

const LIFETIME: Duration = Duration::from_hours(8);
/// A session from an identity provider is shorter, because it keeps the roles that it had at sign-in.
const FEDERATED_LIFETIME: Duration = Duration::from_hours(1);
const LINK_LIFETIME: Duration = Duration::from_mins(5);
/// A browser's session from an invitation is longer while its user has no rights. It can then approve nothing,
/// and its user has no other way to sign in.
const INVITED_LIFETIME: Duration = Duration::from_hours(30 * 24);

/// The kinds of link that open one session.
#[derive(Clone, Copy)]
enum Link {
    /// From `purser console`.
    Console,
    /// From `purser user invite`.
    Invitation,
}

impl Link {
    /// A link's code is a token with this binding. That is the digest of no known browser key, so the code
    /// is of no use as a bearer token.
    fn binding(self) -> Digest {
        Digest([self as u8; 32])
    }

    fn spent(self) -> Error {
        let message = match self {
            Self::Console => {
                "That link has been used, or is too old. Run `purser console` for a new one."
            }
            Self::Invitation => {
                "That invitation has been used or withdrawn, or is too old. Ask whoever runs Purser for a new one."
            }
        };
        Error::unauthenticated("token_expired", message)
    }
}

/// The store key that marks a link's code, or a session from one. Nothing else tells such a token from one
/// that an operator has issued.
fn link_marker(token: &TokenId) -> Key {
    Digest::of_json(json!(["from_sign_in_link", token]))
}

impl Issuer<'_> {
    /// Returns a token for a link's code or its session, which the caller must still narrow and store.
    async fn link_token(&self, user: Principal, lifetime: Duration) -> Result<Token, Error> {
        let token = Token::new(self.new_id(), user, Audience::Operator, self.clock.now());
        let marker =
            stored::key_write(link_marker(&token.id), true, Some(token.issued_at + lifetime));
        self.store.swap_key(Some(token.principal.tenant.clone()), None, marker).await?;
        Ok(token)
    }

    /// Returns true for the code of an invitation or of `purser console`, and for a session from one.
    pub async fn is_from_link(&self, token: &Token) -> Result<bool, Error> {
        Ok(self.store.key(link_marker(&token.id)).await?.is_some())
    }

    /// Revokes the console sessions, unused links and connected OAuth clients that match, and returns their
    /// number. It leaves the tokens that an operator or an identity provider has issued.
    pub async fn revoke_sign_ins(&self, matches: impl Fn(&Token) -> bool) -> Result<usize, Error> {
        let now = self.clock.now();
        let mut revoked = 0;
        for token in self.store.tokens().await? {
            if token.revoked_at.is_some() || !matches(&token) {
                continue;
            }
            let is_for_console = token.audience == Audience::Operator
                && !token.has_expired(now)
                && (token.parent.is_some()
                    || token.groups.is_some()
                    || self.is_from_link(&token).await?);
            // An expired connection is revoked too, since its runs may still be waiting.
            if is_for_console || token.client.is_some() {
                self.store.change_token(&token.id, TokenChange::Revoke(now)).await?;
                revoked += 1;
            }
        }
        Ok(revoked)
    }

    /// Issues the code of an invitation, which opens one console session for `user` within `lifetime`.
    pub async fn invite(
        &self,
        directory: &Directory,
        user: Principal,
        lifetime: Duration,
    ) -> Result<(Token, Secret), Error> {
        let token = self.link_token(user, lifetime).await?;
        let narrowing = Narrowing { lifetime: Some(lifetime), ..Narrowing::default() };
        self.add(directory, token, narrowing, Some(Link::Invitation.binding())).await
    }
}

#[derive(Debug)]
pub struct Session {
    pub secret: Secret,
    pub lasts: Duration,
}

pub(crate) struct Sessions<'a>(pub(crate) &'a Context);

impl Sessions<'_> {
    /// Authenticates an operator token or a session. A long session from an invitation does not gain the
    /// rights that its user is given later: it ends when a session with rights would have.
    pub(crate) async fn authenticate(&self, secret: &Secret) -> Result<Authority, Error> {
        let (token, authority) =
            Authenticator(self.0).authenticate(secret, Some(Audience::Operator)).await?;
        let is_old_session =
            secret.binding().is_some() && self.0.clock.now().since(token.issued_at) > LIFETIME;
        if is_old_session && self.has_rights(&token.principal) {
            return Err(Error::unauthenticated("token_expired", "The session has expired."));
        }
        Ok(authority)
    }

    fn has_rights(&self, user: &Principal) -> bool {
        let member = self.0.rules.get().directory.roles_of(user, None);
        member.is_some_and(|member| !member.rights.is_empty())
    }

    pub(crate) async fn open_with_token(
        &self,
        secret: &Secret,
        binding: Option<Digest>,
    ) -> Result<Session, Error> {
        let (parent, _) =
            Authenticator(self.0).authenticate(secret, Some(Audience::Operator)).await?;
        let token = Issuer::from_context(self.0).child_of(parent, Audience::Operator).await?;
        self.open(token, LIFETIME, binding).await
    }

    pub(crate) async fn issue_link_code(&self, user: Principal) -> Result<Secret, Error> {
        let issuer = Issuer::from_context(self.0);
        let token = issuer.link_token(user, LINK_LIFETIME).await?;
        let narrowing = Narrowing { lifetime: Some(LINK_LIFETIME), ..Narrowing::default() };
        let rules = self.0.rules.get();
        Ok(issuer.add(&rules.directory, token, narrowing, Some(Link::Console.binding())).await?.1)
    }

    pub(crate) async fn open_with_link(
        &self,
        code: &str,
        binding: Option<Digest>,
    ) -> Result<Session, Error> {
        let token = self.redeem(Link::Console, code).await?;
        self.open(token, LIFETIME, binding).await
    }

    /// Returns the user whom an unused invitation is for, and leaves it unused.
    pub(crate) async fn invitee(&self, code: &str) -> Result<Principal, Error> {
        Ok(self.find(Link::Invitation, code).await?.principal)
    }

    pub(crate) async fn open_with_invitation(
        &self,
        code: &str,
        binding: Option<Digest>,
    ) -> Result<Session, Error> {
        let token = self.redeem(Link::Invitation, code).await?;
        // Without a binding the session is also a bearer token, which `authenticate` cannot cut short.
        let is_long = binding.is_some() && !self.has_rights(&token.principal);
        self.open(token, if is_long { INVITED_LIFETIME } else { LIFETIME }, binding).await
    }

    async fn find(&self, link: Link, code: &str) -> Result<Token, Error> {
        let code = Secret::presented(code).bound_to(Some(link.binding()));
        // An identity provider's token ignores its binding.
        if !code.is_issued_by_purser() {
            return Err(link.spent());
        }
        match Authenticator(self.0).authenticate(&code, Some(Audience::Operator)).await {
            Err(Error::Unauthenticated(_)) => Err(link.spent()),
            found => Ok(found?.0),
        }
    }

    /// Uses up a link's code, and returns the token for its session, which is not stored yet.
    async fn redeem(&self, link: Link, code: &str) -> Result<Token, Error> {
        let Context { store, clock, .. } = self.0;
        let found = self.find(link, code).await?;
        // Of two requests with the same link, only one can write this key.
        let key = Digest::of_json(json!(["sign_in_link", found.id]));
        let used = KeyWrite { key, value: "true".into(), prunable_from: found.expires_at };
        if !store.swap_key(Some(found.principal.tenant.clone()), None, used).await? {
            return Err(link.spent());
        }
        store.change_token(&found.id, TokenChange::Replace(clock.now())).await?;
        Issuer::from_context(self.0).link_token(found.principal, INVITED_LIFETIME).await
    }

    pub(crate) async fn open_with_code(
        &self,
        attempt: &SignInAttempt,
        code: &str,
        binding: Option<Digest>,
    ) -> Result<Session, Error> {
        let rules = self.0.rules.get();
        let Some(provider) = &rules.identity_provider else {
            return Err(Error::unauthenticated("not_configured", "There is no identity provider."));
        };
        let Identity { principal, groups, identifiers, .. } =
            provider.redeem(attempt, code).await?;
        let member = rules.directory.roles_of(&principal, Some(&groups));
        if member.is_none_or(|member| member.roles.is_empty()) {
            let message =
                "You are signed in at the provider, and none of your groups has a role here.";
            return Err(Error::unauthenticated("unknown_user", message));
        }
        record_identifiers(self.0, &principal, &identifiers).await?;
        let id = Issuer::from_context(self.0).new_id();
        let token = Token::new(id, principal, Audience::Operator, self.0.clock.now());
        // A longer session would give clients codes that have already expired.
        let lifetime = FEDERATED_LIFETIME.min(rules.oauth.provider_lifetime);
        self.open(Token { groups: Some(groups), ..token }, lifetime, binding).await
    }

    /// Signing in does not count against the user's request rate. If it did, a runaway agent could keep its
    /// user from reaching the kill switch.
    async fn open(
        &self,
        token: Token,
        lifetime: Duration,
        binding: Option<Digest>,
    ) -> Result<Session, Error> {
        let rules = self.0.rules.get();
        let narrowing = Narrowing { lifetime: Some(lifetime), ..Narrowing::default() };
        let (token, secret) =
            Issuer::from_context(self.0).add(&rules.directory, token, narrowing, binding).await?;
        tracing::info!(
            tenant = token.principal.tenant.as_str(),
            user = token.principal.user.as_str(),
            token_id = token.id.as_str(),
            "signed in to the console"
        );
        let lasts = token.expires_at.map_or(lifetime, |at| at.since(token.issued_at));
        Ok(Session { secret, lasts })
    }
}
