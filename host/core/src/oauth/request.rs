//! What an OAuth client's request for an authorisation code must hold, and the proof (PKCE) with which the
//! client later redeems the code.

use data_encoding::BASE64URL_NOPAD;

use super::{ErrorCode, OAuthError, Parameters, require_own_resource};
use crate::Digest;
use crate::scope::Scopes;

/// The parts of an authorisation request other than its client and its redirect URI.
#[derive(Debug, Clone)]
pub struct CodeRequest {
    pub challenge: String,
    pub scopes: Scopes,
}

impl CodeRequest {
    pub fn parse(parameters: &Parameters, public_url: &str) -> Result<Self, OAuthError> {
        if parameters.required("response_type")? != "code" {
            return Err(
                ErrorCode::UnsupportedResponseType.because("The response_type must be code.")
            );
        }
        let challenge = parameters.required("code_challenge")?.trim_end_matches('=');
        let is_digest =
            BASE64URL_NOPAD.decode(challenge.as_bytes()).is_ok_and(|bytes| bytes.len() == 32);
        if !is_digest || parameters.optional("code_challenge_method")? != Some("S256") {
            return Err(ErrorCode::InvalidRequest.because(
                "The code_challenge must be a SHA-256 in Base64url, with code_challenge_method S256.",
            ));
        }
        require_own_resource(parameters, public_url)?;
        Ok(Self { challenge: challenge.to_owned(), scopes: requested_scopes(parameters) })
    }
}

/// Returns the words of `scope` that have the form of Purser's scopes. Clients also send words such as
/// `openid` and `offline_access`, which are ignored.
pub fn requested_scopes(parameters: &Parameters) -> Scopes {
    let words = parameters.all("scope").flat_map(|list| list.split([' ', ',']));
    Scopes(words.filter_map(|word| word.parse().ok()).collect())
}

pub fn verifies_challenge(verifier: &str, challenge: &str) -> bool {
    (43..=128).contains(&verifier.len())
        && BASE64URL_NOPAD.encode(&Digest::of_bytes(verifier.as_bytes()).0) == challenge
}
