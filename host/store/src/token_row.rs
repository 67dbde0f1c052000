//! A token as both databases store it, and the seal (HMAC) that shows the row is not forged.
//!
//! The seal covers every column but `last_used_at`, which confers no rights. A row with an invalid
//! seal is never returned as a token, and never sealed again.
//!
//! A replica is one of several Purser servers that share a PostgreSQL database.

use purser_core::token::Token;
use purser_core::{Digest, Principal, Timestamp, TokenId};
use purser_ports::TokenChange;
use serde::de::DeserializeOwned;
use serde_json::json;

use crate::rollback::RevocationState;
use crate::rows::Columns;
use crate::seal::{SealKey, Sealed};

/// The columns in the order of [`TokenRow`]'s fields. They are named, so that a column which a newer
/// replica adds does not break this one's statements.
const COLUMNS: &str = r#"digest, id, tenant, "user", audience, scopes, parent, allowances,
    groups, issued_at, expires_at, revoked_at, last_used_at, replaced, seal, client"#;

/// A value that either database can bind to a statement.
pub(crate) trait Parameter:
    rusqlite::ToSql + tokio_postgres::types::ToSql + Send + Sync
{
}

impl<T: rusqlite::ToSql + tokio_postgres::types::ToSql + Send + Sync> Parameter for T {}

/// A statement that both databases accept, and its parameters.
pub(crate) type Statement = (String, Vec<Box<dyn Parameter>>);

#[derive(Clone, Copy)]
pub(crate) enum TokenFilter<'a> {
    Digest(Digest),
    Id(&'a TokenId),
    /// Every token, the oldest first.
    All,
}

impl TokenFilter<'_> {
    pub(crate) fn statement(self) -> Statement {
        match self {
            Self::Digest(digest) => {
                (select("WHERE digest = $1"), vec![Box::new(digest.0.to_vec())])
            }
            Self::Id(id) => (select("WHERE id = $1"), vec![Box::new(id.to_string())]),
            Self::All => (select("ORDER BY issued_at, id"), Vec::new()),
        }
    }

    /// Filters the rows again in Rust, because whoever can write the database can also change how
    /// it compares values.
    pub(crate) fn retain(self, mut rows: Vec<TokenRow>) -> Vec<TokenRow> {
        rows.retain(|row| match self {
            Self::Digest(digest) => row.digest == digest.0,
            Self::Id(id) => row.id == id.as_str(),
            Self::All => true,
        });
        rows
    }
}

/// Returns a statement whose rows [`TokenRow::read`] reads.
pub(crate) fn select(clause: &str) -> String {
    format!("SELECT {COLUMNS} FROM tokens {clause}")
}

/// Returns the tokens of the rows whose seals are valid.
pub(crate) fn tokens(seal_key: &SealKey, rows: &[TokenRow]) -> Vec<Token> {
    rows.iter().filter_map(|row| row.token(seal_key)).collect()
}

pub(crate) struct TokenRow {
    pub(crate) digest: Vec<u8>,
    id: String,
    tenant: String,
    user: String,
    audience: String,
    scopes: Option<String>,
    parent: Option<String>,
    allowances: Option<String>,
    groups: Option<String>,
    issued_at: i64,
    pub(crate) expires_at: Option<i64>,
    pub(crate) revoked_at: Option<i64>,
    pub(crate) last_used_at: Option<i64>,
    pub(crate) is_replaced: bool,
    pub(crate) seal: Vec<u8>,
    client: Option<String>,
}

impl TokenRow {
    pub(crate) fn new(seal_key: &SealKey, digest: Digest, token: &Token) -> Self {
        let row = Self {
            digest: digest.0.to_vec(),
            id: token.id.to_string(),
            tenant: token.principal.tenant.to_string(),
            user: token.principal.user.to_string(),
            audience: token.audience.to_string(),
            scopes: token.scopes.as_ref().map(|scopes| json!(scopes).to_string()),
            parent: token.parent.as_ref().map(TokenId::to_string),
            allowances: (!token.allowances.is_empty()).then(|| json!(token.allowances).to_string()),
            groups: token.groups.as_ref().map(|groups| json!(groups).to_string()),
            issued_at: token.issued_at.millis(),
            expires_at: token.expires_at.map(Timestamp::millis),
            revoked_at: token.revoked_at.map(Timestamp::millis),
            last_used_at: token.last_used_at.map(Timestamp::millis),
            is_replaced: token.is_replaced,
            seal: Vec::new(),
            client: token.client.as_ref().map(|client| json!(client).to_string()),
        };
        row.sealed(seal_key)
    }

    /// A value of the wrong type reads as a default, and the seal is checked against what was read.
    pub(crate) fn read(row: &impl Columns) -> Self {
        Self {
            digest: row.value(0).unwrap_or_default(),
            id: row.value(1).unwrap_or_default(),
            tenant: row.value(2).unwrap_or_default(),
            user: row.value(3).unwrap_or_default(),
            audience: row.value(4).unwrap_or_default(),
            scopes: row.value(5).unwrap_or_default(),
            parent: row.value(6).unwrap_or_default(),
            allowances: row.value(7).unwrap_or_default(),
            groups: row.value(8).unwrap_or_default(),
            issued_at: row.value(9).unwrap_or_default(),
            expires_at: row.value(10).unwrap_or_default(),
            revoked_at: row.value(11).unwrap_or_default(),
            last_used_at: row.value(12).unwrap_or_default(),
            is_replaced: row.value(13).unwrap_or_default(),
            seal: row.value(14).unwrap_or_default(),
            client: row.value(15).unwrap_or_default(),
        }
    }

