//! Verifies a model's citations. One is kept only if the tool result that it cites contains its quote.

use serde_json::Value;

use crate::Record;
use crate::event::Citation;
use crate::scripts::SCRIPT_STEP;

/// A shorter quote is found in almost any result.
const MIN_QUOTE: usize = 3;

fn collapse_spaces(text: &str) -> String {
    Vec::from_iter(text.split_whitespace()).join(" ")
}

/// Returns true if `text` contains `quote`, and the match does not begin or end inside a word or number.
fn contains_quote(text: &str, quote: &str) -> bool {
    let (text, is_word) = (collapse_spaces(text), char::is_alphanumeric);
    text.match_indices(quote).any(|(at, _)| {
        let begins_within = text[..at].ends_with(is_word) && quote.starts_with(is_word);
        let ends_within = text[at + quote.len()..].starts_with(is_word) && quote.ends_with(is_word);
        !begins_within && !ends_within
    })
}

/// The ids of the items around each value that holds the quote, outermost first.
fn item_paths<'a>(value: &'a Value, quote: &str, around: &[&'a str]) -> Vec<Vec<&'a str>> {
    let around = [around, value["id"].as_str().as_slice()].concat();
    let is_here = match value {
        Value::Array(items) => {
            return items.iter().flat_map(|it| item_paths(it, quote, &around)).collect();
        }
        Value::Object(fields) => {
            return fields.values().flat_map(|it| item_paths(it, quote, &around)).collect();
        }
        Value::String(text) => contains_quote(text, quote),
        other => other.to_string().as_str() == quote,
    };
    Vec::from_iter(is_here.then_some(around))
}

impl Citation {
    /// Returns this citation with its `item` filled in, or `None` if `result` does not contain the quote.
    fn within(&self, result: &Value) -> Option<Self> {
        let quote = Some(collapse_spaces(&self.quote))
            .filter(|it| it.chars().count() >= MIN_QUOTE || it.parse::<i64>().is_ok())?;
        let mut places = item_paths(result, &quote, &[]).into_iter();
        let around =
            places.find(|ids| self.item.as_deref().is_none_or(|item| ids.contains(&item)))?;
        Some(Self {
            item: self.item.clone().or(around.last().map(|it| (*it).to_owned())),
            ..self.clone()
        })
    }
}

/// Returns the citation as it holds for one reported step of its run, if it does.
fn supported_by(record: &Record, citation: &Citation, step: &Value) -> Option<Citation> {
    if step["step"] != SCRIPT_STEP {
        // A step with a count stands for several writes, and Purser wrote its result.
        let is_cited = step["step"] == citation.step && step.get("count").is_none();
        return citation.within(step.get("result").filter(|_| is_cited)?);
    }
    // A script can return whatever its author wrote in it, and that is no evidence.
    let calls = record.threads.iter().flat_map(|thread| thread.calls());
    let mut sources = calls
        .filter(|(_, reply)| reply["run_id"] == citation.run_id.as_str())
        .filter_map(|(call, _)| call.arguments["script"].as_str());
    let quote = collapse_spaces(&citation.quote);
    // A citation that names no step has step 1.
    if citation.step > 1 || sources.any(|source| contains_quote(source, &quote)) {
        return None;
    }
    Citation { step: SCRIPT_STEP, ..citation.clone() }.within(step.get("result")?)
}

/// Splits citations into those that the run's tool results support, and those that they do not.
pub(crate) fn verify_citations(
    record: &Record,
    citations: &[Citation],
) -> (Vec<Citation>, Vec<Citation>) {
    let (mut kept, mut dropped) = (Vec::new(), Vec::new());
    for citation in citations {
        let steps = record.threads.iter().flat_map(|thread| thread.steps_seen());
        let mut cited = steps.filter(|(run, _)| *run == citation.run_id);
        match cited.find_map(|(_, step)| supported_by(record, citation, step)) {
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
            let citation = Citation {
                run_id: String::new(),
                step: 1,
                item: item.map(Into::into),
                quote: quote.into(),
            };
            citation.within(&result).map(|it| it.item.unwrap())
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
