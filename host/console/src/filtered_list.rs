//! What the lists of runs and of effects share: filter fields, and links that keep the filters.

use maud::{Markup, html};
use purser_core::boundary::Target;
use purser_core::{RunId, TimeBound, Timestamp};
use purser_ports::clock;

use crate::base_url::BaseUrl;
use crate::error::PageError;
use crate::fields::{Fields, query};
use crate::widgets::Text;

/// The request for one page of a list.
pub(crate) struct FilteredList<'a> {
    pub(crate) base: &'a BaseUrl,
    pub(crate) path: &'static str,
    /// The names of the fields that filter the list.
    pub(crate) filters: &'static [&'static str],
    pub(crate) fields: &'a Fields,
}

impl FilteredList<'_> {
    pub(crate) fn has_any(&self, names: &[&str]) -> bool {
        names.iter().any(|name| self.fields.text(name).is_some())
    }

    pub(crate) fn is_filtered(&self) -> bool {
        self.has_any(self.filters)
    }

    pub(crate) fn is_first_page(&self) -> bool {
        !self.has_any(&["before", "after"])
    }

    /// Returns a query string with the filters and `more`.
    pub(crate) fn query_with(&self, more: &[(&str, Option<&str>)]) -> String {
        let mut pairs =
            Vec::from_iter(self.filters.iter().map(|name| (*name, self.fields.text(name))));
        pairs.extend_from_slice(more);
        query(&pairs)
    }

    /// Returns the URL of a run's page, whose link back leads to this page of the list.
    pub(crate) fn run_url(&self, id: &RunId) -> String {
        let position = ["before", "after"].map(|name| (name, self.fields.text(name)));
        let here = format!("{}{}", self.path, self.query_with(&position));
        let back = (here != "/runs").then_some(here.as_str());
        self.base.url(format_args!("/runs/{id}{}", query(&[("back", back)])))
    }

    pub(crate) fn text_field(&self, label: &str, name: &str, placeholder: &str) -> Markup {
        html! {
            label { (label) input name=(name) value=[self.fields.text(name)] placeholder=(placeholder) autocapitalize="none"; }
        }
    }

    /// Renders the fields that [`period`] reads.
    pub(crate) fn period_fields(&self) -> Markup {
        html! {
            @for (label, name) in [("From", "since"), ("To", "until")] {
                // A link may give a time such as `7d`, which a date picker would drop.
                @let is_day = matches!(self.fields.parsed::<TimeBound>(name), Ok(None | Some(TimeBound::Day(_))));
                @let kind = if is_day { "date" } else { "text" };
                label { (label) " " span.muted { "(UTC)" } input type=(kind) name=(name) value=[self.fields.text(name)]; }
            }
        }
    }

    /// Renders the links to other pages. Each neighbour is given as a field's name and its value, if it exists.
    pub(crate) fn pager(&self, newer: (&str, Option<&str>), older: (&str, Option<&str>)) -> Markup {
        let url = |position: &[(&str, Option<&str>)]| {
            self.base.url(format_args!("{}{}", self.path, self.query_with(position)))
        };
        html! {
            nav.pager aria-label="Pages" {
                @if !self.is_first_page() { a.button href=(url(&[])) { "Newest" } }
                @if newer.1.is_some() { a #newer.button rel="prev" href=(url(&[newer])) { "Newer" } }
                @if older.1.is_some() { a #older.button rel="next" href=(url(&[older])) { "Older" } }
            }
        }
    }
}

/// Returns the start and the end of the period that the fields `since` and `until` ask for.
pub(crate) fn period(fields: &Fields) -> Result<(Option<Timestamp>, Option<Timestamp>), PageError> {
    let now = clock::now();
    let since = fields.parsed::<TimeBound>("since")?.map(|bound| bound.start(now));
    let until = fields.parsed::<TimeBound>("until")?.map(|bound| bound.end(now));
    Ok((since, until))
}

pub(crate) fn target(target: &Target) -> Markup {
    html! { div { span.muted { (Text(&target.entity)) } " " bdi { (Text(&target.id)) } } }
}
