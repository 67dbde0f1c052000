//! Reads `x-purser`, with which an OpenAPI operation proposes its own line in purser.toml: its risk,
//! the money that it moves, where it sends data, and so on. The operator reviews the proposal.

use purser_sdk::bridge::{Capability, Class};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::argument_names::ArgumentNames;
use super::error::ExtensionError;

pub(super) const KEY: &str = "x-purser";
const WRITE_KEYS: [&str; 6] =
    ["amount", "target", "destinations", "effect", "window_secs", "idempotent"];

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Risk {
    Read,
    Write,
    Send,
    Financial,
    Destructive,
    Admin,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object with arg, unit, and currency or currency_arg")]
struct Amount {
    arg: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    currency: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    currency_arg: Option<String>,
    unit: Unit,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Unit {
    Major,
    Minor,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object with entity and arg")]
struct Target {
    entity: String,
    arg: String,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object with path and equals")]
struct ErrorWhen {
    path: String,
    equals: Value,
}

/// Applies one operation's `x-purser` to its capability.
pub(super) struct Extension<'a> {
    pub(super) names: ArgumentNames<'a>,
    pub(super) trust_hints: bool,
    pub(super) capability: &'a mut Capability,
    /// What was not taken as it was written, for the operator.
    pub(super) notes: &'a mut Vec<String>,
}

impl Extension<'_> {
    pub(super) fn apply(mut self, extension: &Value) -> Result<(), ExtensionError> {
        let fields = extension.as_object().ok_or(ExtensionError::NotObject)?;
        for (key, value) in fields {
            self.apply_key(key, value)?;
        }
        let write_key = WRITE_KEYS.into_iter().find(|key| fields.contains_key(*key));
        match write_key {
            Some(key) if self.capability.class == Class::Read => Err(ExtensionError::OnRead(key)),
            _ => Ok(()),
        }
    }

    fn apply_key(&mut self, key: &str, value: &Value) -> Result<(), ExtensionError> {
        match key {
            "risk" => self.set_risk(parse(key, value)?),
            "amount" => self.set_amount(parse(key, value)?)?,
            "target" => {
                let mut target: Target = parse(key, value)?;
                target.arg = self.names.first(key, &target.arg)?;
                self.capability.target = Some(json!(target));
            }
            "destinations" => self.set_destinations(&parse::<Vec<String>>(key, value)?)?,
            "hide" => {
                let pointers: Vec<String> = parse(key, value)?;
                pointers.iter().try_for_each(|pointer| require_pointer(key, pointer))?;
                self.capability.hide = pointers;
            }
            "error_when" => {
                let condition: ErrorWhen = parse(key, value)?;
                require_pointer(key, &condition.path)?;
                if matches!(condition.equals, Value::Null | Value::Array(_) | Value::Object(_)) {
                    return Err(invalid(key, "`equals` must be a string, a number or a boolean"));
                }
                self.capability.error_when = Some(json!(condition));
            }
            "effect" => self.set_effect(&parse::<Vec<String>>(key, value)?)?,
            "window_secs" => self.capability.window_secs = Some(parse::<u32>(key, value)?.into()),
            "idempotent" => self.capability.idempotent = parse(key, value)?,
            _ => return Err(ExtensionError::UnknownKey(key.to_owned())),
        }
        Ok(())
    }

    fn set_risk(&mut self, risk: Risk) {
        let class = match risk {
            Risk::Read => Class::Read,
            Risk::Write => Class::Write,
            Risk::Send => Class::Send,
            Risk::Financial => Class::Financial,
            Risk::Destructive => Class::Destructive,
            Risk::Admin => Class::Admin,
        };
        let is_lower =
            matches!(class, Class::Read | Class::Write) && self.capability.class != Class::Read;
        if is_lower && !self.trust_hints {
            let note = "its lower `risk` is ignored, and the operation is imported as destructive; \
                pass --trust-hints to accept it";
            self.notes.push(note.into());
        } else {
            self.capability.class = class;
        }
    }

    fn set_amount(&mut self, mut amount: Amount) -> Result<(), ExtensionError> {
        if amount.currency.is_some() == amount.currency_arg.is_some() {
            return Err(invalid("amount", "give either `currency` or `currency_arg`"));
        }
        amount.arg = self.names.only("amount", &amount.arg)?;
        if let Some(name) = &mut amount.currency_arg {
            *name = self.names.only("amount", name)?;
        }
        self.capability.amount = Some(json!(amount));
        Ok(())
    }

    fn set_destinations(&mut self, names: &[String]) -> Result<(), ExtensionError> {
        for name in names {
            let joined = name.strip_prefix('{').and_then(|rest| rest.strip_suffix('}'));
            let arguments = if name == "*" {
                vec![name.clone()]
            } else if let Some(parts) = joined.filter(|parts| parts.contains("}/{")) {
                let parts = parts.split("}/{").map(|part| self.names.only("destinations", part));
                vec![format!("{{{}}}", parts.collect::<Result<Vec<_>, _>>()?.join("}/{"))]
            } else {
                self.names.all("destinations", name)?
            };
            self.capability.destinations.extend(arguments);
        }
        self.capability.has_all_destinations = self.trust_hints;
        if names.is_empty() && !self.trust_hints {
            let note = "its empty `destinations` is ignored; pass --trust-hints to accept it";
            self.notes.push(note.into());
        }
        Ok(())
    }

    fn set_effect(&mut self, names: &[String]) -> Result<(), ExtensionError> {
        if names.is_empty() {
            return Err(invalid("effect", "name at least one argument, or \"*\" for all"));
        }
        for name in names {
            let found =
                if name == "*" { name.clone() } else { self.names.first("effect", name)? };
            // An effect field is a whole argument, and cannot be a part of one.
            let argument = ArgumentNames::argument_of(&found);
            if argument != found {
                self.notes.push(format!(
                    "its `effect` names {name:?}, so the whole argument {argument:?} is compared"
                ));
            }
            if !self.capability.effect.contains(&argument) {
                self.capability.effect.push(argument);
            }
        }
        Ok(())
    }
}

fn parse<T: DeserializeOwned>(key: &str, value: &Value) -> Result<T, ExtensionError> {
    T::deserialize(value).map_err(|cause| invalid(key, &cause.to_string()))
}

fn invalid(key: &str, cause: &str) -> ExtensionError {
    ExtensionError::Invalid { key: key.to_owned(), cause: cause.to_owned() }
}

fn require_pointer(key: &str, pointer: &str) -> Result<(), ExtensionError> {
    if pointer.starts_with('/') {
        return Ok(());
    }
    Err(invalid(key, &format!("{pointer:?} is not a JSON pointer to a field; start it with /")))
}
