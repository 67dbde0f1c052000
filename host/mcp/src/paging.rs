//! Splits a large result into pages. Each page is valid JSON in the result's own shape, and
//! together they hold every part of the result exactly once.
//!
//! A value is treated as a sequence of parts: a list's items, a string's bytes, or an object's
//! fields from the smallest up. A position in it is an index at each level, and does not depend on
//! the page size.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use purser_core::Problem;
use purser_core::result::{escaped_length, size};
use purser_core::run::Report;
use serde::Serialize;
use serde_json::Value;

/// The part of each step's result that its page omits, by the step's index. A result that is whole has no entry.
pub(crate) type Omissions = BTreeMap<usize, More>;

/// Cuts a report's results to about `budget` bytes in all. Small ones stay whole, and the rest share
/// what is left.
pub(crate) fn fit(report: &mut Report, budget: usize) -> Omissions {
    let results = report.steps.iter_mut().enumerate().filter_map(|(index, step)| {
        step.result.as_mut().map(|result| (size(result), index, result))
    });
    let mut results = Vec::from_iter(results);
    results.sort_by_key(|(size, ..)| std::cmp::Reverse(*size));
    let mut room = budget;
    let mut omissions = Omissions::new();
    while let Some((size, index, result)) = results.pop() {
        let share = room / (results.len() + 1);
        // Every result has a first page, so this cursor is never refused.
        if size > share
            && let Ok((page, more)) =
                Cursor::start_of(index + 1).share_of_page(result, share, budget)
        {
            *result = page;
            omissions.extend(more.map(|more| (index, more)));
        }
        room -= size.min(share);
    }
    omissions
}

/// Reduces a report to the page that begins at `cursor`, and removes the other steps' results.
pub(crate) fn select_page(
    report: &mut Report,
    cursor: &Cursor,
    budget: usize,
) -> Result<Omissions, Problem> {
    let count = report.steps.len();
    let Some(index) = report.steps.iter().position(|step| step.step == cursor.step) else {
        let message = format!("There is no step {}. This run has steps 1 to {count}.", cursor.step);
        return Err(Problem::new("invalid_request", message));
    };
    for other in report.steps.iter_mut().filter(|step| step.step != cursor.step) {
        if other.result.take().is_some() {
            other.untrusted.clear();
        }
    }
    report.warning.take_if(|_| report.steps.iter().all(|step| step.untrusted.is_empty()));
    let Some(result) = &mut report.steps[index].result else { return Ok(Omissions::new()) };
    let (page, more) = cursor.page(result, budget)?;
    *result = page;
    Ok(more.map(|more| (index, more)).into_iter().collect())
}

/// Where a step's next page begins.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Cursor {
    pub(crate) step: usize,
    position: Vec<usize>,
}

/// The part of a result that a page omits.
#[derive(Debug, Clone, Serialize)]
pub(crate) struct More {
    cursor: String,
    /// The omitted remainder at each level of nesting, outermost first.
    left: Vec<Remainder>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
struct Remainder {
    /// A JSON pointer into the whole result.
    path: String,
    #[serde(flatten)]
    amount: Amount,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
enum Amount {
    Items(usize),
    Fields(usize),
    Characters(usize),
}

fn bad_cursor() -> Problem {
    Problem::new(
        "invalid_request",
        "cursor must be the more.cursor of this step, from the last reply. A cursor inside a \
         result is an argument of its capability.",
    )
}

impl Cursor {
    pub(crate) fn start_of(step: usize) -> Self {
        Self { step, position: Vec::new() }
    }

    /// The page of about `budget` bytes that begins at this cursor. It is never empty, and splits
    /// an item of a list only if that would not fit a page of its own.
    pub(crate) fn page(
        &self,
        result: &Value,
        budget: usize,
    ) -> Result<(Value, Option<More>), Problem> {
        self.share_of_page(result, budget, budget)
    }

    /// Like [`Self::page`], but uses only `share` of the `budget`, so the page may be empty.
    fn share_of_page(
        &self,
        result: &Value,
        share: usize,
        budget: usize,
    ) -> Result<(Value, Option<More>), Problem> {
        let mut page = PageBuilder {
            budget,
            share,
            room: share,
            must_take: share == budget,
            end: Vec::new(),
            left: Vec::new(),
        };
        let part = page.take(result, &self.position, "").ok_or_else(bad_cursor)?;
        let PageBuilder { end: mut position, mut left, .. } = page;
        position.reverse();
        left.reverse();
        let more = (!position.is_empty())
            .then(|| More { cursor: Self { step: self.step, position }.to_string(), left });
        Ok((part, more))
    }
}

impl fmt::Display for Cursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "s{}", self.step)?;
        self.position.iter().try_for_each(|index| write!(f, ".{index}"))
    }
}

