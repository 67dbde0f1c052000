//! Parses the tools' own arguments, in the forms that clients and models really send them.
//!
//! An unknown field is refused. Ignoring a misspelt `dry_run`, say, would make a real write.

use std::time::Duration;

use purser_core::plan::PlannedStep;
use purser_core::{Problem, closest};
use purser_engine::MAX_WAIT;
use serde_json::{Map, Value};

use crate::call::Call;
use crate::json_limits::{JsonLimits, LimitExceeded, MAX_VALUES};
use crate::paging::Cursor;
use crate::script_reply::CALLS_CURSOR;

const DEFAULT_LIMIT: usize = 8;
const MAX_RESULTS: usize = 20;
const MAX_SELECT_BYTES: usize = 8 << 10;
const STEP_FIELDS: [&str; 6] = ["capability", "args", "args_json", "select", "repeat", "repeat_of"];
const EXAMPLE: &str = r#"{"steps": [{"capability": "NAME", "args": {}}]}"#;

fn invalid(message: impl Into<String>) -> Problem {
    Problem::new("invalid_request", message)
}

/// Parses JSON that arrived as a string. No client has parsed this text, which a model wrote, so the size
/// limits and repeated fields are checked here.
fn decode(name: &str, text: &str) -> Result<Value, Problem> {
    fn members(value: &Value) -> usize {
        match value {
            Value::Array(items) => items.iter().map(members).sum(),
            Value::Object(fields) => fields.len() + fields.values().map(members).sum::<usize>(),
            _ => 0,
        }
    }
    let limits = JsonLimits::measure(text.as_bytes());
    limits.check().map_err(|exceeded| invalid(exceeded.to_string()))?;
    let value = serde_json::from_str(text)
        .map_err(|error| invalid(format!("{name} is text that is not valid JSON: {error}.")))?;
    if members(&value) != limits.members() {
        return Err(invalid(format!("{name} gives one field twice. Give each once.")));
    }
    Ok(value)
}

/// The number of items in all lists and members in all objects of a value.
fn values_in(value: &Value) -> usize {
    match value {
        Value::Array(items) => items.len() + items.iter().map(values_in).sum::<usize>(),
        Value::Object(fields) => fields.len() + fields.values().map(values_in).sum::<usize>(),
        _ => 0,
    }
}

/// An object's fields, which are removed as they are read. Null and empty ones count as absent.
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
        let known = known.join(", ");
        let hint = hint.unwrap_or_default();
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

    /// Reads a field that is never a string. A string in its place is JSON that a client has
    /// encoded twice.
    fn json(&mut self, name: &str) -> Result<Option<Value>, Problem> {
        match self.0.remove(name) {
            Some(Value::String(text)) => {
                Ok(Some(decode(name, &text)?).filter(|value| !value.is_null()))
            }
            other => Ok(other),
        }
    }

    fn flag(&mut self, name: &str) -> Result<bool, Problem> {
        match self.0.remove(name).unwrap_or(false.into()) {
            Value::Bool(flag) => Ok(flag),
            Value::String(text) if text.eq_ignore_ascii_case("true") => Ok(true),
            Value::String(text) if text.eq_ignore_ascii_case("false") => Ok(false),
            _ => Err(invalid(format!("{name} must be true or false."))),
        }
    }

    /// Reads a positive integer.
    fn count(&mut self, name: &str) -> Result<Option<usize>, Problem> {
        let whole = |given: Value| given.as_f64().filter(|n| *n >= 1.0 && n.fract() == 0.0);
        let count = self.json(name).ok().and_then(|given| match given {
            Some(given) => whole(given).map(|n| Some(n as usize)),
            None => Some(None),
        });
        count.ok_or_else(|| invalid(format!("{name} must be an integer from 1.")))
    }
}

