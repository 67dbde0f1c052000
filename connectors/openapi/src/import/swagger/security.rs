//! Converts a Swagger 2.0 document's `securityDefinitions` to OpenAPI 3 security schemes.

use serde_json::{Value, json};

use crate::import::document::{Document, entries, text_of};

/// Words in the name of a header or a parameter that is declared as an API key, but only chooses
/// whom to act as, or holds a one-time password.
const NOT_CREDENTIALS: [&str; 3] = ["sudo", "otp", "totp"];
/// How Gitea and Forgejo describe their `Authorization` header. Both also take a bearer token.
const GITEA_DESCRIPTION: &str = "api tokens must be prepended with \"token\" followed by a space.";

/// Leaves out the definitions that could not serve as a connector's credential.
pub(super) fn schemes(document: &Document) -> Value {
    let declared = document.dereference(&document.root["securityDefinitions"]);
    let schemes = entries(declared.unwrap_or(&Value::Null)).filter_map(|(name, definition)| {
        Some((name.clone(), scheme(name, document.dereference(definition).ok()?)?))
    });
    schemes.collect()
}

fn scheme(name: &str, definition: &Value) -> Option<Value> {
    let lowercase = |key: &str| text_of(&definition[key]).to_ascii_lowercase();
    let key_name = lowercase("name");
    // Swagger has no bearer scheme, so documents declare an API key and explain it in words.
    let description = lowercase("description");
    let is_bearer = key_name == "authorization"
        && definition["in"] == "header"
        && (name.to_ascii_lowercase().contains("bearer")
            || description.contains("bearer")
            || description == GITEA_DESCRIPTION);
    Some(match lowercase("type").as_str() {
        "basic" => json!({"type": "http", "scheme": "basic"}),
        "apikey" if is_bearer => json!({"type": "http", "scheme": "bearer"}),
        "apikey" if key_name.split(['-', '_']).any(|word| NOT_CREDENTIALS.contains(&word)) => {
            return None;
        }
        "oauth2" if definition["flow"] == "application" => {
            let flow = json!({"tokenUrl": definition["tokenUrl"]});
            json!({"type": "oauth2", "flows": {"clientCredentials": flow}})
        }
        "oauth2" if definition["flow"] == "accessCode" => {
            let flow = json!({"authorizationUrl": definition["authorizationUrl"], "tokenUrl": definition["tokenUrl"]});
            json!({"type": "oauth2", "flows": {"authorizationCode": flow}})
        }
        _ => definition.clone(),
    })
}
