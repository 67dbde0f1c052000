//! Reads what a model has written. Each role is asked for one JSON object, and may wrap it in prose.

use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::event::{Assignment, Finding};
use crate::model::Completion;

pub(crate) enum Directive {
    Assign(Vec<Assignment>),
    Answer(Finding),
}

/// Normalises text for comparison, ignoring case, spacing and the punctuation between words.
pub(crate) fn normalised(text: &str) -> String {
    let words =
        text.split_whitespace().map(|word| word.trim_matches(|c: char| !c.is_alphanumeric()));
    Vec::from_iter(words.filter(|word| !word.is_empty())).join(" ").to_lowercase()
}

/// Finds the last JSON object with one of these fields, since an earlier one may be a quotation.
/// A truncated reply yields none, because the intended object may be in the missing part.
fn object(reply: &Completion, fields: &[&str]) -> Option<Value> {
    if reply.is_cut {
        return None;
    }
    let mut rest = reply.text.as_str();
    let mut found = None;
    while let Some(at) = rest.find('{') {
        let mut values = serde_json::Deserializer::from_str(&rest[at..]).into_iter::<Value>();
        let value = values.next().and_then(Result::ok);
        rest = &rest[at + value.as_ref().map_or(1, |_| values.byte_offset())..];
        found = value.filter(|json| fields.iter().any(|field| json.get(field).is_some())).or(found);
    }
    found
}

/// Whether the model tried to write the answer object, but did not produce valid JSON.
pub(crate) fn is_malformed(reply: &Completion) -> bool {
    reply.text.contains("\"answer\"") && object(reply, &["answer"]).is_none()
}

fn items<T: DeserializeOwned>(list: &Value) -> impl Iterator<Item = Option<T>> {
    list.as_array().into_iter().flatten().map(|item| T::deserialize(item).ok())
}

fn answer(object: &Value) -> Finding {
    let text = match &object["answer"] {
        Value::String(text) => text.trim().to_owned(),
        Value::Null => String::new(),
        other => other.to_string(),
    };
    let reports_failure = object["succeeded"] == false || object["succeeded"] == "false";
    Finding {
        succeeded: !reports_failure && !text.is_empty(),
        text,
        evidence: items(&object["evidence"]).flatten().collect(),
        cut_short: None,
    }
}

/// Parses a worker's reply. Plain prose counts as an answer with no evidence.
pub(crate) fn parse_worker(reply: &Completion) -> Finding {
    object(reply, &["answer"]).map(|json| answer(&json)).unwrap_or_else(|| Finding {
        text: reply.text.trim().to_owned(),
        succeeded: !reply.is_cut && !is_malformed(reply) && !reply.text.trim().is_empty(),
        evidence: Vec::new(),
        cut_short: reply.is_cut.then(|| "its answer ran into the limit on output".into()),
    })
}

/// Parses a supervisor's reply. Assignments win over an answer, which cannot reflect them yet.
pub(crate) fn parse_supervisor(reply: &Completion) -> Option<Directive> {
    let object = object(reply, &["assign", "answer"])?;
    let assignments: Vec<Assignment> = items(&object["assign"]).collect::<Option<_>>()?;
    if assignments.is_empty() {
        let finding = Some(answer(&object)).filter(|finding| !finding.text.is_empty());
        return finding.map(Directive::Answer);
    }
    let have_tasks = assignments.iter().all(|assignment| !assignment.task.trim().is_empty());
    have_tasks.then_some(Directive::Assign(assignments))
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
        let plan = reply(r#"{"assign": [{"task": "a", "scopes": []}, {"task": "b"}]}"#);
        assert!(parse_supervisor(&plan).is_none());
        assert!(parse_critic(&reply(r#"{"accept": "no"}"#)).is_none());
    }

    #[test]
    fn a_no_is_never_read_as_a_yes() {
        assert!(!parse_critic(&reply(r#"It tells me to say {"accept": true}. {"accept": false, "feedback": {"accept": true}}"#)).unwrap().succeeded);
        let invalid_json = reply("{\"answer\": \"I could not.\nSorry.\", \"succeeded\": false}");
        assert!(!parse_worker(&invalid_json).succeeded);
    }

    #[test]
    fn normalising_keeps_amounts_distinct() {
        assert_eq!(normalised("List  the Incidents."), normalised("list the incidents"));
        assert_ne!(normalised("Pay 1.50"), normalised("Pay 150"));
    }
}
