//! The engine's `IdentityProvider` port, over OpenID Connect. It verifies agents' access tokens, and
//! signs people in to the console.

mod claims;
mod jwks;
mod login;
mod oidc;
mod provider;
mod settings;

pub use oidc::Oidc;
pub use provider::ProviderError;
pub use settings::{OidcSettings, SettingsError};
