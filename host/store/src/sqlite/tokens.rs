//! Tokens, by the digest of their secret.

use purser_core::token::Token;
use purser_core::{Digest, TokenId};
use purser_ports::TokenChange;
use rusqlite::{Connection, Params, Row, params};

use super::Failure;
use super::writer::Batch;
use crate::seal::Seal;
use crate::token_row::{COLUMNS, TokenRow};

pub(super) fn add(batch: &Batch, digest: Digest, token: &Token) -> Result<(), Failure> {
    let row = TokenRow::new(batch.seal, digest, token);
    batch.connection.execute(
        &format!(
            "INSERT INTO tokens ({COLUMNS})
             VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10, ?11, ?12, ?13, ?14, ?15)
             ON CONFLICT (digest) DO NOTHING"
        ),
        params![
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
        ],
    )?;
    Ok(())
}

pub(super) fn change(batch: &Batch, id: &TokenId, change: TokenChange) -> Result<(), Failure> {
    let changed = row_by_id(batch.connection, id)?.and_then(|row| row.changed(batch.seal, change));
    changed.map_or(Ok(()), |row| update(batch.connection, &row))
}

fn update(connection: &Connection, row: &TokenRow) -> Result<(), Failure> {
    let mut update = connection.prepare_cached(
        "UPDATE tokens SET expires_at = ?2, revoked_at = ?3, last_used_at = ?4, replaced = ?5, seal = ?6
         WHERE digest = ?1",
    )?;
    update.execute(params![
        row.digest,
        row.expires_at,
        row.revoked_at,
        row.last_used_at,
        row.is_replaced,
        row.seal,
    ])?;
    Ok(())
}

pub(super) fn by_digest(
    connection: &Connection,
    seal: &Seal,
    digest: Digest,
) -> Result<Option<Token>, Failure> {
    let rows = select(connection, "WHERE digest = ?1", [digest.0])?;
    Ok(rows.iter().find(|row| row.digest == digest.0).and_then(|row| row.token(seal)))
}

pub(super) fn by_id(
    connection: &Connection,
    seal: &Seal,
    id: &TokenId,
) -> Result<Option<Token>, Failure> {
    Ok(row_by_id(connection, id)?.and_then(|row| row.token(seal)))
}

fn row_by_id(connection: &Connection, id: &TokenId) -> Result<Option<TokenRow>, Failure> {
    let rows = select(connection, "WHERE id = ?1", [id.as_str()])?;
    Ok(rows.into_iter().find(|row| row.id == id.as_str()))
}

pub(super) fn all(connection: &Connection, seal: &Seal) -> Result<Vec<Token>, Failure> {
    Ok(all_rows(connection)?.iter().filter_map(|row| row.token(seal)).collect())
}

pub(super) fn all_rows(connection: &Connection) -> Result<Vec<TokenRow>, Failure> {
    select(connection, "ORDER BY issued_at, id", [])
}

/// The rows of the tokens that are revoked or rotated, or have one of these digests.
pub(super) fn ended_or_among(
    connection: &Connection,
    digests: &[Digest],
) -> Result<Vec<TokenRow>, Failure> {
    let clause = "WHERE revoked_at IS NOT NULL OR replaced OR lower(hex(digest)) IN (SELECT value FROM json_each(?1))";
    select(connection, clause, [serde_json::json!(digests).to_string()])
}

/// For the migration, in its transaction.
pub(super) fn seal_all(connection: &Connection, seal: &Seal) -> Result<(), Failure> {
    all_rows(connection)?.into_iter().try_for_each(|row| update(connection, &row.sealed(seal)))
}

fn select(
    connection: &Connection,
    clause: &str,
    params: impl Params,
) -> Result<Vec<TokenRow>, Failure> {
    let mut select =
        connection.prepare_cached(&format!("SELECT {COLUMNS} FROM tokens {clause}"))?;
    let rows = select.query_map(params, |row| Ok(read(row)))?;
    Ok(rows.collect::<Result<_, _>>()?)
}

/// A value of the wrong type reads as a default, and the seal is checked against what was read.
fn read(row: &Row) -> TokenRow {
    TokenRow {
        digest: row.get(0).unwrap_or_default(),
        id: row.get(1).unwrap_or_default(),
        tenant: row.get(2).unwrap_or_default(),
        user: row.get(3).unwrap_or_default(),
        audience: row.get(4).unwrap_or_default(),
        scopes: row.get(5).unwrap_or_default(),
        parent: row.get(6).unwrap_or_default(),
        allowances: row.get(7).unwrap_or_default(),
        groups: row.get(8).unwrap_or_default(),
        issued_at: row.get(9).unwrap_or_default(),
        expires_at: row.get(10).unwrap_or_default(),
        revoked_at: row.get(11).unwrap_or_default(),
        last_used_at: row.get(12).unwrap_or_default(),
        is_replaced: row.get(13).unwrap_or_default(),
        seal: row.get(14).unwrap_or_default(),
    }
}
