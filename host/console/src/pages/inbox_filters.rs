//! The inbox's search, filters and order: their form, and how they are read from a URL and written to one.

use maud::{Markup, html};
use purser_core::manifest::Risk;
use purser_core::run::RequestKind;
use purser_ports::{AmountFilter, RequestQuery, RequestSort};

use crate::error::PageError;
use crate::fields::{Fields, query};
use crate::session::Session;
use crate::widgets::label;

/// The name, label and placeholder of each filter that is typed under "More filters".
const TYPED: [(&str, &str, &str); 7] = [
    ("user", "User", "Anyone"),
    ("connector", "System", "Any"),
    ("capability", "Capability", "A word, or wiki.*"),
    ("target", "Target’s id", "Any"),
    ("min", "Amount from", "Any amount"),
    ("max", "Amount up to", "Any amount"),
    ("currency", "Currency", "Any"),
];

fn filter_names() -> impl Iterator<Item = &'static str> {
    TYPED.into_iter().map(|(name, ..)| name).chain(["risk", "q"])
}

pub(super) fn is_filtered(fields: &Fields) -> bool {
    filter_names().any(|name| fields.text(name).is_some())
}

pub(super) fn parse(fields: &Fields) -> Result<RequestQuery, PageError> {
    let text = |name: &str| fields.text(name).map(str::to_owned);
    let kind = match fields.text("kind") {
        None | Some("approval") => RequestKind::Approval,
        Some("uncertain") => RequestKind::Uncertain,
        Some(_) => {
            let cause = "a kind is approval or uncertain".to_owned();
            return Err(PageError::InvalidField { name: "kind", cause });
        }
    };
    Ok(RequestQuery {
        kind: Some(kind),
        search: text("q"),
        user: text("user"),
        connector: text("connector"),
        capability: text("capability"),
        risk: fields.parsed("risk")?,
        target: text("target"),
        amount: AmountFilter {
            min: fields.parsed("min")?,
            max: fields.parsed("max")?,
            currency: text("currency"),
        },
        sort: fields.parsed("sort")?.unwrap_or_default(),
    })
}

/// Returns a query string with the filters in `fields`, followed by `more`. It always names the order, so it is never empty.
pub(super) fn encode(fields: &Fields, more: &[(&str, Option<&str>)]) -> String {
    let mut pairs: Vec<(&str, Option<&str>)> =
        vec![("sort", fields.text("sort").or(Some(RequestSort::default().as_str())))];
    for name in filter_names() {
        pairs.push((name, fields.text(name)));
    }
    pairs.extend_from_slice(more);
    query(&pairs)
}

/// Like [`encode`], for the very page that `fields` ask for.
pub(super) fn encode_page(fields: &Fields) -> String {
    encode(fields, &["kind", "after", "before"].map(|name| (name, fields.text(name))))
}

fn sort_label(sort: RequestSort) -> &'static str {
    match sort {
        RequestSort::Oldest => "Oldest first",
        RequestSort::Newest => "Newest first",
        RequestSort::Expiry => "Expiring soonest",
        RequestSort::Amount => "Largest amount",
    }
}

pub(super) fn form(session: &Session, fields: &Fields) -> Markup {
    let has_more = filter_names().any(|name| name != "q" && fields.text(name).is_some());
    html! {
        form #find method="get" action=(session.base.url_without_key("/")) role="search" {
            (session.browser_key())
            @if let Some(kind) = fields.text("kind") { input type="hidden" name="kind" value=(kind); }
            div.filters {
                label.search { "Search" input #q type="search" name="q" value=[fields.text("q")] placeholder="A user, system, action, target or amount"; }
                label { "Order" select #sort name="sort" {
                    @for sort in RequestSort::ALL {
                        option value=(sort.as_str()) selected[fields.text("sort") == Some(sort.as_str())] { (sort_label(sort)) }
                    }
                } }
                button #filter { "Show" }
                @if is_filtered(fields) { a #clear.button.quiet href=(session.base.url("")) { "Clear" } }
            }
            details #more-filters.more-filters open[has_more] {
                summary { "More filters" }
                div.filters {
                    @for (name, text, placeholder) in TYPED {
                        label { (text) input id=(name) name=(name) value=[fields.text(name)] placeholder=(placeholder) autocapitalize="none"; }
                    }
                    label { "Risk" select #risk name="risk" {
                        option value="" { "Any" }
                        @for risk in Risk::ALL {
                            option value=(risk) selected[fields.text("risk") == Some(risk.as_str())] { (label(risk)) }
                        }
                    } }
                }
            }
        }
    }
}
