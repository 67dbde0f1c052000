//! Reads and writes tokens, by the digest of their secret. Each row has a seal (an HMAC).
//!
//! A replica is one of several Purser servers that share a PostgreSQL database.

use purser_core::token::Token;
use purser_core::{Digest, TokenId};
use purser_ports::{StoreError, TokenChange};
use tokio_postgres::types::ToSql;

use super::pool::{Pool, PooledConnection, Query, array, query};
use crate::seal::SealKey;
use crate::token_row::{self, Statement, TokenFilter, TokenRow};

/// How often a change is tried while other replicas keep changing the same token first.
const MAX_ATTEMPTS: usize = 16;

fn to_query((sql, values): Statement) -> Query {
    Query { sql: sql.into(), params: array(values, |value| value as Box<dyn ToSql + Send + Sync>) }
}

pub(super) async fn select(
    pool: &Pool,
    filter: TokenFilter<'_>,
) -> Result<Vec<TokenRow>, StoreError> {
    let rows = pool.rows(to_query(filter.statement())).await?;
    Ok(filter.retain(array(&rows, TokenRow::read)))
}

pub(super) fn add(seal_key: &SealKey, digest: Digest, token: &Token) -> Query {
    to_query(TokenRow::new(seal_key, digest, token).insert())
}

/// Changes a token by a compare-and-swap on its seal, so that recording a use never undoes a
/// concurrent revocation.
pub(super) async fn change(
    pool: &Pool,
    seal_key: &SealKey,
    id: &TokenId,
    change: TokenChange,
) -> Result<(), StoreError> {
    for _ in 0..MAX_ATTEMPTS {
        let Some(row) = select(pool, TokenFilter::Id(id)).await?.pop() else { return Ok(()) };
        let old_seal = row.seal.clone();
        let Some(row) = row.changed(seal_key, change) else { return Ok(()) };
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

pub(super) async fn all_rows(
    connection: &mut PooledConnection,
) -> Result<Vec<TokenRow>, StoreError> {
    Ok(array(&connection.rows(&to_query(TokenFilter::All.statement())).await?, TokenRow::read))
}

/// Returns the rows of the tokens that are revoked or rotated, or have one of these digests.
pub(super) async fn revoked_or_listed(
    pool: &Pool,
    digests: Vec<Digest>,
) -> Result<Vec<TokenRow>, StoreError> {
    let clause =
        "WHERE revoked_at IS NOT NULL OR replaced OR digest IN (SELECT unnest($1::bytea[]))";
    let select = query!(token_row::select(clause), array(digests, |digest| digest.0.to_vec()));
    pool.read(select, |row| Ok(TokenRow::read(row))).await
}

/// Seals every row as it is. Only the migration may call this, in its transaction.
pub(super) async fn seal_all(
    connection: &mut PooledConnection,
    seal_key: &SealKey,
) -> Result<(), StoreError> {
    let rows = array(all_rows(connection).await?, |row| row.sealed(seal_key));
    let update = query!(
        "UPDATE tokens SET seal = sealed.seal FROM unnest($1::bytea[], $2::bytea[]) AS sealed (digest, seal)
         WHERE tokens.digest = sealed.digest",
        array(&rows, |row| row.digest.clone()),
        array(&rows, |row| row.seal.clone()),
    );
    connection.rows(&update).await.map(drop)
}
