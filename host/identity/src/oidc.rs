//! Verifies an identity provider's JWTs, and reads who they are for.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use async_trait::async_trait;
use jsonwebtoken::errors::ErrorKind;
use jsonwebtoken::{AlgorithmFamily, Validation};
use purser_core::token::{Groups, Secret};
use purser_core::{Principal, Problem, Timestamp};
use purser_ports::{Identity, IdentityError, IdentityProvider, SignInAttempt, clock};
use serde::Deserialize;
use serde_json::Value;

use crate::claims::{identifiers, is_id_token, is_left_out, missing_scope};
use crate::jwks::KeySet;
use crate::login::Login;
use crate::provider::secure_url;
use crate::vendor::{Vendor, google_hosts_address};
use crate::{OidcSettings, ProviderError, SettingsError};

/// How far the issuer's clock may be ahead, for `nbf`. No skew is allowed for `exp`.
const SKEW_SECS: f64 = 30.0;

/// Checks `exp` and `nbf`.
/// The JWT library cannot read a time with a fraction, because `serde_json` is set to keep numbers' digits.
fn require_current(claims: &Value) -> Result<(), IdentityError> {
    let now = clock::now().millis() as f64 / 1e3;
    let time = |name: &str| {
        claims[name].as_f64().ok_or_else(|| invalid(format_args!("it has no usable claim {name}")))
    };
    if time("exp")? < now {
        return Err(IdentityError::Unauthenticated(Problem::new(
            "token_expired",
            "The token has expired.",
        )));
    }
    if claims.get("nbf").is_some() && time("nbf")? > now + SKEW_SECS {
        return Err(invalid("it is not valid yet"));
    }
    Ok(())
}

#[derive(Clone, Deserialize)]
#[serde(try_from = "OidcSettings")]
pub struct Oidc {
    pub settings: OidcSettings,
    keys: Arc<KeySet>,
    login: Option<Login>,
    /// The folder at which a relative path starts.
    folder: PathBuf,
}

impl TryFrom<OidcSettings> for Oidc {
    type Error = SettingsError;

    fn try_from(settings: OidcSettings) -> Result<Self, SettingsError> {
        settings.validate()?;
        let parse =
            |url: &str| secure_url(url).ok_or_else(|| SettingsError::InsecureKeySet(url.into()));
        let url = settings.jwks_url.as_deref().map(parse).transpose()?;
        Ok(Self {
            keys: KeySet::new(settings.issuer.clone(), url).into(),
            login: settings
                .console
                .clone()
                .map(|console| Login::new(settings.issuer.clone(), console)),
            folder: PathBuf::new(),
            settings,
        })
    }
}

fn invalid(why: impl std::fmt::Display) -> IdentityError {
    IdentityError::Unauthenticated(Problem::new(
        "invalid_token",
        format!("The token is not accepted: {why}."),
    ))
}

#[async_trait]
impl IdentityProvider for Oidc {
    async fn verify(&self, token: &Secret) -> Result<Identity, IdentityError> {
        let Some(audience) = self.settings.audience.as_deref() else {
            return Err(invalid(
                "it is not one of Purser's, and without oidc.audience the identity provider only \
                 signs people in; give the client Purser's URL alone, and it will sign in",
            ));
        };
        let claims = self.claims(token, Some(audience)).await?;
        let console_client =
            self.settings.console.as_ref().map(|console| console.client_id.as_str());
        if is_id_token(&claims, console_client) {
            return Err(invalid("it is an ID token; send an access token"));
        }
        if let Some(scope) = missing_scope(&claims, &self.settings.scopes) {
            let message = format!(
                "The token lacks the scope {scope}, which oidc.scopes requires. Ask the issuer for it."
            );
            return Err(IdentityError::Unauthenticated(Problem::new(
                "insufficient_scope",
                message,
            )));
        }
        self.identity(&claims)
    }

    fn issuer(&self) -> &str {
        &self.settings.issuer
    }

    fn scopes(&self) -> &[String] {
        &self.settings.scopes
    }

    fn accepts_access_tokens(&self) -> bool {
        self.settings.audience.is_some()
    }

    fn signs_in(&self) -> bool {
        self.login.is_some()
    }

    async fn sign_in_url(&self, attempt: &SignInAttempt) -> Result<String, IdentityError> {
        self.login()?.url(attempt).await.map_err(not_signed_in)
    }

