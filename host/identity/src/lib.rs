//! Implements the `IdentityProvider` trait with OpenID Connect. It verifies agents' access tokens, and
//! signs people in to the console (Purser's web interface).

mod claims;
mod jwks;
mod login;
mod oidc;
mod provider;
mod settings;
mod vendor;

pub use oidc::Oidc;
pub use provider::ProviderError;
pub use settings::{OidcSettings, SettingsError};