    /// Returns the statement that inserts the row, unless a row with its digest exists.
    pub(crate) fn insert(self) -> Statement {
        let sql = format!(
            "INSERT INTO tokens ({COLUMNS})
             VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15, $16)
             ON CONFLICT (digest) DO NOTHING"
        );
        let values: Vec<Box<dyn Parameter>> = vec![
            Box::new(self.digest),
            Box::new(self.id),
            Box::new(self.tenant),
            Box::new(self.user),
            Box::new(self.audience),
            Box::new(self.scopes),
            Box::new(self.parent),
            Box::new(self.allowances),
            Box::new(self.groups),
            Box::new(self.issued_at),
            Box::new(self.expires_at),
            Box::new(self.revoked_at),
            Box::new(self.last_used_at),
            Box::new(self.is_replaced),
            Box::new(self.seal),
            Box::new(self.client),
        ];
        (sql, values)
    }

    /// Returns the text that is sealed. Stored seals depend on it, so changing it needs a
    /// migration.
    fn sealed_columns(&self) -> String {
        let columns = json!([
            self.id,
            self.tenant,
            self.user,
            self.audience,
            self.scopes,
            self.parent,
            self.allowances,
            self.groups,
            self.issued_at,
            self.expires_at,
            self.revoked_at,
            self.is_replaced,
            self.client,
        ]);
        columns.to_string()
    }

    /// Seals the row as it is. Only a migration may call this on a row that it has not verified.
    pub(crate) fn sealed(self, seal_key: &SealKey) -> Self {
        let columns = self.sealed_columns();
        let seal =
            seal_key.seal(Sealed::Token { digest: &self.digest, columns: &columns }).to_vec();
        Self { seal, ..self }
    }

    fn has_valid_seal(&self, seal_key: &SealKey) -> bool {
        let columns = self.sealed_columns();
        seal_key.verifies(Sealed::Token { digest: &self.digest, columns: &columns }, &self.seal)
    }

    /// Returns the message that `purser audit verify` prints if the row's seal is invalid.
    pub(crate) fn fault(&self, seal_key: &SealKey) -> Option<String> {
        let id = self.id.escape_debug();
        (!self.has_valid_seal(seal_key))
            .then(|| format!("the token {id} has been edited or forged"))
    }

    /// Returns the row after a change, with its new seal, or `None` if its old seal is invalid.
    pub(crate) fn changed(mut self, seal_key: &SealKey, change: TokenChange) -> Option<Self> {
        if !self.has_valid_seal(seal_key) {
            return None;
        }
        let earlier =
            |old: Option<i64>, new: Timestamp| old.into_iter().chain([new.millis()]).min();
        match change {
            TokenChange::Revoke(at) => self.revoked_at = earlier(self.revoked_at, at),
            TokenChange::Replace(at) => {
                self.expires_at = earlier(self.expires_at, at);
                self.is_replaced = true;
            }
            TokenChange::SetExpiry(_) if self.revoked_at.is_some() || self.is_replaced => {}
            TokenChange::SetExpiry(at) => self.expires_at = Some(at.millis()),
            TokenChange::Used(at) => self.last_used_at = self.last_used_at.max(Some(at.millis())),
        }
        Some(self.sealed(seal_key))
    }

    /// Returns `None` if the seal is invalid, so that a forged row never reaches the home's list of
    /// revocations.
    pub(crate) fn revocation_state(&self, seal_key: &SealKey) -> Option<(Digest, RevocationState)> {
        let Token { id, revoked_at, expires_at, is_replaced, .. } = self.token(seal_key)?;
        let digest = Digest(self.digest.as_slice().try_into().ok()?);
        Some((digest, RevocationState { id, revoked_at, expires_at, is_replaced }))
    }

    /// Returns `None` if the seal is invalid.
    fn token(&self, seal_key: &SealKey) -> Option<Token> {
        if !self.has_valid_seal(seal_key) {
            return None;
        }
        Some(Token {
            id: self.id.parse().ok()?,
            principal: Principal {
                tenant: self.tenant.parse().ok()?,
                user: self.user.parse().ok()?,
            },
            audience: self.audience.parse().ok()?,
            scopes: from_json(self.scopes.as_deref()).ok()?,
            parent: self.parent.as_deref().map(str::parse).transpose().ok()?,
            allowances: from_json(self.allowances.as_deref()).ok()?.unwrap_or_default(),
            groups: from_json(self.groups.as_deref()).ok()?,
            client: from_json(self.client.as_deref()).ok()?,
            issued_at: Timestamp::from_millis(self.issued_at),
            expires_at: self.expires_at.map(Timestamp::from_millis),
            revoked_at: self.revoked_at.map(Timestamp::from_millis),
            last_used_at: self.last_used_at.map(Timestamp::from_millis),
            is_replaced: self.is_replaced,
        })
    }
}

fn from_json<T: DeserializeOwned>(text: Option<&str>) -> serde_json::Result<Option<T>> {
    text.map(serde_json::from_str).transpose()
}
