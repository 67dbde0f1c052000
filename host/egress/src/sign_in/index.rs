//! Lists and removes a tenant's sign-ins to upstreams.
//!
//! The key of a sign-in's row is a digest, so each tenant has an index that says whose each row is.

use std::collections::{BTreeMap, BTreeSet};

use purser_core::run::Key;
use purser_core::{ConnectorName, Digest, Principal, TenantId};
use purser_ports::KeyReplacement;
use serde_json::json;

use super::Subject;
use crate::{Vault, VaultError};

/// This is a stored format.
type Index = BTreeMap<Key, (ConnectorName, Subject)>;

fn index_key(tenant: &TenantId) -> Key {
    Digest::of_json(json!(["oauth sign-ins", tenant]))
}

impl Vault {
    /// Returns who has signed in for each connector.
    pub async fn sign_ins(
        &self,
        tenant: &TenantId,
    ) -> Result<BTreeSet<(ConnectorName, Subject)>, VaultError> {
        Ok(self.load_index(tenant).await?.1.into_values().collect())
    }

    /// Removes the tokens of the sign-ins that match, without telling the upstreams. Returns their number.
    pub async fn forget_sign_ins(
        &self,
        tenant: &TenantId,
        matches: impl Fn(&ConnectorName, &Subject) -> bool,
    ) -> Result<usize, VaultError> {
        loop {
            let (stored, index) = self.load_index(tenant).await?;
            let (removed, kept): (Index, Index) = index
                .into_iter()
                .partition(|(_, (connector, subject))| matches(connector, subject));
            for key in removed.keys() {
                self.remove_row(*key).await?;
            }
            let kept = json!(kept).to_string();
            if removed.is_empty() || self.swap(tenant, index_key(tenant), stored, kept).await? {
                return Ok(removed.len());
            }
        }
    }

    /// Removes a user's tokens for every upstream, which would otherwise serve the next user with this name.
    pub async fn forget_user(&self, user: &Principal) -> Result<(), VaultError> {
        let own = Subject::User(user.user.clone());
        self.forget_sign_ins(&user.tenant, |_, subject| *subject == own).await.map(drop)
    }

    pub(super) async fn add_to_index(
        &self,
        tenant: &TenantId,
        row: Key,
        owner: (ConnectorName, Subject),
    ) -> Result<(), VaultError> {
        loop {
            let (stored, mut index) = self.load_index(tenant).await?;
            if index.insert(row, owner.clone()).is_some() {
                return Ok(());
            }
            let index = json!(index).to_string();
            if self.swap(tenant, index_key(tenant), stored, index).await? {
                return Ok(());
            }
        }
    }

    /// A refresh may change the row meanwhile, so this goes on until the row is gone.
    pub(super) async fn remove_row(&self, key: Key) -> Result<(), VaultError> {
        while let Some(expected) = self.store.key(key).await? {
            self.store.replace_keys(vec![KeyReplacement { key, expected, value: None }]).await?;
        }
        Ok(())
    }

    /// Encrypts `text`, and stores it in place of whatever the row holds.
    pub(super) async fn overwrite_row(
        &self,
        tenant: &TenantId,
        key: Key,
        text: String,
    ) -> Result<(), VaultError> {
        let encrypted = self.encrypt(&key.to_string(), &text)?;
        loop {
            let stored = self.store.key(key).await?;
            if self.swap(tenant, key, stored, encrypted.clone()).await? {
                return Ok(());
            }
        }
    }

    /// Returns `None` for a row that is absent or cannot be decrypted.
    pub(super) async fn read_row(&self, key: Key) -> Result<Option<String>, VaultError> {
        let stored = self.store.key(key).await?;
        Ok(stored.and_then(|stored| self.decrypt(&key.to_string(), &stored).ok()))
    }

    async fn load_index(&self, tenant: &TenantId) -> Result<(Option<String>, Index), VaultError> {
        let stored = self.store.key(index_key(tenant)).await?;
        let index = stored.as_deref().map(serde_json::from_str).transpose();
        Ok((stored, index.map_err(|_| VaultError::Damaged)?.unwrap_or_default()))
    }
}
