//! Verifies citations: one is kept only if the step result that it names contains its quote.

use serde_json::Value;

use crate::Record;
use crate::event::Citation;

/// A shorter quote is found in almost any result.
const MIN_QUOTE_CHARS: usize = 3;

fn collapse_spaces(text: &str) -> String {
    Vec::from_iter(text.split_whitespace()).join(" ")
}

/// Whether `text` contains `quote`, without starting or ending inside a word or a number.
fn has_quote(text: &str, quote: &str) -> bool {
    let text = collapse_spaces(text);
    let is_word = char::is_alphanumeric;
    text.match_indices(quote).any(|(at, _)| {
        let begins_within = text[..at].ends_with(is_word) && quote.starts_with(is_word);
        let ends_within = text[at + quote.len()..].starts_with(is_word) && quote.ends_with(is_word);
        !begins_within && !ends_within
    })
}

/// For each value that contains the quote, returns the ids of its enclosing items, outermost first.
fn matches<'a>(value: &'a Value, quote: &str, ids: &[&'a str]) -> Vec<Vec<&'a str>> {
    let ids = [ids, value["id"].as_str().as_slice()].concat();
    let is_here = match value {
        Value::Array(items) => {
            return items.iter().flat_map(|item| matches(item, quote, &ids)).collect();
        }
        Value::Object(fields) => {
            return fields.values().flat_map(|field| matches(field, quote, &ids)).collect();
        }
        Value::String(text) => has_quote(text, quote),
        other => other.to_string().as_str() == quote,
    };
    Vec::from_iter(is_here.then_some(ids))
}

impl Citation {
    /// Returns this citation with its item filled in, or `None` if `result` lacks the quote there.
    fn verify(&self, result: &Value) -> Option<Self> {
        let quote = Some(collapse_spaces(&self.quote)).filter(|quote| {
            quote.chars().count() >= MIN_QUOTE_CHARS || quote.parse::<i64>().is_ok()
        })?;
        let mut matches = matches(result, &quote, &[]).into_iter();
        let ids =
            matches.find(|ids| self.item.as_deref().is_none_or(|item| ids.contains(&item)))?;
        let item = self.item.clone().or(ids.last().map(|id| (*id).to_owned()));
        Some(Self { item, ..self.clone() })
    }
}

/// Splits citations into those that the run's tool results confirm, and those that they do not.
pub(crate) fn verify_citations(
    record: &Record,
    citations: &[Citation],
) -> (Vec<Citation>, Vec<Citation>) {
    let mut kept = Vec::new();
    let mut dropped = Vec::new();
    for citation in citations {
        let steps = record.threads.iter().flat_map(|thread| thread.steps_seen());
        let mut cited =
            steps.filter(|(run, step)| *run == citation.run_id && step["step"] == citation.step);
        match cited.find_map(|(_, step)| citation.verify(step.get("result")?)) {
            Some(found) if kept.contains(&found) => {}
            Some(found) => kept.push(found),
            None => dropped.push(citation.clone()),
        }
    }
    (kept, dropped)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_quote_counts_only_for_the_item_that_holds_it_whole() {
        let result = json!({"items": [{"id": "a", "notes": ["not\nthis one"], "n": 1500}, {"id": "b", "notes": ["POOL_FULL seen"]}]});
        let item_of = |item: Option<&str>, quote: &str| {
            let item = item.map(Into::into);
            let citation = Citation { run_id: String::new(), step: 1, item, quote: quote.into() };
            citation.verify(&result).map(|found| found.item.unwrap())
        };
        assert_eq!(item_of(None, "POOL_FULL").as_deref(), Some("b"));
        assert_eq!(
            [item_of(Some("a"), "not this"), item_of(None, "1500")],
            [Some("a".into()), Some("a".into())]
        );
        for (item, quote) in [
            (Some("a"), "POOL_FULL"),
            (None, "150"),
            (None, "his one"),
            (None, "notes"),
            (None, ""),
            (None, "a"),
        ] {
            assert_eq!(item_of(item, quote), None, "{quote}");
        }
    }
}
