//! Checks and reads a *callback*: the request that Slack sends when someone presses a button.

use std::collections::BTreeMap;
use std::time::Duration;

use data_encoding::HEXLOWER;
use hmac::{Hmac, KeyInit, Mac};
use purser_core::{Timestamp, UserId};
use purser_ports::{Callback, Press, Unverified};
use serde_json::Value;
use sha2::Sha256;
use url::form_urlencoded;

use super::blocks::{APPROVE, DECLINE};

/// How far a callback's timestamp may be from this machine's clock.
const TOLERANCE: Duration = Duration::from_mins(5);

/// The signature is `v0=` and the hexadecimal HMAC-SHA-256 of `v0:TIMESTAMP:BODY`.
pub(super) fn check_signature(
    secret: &str,
    callback: Callback<'_>,
    now: Timestamp,
) -> Result<(), Unverified> {
    let Callback { timestamp, signature, body } = callback;
    let sent_at: i64 = timestamp.parse().map_err(|_| Unverified)?;
    if sent_at.abs_diff(now.millis() / 1_000) > TOLERANCE.as_secs() {
        return Err(Unverified);
    }
    let hex = signature.strip_prefix("v0=").ok_or(Unverified)?;
    let given = HEXLOWER.decode(hex.as_bytes()).map_err(|_| Unverified)?;
    let hmac = Hmac::<Sha256>::new_from_slice(secret.as_bytes()).map_err(|_| Unverified)?;
    let hmac = hmac.chain_update(format!("v0:{timestamp}:")).chain_update(body);
    hmac.verify_slice(&given).map_err(|_| Unverified)
}

/// Reads a signed body. An app has one signing secret for all workspaces, so the workspace is checked too.
pub(super) fn press(
    body: &[u8],
    team: &str,
    users: &BTreeMap<String, UserId>,
) -> Result<Option<Press>, Unverified> {
    let field = form_urlencoded::parse(body).find(|(name, _)| name == "payload");
    let payload = field.and_then(|(_, text)| serde_json::from_str::<Value>(&text).ok());
    let Some(payload) = payload.filter(|payload| payload["type"] == "block_actions") else {
        return Ok(None);
    };
    // An app that is installed in a whole organisation may be sent no `team`.
    let workspace = payload["team"]["id"].as_str().or(payload["user"]["team_id"].as_str());
    if workspace != Some(team) {
        return Err(Unverified);
    }
    Ok(read_press(&payload, users))
}

fn read_press(payload: &Value, users: &BTreeMap<String, UserId>) -> Option<Press> {
    let action = &payload["actions"][0];
    let approves = match action["action_id"].as_str()? {
        APPROVE => true,
        DECLINE => false,
        _ => return None,
    };
    let account = payload["user"]["id"].as_str()?;
    Some(Press {
        subject: serde_json::from_str(action["value"].as_str()?).ok()?,
        approves,
        account: account.into(),
        channel: payload["container"]["channel_id"].as_str()?.into(),
        user: users.get(account).cloned(),
    })
}