/// Removes `wait` from the arguments of `execute` or of the tool `wait`. It says when to reply, and so is no
/// part of the [`Call`].
pub(crate) fn take_wait(arguments: &mut Map<String, Value>) -> Result<Option<Duration>, Problem> {
    let seconds = match arguments.shift_remove("wait") {
        None | Some(Value::Null) => return Ok(None),
        Some(Value::String(text)) if text.is_empty() => return Ok(None),
        Some(Value::String(text)) => text.trim().parse::<f64>().ok(),
        Some(other) => other.as_f64(),
    };
    let seconds = seconds.filter(|seconds| *seconds >= 0.0).ok_or_else(|| {
        invalid(format!("wait must be a number of seconds, from 0 to {}.", MAX_WAIT.as_secs()))
    })?;
    Ok(Some(Duration::from_secs_f64(seconds.abs().min(MAX_WAIT.as_secs_f64()))))
}

pub(crate) fn discover(arguments: Map<String, Value>) -> Result<Call, Problem> {
    let mut fields = Fields::new(arguments, &["query", "limit"])?;
    let query = fields.text("query")?;
    let query = query.ok_or_else(|| invalid("query is missing: say what you want to do."))?;
    let limit = fields.count("limit")?.unwrap_or(DEFAULT_LIMIT).min(MAX_RESULTS);
    Ok(Call::Discover { query, limit })
}

pub(crate) fn execute(arguments: Map<String, Value>) -> Result<Call, Problem> {
    let own = ["steps", "script", "run_id", "cancel", "dry_run", "idempotency_key", "wait"];
    let mut fields = Fields::new(arguments, &[&own[..], &STEP_FIELDS].concat())?;
    let run_id = fields.text("run_id")?;
    let idempotency_key = fields.text("idempotency_key")?;
    let cancel = fields.flag("cancel")?;
    let dry_run = fields.flag("dry_run")?;
    let steps = match fields.json("steps")? {
        Some(Value::Array(steps)) => steps,
        step => Vec::from_iter(step),
    };
    if let Some(source) = fields.text("script")?.filter(|source| !source.trim().is_empty()) {
        if !steps.is_empty() || run_id.is_some() || cancel || !fields.0.is_empty() {
            return Err(invalid(
                "Give script alone, or with dry_run, wait or idempotency_key. It takes the place of steps, \
                 and has no args: write the values in it.",
            ));
        }
        return Ok(if dry_run {
            Call::DryRunScript { source, idempotency_key }
        } else {
            Call::Script { source, idempotency_key }
        });
    }
    // Any remaining fields are those of a single step, given without the `steps` list.
    let steps = match (steps.is_empty(), fields.0.is_empty()) {
        (_, true) => steps,
        (true, false) => vec![Value::Object(fields.0)],
        (false, false) => {
            return Err(invalid(format!("Put a step's fields inside steps: {EXAMPLE}")));
        }
    };
    match (steps.is_empty(), run_id, cancel) {
        (true, Some(_), _) if dry_run => Err(invalid("dry_run goes with steps, not with run_id.")),
        (true, Some(run_id), false) => Ok(Call::Wait(run_id)),
        (true, Some(run_id), true) => Ok(Call::Cancel(run_id)),
        (_, None, true) => Err(invalid("cancel needs the run_id of the run to stop.")),
        (true, None, false) => {
            Err(invalid(format!("Give steps, a script, or a run_id to wait for: {EXAMPLE}")))
        }
        (false, Some(_), _) => {
            Err(invalid("Give steps to start a run, or run_id to wait for one, not both."))
        }
        (false, None, false) => {
            // Steps that came as JSON text counted as single strings when the message was measured,
            // so their values are counted here.
            let mut values = 0;
            let steps = steps.into_iter().zip(1..).map(|(given, number): (_, usize)| {
                let planned =
                    step(given).map_err(|problem| invalid(format!("Step {number}: {problem}")))?;
                values += values_in(&planned.args) + planned.select.len();
                if values > MAX_VALUES {
                    return Err(invalid(LimitExceeded::Values.to_string()));
                }
                Ok(planned)
            });
            let steps = steps.collect::<Result<_, Problem>>()?;
            Ok(if dry_run {
                Call::DryRun { steps, idempotency_key }
            } else {
                Call::Run { steps, idempotency_key }
            })
        }
    }
}

