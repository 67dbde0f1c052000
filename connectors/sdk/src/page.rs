//! Pagination: the `limit` and `cursor` arguments of a list, and the page that it returns.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Error, Result};

const DEFAULT_LIMIT: u32 = 20;
const MAX_LIMIT: u32 = 50;

/// The `limit` and `cursor` arguments of a list. Add it to an argument type with
/// `#[serde(flatten)]`.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[schemars(description = "")]
pub struct Paging {
    /// How many items to return.
    #[serde(default = "default_limit")]
    #[schemars(range(min = 1, max = MAX_LIMIT))]
    limit: u32,
    /// The `next_cursor` of the previous page.
    cursor: Option<String>,
}

fn default_limit() -> u32 {
    DEFAULT_LIMIT
}

impl Default for Paging {
    fn default() -> Self {
        Self { limit: DEFAULT_LIMIT, cursor: None }
    }
}

impl Paging {
    /// Returns the maximum number of items on the page.
    pub fn limit(&self) -> u32 {
        self.limit.clamp(1, MAX_LIMIT)
    }

    /// Returns the raw cursor, for an upstream that issues its own cursors.
    pub fn cursor(&self) -> Option<&str> {
        self.cursor.as_deref().filter(|cursor| !cursor.is_empty())
    }

    /// Returns how many items come before the page.
    pub fn offset(&self) -> Result<u32> {
        match self.cursor.as_deref() {
            None | Some("") => Ok(0),
            Some(cursor) => cursor
                .strip_prefix('c')
                .and_then(|offset| offset.parse().ok())
                .ok_or_else(bad_cursor),
        }
    }

    /// Returns the page to request from an upstream that uses page numbers.
    pub fn numbered(&self) -> Result<PageNumber> {
        let Some(cursor) = self.cursor() else {
            return Ok(PageNumber { number: 1, size: self.limit(), token: None });
        };
        let read = || {
            let mut parts = cursor.strip_prefix('p')?.splitn(3, '.');
            let number =
                parts.next()?.parse().ok().filter(|number| (2..1_000_000).contains(number))?;
            let size = parts.next()?.parse().ok().filter(|size| (1..=MAX_LIMIT).contains(size))?;
            Some(PageNumber { number, size, token: parts.next().map(str::to_owned) })
        };
        read().ok_or_else(bad_cursor)
    }
}

/// Returns a rejection, or an unknown outcome if this call may already have changed something.
fn bad_cursor() -> Error {
    Error::invalid("cursor must be the next_cursor of an earlier page, or left out.")
        .unknown_if_written()
}

/// A position in a list that the upstream serves by page number.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct PageNumber {
    /// The page number, starting at 1.
    pub number: u32,
    /// The size of the first page. A later `limit` is ignored, because the same page number would
    /// select other items under another size.
    pub size: u32,
    /// The token that was given to [`Self::next_cursor`].
    pub token: Option<String>,
}

impl PageNumber {
    /// Returns the next page's cursor. `token` is anything else that the upstream needs to find
    /// that page.
    pub fn next_cursor(&self, token: Option<&str>) -> String {
        let token = token.map(|token| format!(".{token}")).unwrap_or_default();
        format!("p{}.{}{token}", self.number + 1, self.size)
    }
}

/// One page of a list.
#[derive(Debug, Clone, Serialize, JsonSchema)]
#[schemars(description = "")]
#[non_exhaustive]
pub struct Page<T> {
    /// The items of this page.
    pub items: Vec<T>,
    /// How many items there are on all pages, if that is known.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub total: Option<u64>,
    /// Pass it as `cursor` for the next page. The last page has none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub next_cursor: Option<String>,
    /// Set this if the pages together lack items, as when the upstream caps a search. A script's
    /// `all` then fails. It is rare, so it is left out of the schema that agents are shown.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    #[schemars(skip)]
    pub incomplete: bool,
}

impl<T> Page<T> {
    /// Creates a page from an upstream's items and its cursor for the next page.
    pub fn new(items: Vec<T>, next_cursor: Option<String>) -> Self {
        Self { items, total: None, next_cursor, incomplete: false }
    }

    /// Cuts the requested page out of a whole list.
    pub fn of(all: Vec<T>, paging: &Paging) -> Result<Self> {
        let offset = paging.offset()?;
        let total = all.len() as u64;
        let items = all.into_iter().skip(offset as usize).take(paging.limit() as usize).collect();
        Ok(Self::at_offset(offset, items, total))
    }

    pub(crate) fn at_offset(offset: u32, items: Vec<T>, total: u64) -> Self {
        let end = u64::from(offset) + items.len() as u64;
        Self { total: Some(total), ..Self::new(items, (end < total).then(|| format!("c{end}"))) }
    }
}

#[cfg(test)]
mod tests {
    use super::{Page, Paging};

    #[test]
    fn following_cursors_visits_every_item_once() {
        let mut paging = Paging { limit: 3, cursor: None };
        let mut seen = Vec::new();
        loop {
            let page = Page::of((0..7).collect(), &paging).unwrap();
            assert_eq!(page.total, Some(7));
            seen.extend(page.items);
            paging.cursor = page.next_cursor;
            if paging.cursor.is_none() {
                break;
            }
        }
        assert_eq!(seen, [0, 1, 2, 3, 4, 5, 6]);
    }

    #[test]
    fn a_numbered_page_keeps_its_size_when_the_limit_changes() {
        let first = Paging { limit: 3, cursor: None }.numbered().unwrap();
        let cursor = Some(first.next_cursor(Some("a.b")));
        let second = Paging { limit: 50, cursor }.numbered().unwrap();
        assert_eq!((second.number, second.size, second.token.as_deref()), (2, 3, Some("a.b")));
        assert!(Paging { limit: 3, cursor: Some("p2.5000".into()) }.numbered().is_err());
    }

    #[test]
    fn a_made_up_cursor_is_refused() {
        let paging = Paging { limit: 3, cursor: Some("2".into()) };
        assert_eq!(Page::of(vec![1], &paging).unwrap_err().code(), "invalid_arguments");
    }
}
