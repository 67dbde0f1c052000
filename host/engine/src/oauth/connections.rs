//! Lists, revokes and cleans up *connections*, each of which is one person's consent to one OAuth client.

use std::collections::{BTreeMap, BTreeSet};

use purser_core::authority::{Right, Scopes};
use purser_core::token::{ConnectedClient, Token};
use purser_core::{Timestamp, TokenId, UserId};
use purser_ports::{KeyReplacement, Store, TokenChange};
use schemars::JsonSchema;
use serde::Serialize;

use super::exchange::credential_key;
use super::turns::turn_key;
use crate::error::Error;
use crate::identity::tokens::inherit_end;
use crate::operator::Operator;

#[derive(Debug, Clone, Serialize, JsonSchema)]
pub struct Connection {
    pub id: TokenId,
    pub user: UserId,
    pub client: ConnectedClient,
    /// `None` if the client has all of its user's scopes.
    #[schemars(with = "Option<Vec<String>>")]
    pub scopes: Option<Scopes>,
    pub connected_at: Timestamp,
    pub last_used_at: Option<Timestamp>,
    /// When the connection ends, unless a refresh extends it.
    pub expires_at: Option<Timestamp>,
}

impl Operator {
    fn may_manage(&self, token: &Token) -> bool {
        let own = &self.authority().principal;
        let agent = self.context.rules.get().agent_of(own);
        token.client.is_some()
            && token.principal.tenant == own.tenant
            && (token.principal == agent || self.authority().has_right(Right::Operate))
    }

    /// Lists this person's live connections, newest first. With the right to operate, it lists the tenant's.
    pub async fn connections(&self) -> Result<Vec<Connection>, Error> {
        let store = &*self.context.store;
        let tokens = store.tokens().await?;
        let mut last_uses: BTreeMap<TokenId, Option<Timestamp>> = BTreeMap::new();
        for token in &tokens {
            let Some(parent) = token.parent.clone() else { continue };
            let last_use = last_uses.entry(parent).or_default();
            *last_use = token.last_used_at.max(*last_use);
        }
        let mut connections = Vec::new();
        for mut token in tokens.into_iter().rev() {
            if !self.may_manage(&token) {
                continue;
            }
            inherit_end(store, &mut token).await?;
            let is_live =
                token.revoked_at.is_none() && !token.has_expired(self.context.clock.now());
            let Some(client) = token.client.filter(|_| is_live) else { continue };
            connections.push(Connection {
                last_used_at: token.last_used_at.max(last_uses.get(&token.id).copied().flatten()),
                id: token.id,
                user: token.principal.user,
                client,
                scopes: token.scopes,
                connected_at: token.issued_at,
                expires_at: token.expires_at,
            });
        }
        Ok(connections)
    }

    /// Ends a connection, its tokens, and the steps of their runs that have not been sent.
    pub async fn revoke_connection(&self, id: &TokenId) -> Result<(), Error> {
        let store = &self.context.store;
        if !store.token(id).await?.is_some_and(|token| self.may_manage(&token)) {
            return Err(Error::refused("not_found", "You have no such connected client."));
        }
        Ok(store.change_token(id, TokenChange::Revoke(self.context.clock.now())).await?)
    }
}

/// Removes the store keys of the connections that are among the tokens `before` a sweep, and not
/// among those `after` it.
pub(crate) async fn forget_removed(
    store: &dyn Store,
    before: &[Token],
    after: &[Token],
) -> Result<(), Error> {
    let kept: BTreeSet<&TokenId> = after.iter().map(|token| &token.id).collect();
    let mut removals = Vec::new();
    for token in before {
        if token.client.is_some() && !kept.contains(&token.id) {
            for key in [credential_key(&token.id), turn_key(&token.id)] {
                let stored = store.key(key).await?;
                removals.extend(stored.map(|expected| KeyReplacement {
                    key,
                    expected,
                    value: None,
                }));
            }
        }
    }
    if !removals.is_empty() {
        store.replace_keys(removals).await?;
    }
    Ok(())
}
