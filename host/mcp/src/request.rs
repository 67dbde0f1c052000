//! Reads the tools' own arguments, in the forms that clients and models really send them.
//!
//! A field that is not understood is refused. Ignoring one could turn a caution into a write.

use purser_core::plan::PlannedStep;
use purser_core::{Problem, closest};
use serde_json::{Map, Value};

const DEFAULT_LIMIT: usize = 8;
const MOST_RESULTS: usize = 20;
const STEP_FIELDS: [&str; 5] = ["capability", "args", "args_json", "select", "repeat"];
const EXAMPLE: &str = r#"{"steps": [{"capability": "NAME", "args": {}}]}"#;

fn invalid(message: impl Into<String>) -> Problem {
    Problem::new("invalid_request", message)
}

struct Fields(Map<String, Value>);

impl Fields {
    fn new(mut given: Map<String, Value>, known: &[&str]) -> Result<Self, Problem> {
        given.retain(|_, value| !value.is_null() && value != "");
        let Some(unknown) = given.keys().find(|key| !known.contains(&key.as_str())) else {
            return Ok(Self(given));
        };
        let hint =
            closest(unknown, known.iter().copied()).map(|name| format!(" Did you mean {name}?"));
        let unknown: String = unknown.chars().take(60).collect();
        let (known, hint) = (known.join(", "), hint.unwrap_or_default());
        Err(invalid(format!("{unknown:?} is not one of the fields here: {known}.{hint}")))
    }

    fn text(&mut self, name: &str) -> Result<Option<String>, Problem> {
        match self.0.remove(name) {
            None => Ok(None),
            Some(Value::String(text)) => Ok(Some(text)),
            Some(Value::Number(number)) => Ok(Some(number.to_string())),
            Some(_) => Err(invalid(format!("{name} must be a string."))),
        }
    }

    /// A field that is never text, so text in its place is JSON that a client has encoded twice.
    fn json(&mut self, name: &str) -> Result<Option<Value>, Problem> {
        match self.0.remove(name) {
            Some(Value::String(text)) => serde_json::from_str(&text).map_err(|error| {
                invalid(format!("{name} is text that is not valid JSON: {error}."))
            }),
            other => Ok(other),
        }
    }

    fn flag(&mut self, name: &str) -> Result<bool, Problem> {
        let given =
            self.json(name).ok().and_then(|value| value.map_or(Some(false), |v| v.as_bool()));
        given.ok_or_else(|| invalid(format!("{name} must be true or false.")))
    }
}

pub(crate) struct Discover {
    pub(crate) query: String,
    pub(crate) limit: usize,
}

impl Discover {
    pub(crate) fn read(arguments: Map<String, Value>) -> Result<Self, Problem> {
        let mut fields = Fields::new(arguments, &["query", "limit"])?;
        let query = fields
            .text("query")?
            .ok_or_else(|| invalid("query is missing: say what you want to do."))?;
        let limit = fields.json("limit").ok().and_then(|limit| match limit {
            Some(limit) => {
                limit.as_f64().filter(|n| *n >= 1.0 && n.fract() == 0.0).map(|n| n as usize)
            }
            None => Some(DEFAULT_LIMIT),
        });
        let limit = limit.ok_or_else(|| {
            invalid(format!("limit must be an integer from 1 to {MOST_RESULTS}."))
        })?;
        Ok(Self { query, limit: limit.min(MOST_RESULTS) })
    }
}

#[derive(Debug, PartialEq)]
pub(crate) enum Execute {
    Plan { steps: Vec<PlannedStep>, idempotency_key: Option<String> },
    Wait(String),
    Cancel(String),
}