impl FromStr for Cursor {
    type Err = Problem;

    fn from_str(text: &str) -> Result<Self, Problem> {
        let numbers = text.strip_prefix('s').ok_or_else(bad_cursor)?.split('.').map(str::parse);
        let mut position: Vec<usize> =
            numbers.collect::<Result<_, _>>().map_err(|_| bad_cursor())?;
        Ok(Self { step: position.remove(0), position })
    }
}

/// Copies parts of a result until the page is full.
struct PageBuilder {
    /// The size of a whole page.
    budget: usize,
    /// The part of the budget that this result may use.
    share: usize,
    /// The bytes of the share that are still free.
    room: usize,
    /// The page has nothing yet and must take something, or paging would make no progress.
    must_take: bool,
    /// The position at which the page stopped, and what remains there, both innermost first.
    end: Vec<usize>,
    left: Vec<Remainder>,
}

impl PageBuilder {
    /// Takes as much of `value` as fits, from the position `from`. Returns `None` if that is
    /// invalid.
    fn take(&mut self, value: &Value, from: &[usize], path: &str) -> Option<Value> {
        match value {
            Value::String(text) if from.len() <= 1 => {
                self.text(text, from.first().copied().unwrap_or(0), path)
            }
            Value::Array(items) if !items.is_empty() => {
                let parts: Vec<_> = items.iter().map(|item| (None, item)).collect();
                Some(self.parts(&parts, from, path)?.into_iter().map(|(_, item)| item).collect())
            }
            Value::Object(fields) if !fields.is_empty() => {
                let mut parts: Vec<_> =
                    fields.iter().map(|(name, field)| (Some(name.as_str()), field)).collect();
                parts.sort_by_cached_key(|(_, field)| size(field));
                let mut taken: BTreeMap<_, _> =
                    self.parts(&parts, from, path)?.into_iter().collect();
                let in_order = fields.keys().map(String::as_str);
                Some(in_order.filter_map(|name| Some((name, taken.remove(&Some(name))?))).collect())
            }
            _ => from.is_empty().then(|| {
                self.must_take = false;
                value.clone()
            }),
        }
    }

    fn text(&mut self, text: &str, start: usize, path: &str) -> Option<Value> {
        let rest = text.get(start..)?;
        let mut end = 0;
        for c in rest.chars() {
            if escaped_length(c) > self.room && end > 0 {
                self.stop(start + end, path, Amount::Characters(rest[end..].chars().count()));
                break;
            }
            self.room = self.room.saturating_sub(escaped_length(c));
            end += c.len_utf8();
        }
        self.must_take = false;
        Some(rest[..end].into())
    }

