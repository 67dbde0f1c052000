//! Console sessions. A session is an `operator` token of its own, so it is listed, revoked and swept
//! as any other is, and every process on the store knows it.

use std::time::Duration;

use purser_core::token::{Audience, Secret, Token};
use purser_core::{Digest, Problem};
use purser_ports::{Identity, SignInAttempt, TokenChange};

use crate::tokens::Narrowing;
use crate::{Engine, Error, Operator};

const LIFETIME: Duration = Duration::from_hours(8);
/// Shorter, since its roles are those that the provider gave at sign-in.
const FEDERATED_LIFETIME: Duration = Duration::from_hours(1);

#[derive(Debug)]
pub struct Session {
    pub secret: Secret,
    pub lasts: Duration,
}

impl Engine {
    /// The session ends no later than the token does. Its secret is
    /// [bound](Secret::bound_to) to `binding`.
    pub async fn sign_in(
        &self,
        secret: &Secret,
        binding: Option<Digest>,
    ) -> Result<Session, Error> {
        let (parent, _) = self.authenticate(secret, Some(Audience::Operator)).await?;
        let token = self.issuer().child_of(parent, Audience::Operator).await?;
        self.open_session(token, LIFETIME, binding).await
    }

    /// Ends a sign-in at the identity provider.
    pub async fn sign_in_with_code(
        &self,
        attempt: &SignInAttempt,
        code: &str,
        binding: Option<Digest>,
    ) -> Result<Session, Error> {
        let (rules, refuse) =
            (self.rules(), |code, why| Error::Unauthenticated(Problem::new(code, why)));
        let provider = rules.identity_provider.as_ref();
        let provider =
            provider.ok_or_else(|| refuse("not_configured", "There is no identity provider."))?;
        let Identity { principal, groups, identifiers, .. } =
            provider.redeem(attempt, code).await?;
        if rules.directory.member(&principal, Some(&groups)).is_none_or(|it| it.roles.is_empty()) {
            let why = "You are signed in at the provider, and none of your groups has a role here.";
            return Err(refuse("unknown_user", why));
        }
        self.record_identifiers(&principal, &identifiers).await?;
        let token =
            Token::new(self.issuer().new_id(), principal, Audience::Operator, self.clock.now());
        self.open_session(Token { groups: Some(groups), ..token }, FEDERATED_LIFETIME, binding)
            .await
    }

    /// It is not charged to the user's rate, or a runaway agent could keep its user from the kill switch.
    async fn open_session(
        &self,
        token: Token,
        lifetime: Duration,
        binding: Option<Digest>,
    ) -> Result<Session, Error> {
        let (rules, narrowing) =
            (self.rules(), Narrowing { lifetime: Some(lifetime), ..Narrowing::default() });
        let (token, secret) =
            self.issuer().add(&rules.directory, token, narrowing, binding).await?;
        let (tenant, user) = (token.principal.tenant.as_str(), token.principal.user.as_str());
        tracing::info!(tenant, user, token_id = token.id.as_str(), "signed in to the console");
        let lasts = token.expires_at.map_or(lifetime, |at| at.since(token.issued_at));
        Ok(Session { secret, lasts })
    }
}

impl Operator {
    /// Revokes the session's own token.
    pub async fn sign_out(&self) -> Result<(), Error> {
        let revocation = TokenChange::Revoke(self.engine.clock.now());
        Ok(self.engine.store.change_token(&self.authority.token, revocation).await?)
    }
}
