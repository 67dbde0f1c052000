//! Tokens, by the digest of their secret.

use purser_core::token::Token;
use purser_core::{Digest, TokenId};
use purser_ports::{StoreError, TokenChange};
use tokio_postgres::Row;

use super::pool::{Columns, Lent, Pool, Query, each, query};
use crate::seal::Seal;
use crate::token_row::{COLUMNS, TokenRow};

/// How often a change is tried while other replicas keep changing the same token first.
const MAX_ATTEMPTS: usize = 16;

pub(super) fn add(seal: &Seal, digest: Digest, token: &Token) -> Query {
    let row = TokenRow::new(seal, digest, token);
    query!(
        format!(
            "INSERT INTO tokens ({COLUMNS})
             VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15)
             ON CONFLICT (digest) DO NOTHING"
        ),
        row.digest,
        row.id,
        row.tenant,
        row.user,
        row.audience,
        row.scopes,
        row.parent,
        row.allowances,
        row.groups,
        row.issued_at,
        row.expires_at,
        row.revoked_at,
        row.last_used_at,
        row.is_replaced,
        row.seal,
    )
}

/// A compare-and-swap on the row's seal, so that a use never undoes a revocation that overtook it.
pub(super) async fn change(
    pool: &Pool,
    seal: &Seal,
    id: &TokenId,
    change: TokenChange,
) -> Result<(), StoreError> {
    for _ in 0..MAX_ATTEMPTS {
        let Some(row) = row_by_id(pool, id).await? else { return Ok(()) };
        let old_seal = row.seal.clone();
        let Some(row) = row.changed(seal, change) else { return Ok(()) };
        let update = query!(
            "UPDATE tokens SET expires_at = $3, revoked_at = $4, last_used_at = greatest(last_used_at, $5),
                 replaced = $6, seal = $7
             WHERE digest = $1 AND seal = $2 RETURNING id",
            row.digest,
            old_seal,
            row.expires_at,
            row.revoked_at,
            row.last_used_at,
            row.is_replaced,
            row.seal,
        );
        if !pool.rows(update).await?.is_empty() {
            return Ok(());
        }
    }
    Err(StoreError::Unavailable("the token is being changed by someone else; try again".into()))
}

pub(super) async fn by_digest(
    pool: &Pool,
    seal: &Seal,
    digest: Digest,
) -> Result<Option<Token>, StoreError> {
    let rows = pool.rows(query!(select("WHERE digest = $1"), digest.0.to_vec())).await?;
    Ok(rows.iter().map(read).find(|row| row.digest == digest.0).and_then(|row| row.token(seal)))
}

pub(super) async fn by_id(
    pool: &Pool,
    seal: &Seal,
    id: &TokenId,
) -> Result<Option<Token>, StoreError> {
    Ok(row_by_id(pool, id).await?.and_then(|row| row.token(seal)))
}

async fn row_by_id(pool: &Pool, id: &TokenId) -> Result<Option<TokenRow>, StoreError> {
    let rows = pool.rows(query!(select("WHERE id = $1"), id.to_string())).await?;
    Ok(rows.iter().map(read).find(|row| row.id == id.as_str()))
}

pub(super) async fn all(pool: &Pool, seal: &Seal) -> Result<Vec<Token>, StoreError> {
    let rows = pool.rows(select_all()).await?;
    Ok(rows.iter().filter_map(|row| read(row).token(seal)).collect())
}

pub(super) async fn all_rows(lent: &mut Lent) -> Result<Vec<TokenRow>, StoreError> {
    Ok(lent.rows(&select_all()).await?.iter().map(read).collect())
}

/// The rows of the tokens that are revoked or rotated, or have one of these digests.
pub(super) async fn ended_or_among(
    pool: &Pool,
    digests: Vec<Digest>,
) -> Result<Vec<TokenRow>, StoreError> {
    let clause =
        "WHERE revoked_at IS NOT NULL OR replaced OR digest IN (SELECT unnest($1::bytea[]))";
    let rows = pool.rows(query!(select(clause), each(digests, |digest| digest.0.to_vec()))).await?;
    Ok(rows.iter().map(read).collect())
}

/// For the migration, in its transaction.
pub(super) async fn seal_all(lent: &mut Lent, seal: &Seal) -> Result<(), StoreError> {
    let rows = each(all_rows(lent).await?, |row| row.sealed(seal));
    let update = query!(
        "UPDATE tokens SET seal = sealed.seal FROM unnest($1::bytea[], $2::bytea[]) AS sealed (digest, seal)
         WHERE tokens.digest = sealed.digest",
        each(&rows, |row| row.digest.clone()),
        each(&rows, |row| row.seal.clone()),
    );
    lent.rows(&update).await.map(drop)
}

fn select(clause: &str) -> String {
    format!("SELECT {COLUMNS} FROM tokens {clause}")
}

fn select_all() -> Query {
    query!(select("ORDER BY issued_at, id"))
}

/// A value of the wrong type reads as a default, and the seal is checked against what was read.
fn read(row: &Row) -> TokenRow {
    TokenRow {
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
    }
}
