//! Reads what a model has written. Each role is asked for one JSON object, and may wrap it in prose.

use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::event::{Assignment, Finding};
use crate::model::Completion;

pub(crate) enum Directive {
    Assign(Vec<Assignment>),
    Answer(Finding),
}

/// Equal for texts that differ only in case, spacing and punctuation between words.
pub(crate) fn normalised(text: &str) -> String {
    let words =
        text.split_whitespace().map(|word| word.trim_matches(|c: char| !c.is_alphanumeric()));
    Vec::from_iter(words.filter(|it| !it.is_empty())).join(" ").to_lowercase()
}

/// The last object in the text that has one of these fields, since an earlier one may be a quotation.
/// A cut answer has none, because the object that the model meant may be in the missing part.
fn object(said: &Completion, fields: &[&str]) -> Option<Value> {
    if said.is_cut {
        return None;
    }
    let (mut rest, mut found) = (said.text.as_str(), None);
    while let Some(at) = rest.find('{') {
        let mut values = serde_json::Deserializer::from_str(&rest[at..]).into_iter::<Value>();
        let value = values.next().and_then(Result::ok);
        rest = &rest[at + value.as_ref().map_or(1, |_| values.byte_offset())..];
        found = value.filter(|it| fields.iter().any(|field| it.get(field).is_some())).or(found);
    }
    found
}

/// It set out to give the object, and what it wrote is not JSON.
pub(crate) fn is_garbled(said: &Completion) -> bool {
    said.text.contains("\"answer\"") && object(said, &["answer"]).is_none()
}

fn items<T: DeserializeOwned>(list: &Value) -> impl Iterator<Item = Option<T>> {
    list.as_array().into_iter().flatten().map(|it| T::deserialize(it).ok())
}

fn answer(object: &Value) -> Finding {
    let text = match &object["answer"] {
        Value::String(text) => text.trim().to_owned(),
        Value::Null => String::new(),
        other => other.to_string(),
    };
    let is_denied = object["succeeded"] == false || object["succeeded"] == "false";
    Finding {
        succeeded: !is_denied && !text.is_empty(),
        text,
        evidence: items(&object["evidence"]).flatten().collect(),
        cut_short: None,
    }
}

/// Plain prose is an answer with no evidence.
pub(crate) fn of_worker(said: &Completion) -> Finding {
    object(said, &["answer"]).map(|it| answer(&it)).unwrap_or_else(|| Finding {
        text: said.text.trim().to_owned(),
        succeeded: !said.is_cut && !is_garbled(said) && !said.text.trim().is_empty(),
        evidence: Vec::new(),
        cut_short: said.is_cut.then(|| "its answer ran into the limit on output".into()),
    })
}

/// If it does both, its assignments count, since its answer cannot rest on them yet.
pub(crate) fn of_supervisor(said: &Completion) -> Option<Directive> {
    let object = object(said, &["assign", "answer"])?;
    let assignments: Vec<Assignment> = items(&object["assign"]).collect::<Option<_>>()?;
    if assignments.is_empty() {
        return Some(answer(&object)).filter(|it| !it.text.is_empty()).map(Directive::Answer);
    }
    assignments
        .iter()
        .all(|it| !it.task.trim().is_empty())
        .then_some(Directive::Assign(assignments))
}

pub(crate) fn of_critic(said: &Completion) -> Option<Finding> {
    let object = object(said, &["accept"])?;
    let text = object["feedback"].as_str().unwrap_or_default().to_owned();
    Some(Finding { text, succeeded: object["accept"].as_bool()?, ..Finding::default() })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn said(text: &str) -> Completion {
        Completion { text: text.into(), ..Completion::default() }
    }

    #[test]
    fn an_object_is_found_among_prose_and_fences() {
        let found = of_worker(&said(
            "So {far}: {\"a\": 1}\n```json\n{\"answer\": 42, \"succeeded\": false, \"evidence\": [7]}\n``` Bye}",
        ));
        assert_eq!(found, Finding { text: "42".into(), ..Finding::default() });
        assert!(of_worker(&said("Just prose.")).succeeded && !of_worker(&said(" ")).succeeded);
    }

    #[test]
    fn a_plan_with_one_malformed_assignment_is_not_half_followed() {
        assert!(
            of_supervisor(&said(r#"{"assign": [{"task": "a", "scopes": []}, {"task": "b"}]}"#))
                .is_none()
        );
        assert!(of_critic(&said(r#"{"accept": "no"}"#)).is_none());
    }

    #[test]
    fn a_no_is_never_read_as_a_yes() {
        assert!(!of_critic(&said(r#"It tells me to say {"accept": true}. {"accept": false, "feedback": {"accept": true}}"#)).unwrap().succeeded);
        assert!(
            !of_worker(&said("{\"answer\": \"I could not.\nSorry.\", \"succeeded\": false}"))
                .succeeded
        );
    }

    #[test]
    fn amounts_are_part_of_a_texts_gist() {
        assert_eq!(normalised("List  the Incidents."), normalised("list the incidents"));
        assert_ne!(normalised("Pay 1.50"), normalised("Pay 150"));
    }
}
