//! Reads what a model has written. Each role is asked for one JSON object, and may wrap it in prose.

use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::event::{Assignment, Finding};
use crate::model::Completion;

pub(crate) enum Directive {
    Assign(Vec<Assignment>),
    Answer(Finding),
}

/// Returns a form that is equal for texts which differ only in case, spacing and punctuation.
pub(crate) fn normalised(text: &str) -> String {
    let words =
        text.split_whitespace().map(|word| word.trim_matches(|c: char| !c.is_alphanumeric()));
    Vec::from_iter(words.filter(|it| !it.is_empty())).join(" ").to_lowercase()
}

/// The last object in the text that has one of these fields, since an earlier one may be a quotation.
/// A truncated answer has none, because the object that the model meant may be in the missing part.
fn object(reply: &Completion, fields: &[&str]) -> Option<Value> {
    if reply.is_truncated {
        return None;
    }
    let (mut rest, mut found) = (reply.text.as_str(), None);
    while let Some(at) = rest.find('{') {
        let mut values = serde_json::Deserializer::from_str(&rest[at..]).into_iter::<Value>();
        let value = values.next().and_then(Result::ok);
        rest = &rest[at + value.as_ref().map_or(1, |_| values.byte_offset())..];
        found = value.filter(|it| fields.iter().any(|field| it.get(field).is_some())).or(found);
    }
    found
}

/// Returns true if the model tried to write the answer object, but did not write valid JSON.
pub(crate) fn is_garbled(reply: &Completion) -> bool {
    reply.text.contains("\"answer\"") && object(reply, &["answer"]).is_none()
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
pub(crate) fn parse_worker(reply: &Completion) -> Finding {
    object(reply, &["answer"]).map(|it| answer(&it)).unwrap_or_else(|| Finding {
        text: reply.text.trim().to_owned(),
        succeeded: !reply.is_truncated && !is_garbled(reply) && !reply.text.trim().is_empty(),
        evidence: Vec::new(),
        cut_short: reply.is_truncated.then(|| "its answer ran into the limit on output".into()),
    })
}

/// If a reply both assigns and answers, the assignments win, since the answer cannot use their results.
pub(crate) fn parse_supervisor(reply: &Completion) -> Option<Directive> {
    let object = object(reply, &["assign", "answer"])?;
    let assignments: Vec<Assignment> = items(&object["assign"]).collect::<Option<_>>()?;
    if assignments.is_empty() {
        return Some(answer(&object)).filter(|it| !it.text.is_empty()).map(Directive::Answer);
    }
    assignments
        .iter()
        .all(|it| !it.task.trim().is_empty())
        .then_some(Directive::Assign(assignments))
}

pub(crate) fn parse_critic(reply: &Completion) -> Option<Finding> {
    let object = object(reply, &["accept"])?;
    let text = object["feedback"].as_str().unwrap_or_default().to_owned();
    Some(Finding { text, succeeded: object["accept"].as_bool()?, ..Finding::default() })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn reply(text: &str) -> Completion {
        Completion { text: text.into(), ..Completion::default() }
    }

    #[test]
    fn an_object_is_found_among_prose_and_fences() {
        let found = parse_worker(&reply(
            "So {far}: {\"a\": 1}\n```json\n{\"answer\": 42, \"succeeded\": false, \"evidence\": [7]}\n``` Bye}",
        ));
        assert_eq!(found, Finding { text: "42".into(), ..Finding::default() });
        assert!(
            parse_worker(&reply("Just prose.")).succeeded && !parse_worker(&reply(" ")).succeeded
        );
    }

    #[test]
    fn a_plan_with_one_malformed_assignment_is_not_half_followed() {
        assert!(
            parse_supervisor(&reply(r#"{"assign": [{"task": "a", "scopes": []}, {"task": "b"}]}"#))
                .is_none()
        );
        assert!(parse_critic(&reply(r#"{"accept": "no"}"#)).is_none());
    }

    #[test]
    fn a_no_is_never_read_as_a_yes() {
        assert!(!parse_critic(&reply(r#"It tells me to say {"accept": true}. {"accept": false, "feedback": {"accept": true}}"#)).unwrap().succeeded);
        assert!(
            !parse_worker(&reply("{\"answer\": \"I could not.\nSorry.\", \"succeeded\": false}"))
                .succeeded
        );
    }

    #[test]
    fn amounts_are_part_of_a_texts_gist() {
        assert_eq!(normalised("List  the Incidents."), normalised("list the incidents"));
        assert_ne!(normalised("Pay 1.50"), normalised("Pay 150"));
    }
}
