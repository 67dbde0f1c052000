//! Applies one replica's edit to the shared settings, and keeps what other replicas have changed meanwhile.
//!
//! A replica is one of several Purser servers that share a PostgreSQL database.

use std::collections::BTreeSet;

use serde_json::{Map, Value};

use crate::error::{ConfigError, Error};

/// The path of field names to an entry which both sides have changed.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Conflict(Vec<String>);

impl From<Conflict> for Error {
    fn from(Conflict(keys): Conflict) -> Self {
        ConfigError::Conflict(keys).into()
    }
}

/// A three-way merge: `shared`, with the changes that lead from `base` to `edited`.
pub(super) fn merge(base: &Value, edited: &Value, shared: &Value) -> Result<Value, Conflict> {
    Ok(merge_entry(Some(base), Some(edited), Some(shared))?.unwrap_or_default())
}

fn merge_entry(
    base: Option<&Value>,
    edited: Option<&Value>,
    shared: Option<&Value>,
) -> Result<Option<Value>, Conflict> {
    if edited == base || edited == shared {
        return Ok(shared.cloned());
    }
    if shared == base {
        return Ok(edited.cloned());
    }
    match (edited, shared) {
        (Some(Value::Object(edited)), Some(Value::Object(shared))) => {
            let keys: BTreeSet<&String> = edited.keys().chain(shared.keys()).collect();
            let mut merged = Map::new();
            for key in keys {
                let before = base.and_then(|base| base.get(key.as_str()));
                let entry = merge_entry(before, edited.get(key), shared.get(key))
                    .map_err(|Conflict(below)| Conflict([vec![key.clone()], below].concat()))?;
                merged.extend(entry.map(|value| (key.clone(), value)));
            }
            Ok(Some(merged.into()))
        }
        // Removing a user, a role or a grant must work whatever has been done to it since.
        (None, Some(Value::Object(_))) => Ok(None),
        _ => Err(Conflict(Vec::new())),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn an_edit_of_old_files_never_undoes_a_later_change() {
        let user = |role: &str| json!({ "roles": [role] });
        let base = json!({"a": user("admin"), "b": user("admin")});
        let shared = json!({"a": user("auditor")});
        let merged = |edited: Value| merge(&base, &edited, &shared);
        let conflict =
            |keys: &[&str]| Err(Conflict(keys.iter().map(ToString::to_string).collect()));

        assert_eq!(merged(base.clone()), Ok(shared.clone()));
        assert_eq!(
            merged(json!({"a": user("admin"), "b": user("admin"), "c": user("sales")})),
            Ok(json!({"a": user("auditor"), "c": user("sales")}))
        );
        assert_eq!(merged(json!({"b": user("admin")})), Ok(json!({})));
        assert_eq!(merged(json!({"a": user("sales")})), conflict(&["a", "roles"]));
        assert_eq!(merged(json!({"a": user("admin"), "b": user("sales")})), conflict(&["b"]));
    }
}
