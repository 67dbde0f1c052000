//! Replaces references with values. A write gets none that was picked from among a search's matches,
//! however many reads lie between: their order says nothing of which one the user meant.

use serde_json::Value;

use super::state::{Run, Step};
use crate::boundary::Output;
use crate::reference::Reference;
use crate::{Problem, pointer};

pub(super) const AMBIGUOUS: &str = "ambiguous_reference";
const MAX_CANDIDATES: usize = 10;
/// How much of a candidate is shown.
const FIELDS: usize = 4;
const FIELD_LENGTH: usize = 60;

/// A search with several matches, of which a reference picks one.
struct Ambiguity<'a> {
    search: &'a Step,
    /// Where its matches are.
    path: String,
    items: &'a [Value],
    total: Option<u64>,
}

impl Step {
    fn ambiguity(&self, path: &str) -> Option<Ambiguity<'_>> {
        let (proposal, _) = self.assessed.as_ref().filter(|(proposal, _)| proposal.looks_up)?;
        let result = &self.output.as_ref()?.result;
        let mut parents = path.match_indices('/').map(|(end, _)| &path[..end]);
        let (path, items) = parents.find_map(|it| Some((it, result.pointer(it)?.as_array()?)))?;
        // A page of one is not one match.
        let total = result["total"].as_u64();
        let is_set = |cursor: &Value| !cursor.is_null() && cursor != "";
        let is_paged =
            is_set(&result["next_cursor"]) || is_set(&proposal.args.as_value()["cursor"]);
        (items.len() > 1 || total.map_or(is_paged, |total| total > 1)).then(|| Ambiguity {
            search: self,
            path: path.to_owned(),
            items,
            total,
        })
    }
}

impl Run {
    /// The current step's arguments, with references replaced by what they stand for.
    pub fn resolved_args(&self, is_write: bool) -> Result<Value, Problem> {
        let step = self.current();
        if is_write && let Some(Ambiguity { search, total, .. }) = self.ambiguity() {
            let count = total.map_or("several".into(), |total| total.to_string());
            let message = format!(
                "This write depends on one match of the search in step {}, which has {count} \
                 matches. Find out which one is meant, and give its id or a narrower search.",
                search.number
            );
            return Err(Problem::new(AMBIGUOUS, message));
        }
        Reference::replace_all(&step.planned.args, step.number, &mut |reference| match self
            .step(reference.from_step)
            .and_then(|source| source.output.as_ref())
        {
            Some(Output { result, truncated: false, .. }) => reference.follow(result),
            _ => {
                let from = reference.from_step;
                let message = format!("Step {from} has no complete result to take a value from.");
                Err(Problem::new("bad_reference", message))
            }
        })
    }

    fn ambiguity(&self) -> Option<Ambiguity<'_>> {
        let mut feeding = vec![self.current().number];
        for step in self.steps().iter().rev() {
            if !feeding.contains(&step.number) {
                continue;
            }
            for reference in step.references() {
                let source = self.step(reference.from_step)?;
                if let Some(ambiguity) = source.ambiguity(&reference.path) {
                    return Some(ambiguity);
                }
                if !feeding.contains(&source.number) {
                    feeding.push(source.number);
                }
            }
        }
        None
    }

    /// What the current step could have meant, less outsiders' text. It is no part of the stored
    /// error, because its reader may have lost the search's scopes.
    pub(super) fn candidates(&self, may_read: impl Fn(&[String]) -> bool) -> Option<String> {
        let Ambiguity { search, path, items, .. } =
            self.ambiguity().filter(|it| may_read(&it.search.planned.scopes))?;
        let untrusted = self.untrusted_patterns().swap_remove(search.number - 1);
        let is_shown = |place: String, value: &Value| {
            let is_short = value.as_str().is_some_and(|text| text.len() <= FIELD_LENGTH);
            (is_short || value.is_number())
                && !untrusted.iter().any(|pattern| pointer::overlaps(pattern, &place))
        };
        let sketch = |(index, item): (usize, &Value)| {
            let Some(fields) = item.as_object() else {
                return is_shown(format!("{path}/{index}"), item).then(|| item.clone());
            };
            let shown =
                fields.iter().filter(|(name, it)| is_shown(format!("{path}/{index}/{name}"), it));
            let sketch: Value = shown.take(FIELDS).map(|(name, it)| (name, it.clone())).collect();
            sketch.as_object().is_some_and(|it| !it.is_empty()).then_some(sketch)
        };
        let sketches: Vec<_> =
            items.iter().enumerate().take(MAX_CANDIDATES).filter_map(sketch).collect();
        (!sketches.is_empty()).then(|| format!(" Candidates: {}", Value::from(sketches)))
    }
}