    async fn redeem(&self, attempt: &SignInAttempt, code: &str) -> Result<Identity, IdentityError> {
        let login = self.login()?;
        let tokens = login.exchange(attempt, code, &self.folder).await.map_err(not_signed_in)?;
        let client = &login.settings.client_id;
        let claims = self.claims(&tokens.id, Some(client.as_str())).await?;
        if claims["nonce"] != attempt.nonce
            || claims.get("azp").is_some_and(|party| party != client)
        {
            return Err(invalid("it is from another sign-in"));
        }
        let mut identity = self.identity(&claims)?;
        let roles_claim = self.settings.roles_claim();
        if claim(&claims, roles_claim).is_null() && !self.settings.roles.is_empty() {
            // Keycloak puts a person's roles in the access token alone, unless it is set up otherwise.
            if let Some(access) = self.access_claims(tokens.access, &claims, client).await {
                self.require_verified_email(&access, roles_claim)?;
                identity.groups = groups(&access, roles_claim);
            }
            if identity.groups.is_empty() {
                tracing::info!(
                    "the identity provider sent no claim {roles_claim} (oidc.roles_claim) for {}",
                    identity.principal
                );
            }
        }
        Ok(identity)
    }
}

/// Only the log gets the cause, because the person at the browser is not authenticated.
fn not_signed_in(why: ProviderError) -> IdentityError {
    tracing::warn!("a sign-in at the identity provider failed: {why}");
    let message = "The identity provider did not complete the sign-in. Try again; Purser's log has the cause.";
    IdentityError::Unavailable(Problem::new("identity_provider_unavailable", message))
}

impl Oidc {
    pub fn in_folder(self, folder: &Path) -> Self {
        Self { folder: folder.to_owned(), ..self }
    }

    /// Checks that the issuer provides everything needed to verify tokens and to sign in.
    pub async fn check(&self) -> Result<(), ProviderError> {
        self.keys.check().await?;
        let Some(login) = &self.login else { return Ok(()) };
        login.check(&self.folder).await
    }

    fn login(&self) -> Result<&Login, IdentityError> {
        self.login.as_ref().ok_or_else(|| {
            IdentityError::Refused(Problem::new(
                "not_configured",
                "purser.toml has no [oidc.console].",
            ))
        })
    }

    /// Returns the claims of the access token that came with an ID token, if it is a JWT that the issuer
    /// signed for the same person and for `client`.
    async fn access_claims(
        &self,
        token: Option<Secret>,
        id_claims: &Value,
        client: &str,
    ) -> Option<Value> {
        let claims = self.claims(&token?, None).await.ok()?;
        let is_same_person = claims["sub"].is_string() && claims["sub"] == id_claims["sub"];
        (is_same_person && claims["azp"] == client).then_some(claims)
    }

    /// Returns a token's claims, if it is signed by the issuer, is current, and is for `audience` where one
    /// is given.
    async fn claims(&self, token: &Secret, audience: Option<&str>) -> Result<Value, IdentityError> {
        let header = jsonwebtoken::decode_header(token.reveal())
            .map_err(|_| invalid("it is neither one of Purser's nor a signed JWT"))?;
        if AlgorithmFamily::Hmac.algorithms().contains(&header.alg) {
            return Err(invalid("it is signed with a shared secret, and not with a public key"));
        }
        let keys = self.keys.candidates(&header).await.map_err(|_| {
            let message = "The identity provider's keys cannot be fetched. Try again later.";
            IdentityError::Unavailable(Problem::new("identity_provider_unavailable", message))
        })?;
        let mut validation = Validation::new(header.alg);
        let issuer = self.settings.issuer.as_str();
        let vendor = Vendor::of(issuer);
        if vendor == Vendor::Google {
            // Google may leave the scheme out of `iss`.
            validation.set_issuer(&[issuer, issuer.trim_start_matches("https://")]);
        } else {
            validation.set_issuer(&[issuer]);
        }
        if let Some(audience) = audience {
            validation.set_audience(&[audience]);
            validation.set_required_spec_claims(&["iss", "aud"]);
        } else {
            validation.validate_aud = false;
            validation.set_required_spec_claims(&["iss"]);
        }
        validation.validate_exp = false;

        for key in keys {
            let error = match jsonwebtoken::decode::<Value>(token.reveal(), &key, &validation) {
                Ok(verified) => return require_current(&verified.claims).map(|()| verified.claims),
                Err(error) => error.into_kind(),
            };
            return Err(match error {
                ErrorKind::InvalidIssuer if vendor == Vendor::Entra => invalid(
                    "it is from another issuer, as Entra ID's v1 tokens are; set \
                     requestedAccessTokenVersion to 2 in the application's manifest",
                ),
                ErrorKind::InvalidIssuer => invalid("it is from another issuer"),
                ErrorKind::InvalidAudience => invalid("it is for another audience"),
                ErrorKind::MissingRequiredClaim(name) | ErrorKind::InvalidClaimFormat(name) => {
                    invalid(format_args!("it has no usable claim {name}"))
                }
                _ => continue,
            });
        }
        Err(invalid("it is not signed with one of the issuer's keys"))
    }

