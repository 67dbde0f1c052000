//! One validated capability (a connector's operation), and the checks of its arguments and results.

use std::fmt::Display;

use jsonschema::ValidationError;
use serde_json::Value;

use crate::args::shape::Shape;
use crate::args::{
    AmbiguousNulls, ArgType, Args, ArgsError, ArgsSchema, SchemaError, UnresolvedArgs, notation,
};
use crate::manifest::{Declaration, Effect};
use crate::mapping::{self, MappingError};
use crate::scope::is_scope_word;
use crate::{ConnectorName, Problem, destination, pointer};

#[derive(Debug, thiserror::Error)]
pub enum DeclarationError {
    #[error("a name is 1 to 128 letters, digits and _ - . /")]
    BadName,
    #[error("a capability needs at least one scope, each of a-z, 0-9 and _ - .")]
    BadScopes,
    #[error("a schema has the $ref {0:?}, which is never fetched; put that under $defs")]
    RemoteReference(String),
    #[error(transparent)]
    Schema(#[from] SchemaError),
    #[error("the declaration names {0:?}, which is not an argument of the capability")]
    UnknownArgument(String),
    #[error("the untrusted field {0:?} is not a JSON pointer; write it as \"/{0}\"")]
    BadUntrustedPointer(String),
    #[error("a read has no destinations; if the call sends data somewhere, give it the risk write")]
    DestinationOfRead,
    #[error(transparent)]
    Mapping(#[from] MappingError),
    #[error("an example is wrong: {0}")]
    BadExample(ArgsError),
    #[error("the name is declared twice")]
    Duplicate,
    #[error("counted_by {0:?} is not one of this connector's reads")]
    UnknownCounter(String),
    #[error("counted_by {0:?}: {1}")]
    BadCounterArgs(String, Problem),
}

#[derive(Debug, thiserror::Error)]
pub enum ResultError {
    #[error("the result schema is not usable: {0}")]
    InvalidSchema(ValidationError<'static>),
    #[error("the result breaks its schema at {:?}: {}", .0.instance_path().as_str(), .0)]
    Mismatch(ValidationError<'static>),
}

/// A manifest's declaration of a capability, validated and prefixed with its connector's name.
#[derive(Debug)]
pub struct Capability {
    /// The full name, `CONNECTOR.NAME`.
    pub name: String,
    /// The scopes, each as `CONNECTOR.SCOPE`. A caller needs all of them.
    pub scopes: Vec<String>,
    pub declared: Declaration,
    /// The JSON pointers of the arguments that may have a fraction.
    pub decimal_paths: Vec<String>,
    schema: ArgsSchema,
    /// Absent if no field is hidden.
    visible_result_schema: Option<Value>,
}

impl Capability {
    pub fn new(connector: &ConnectorName, declared: Declaration) -> Result<Self, DeclarationError> {
        let is_name_char = |c: char| c.is_ascii_alphanumeric() || "_-./".contains(c);
        if !(1..=128).contains(&declared.name.len()) || !declared.name.chars().all(is_name_char) {
            return Err(DeclarationError::BadName);
        }
        // With no scope, every user of the tenant could call it.
        if declared.scopes.is_empty() || !declared.scopes.iter().all(|word| is_scope_word(word)) {
            return Err(DeclarationError::BadScopes);
        }
        if let Some(target) =
            [&declared.args_schema, &declared.result_schema].into_iter().find_map(remote_reference)
        {
            return Err(DeclarationError::RemoteReference(target.to_owned()));
        }
        // Only an imported capability has a binding (its connector's data on how to call it).
        let schema = match declared.binding {
            Some(_) => {
                ArgsSchema::imported(declared.args_schema.clone(), declared.risk.is_write())?
            }
            None => ArgsSchema::new(declared.args_schema.clone())?,
        };
        let effect_fields = declared.effect.iter().flat_map(|effect| &effect.fields);
        let effect_fields = effect_fields.filter(|field| *field != Effect::ALL_ARGUMENTS);
        if let Some(field) =
            effect_fields.chain(declared.ids.keys()).find(|field| !schema.has(field))
        {
            return Err(DeclarationError::UnknownArgument(field.clone()));
        }
        let is_unknown =
            |argument: &&str| !schema.has(&pointer::first_field(&pointer::to_argument(argument)));
        if let Some(argument) = declared
            .destinations
            .iter()
            .flat_map(|entry| destination::arguments_of(entry))
            .find(is_unknown)
        {
            return Err(DeclarationError::UnknownArgument(argument.to_owned()));
        }
        if !declared.destinations.is_empty() && !declared.risk.is_write() {
            return Err(DeclarationError::DestinationOfRead);
        }
        if let Some(pattern) = declared.untrusted.iter().find(|pattern| !pointer::is_valid(pattern))
        {
            return Err(DeclarationError::BadUntrustedPointer(pattern.clone()));
        }
        mapping::validate(&declared)?;
        for example in &declared.examples {
            schema.normalise(&example.args).map_err(DeclarationError::BadExample)?;
        }
        Ok(Self {
            name: format!("{connector}.{}", declared.name),
            scopes: declared.scopes.iter().map(|word| format!("{connector}.{word}")).collect(),
            visible_result_schema: (!declared.hide.is_empty())
                .then(|| mapping::schema_without(&declared.hide, &declared.result_schema)),
            declared,
            decimal_paths: schema.decimal_paths(),
            schema,
        })
    }

    /// The entity whose ids this capability returns, if it is a read that searches for or lists
    /// one.
    pub fn provided_entity(&self) -> Option<&str> {
        let declared = &self.declared;
        declared
            .looks_up
            .as_ref()
            .or(declared.lists.as_ref())
            .filter(|_| !declared.risk.is_write())
            .map(String::as_str)
    }

    /// Returns true if this is a write that may need to run again after another write, because its
    /// deduplication key is assumed or it is idempotent.
    pub(super) fn can_go_stale(&self) -> bool {
        let key = self.declared.deduplicated_on();
        key.is_some_and(|key| key.is_assumed() || self.declared.idempotent)
    }

    /// Writes the call as `name(argument: type, optional?: type = default)`.
    pub fn call_signature(&self) -> String {
        let arguments = Shape::root(&self.declared.args_schema);
        format!("{}({})", self.name, notation::typed_fields(arguments, notation::DEPTH))
    }

    pub fn requires(&self, argument: &str) -> bool {
        Shape::root(&self.declared.args_schema).requires(argument)
    }

    pub fn arg_types(&self) -> ArgType {
        self.schema.types()
    }

    pub fn normalise(&self, given: &Value) -> Result<Args, Problem> {
        self.schema.normalise(given).map_err(|why| self.bad_arguments(why))
    }

    /// Normalises a step's arguments once its references have been replaced. The plan's check has
    /// already handled literal blanks and nulls, so any that remain came from an earlier result,
    /// and are refused.
    pub fn normalise_resolved(&self, given: &Value) -> Result<Args, Problem> {
        let is_write = self.declared.risk.is_write();
        self.schema.normalise_resolved(given, is_write).map_err(|why| self.bad_arguments(why))
    }

    /// Normalises what is literal in a step's arguments, and leaves references to other steps as they are.
    pub(crate) fn normalise_literals(
        &self,
        given: &Value,
        ambiguous_nulls: AmbiguousNulls,
        trusts_empty_args: bool,
    ) -> Result<UnresolvedArgs, Problem> {
        let normalised = self.schema.normalise_literals(given).and_then(|mut args| {
            if self.declared.risk.is_write() {
                self.schema.resolve_nulls(&mut args, ambiguous_nulls)?;
            }
            Ok(args)
        });
        if trusts_empty_args || given.as_object().is_none_or(|args| !args.is_empty()) {
            return normalised.map_err(|why| self.bad_arguments(why));
        }
        // Some providers always send `{}` for a free-form object, whatever the model intended.
        let takes_any = Shape::root(&self.declared.args_schema).properties().next().is_some();
        let why = match normalised {
            Ok(_) if takes_any && self.declared.risk.is_write() => {
                r#"To run this write with no arguments, set args_json to "{}""#.into()
            }
            Ok(args) => return Ok(args),
            Err(why) => why.to_string(),
        };
        Err(self.bad_arguments(format!(
            "args is empty; if you cannot fill it, send it as JSON text in args_json. {why}"
        )))
    }

    /// Validates a result against the declared schema. Without a result, this checks only that the
    /// schema is usable.
    pub fn check_result(&self, result: Option<&Value>) -> Result<(), ResultError> {
        if self.declared.result_schema.is_null() {
            return Ok(());
        }
        let validator =
            jsonschema::validator_for(self.result_schema()).map_err(ResultError::InvalidSchema)?;
        let checked = result.map_or(Ok(()), |result| validator.validate(result));
        checked.map_err(|error| ResultError::Mismatch(error.to_owned()))
    }

    /// The schema of the result as agents get it, without its hidden fields.
    pub fn result_schema(&self) -> &Value {
        self.visible_result_schema.as_ref().unwrap_or(&self.declared.result_schema)
    }

    /// The patterns in `untrusted` that match no field of the declared result.
    pub fn unmatched_untrusted_patterns(&self) -> impl Iterator<Item = &String> {
        self.declared.untrusted.iter().filter(|pattern| !self.result_may_have(pattern))
    }

    /// The patterns in `hide` that match no field of the declared result.
    pub fn unmatched_hide_patterns(&self) -> impl Iterator<Item = &String> {
        self.declared.hide.iter().filter(|pattern| !self.result_may_have(pattern))
    }

    fn result_may_have(&self, pattern: &str) -> bool {
        let may_have = |shape: Shape<'_>, part: &str| {
            shape.property(part).is_some() || shape.properties().next().is_none() || part == "*"
        };
        let mut shape = Some(Shape::root(&self.declared.result_schema));
        pattern.split('/').skip(1).all(|part| {
            let here = shape;
            shape = here.and_then(|shape| shape.at(&format!("/{part}")));
            here.is_none_or(|here| may_have(here, part))
        })
    }

    /// Refuses a `select` of a field that the declared result cannot have, which would look like an
    /// empty result.
    pub fn check_selection(&self, fields: &[String]) -> Result<(), Problem> {
        let result = Shape::root(self.result_schema());
        let list = result.property("items").filter(|items| items.allows("array")).unwrap_or(result);
        let record = if list.allows("array") { list.items() } else { result };
        // Any result may have media, which no schema describes.
        let is_of_the_result = |name: &str| name == "_content" || result.property(name).is_some();
        require_fields(record, fields.iter().filter(|name| !is_of_the_result(name.as_str())))
    }

    /// Like [`Self::check_selection`], for the items of the list that the JSON pointer `list` names.
    pub(crate) fn check_item_selection(
        &self,
        list: &str,
        fields: &[String],
    ) -> Result<(), Problem> {
        let list = Shape::root(self.result_schema()).at(list);
        list.map_or(Ok(()), |list| require_fields(list.items(), fields.iter()))
    }

    fn bad_arguments(&self, why: impl Display) -> Problem {
        let example = self.declared.examples.first();
        let example = example.map(|example| format!(" Example args: {}", example.args));
        let call = self.call_signature();
        let example = example.unwrap_or_default();
        Problem::new("invalid_arguments", format!("{why}. The signature is {call}.{example}"))
    }
}

/// Refuses the first of the selected `fields` that `record` cannot have.
fn require_fields<'a>(
    record: Shape<'_>,
    mut fields: impl Iterator<Item = &'a String>,
) -> Result<(), Problem> {
    match fields.find(|name| record.property(name).is_none()) {
        Some(unknown) if record.properties().next().is_some() && record.extras().is_none() => {
            let known: Vec<_> = record.properties().map(|(name, _)| name).collect();
            let message =
                format!("select names {unknown:.60}, and the fields are {}.", known.join(", "));
            Err(Problem::new("invalid_arguments", message))
        }
        _ => Ok(()),
    }
}

/// Finds a `$ref` that points outside the schema.
fn remote_reference(schema: &Value) -> Option<&str> {
    match schema {
        Value::Array(items) => items.iter().find_map(remote_reference),
        Value::Object(fields) => {
            let own = schema["$ref"].as_str().filter(|target| !target.starts_with('#'));
            own.or_else(|| fields.values().find_map(remote_reference))
        }
        _ => None,
    }
}
