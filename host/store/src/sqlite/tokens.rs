//! Tokens, by the digest of their secret.

use purser_core::token::Token;
use purser_core::{Digest, Principal, Timestamp, TokenId};
use purser_engine::ports::TokenChange;
use rusqlite::{Connection, Params, Row, params};
use serde_json::json;

use super::{Failure, parsed, unreadable};

pub(super) fn add(connection: &Connection, digest: Digest, token: &Token) -> Result<(), Failure> {
    connection.execute(
        "INSERT INTO tokens VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9)",
        params![
            digest.0,
            token.id.as_str(),
            token.principal.tenant.as_str(),
            token.principal.user.as_str(),
            token.audience.to_string(),
            token.scopes.as_ref().map(|scopes| json!(scopes).to_string()),
            token.issued_at.millis(),
            token.expires_at.map(Timestamp::millis),
            token.revoked_at.map(Timestamp::millis),
        ],
    )?;
    Ok(())
}

pub(super) fn change(
    connection: &Connection,
    id: &TokenId,
    change: TokenChange,
) -> Result<(), Failure> {
    let (column, at) = match change {
        TokenChange::Revoke(at) => ("revoked_at", at),
        TokenChange::ExpireBy(at) => ("expires_at", at),
    };
    let update =
        format!("UPDATE tokens SET {column} = min(ifnull({column}, ?2), ?2) WHERE id = ?1");
    connection.execute(&update, params![id.as_str(), at.millis()])?;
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
    let scopes = row.get::<_, Option<String>>(5)?.map(|text| serde_json::from_str(&text));
    Ok(Token {
        id: parsed(row, 1)?,
        principal: Principal { tenant: parsed(row, 2)?, user: parsed(row, 3)? },
        audience: parsed(row, 4)?,
        scopes: scopes.transpose().map_err(|error| unreadable(5, &error))?,
        issued_at: Timestamp::from_millis(row.get(6)?),
        expires_at: instant(7)?,
        revoked_at: instant(8)?,
    })
}