/// Parses the arguments of `wait`, which only the static surface has.
pub(crate) fn wait(arguments: Map<String, Value>) -> Result<Call, Problem> {
    let mut fields = Fields::new(arguments, &["run_id", "cancel", "wait"])?;
    let run_id = fields.text("run_id")?.ok_or_else(|| invalid("run_id is missing."))?;
    Ok(if fields.flag("cancel")? { Call::Cancel(run_id) } else { Call::Wait(run_id) })
}

pub(crate) fn step(given: Value) -> Result<PlannedStep, Problem> {
    let text = given.as_str().filter(|text| text.trim_start().starts_with('{'));
    let decoded = text.map(|text| decode("the step", text)).transpose()?;
    let Value::Object(given) = decoded.unwrap_or(given) else {
        return Err(invalid(format!("a step must be an object, as in {EXAMPLE}")));
    };
    let mut fields = Fields::new(given, &STEP_FIELDS)?;
    let capability = fields.text("capability")?.ok_or_else(|| invalid("capability is missing."))?;
    // Some providers can send only `{}` for a free-form object, and send it beside `args_json`.
    let is_filled = |args: &Value| args.as_object().is_none_or(|args| !args.is_empty());
    let from_text = fields.json("args_json")?;
    let trusts_empty_args = from_text.as_ref().is_some_and(|args| !is_filled(args));
    let args = match (fields.json("args")?.filter(is_filled), from_text.filter(is_filled)) {
        (Some(args), Some(other)) if args != other => {
            return Err(invalid("give args or args_json, not both."));
        }
        (args, other) => args.or(other).unwrap_or_else(|| Map::new().into()),
    };
    if !args.is_object() {
        return Err(invalid("args must be an object."));
    }
    let too_long =
        || invalid(format!("select may have {MAX_SELECT_BYTES} bytes of field names at most."));
    let select = match fields.0.remove("select") {
        None => Ok(Vec::new()),
        Some(Value::String(text)) if text.len() > MAX_SELECT_BYTES => return Err(too_long()),
        Some(Value::String(text)) if text.starts_with('[') => serde_json::from_str(&text),
        Some(Value::String(text)) => {
            Ok(text.split(',').map(|name| name.trim().to_owned()).collect())
        }
        Some(list) => serde_json::from_value(list),
    };
    let select: Vec<String> =
        select.map_err(|_| invalid("select must be a list of field names."))?;
    if select.iter().map(|name| name.len().max(1)).sum::<usize>() > MAX_SELECT_BYTES {
        return Err(too_long());
    }
    let repeat = fields.flag("repeat")?;
    let repeat_of = fields.text("repeat_of")?.map(|handle| handle.trim().parse()).transpose();
    let repeat_of = repeat_of.map_err(|why| invalid(format!("{why}.")))?;
    let step = PlannedStep::new(capability, args);
    Ok(PlannedStep { select, repeat, repeat_of, trusts_empty_args, ..step })
}

