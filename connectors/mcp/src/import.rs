//! From a server's tools to capabilities.

use std::collections::BTreeSet;

use purser_sdk::bridge::{Capability, Class, Imported, Options, offer_nulls};
use purser_sdk::{Error, Result};
use serde_json::{Value, json};

use crate::call::Binding;
use crate::headers;
use crate::schema::loosened;
use crate::session::{Era, Session};

/// Repeating an idempotent call could undo what someone has done since, so it is done only soon.
const IDEMPOTENT_FOR_SECS: u64 = 300;

/// Why a tool is left out of the import.
#[derive(Debug, thiserror::Error)]
enum Unsupported {
    #[error("it runs only as an MCP task")]
    TaskOnly,
    #[error("it is for the server's own app, and is hidden from models")]
    Hidden,
    #[error("it has no inputSchema")]
    NoSchema,
    #[error("its x-mcp-header {0}")]
    Mark(#[from] headers::MarkError),
}

pub(crate) fn import(_: Option<Vec<u8>>, options: &Options) -> Result<Imported> {
    let (mut session, mut imported) = (Session::probe()?, Imported::default());
    [imported.summary, imported.version] =
        ["name", "version"].map(|key| session.server[key].as_str().unwrap_or_default().to_owned());
    let (mut params, mut cursors, mut previous) = (json!({}), BTreeSet::new(), BTreeSet::new());
    loop {
        let page = session.exchange(("tools/list", params), &[], false)?.into_result()?;
        let tools = page["tools"].as_array().ok_or_else(|| broken("has no list of tools"))?;
        // Pages may overlap.
        for tool in tools.iter().filter(|tool| previous.insert(tool.to_string())) {
            let name = tool["name"].as_str().unwrap_or_default();
            imported.offer(options, name, &[], |_| {
                capability(tool, session.era(), options).map_err(|why| why.to_string())
            });
        }
        // Even an empty cursor is one, though some servers mean the end by it.
        match page["nextCursor"].as_str() {
            Some(cursor) if cursors.insert(cursor.to_owned()) => params = json!({"cursor": cursor}),
            None | Some("") => return Ok(imported),
            Some(_) => return Err(broken("gives the same cursor twice, and would never end")),
        }
    }
}

fn broken(what: &str) -> Error {
    Error::rejected("vendor_error", format!("The MCP server's answer to tools/list {what}."))
}

fn capability(
    tool: &Value,
    era: Era,
    options: &Options,
) -> std::result::Result<Capability, Unsupported> {
    if tool["execution"]["taskSupport"] == "required" {
        return Err(Unsupported::TaskOnly);
    }
    let visibility = tool["_meta"]["ui"]["visibility"].as_array();
    if visibility.is_some_and(|audiences| !audiences.iter().any(|it| it == "model")) {
        return Err(Unsupported::Hidden);
    }
    tool["inputSchema"].as_object().ok_or(Unsupported::NoSchema)?;
    let mut schema = loosened(&tool["inputSchema"]);
    schema["type"] = "object".into();
    // One that lists no argument at all takes any.
    if ["properties", "additionalProperties"].iter().all(|it| schema.get(it).is_none()) {
        schema["additionalProperties"] = true.into();
    }
    let mirrors = headers::mirrors(&tool["inputSchema"]);
    let mirrors = if era == Era::Modern { mirrors? } else { mirrors.unwrap_or_default() };
    let name = tool["name"].as_str().unwrap_or_default().to_owned();
    let takes_nulls = offer_nulls(&mut schema, |_| true);
    let mut capability =
        Capability::new(schema, &Binding { tool: name, era, mirrors, takes_nulls });

    let (hints, text) = (&tool["annotations"], |it: &Value| it.as_str().map(str::to_owned));
    let title = text(&tool["title"]).or_else(|| text(&hints["title"]));
    capability.description = text(&tool["description"]).or(title.clone()).unwrap_or_default();
    capability.keywords.extend(title);
    capability.result_schema = match &tool["outputSchema"] {
        // A result may have `_text` and `_content` besides.
        Value::Object(declared) => {
            let mut schema = declared.clone();
            schema.insert("additionalProperties".into(), true.into());
            schema.into()
        }
        _ => {
            json!({"type": "object", "properties": {"text": {"type": "string"}}, "additionalProperties": true})
        }
    };
    if options.trust_hints {
        capability.class = match (&hints["readOnlyHint"], &hints["destructiveHint"]) {
            (Value::Bool(true), _) => Class::Read,
            (_, Value::Bool(false)) => Class::Write,
            _ => Class::Destructive,
        };
        capability.idempotent = hints["idempotentHint"] == true;
        capability.keyed_for = capability.idempotent.then_some(IDEMPOTENT_FOR_SECS);
    }
    Ok(capability)
}
