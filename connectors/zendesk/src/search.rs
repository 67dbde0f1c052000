//! Searches. An agent's words are quoted, so that they cannot add to the filters that policy saw.

use jiff::Timestamp;
use purser_sdk::sql::Period;
use purser_sdk::{Error, Page, Paging, Result, capability};
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::api;
use crate::tickets::{Priority, Raw, Status, Ticket};

/// Zendesk refuses a page that goes past this.
const MAX_RESULTS: u32 = 1_000;

fn search<Raw: DeserializeOwned, T>(
    terms: Vec<String>,
    paging: &Paging,
    convert: fn(Raw) -> T,
) -> Result<Page<T>> {
    #[derive(Deserialize)]
    struct Found<T> {
        results: Vec<T>,
        count: u64,
        next_page: Option<String>,
    }
    let at = paging.numbered()?;
    let request = api::get("/search").query("query", terms.join(" "));
    let request = request.query("sort_by", "created_at").query("sort_order", "desc");
    let found: Found<Raw> =
        api::fetch(request.query("page", at.number).query("per_page", at.size))?;
    let has_more = found.next_page.is_some() && (at.number + 1) * at.size <= MAX_RESULTS;
    let mut page = Page::new(
        found.results.into_iter().map(convert).collect(),
        has_more.then(|| at.next_cursor(None)),
    );
    page.total = Some(found.count);
    Ok(page)
}

/// The syntax has no escape, and punctuation is not indexed, so what it would act on is a space.
fn quoted(query: &str) -> Result<Vec<String>> {
    let words = query
        .split(|c: char| c.is_whitespace() || "\"\\:<>*“”".contains(c))
        .filter(|it| !it.is_empty());
    let words: Vec<_> = words.map(|word| format!("\"{word}\"")).collect();
    if words.is_empty() {
        Err(Error::invalid("query has no word to search for."))
    } else {
        Ok(words)
    }
}

/// `time` stands in where `bound` is only a date.
fn instant(argument: &str, bound: Option<&str>, time: &str) -> Result<Option<Timestamp>> {
    let parsed =
        bound.map(|it| if it.contains('T') { it.parse() } else { format!("{it}T{time}Z").parse() });
    parsed
        .transpose()
        .map_err(|_| Error::invalid(format!("{argument} is not a real date or time.")))
}

#[derive(Deserialize, JsonSchema)]
pub(crate) struct SearchTickets {
    /// Only the tickets of this organization, by its id.
    #[schemars(regex(pattern = api::ID))]
    account_id: Option<String>,
    /// Only tickets with this status. Solved and closed ones are resolved.
    status: Option<Status>,
    /// Only tickets with this priority.
    priority: Option<Priority>,
    /// Words that must all occur in the ticket.
    #[schemars(length(min = 1, max = 200))]
    query: Option<String>,
    /// Opened from this date or UTC time: 2026-09-01 or 2026-09-01T14:00:00Z.
    #[schemars(regex(pattern = Period::BOUND))]
    since: Option<String>,
    /// Opened up to and including this date or UTC time.
    #[schemars(regex(pattern = Period::BOUND))]
    until: Option<String>,
    #[serde(flatten)]
    paging: Paging,
}

/// Finds support tickets by organization, status, priority, text or date opened, newest first,
/// without their bodies.
///
/// It may not see the changes of the last few minutes, and gives the first 1,000 at most.
#[capability(
    name = "tickets.search",
    risk = "read",
    keywords = [
        "cases", "complaints", "requests", "help desk", "escalations", "backlog", "queue", "unresolved",
        "reported", "customer", "zendesk"
    ],
    ids(account_id = "account"),
    looks_up = "ticket",
    untrusted = ["/items/*/subject"],
    example = r#"{"status": "open"}"#
)]
pub(crate) fn tickets(args: SearchTickets) -> Result<Page<Ticket>> {
    let since = instant("since", args.since.as_deref(), "00:00:00")?;
    let until = instant("until", args.until.as_deref(), "23:59:59")?;
    if since.zip(until).is_some_and(|(since, until)| since > until) {
        return Err(Error::invalid("since must not be later than until."));
    }
    let organization = args.account_id.as_deref().map(api::id).transpose()?;
    let filters = [
        Some("type:ticket".into()),
        organization.map(|id| format!("organization:{id}")),
        args.status.map(|it| {
            if matches!(it, Status::Open) { "status<solved" } else { "status>=solved" }.into()
        }),
        json!(args.priority).as_str().map(|it| format!("priority:{it}")),
        since.map(|it| format!("created>={it:.0}")),
        until.map(|it| format!("created<={it:.0}")),
    ];
    let words = args.query.as_deref().map(quoted).transpose()?.into_iter().flatten();
    let page = search::<Raw, _>(
        filters.into_iter().flatten().chain(words).collect(),
        &args.paging,
        Ticket::from,
    )?;
    // An organization that does not exist is not one with no tickets.
    if let Some(id) = organization.filter(|_| page.items.is_empty()) {
        api::fetch::<Value>(api::get("/organizations").segment(id))?;
    }
    Ok(page)
}

#[derive(Deserialize, JsonSchema)]
pub(crate) struct SearchOrganizations {
    /// Words of its name, or one of its domains.
    #[schemars(length(min = 1, max = 200))]
    query: String,
    #[serde(flatten)]
    paging: Paging,
}

#[derive(Serialize, JsonSchema)]
pub(crate) struct Organization {
    id: String,
    name: String,
}

/// Finds the help desk's organizations by name. One's id is the account_id of a ticket search.
#[capability(
    name = "organizations.search",
    risk = "read",
    keywords = ["account", "customer", "company", "client", "look up", "zendesk"],
    looks_up = "account",
    example = r#"{"query": "example"}"#
)]
pub(crate) fn organizations(args: SearchOrganizations) -> Result<Page<Organization>> {
    #[derive(Deserialize)]
    struct Named {
        id: u64,
        name: String,
    }
    let terms = [vec!["type:organization".into()], quoted(&args.query)?].concat();
    search(terms, &args.paging, |Named { id, name }| Organization { id: id.to_string(), name })
}