pub(crate) fn inspect(arguments: Map<String, Value>) -> Result<Call, Problem> {
    let mut fields = Fields::new(arguments, &["run_id", "step", "cursor"])?;
    let cursor = fields.text("cursor")?;
    let after =
        cursor.as_deref().and_then(|text| text.strip_prefix(CALLS_CURSOR)?.parse::<u16>().ok());
    if let Some(after) = after {
        return match (fields.text("run_id")?, fields.count("step")?) {
            (Some(run_id), None) => Ok(Call::InspectCalls { run_id, after: after.into() }),
            _ => Err(invalid("The cursor of more_steps needs the run_id, and takes no step.")),
        };
    }
    let cursor = cursor.map(|text| text.parse::<Cursor>()).transpose()?;
    // A script's result is its step 0.
    if fields.0.get("step").is_some_and(|step| *step == 0)
        && cursor.as_ref().is_some_and(|cursor| cursor.step == 0)
    {
        fields.0.remove("step");
    }
    let page = match (fields.count("step")?, cursor) {
        (Some(step), Some(cursor)) if step != cursor.step => {
            return Err(invalid(format!("That cursor is for step {}, not {step}.", cursor.step)));
        }
        (step, cursor) => cursor.or(step.map(Cursor::start_of)),
    };
    match fields.text("run_id")? {
        Some(run_id) => Ok(Call::Inspect { run_id, page }),
        None if page.is_none() => Ok(Call::Latest),
        None => Err(invalid("step and cursor need the run_id.")),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn read(arguments: &Value) -> Result<Call, Problem> {
        execute(arguments.as_object().unwrap().clone())
    }

    #[test]
    fn every_spelling_of_one_step_gives_the_same_plan() {
        let step = json!({"capability": "a.b", "args": {"text": "{}"}});
        let text = step["args"].to_string();
        let plan = Call::Run {
            steps: vec![PlannedStep::new("a.b", step["args"].clone())],
            idempotency_key: None,
        };
        for spelling in [
            json!({"steps": [step], "run_id": "", "idempotency_key": "", "cancel": null}),
            json!({"steps": step, "dry_run": "False"}),
            json!({"steps": [step.to_string()]}),
            json!({"steps": json!([step]).to_string()}),
            json!({"capability": "a.b", "args": text}),
            json!({"steps": [{"capability": "a.b", "args": {}, "args_json": text, "repeat": "false"}]}),
        ] {
            assert_eq!(read(&spelling).as_ref(), Ok(&plan), "{spelling}");
        }
    }

    #[test]
    fn wait_is_a_number_of_seconds_and_is_cut_to_the_limit() {
        let wait = |given: Value| take_wait(&mut Map::from_iter([("wait".to_owned(), given)]));
        for (given, millis) in [(json!(0), 0), (json!("1.5"), 1_500), (json!(1e30), 50_000)] {
            assert_eq!(wait(given), Ok(Some(Duration::from_millis(millis))));
        }
        assert_eq!(wait(json!("")), Ok(None));
        for given in [json!(-1), json!(true), json!("NaN"), json!("soon")] {
            assert!(wait(given).unwrap_err().message.contains("from 0 to 50"));
        }
    }

    #[test]
    fn a_script_may_come_with_the_empty_fields_that_some_clients_add() {
        let request = json!({"script": "return 1", "steps": [], "run_id": "", "cancel": false});
        assert_eq!(
            read(&request),
            Ok(Call::Script { source: "return 1".into(), idempotency_key: None })
        );
    }

    #[test]
    fn json_sent_as_text_is_held_to_the_same_limits() {
        let args = json!({"rows": vec![0; MAX_VALUES / 2]}).to_string();
        let step = json!({"capability": "a.b", "args_json": args});
        assert!(read(&step).is_ok());
        for (request, limit) in [
            (json!({"steps": [step, step]}), "25000 JSON values"),
            (json!({"capability": "a.b", "select": "a,".repeat(5_000)}), "8192 bytes"),
            (json!({"capability": "a.b", "select": ["a".repeat(9_000)]}), "8192 bytes"),
        ] {
            assert!(read(&request).unwrap_err().message.contains(limit), "{limit}");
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
            (json!({"capability": "a.b", "args_json": r#"{"n": {"a:": 1, "a:": 2}}"#}), "twice"),
            (json!({"steps": [r#"{"capability": "a.b", "capability": "a.c"}"#]}), "twice"),
            (json!({"cancel": true}), "run_id"),
            (json!({"script": "return 1", "steps": [step]}), "Give script alone"),
            (json!({"script": "return n", "args": {"n": 1}}), "has no args"),
            (json!({"script": "return 1", "run_id": "run_1"}), "Give script alone"),
            (json!({"script": ["return 1"]}), "script must be a string"),
            (json!({"script": " \n"}), "Give steps, a script"),
            (json!({"steps": [step], "dry_run": "yes"}), "true or false"),
            (json!({"steps": [{"capability": "a.b", "dry_run": true}]}), "not one of the fields"),
            (
                json!({"run_id": "run_1", "cancel": true, "dry_run": true}),
                "dry_run goes with steps",
            ),
        ] {
            let message = read(&request).unwrap_err().message;
            assert!(message.contains(cause), "{request}: {message}");
        }
    }
}