impl Execute {
    pub(crate) fn read(arguments: Map<String, Value>) -> Result<Self, Problem> {
        let known = [&["steps", "run_id", "cancel", "idempotency_key"][..], &STEP_FIELDS].concat();
        let mut fields = Fields::new(arguments, &known)?;
        let (run_id, cancel) = (fields.text("run_id")?, fields.flag("cancel")?);
        let idempotency_key = fields.text("idempotency_key")?;
        let steps = match fields.json("steps")? {
            Some(Value::Array(steps)) => steps,
            step => Vec::from_iter(step),
        };
        // What is left is one step's fields, given without the list around them.
        let steps = match (steps.is_empty(), fields.0.is_empty()) {
            (_, true) => steps,
            (true, false) => vec![Value::Object(fields.0)],
            (false, false) => {
                return Err(invalid(format!("Put a step's fields inside steps: {EXAMPLE}")));
            }
        };
        match (steps.is_empty(), run_id, cancel) {
            (true, Some(run_id), false) => Ok(Self::Wait(run_id)),
            (true, Some(run_id), true) => Ok(Self::Cancel(run_id)),
            (_, None, true) => Err(invalid("cancel needs the run_id of the run to stop.")),
            (true, None, false) => {
                Err(invalid(format!("Give steps, or a run_id to wait for: {EXAMPLE}")))
            }
            (false, Some(_), _) => {
                Err(invalid("Give steps to start a run, or run_id to wait for one, not both."))
            }
            (false, None, false) => {
                let steps = steps.into_iter().zip(1..).map(|(given, number): (_, usize)| {
                    step(given).map_err(|problem| invalid(format!("Step {number}: {problem}")))
                });
                Ok(Self::Plan { steps: steps.collect::<Result<_, _>>()?, idempotency_key })
            }
        }
    }
}

fn step(given: Value) -> Result<PlannedStep, Problem> {
    let Value::Object(given) = given else {
        return Err(invalid(format!("a step must be an object, as in {EXAMPLE}")));
    };
    let mut fields = Fields::new(given, &STEP_FIELDS)?;
    let capability = fields.text("capability")?.ok_or_else(|| invalid("capability is missing."))?;
    // Some providers can send only `{}` for a free-form object, and send it beside `args_json`.
    let is_filled = |args: &Value| args.as_object().is_none_or(|args| !args.is_empty());
    let args =
        match (fields.json("args")?.filter(is_filled), fields.json("args_json")?.filter(is_filled))
        {
            (Some(args), Some(other)) if args != other => {
                return Err(invalid("give args or args_json, not both."));
            }
            (args, other) => args.or(other).unwrap_or_else(|| Map::new().into()),
        };
    if !args.is_object() {
        return Err(invalid("args must be an object."));
    }
    let select = match fields.0.remove("select") {
        None => Ok(Vec::new()),
        Some(Value::String(text)) if text.starts_with('[') => serde_json::from_str(&text),
        Some(Value::String(text)) => {
            Ok(text.split(',').map(|name| name.trim().to_owned()).collect())
        }
        Some(list) => serde_json::from_value(list),
    };
    let select = select.map_err(|_| invalid("select must be a list of field names."))?;
    Ok(PlannedStep { select, repeat: fields.flag("repeat")?, ..PlannedStep::new(capability, args) })
}

pub(crate) struct Inspect {
    pub(crate) run_id: Option<String>,
}

impl Inspect {
    pub(crate) fn read(arguments: Map<String, Value>) -> Result<Self, Problem> {
        Ok(Self { run_id: Fields::new(arguments, &["run_id"])?.text("run_id")? })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn read(arguments: &Value) -> Result<Execute, Problem> {
        Execute::read(arguments.as_object().unwrap().clone())
    }

    #[test]
    fn every_spelling_of_one_step_gives_the_same_plan() {
        let step = json!({"capability": "a.b", "args": {"text": "{}"}});
        let text = step["args"].to_string();
        let plan = Execute::Plan {
            steps: vec![PlannedStep::new("a.b", step["args"].clone())],
            idempotency_key: None,
        };
        for spelling in [
            json!({"steps": [step], "run_id": "", "idempotency_key": "", "cancel": null}),
            json!({"steps": step}),
            json!({"steps": json!([step]).to_string()}),
            json!({"capability": "a.b", "args": text}),
            json!({"steps": [{"capability": "a.b", "args": {}, "args_json": text, "repeat": "false"}]}),
        ] {
            assert_eq!(read(&spelling).as_ref(), Ok(&plan), "{spelling}");
        }
    }

    #[test]
    fn a_request_that_could_mean_two_things_is_refused() {
        let step = json!({"capability": "a.b"});
        for (request, cause) in [
            (json!({"steps": [step], "pretend": true}), "\"pretend\" is not one of the fields"),
            (json!({"steps": [step], "run_id": "run_1"}), "not both"),
            (json!({"steps": [step], "repeat": true}), "inside steps"),
            (json!({"steps": [step, {"capabilty": "a.b"}]}), "Did you mean capability?"),
            (json!({"capability": "a.b", "args": {"n": 1}, "args_json": "{\"n\": 2}"}), "not both"),
            (json!({"cancel": true}), "run_id"),
        ] {
            let message = read(&request).unwrap_err().message;
            assert!(message.contains(cause), "{request}: {message}");
        }
    }
}
