//! Calls one tool. A call costs the same however many tools the server has, since none is listed.

use purser_sdk::bridge::{Call, apply_nulls, matches};
use purser_sdk::{Error, Facts, Operation, Result};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::CLEAN_ERRORS;
use crate::exchange::Reply;
use crate::headers::{self, Mirrors};
use crate::output::output;
use crate::session::{Era, Session};

/// How often a server may ask to be called again with its own state.
const MAX_ROUNDS: usize = 10;

/// It is kept with an import, so it is a stored format.
#[derive(Serialize, Deserialize)]
pub(crate) struct Binding {
    pub(crate) tool: String,
    pub(crate) era: Era,
    #[serde(default, skip_serializing_if = "Mirrors::is_empty")]
    pub(crate) mirrors: Mirrors,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) takes_nulls: bool,
}

fn arguments(call: &Call, binding: &Binding) -> Result<Map<String, Value>> {
    let mut args = call.args.clone();
    if binding.takes_nulls {
        apply_nulls(&mut args)?;
    }
    Ok(args)
}

pub(crate) fn prepare(call: &Call) -> Result<Facts> {
    arguments(call, &call.binding()?).map(|_| Facts::default())
}

pub(crate) fn invoke(call: &Call, operation: Option<&Operation>) -> Result<Value> {
    let (binding, is_write) = (call.binding::<Binding>()?, operation.is_some());
    let args = arguments(call, &binding)?;
    let send = |session: &mut Session, state: Option<&Value>| {
        let (mut params, mut headers) =
            (json!({"name": binding.tool, "arguments": args}), Vec::new());
        if let Some(state) = state {
            params["requestState"] = state.clone();
        }
        if session.is_modern() {
            headers = headers::of_arguments(&binding.mirrors, &args);
            headers.push(("Mcp-Name".into(), headers::encode(&binding.tool)));
        }
        session.call_tool(params, &headers, is_write, call.deadline)
    };

    let mut session = Session::open(binding.era)?;
    let mut reply = send(&mut session, None)?;
    // The server may have been replaced by one of the other era.
    if session.is_modern() && reply.is_turned_away() {
        session = Session::probe()?;
        if !session.is_modern() {
            reply = send(&mut session, None)?;
        }
    }
    if session.has_id() && reply.is_turned_away() && reply.http.status == 404 {
        return Err(Error::retry("session_lost", "The MCP server has ended the session.", None));
    }

    // With any of these, the tool may have run, in part at least.
    let tool_error = |why: &str| {
        if is_write { Error::tool_error(why) } else { Error::rejected("tool_error", why) }
    };
    let unfinished = |why: &str| if is_write { Error::unknown(why) } else { tool_error(why) };
    let failed = |said: &str| {
        let why = format!("The tool reported an error: {said}");
        if has_clean_errors(&call.name) {
            Error::rejected("tool_error", why)
        } else {
            tool_error(&why)
        }
    };
    if let Some(error) = reply.unmet_requirement() {
        return Err(error);
    }
    let result_of = |reply: Reply| match reply.tool_error() {
        Some(said) => Err(failed(&said)),
        None if reply.http.is_success() => {
            reply.into_result().map_err(|error| unfinished(error.message()))
        }
        None => reply.into_result(),
    };
    let mut result = result_of(reply)?;
    for _ in 0..MAX_ROUNDS {
        let asks = result["inputRequests"].as_object().is_some_and(|all| !all.is_empty());
        match result["resultType"].as_str() {
            None | Some("complete") if result["isError"] != true => return Ok(output(result)),
            None | Some("complete") => return Err(failed(&said(result))),
            // The tool has stopped, and waits for nothing: the client would have to call it again.
            Some("input_required") if asks => {
                let asked = &result["inputRequests"];
                return Err(tool_error(&format!(
                    "The tool asks for input, which Purser cannot give it: {asked}"
                )));
            }
            Some("input_required") => {
                let again = send(&mut session, result.get("requestState")).and_then(result_of);
                result = again.map_err(|error| unfinished(error.message()))?;
            }
            Some(_) => break,
        }
    }
    Err(unfinished("The tool asks for more time, which Purser cannot give it."))
}

fn has_clean_errors(name: &str) -> bool {
    let globs = purser_sdk::setting(CLEAN_ERRORS).unwrap_or_default();
    globs.split(',').any(|glob| matches(glob.trim(), name))
}

fn said(result: Value) -> String {
    let output = output(result);
    let only_text = output["text"].as_str().filter(|_| output.as_object().map(Map::len) == Some(1));
    only_text.map_or_else(|| output.to_string(), str::to_owned)
}
