//! Removes the stored OAuth tokens of secrets that have been replaced.
//!
//! The key of a row of tokens is a digest of the secrets that obtained them, which cannot be recomputed
//! once those have changed. So each credential has an index of the rows that it has used.

use std::collections::BTreeMap;

use purser_core::run::Key;
use purser_core::{TenantId, Timestamp};
use purser_ports::{KEPT_UNUSED_FOR, KeyReplacement, StoreError, clock};
use serde_json::json;

use crate::Vault;

/// The stored format of an index: for each row, the time at which another superseded it.
type Index = BTreeMap<Key, Option<Timestamp>>;

/// Records that the row `current` is in use, and removes those that have expired. A superseded row
/// stays for a while, so that a secret which is restored finds its rotated refresh token.
pub(crate) async fn remove(
    vault: &Vault,
    tenant: &TenantId,
    index_key: Key,
    current: Key,
) -> Result<(), StoreError> {
    let stored = vault.store.key(index_key).await?;
    let parsed = stored.as_deref().and_then(|text| serde_json::from_str::<Index>(text).ok());
    let mut index = parsed.unwrap_or_default();
    for key in take_expired(&mut index, current, clock::now()) {
        if let Some(expected) = vault.store.key(key).await? {
            vault.store.replace_keys(vec![KeyReplacement { key, expected, value: None }]).await?;
        }
    }
    let value = json!(index).to_string();
    if stored.as_ref() != Some(&value) {
        // If another process has changed the index meanwhile, the next refresh updates it.
        vault.swap(tenant, index_key, stored, value).await?;
    }
    Ok(())
}

fn take_expired(index: &mut Index, current: Key, now: Timestamp) -> Vec<Key> {
    index.remove(&current);
    let mut expired = Vec::new();
    index.retain(|key, superseded_at| {
        let is_kept = now < *superseded_at.get_or_insert(now) + KEPT_UNUSED_FOR;
        if !is_kept {
            expired.push(*key);
        }
        is_kept
    });
    index.insert(current, None);
    expired
}

#[cfg(test)]
mod tests {
    use purser_core::Digest;

    use super::*;

    #[test]
    fn a_row_expires_only_after_another_has_been_used_in_its_place_for_the_whole_period() {
        let [old, new] = [1, 2].map(|n| Digest([n; 32]));
        let mut index = Index::new();
        let mut refresh = |row, periods: u32| {
            take_expired(&mut index, row, Timestamp::from_millis(0) + KEPT_UNUSED_FOR * periods)
        };
        for (row, periods) in [(old, 0), (new, 5), (old, 9), (new, 9)] {
            assert!(refresh(row, periods).is_empty());
        }
        assert_eq!(refresh(new, 10), [old]);
        assert!(refresh(new, 20).is_empty());
    }
}