    fn parts<'a>(
        &mut self,
        parts: &[(Option<&'a str>, &Value)],
        from: &[usize],
        path: &str,
    ) -> Option<Vec<(Option<&'a str>, Value)>> {
        let (start, inner) = from.split_first().map_or((0, from), |(start, inner)| (*start, inner));
        let amount = if parts.get(start)?.0.is_some() { Amount::Fields } else { Amount::Items };
        let mut taken = Vec::new();
        for (index, &(name, part)) in parts.iter().enumerate().skip(start) {
            let inner = if index == start { inner } else { &[] };
            let framing = 1 + name.map_or(0, |name| name.len() + 3);
            let cost = framing + size(part);
            if inner.is_empty() && cost <= self.room {
                (self.room, self.must_take) = (self.room - cost, false);
                taken.push((name, part.clone()));
                continue;
            }
            let is_large = match name {
                Some(_) => cost > self.share / 2 && self.room > 0,
                None => cost > self.budget && index == start,
            };
            if !(is_large || self.must_take || !inner.is_empty()) {
                self.stop(index, path, amount(parts.len() - index));
                break;
            }
            let key =
                name.map_or(index.to_string(), |name| name.replace('~', "~0").replace('/', "~1"));
            self.room = self.room.saturating_sub(framing + 2);
            taken.push((name, self.take(part, inner, &format!("{path}/{key}"))?));
            if !self.end.is_empty() {
                self.stop(index, path, amount(parts.len() - index - 1));
                break;
            }
        }
        Some(taken)
    }

    fn stop(&mut self, index: usize, path: &str, amount: Amount) {
        self.end.push(index);
        if !matches!(amount, Amount::Items(0) | Amount::Fields(0)) {
            self.left.push(Remainder { path: path.to_owned(), amount });
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::{Just, Strategy, any, prop, prop_oneof, proptest};
    use proptest::test_runner::{Config, RngSeed};
    use serde_json::json;

    use super::*;

    fn pages(result: &Value, budget: usize) -> Vec<(Value, Option<More>)> {
        let first = Cursor::start_of(1).page(result, budget).unwrap();
        let next = |(_, more): &(Value, Option<More>)| {
            let cursor: Cursor = more.as_ref()?.cursor.parse().unwrap();
            Some(cursor.page(result, budget).unwrap())
        };
        std::iter::successors(Some(first), next).collect()
    }

    #[test]
    fn the_first_page_has_the_small_fields_and_whole_items() {
        let comments: Vec<_> = (100..500).map(|id| json!({"id": id, "text": "Thé"})).collect();
        let pages = pages(&json!({"comments": comments, "id": "a"}), 1_000);
        let (first, more) = &pages[0];
        assert_eq!(*first, json!({"id": "a", "comments": comments[..39]}));
        assert_eq!(
            json!(more),
            json!({"cursor": "s1.1.39", "left": [{"path": "/comments", "items": 361}]})
        );
        let all = pages.iter().flat_map(|(page, _)| page["comments"].as_array().unwrap());
        assert!(all.eq(&comments));
    }

    #[test]
    fn an_item_larger_than_a_page_is_cut_inside() {
        let (first, more) = pages(&json!([{"text": "é".repeat(100)}, 1]), 101).remove(0);
        assert_eq!(first, json!([{"text": "é".repeat(44)}]));
        let left = json!([{"path": "", "items": 1}, {"path": "/0/text", "characters": 56}]);
        assert_eq!(json!(more.unwrap().left), left);
    }

    #[test]
    fn a_share_too_small_for_an_item_leaves_it_for_the_next_page() {
        let result = json!({"items": [{"id": 1, "text": "é".repeat(50)}], "total": 1});
        let (first, more) = Cursor::start_of(1).share_of_page(&result, 50, 1_000).unwrap();
        assert_eq!(first, json!({"total": 1, "items": []}));
        let (second, more) =
            more.unwrap().cursor.parse::<Cursor>().unwrap().page(&result, 1_000).unwrap();
        assert!(second["items"] == result["items"] && more.is_none());
    }

    #[test]
    fn a_made_up_cursor_is_refused() {
        let result = json!({"a": 1, "b": ["é"]});
        for cursor in ["c20", "s", "s1.", "s1.2", "s1.0.0", "s1.1.1", "s1.1.0.1", "s1.1.0.0.0"] {
            let page = cursor.parse::<Cursor>().and_then(|cursor| cursor.page(&result, 99));
            assert!(page.is_err(), "{cursor}");
        }
    }

    /// Every character and other leaf value, each with the names of the fields above it.
    fn leaves(value: &Value, path: &str) -> Vec<String> {
        match value {
            Value::String(text) => text.chars().map(|c| format!("{path} {c}")).collect(),
            Value::Array(items) => items.iter().flat_map(|item| leaves(item, path)).collect(),
            Value::Object(fields) => fields
                .iter()
                .flat_map(|(name, field)| leaves(field, &format!("{path}/{name}")))
                .collect(),
            other => vec![format!("{path} {other}")],
        }
    }

    fn any_result() -> impl Strategy<Value = Value> {
        let text = "[aé\"\n\u{1}😀]{0,40}".prop_map(Value::from);
        let leaf = prop_oneof![Just(Value::Null), any::<i32>().prop_map(Value::from), text];
        leaf.prop_recursive(4, 60, 6, |inner| {
            prop_oneof![
                prop::collection::vec(inner.clone(), 0..8).prop_map(Value::from),
                prop::collection::vec(("[a-f]", inner), 0..5).prop_map(Value::from_iter),
            ]
        })
    }

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

        #[test]
        fn the_pages_hold_everything_once(result in any_result(), budget in 0..300_usize) {
            let pages = pages(&result, budget);
            assert!(pages.iter().all(|(page, _)| size(page) <= budget + 50));
            let mut paged: Vec<_> = pages.iter().flat_map(|(page, _)| leaves(page, "")).collect();
            let mut whole = leaves(&result, "");
            paged.sort();
            whole.sort();
            assert_eq!(paged, whole);

            let mut joined = Value::Null;
            let mut depth = 0;
            for (page, more) in pages {
                crate::rejoin::join(&mut joined, page, depth);
                depth = more.map_or(0, |more| more.cursor.matches('.').count());
            }
            assert_eq!(joined, result);
        }
    }
}
