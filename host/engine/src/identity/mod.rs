//! Establishes who is calling: issuing and authenticating tokens, and console sessions.

mod authenticate;
mod same_person;
mod sign_in;
pub mod tokens;

pub(crate) use authenticate::Authenticator;
pub(crate) use same_person::require_another_person;
pub use sign_in::Session;
pub(crate) use sign_in::Sessions;
