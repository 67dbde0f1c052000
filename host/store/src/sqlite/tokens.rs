//! Tokens, by the digest of their secret.

use purser_core::token::Token;
use purser_core::{Digest, Principal, Timestamp, TokenId};
use purser_engine::ports::TokenChange;
use rusqlite::{Connection, Params, Row, params};
use serde::de::DeserializeOwned;
use serde_json::json;

use super::{Failure, parsed, unreadable};

pub(super) fn add(connection: &Connection, digest: Digest, token: &Token) -> Result<(), Failure> {
    connection.execute(
        "INSERT INTO tokens VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10, ?11, ?12, ?13, ?14)
         ON CONFLICT (digest) DO NOTHING",
        params![
            digest.0,
            token.id.as_str(),
            token.principal.tenant.as_str(),
            token.principal.user.as_str(),
            token.audience.to_string(),
            token.scopes.as_ref().map(|scopes| json!(scopes).to_string()),
            token.parent.as_ref().map(TokenId::as_str),
            (!token.allowances.is_empty()).then(|| json!(token.allowances).to_string()),
            token.groups.as_ref().map(|groups| json!(groups).to_string()),
            token.issued_at.millis(),
            token.expires_at.map(Timestamp::millis),
            token.revoked_at.map(Timestamp::millis),
            token.last_used_at.map(Timestamp::millis),
            token.is_replaced,
        ],
    )?;
    Ok(())
}

pub(super) fn change(
    connection: &Connection,
    id: &TokenId,
    change: TokenChange,
) -> Result<(), Failure> {
    let (column, pick, at) = match change {
        TokenChange::Revoke(at) => ("revoked_at", "min", at),
        TokenChange::Replace(at) => ("expires_at", "min", at),
        TokenChange::Used(at) => ("last_used_at", "max", at),
    };
    let update = format!(
        "UPDATE tokens SET {column} = {pick}(ifnull({column}, ?2), ?2), replaced = replaced OR ?3 WHERE id = ?1"
    );
    connection.execute(
        &update,
        params![id.as_str(), at.millis(), matches!(change, TokenChange::Replace(_))],
    )?;
    Ok(())
}

pub(super) fn by_digest(connection: &Connection, digest: Digest) -> Result<Option<Token>, Failure> {
    Ok(select(connection, "SELECT * FROM tokens WHERE digest = ?1", [digest.0])?.pop())
}

pub(super) fn by_id(connection: &Connection, id: &TokenId) -> Result<Option<Token>, Failure> {
    Ok(select(connection, "SELECT * FROM tokens WHERE id = ?1", [id.as_str()])?.pop())
}

pub(super) fn all(connection: &Connection) -> Result<Vec<Token>, Failure> {
    select(connection, "SELECT * FROM tokens ORDER BY issued_at, id", [])
}

fn select(
    connection: &Connection,
    query: &str,
    params: impl Params,
) -> Result<Vec<Token>, Failure> {
    Ok(connection.prepare_cached(query)?.query_map(params, token)?.collect::<Result<_, _>>()?)
}

fn token(row: &Row) -> rusqlite::Result<Token> {
    let instant = |column| {
        Ok::<_, rusqlite::Error>(row.get::<_, Option<i64>>(column)?.map(Timestamp::from_millis))
    };
    Ok(Token {
        id: parsed(row, 1)?,
        principal: Principal { tenant: parsed(row, 2)?, user: parsed(row, 3)? },
        audience: parsed(row, 4)?,
        scopes: from_json(row, 5)?,
        parent: row.get_ref(6)?.as_str_or_null()?.map(|_| parsed(row, 6)).transpose()?,
        allowances: from_json(row, 7)?.unwrap_or_default(),
        groups: from_json(row, 8)?,
        issued_at: Timestamp::from_millis(row.get(9)?),
        expires_at: instant(10)?,
        revoked_at: instant(11)?,
        last_used_at: instant(12)?,
        is_replaced: row.get(13)?,
    })
}

fn from_json<T: DeserializeOwned>(row: &Row, column: usize) -> rusqlite::Result<Option<T>> {
    let text = row.get_ref(column)?.as_str_or_null()?;
    text.map(serde_json::from_str).transpose().map_err(|error| unreadable(column, &error))
}
