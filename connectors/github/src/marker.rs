//! Marks each write with its operation id (Purser's id for it), in a hidden HTML comment.
//!
//! GitHub has no idempotency key, so a write whose response was lost is never retried. Purser looks
//! for the marker instead, in a list, because GitHub's search index lags.

use jiff::{SignedDuration, Timestamp};
use purser_sdk::http::Request;
use purser_sdk::{Operation, Result};
use serde::de::DeserializeOwned;

use crate::api;

const PREFIX: &str = "<!-- purser:";
const SUFFIX: &str = " -->";
/// How far Purser's clock may be ahead of GitHub's.
const MAX_CLOCK_SKEW: SignedDuration = SignedDuration::from_mins(15);

fn marker_for(operation: &Operation) -> String {
    format!("{PREFIX}{}{SUFFIX}", operation.id())
}

pub(crate) fn append(text: &str, operation: &Operation) -> String {
    format!("{text}{}{}", if text.is_empty() { "" } else { "\n\n" }, marker_for(operation))
}

/// Removes the marker, leaving the text as its author wrote it.
pub(crate) fn strip(text: &str) -> String {
    let is_id = |id: &str| id.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    let marked = text
        .strip_suffix(SUFFIX)
        .and_then(|rest| rest.rsplit_once(PREFIX))
        .filter(|(_, id)| is_id(id));
    marked
        .map_or(text, |(original, _)| original.strip_suffix("\n\n").unwrap_or(original))
        .to_owned()
}

/// Finds the item that has this operation's marker, among those changed since the write was first
/// sent. `list` must be oldest first, so that the write comes before anything that quotes it.
pub(crate) fn find<T: DeserializeOwned>(
    list: Request,
    operation: &Operation,
    text_of: fn(&T) -> Option<&str>,
) -> Result<Option<T>> {
    let sent_at =
        Timestamp::from_millisecond(operation.first_sent_at().cast_signed()).unwrap_or_default();
    let marker = marker_for(operation);
    let since = sent_at - MAX_CLOCK_SKEW;
    let mut request = list.query("since", format_args!("{since:.0}")).query("per_page", 100);
    loop {
        let response = api::send(request)?;
        let found = response
            .json::<Vec<T>>()?
            .into_iter()
            .find(|item| text_of(item).is_some_and(|text| text.contains(&marker)));
        match response.next_link().filter(|_| found.is_none()) {
            Some(url) => request = api::request("GET", url),
            None => return Ok(found),
        }
    }
}