    /// Refuses a token whose claim `name` is an e-mail address that the issuer does not vouch for. Such an
    /// address would let a user impersonate anyone, by typing theirs into a profile.
    fn require_verified_email(&self, claims: &Value, name: &str) -> Result<(), IdentityError> {
        let settings = &self.settings;
        if !name.ends_with("email") || claim(claims, name).is_null() || settings.trust_email {
            return Ok(());
        }
        let is_verified = ["email_verified", "xms_edov"]
            .iter()
            .any(|flag| claims[flag] == true || claims[flag] == "true");
        if !is_verified {
            return Err(invalid(
                "it does not say that its e-mail address is verified; see oidc.trust_email",
            ));
        }
        if settings.roles_from_users
            && Vendor::of(&settings.issuer) == Vendor::Google
            && !google_hosts_address(claims)
        {
            return Err(invalid(
                "it is for a personal Google account with an address that Google does not host; \
                 sign in with a Workspace or Gmail account, or see oidc.trust_email",
            ));
        }
        Ok(())
    }

    fn identity(&self, claims: &Value) -> Result<Identity, IdentityError> {
        let settings = &self.settings;
        let unusable = |name: &str| invalid(format_args!("it has no usable claim {name}"));
        let tenant = match (&settings.tenant, settings.tenant_claim.as_deref().unwrap_or_default())
        {
            (Some(tenant), _) => tenant,
            (None, name) => {
                let value = claim(claims, name).as_str().ok_or_else(|| unusable(name))?;
                let tenant = settings.tenants.get(value);
                tenant.ok_or_else(|| {
                    invalid(format_args!("its claim {name} is not in [oidc.tenants]"))
                })?
            }
        };
        let name = settings.user_claim();
        self.require_verified_email(claims, name)?;
        let user = claim(claims, name).as_str().and_then(|user| user.parse().ok());
        let expiry = claims["exp"].as_f64().ok_or_else(|| unusable("exp"))?;
        let roles_claim = settings.roles_claim();
        self.require_verified_email(claims, roles_claim)?;
        if is_left_out(claims, roles_claim) {
            return Err(invalid(format_args!(
                "the issuer left out its claim {roles_claim}, which was too long; have it send \
                 only this application's groups, or use app roles in oidc.roles_claim"
            )));
        }
        Ok(Identity {
            identifiers: identifiers(claims),
            principal: Principal {
                tenant: tenant.clone(),
                user: user.ok_or_else(|| unusable(name))?,
            },
            groups: groups(claims, roles_claim),
            expires_at: Timestamp::from_millis((expiry * 1e3) as i64),
        })
    }
}

/// Finds a claim by its whole name, which may be a URL, or else by a dotted path.
fn claim<'a>(claims: &'a Value, name: &str) -> &'a Value {
    claims.get(name).unwrap_or_else(|| name.split('.').fold(claims, |value, part| &value[part]))
}

fn groups(claims: &Value, name: &str) -> Groups {
    match claim(claims, name) {
        Value::String(words) if matches!(name, "scope" | "scp") => {
            words.split(' ').map(str::to_owned).collect()
        }
        Value::String(one) => [one.clone()].into(),
        list => list
            .as_array()
            .into_iter()
            .flatten()
            .filter_map(Value::as_str)
            .map(str::to_owned)
            .collect(),
    }
}
