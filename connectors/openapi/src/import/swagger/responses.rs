//! Converts a Swagger 2.0 operation's `responses` and `produces` to OpenAPI 3 responses.

use serde_json::{Value, json};

use super::{JSON, content, file_content, is_file, media_types};
use crate::binding::{Format, base_media_type};
use crate::import::document::{Document, entries};

/// A response that cannot be resolved says nothing about its body, since a call works without that.
pub(super) fn convert(document: &Document, operation: &Value) -> Value {
    let produces = media_types(document, operation, "produces");
    let declared = document.dereference(&operation["responses"]).unwrap_or(&Value::Null);
    let converted = entries(declared).map(|(status, response)| {
        let response = document.dereference(response).unwrap_or(&Value::Null);
        let schema = &response["schema"];
        // A download often has no schema, and only `produces` says what it is.
        let has_body = !schema.is_null() || (status != "204" && !produces.is_empty());
        let content = has_body.then(|| content_of(document, schema, &produces));
        (status.clone(), json!({"headers": response["headers"], "content": content}))
    });
    converted.collect()
}

fn content_of(document: &Document, schema: &Value, produces: &[&str]) -> Value {
    let resolved = document.dereference(schema).unwrap_or(&Value::Null);
    let mut produces = produces.to_vec();
    // One list serves all of an operation's responses, and often all of its document's. If a web
    // page stayed among the types of a JSON result, a sign-in page would pass for that result.
    let has_json =
        produces.iter().any(|media_type| Format::parse(media_type) == Some(Format::Json));
    if has_json && (resolved["type"] != "string" || is_file(resolved)) {
        produces.retain(|media_type| base_media_type(media_type) != "text/html");
    }
    if is_file(resolved) { file_content(&produces) } else { content(&produces, JSON, schema) }
}
