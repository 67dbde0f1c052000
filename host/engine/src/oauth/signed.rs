//! Values that Purser hands to an OAuth client and later takes back: client ids, codes and refresh tokens.
//! Each is signed with the journal's key, so every server on that journal recognises it without storing it.

use data_encoding::BASE64URL_NOPAD;
use purser_core::Digest;
use purser_ports::Store;
use serde::Serialize;
use serde::de::DeserializeOwned;

pub(super) trait Signed: Serialize + DeserializeOwned {
    /// Starts the text, and is signed too, so that one kind of value never passes for another.
    const PREFIX: &'static str;

    fn sign(&self, store: &dyn Store) -> String {
        let payload = BASE64URL_NOPAD.encode(serde_json::json!(self).to_string().as_bytes());
        let message = format!("{}{payload}", Self::PREFIX);
        format!("{message}.{}", signature(store, &message))
    }

    /// Returns `None` unless `text` came from [`Self::sign`].
    fn verify(store: &dyn Store, text: &str) -> Option<Self> {
        let (message, given) = text.rsplit_once('.')?;
        let payload = message.strip_prefix(Self::PREFIX)?;
        if !is_same_secret(given, &signature(store, message)) {
            return None;
        }
        serde_json::from_slice(&BASE64URL_NOPAD.decode(payload.as_bytes()).ok()?).ok()
    }
}

pub(super) fn signature(store: &dyn Store, message: &str) -> String {
    BASE64URL_NOPAD.encode(&store.sign(message).0)
}

/// Compares digests, so that the time taken says nothing about the expected text.
pub(super) fn is_same_secret(given: &str, expected: &str) -> bool {
    Digest::of_bytes(given.as_bytes()) == Digest::of_bytes(expected.as_bytes())
}
