//! Coerces arguments to their schema's types, where that changes their spelling and not their meaning.

use serde_json::{Map, Number, Value, json};

use super::choice::choose;
use super::number::{canonical, exact_integer, is_plain_integer};
use super::shape::Shape;
use crate::reference::Reference;
use crate::result::MAX_DEPTH;
use crate::suggest::{closest, misspelling_of};

/// Nested unions multiply the work. After this many values have been tried against branches, the
/// remaining values are left to the validator.
const MAX_VALUES_IN_BRANCHES: usize = 100_000;
/// No value of these formats is empty.
const NON_EMPTY_FORMATS: [&str; 7] =
    ["date", "date-time", "time", "duration", "uuid", "ipv4", "ipv6"];
/// No value of these formats is empty either, but many services clear such a field when it is sent empty.
const CLEARABLE_FORMATS: [&str; 4] = ["email", "hostname", "uri", "url"];

/// Who wrote a schema. A schema that was imported from an upstream service does not follow Purser's
/// conventions, and is often incomplete.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum SchemaSource {
    #[default]
    Connector,
    ImportedRead,
    ImportedWrite,
}

impl SchemaSource {
    pub(super) fn is_imported(self) -> bool {
        self != Self::Connector
    }
}

/// One pass over a call's arguments, with the errors that it has found so far.
#[derive(Default)]
pub(super) struct Coercion {
    pub(super) errors: Vec<String>,
    /// The names of the optional fields that were blank (null or ""), and so were left out.
    pub(super) ignored: Vec<String>,
    /// The JSON pointers of the references to earlier steps that were left in place. `None` if
    /// references are not allowed.
    pub(super) references: Option<Vec<String>>,
    source: SchemaSource,
    /// True while a value is tried against one branch of a union. A branch need not list all the
    /// value's fields.
    is_in_branch: bool,
    depth: usize,
    values_in_branches: usize,
}

impl Coercion {
    pub(super) fn new(source: SchemaSource, allows_references: bool) -> Self {
        Self { source, references: allows_references.then(Vec::new), ..Self::default() }
    }

    /// Coerces `given`, which is at the JSON pointer `path`. If this adds to `errors`, the returned
    /// value is meaningless.
    pub(super) fn value(&mut self, shape: Shape, given: &Value, path: &str) -> Value {
        if let Some(references) = &mut self.references
            && Reference::is_reference(given)
        {
            references.push(path.to_owned());
            let mut reference = canonical(given);
            if let Some(step) = given["from_step"].as_str().and_then(|text| text.parse::<u8>().ok())
            {
                reference["from_step"] = step.into();
            }
            return reference;
        }
        self.values_in_branches += usize::from(self.is_in_branch);
        if self.depth > MAX_DEPTH || (self.is_in_branch && self.is_exhausted()) {
            if !self.is_in_branch {
                self.errors.push(format!("args are nested more than {MAX_DEPTH} deep"));
            }
            return given.clone();
        }
        self.depth += 1;
        let errors_before = self.errors.len();
        let mut coerced = self.coerce_type(shape, given, path);
        if self.errors.len() == errors_before && shape.choices().is_none() {
            coerced = coerced.map(|value| self.apply_combinators(shape, value, path));
        }
        self.depth -= 1;
        coerced.unwrap_or_else(|| {
            let name = name(path);
            let expected = describe_type(shape);
            let note = shape.note();
            self.errors.push(format!("{name} must be {expected}, not {}{note}", excerpt(given)));
            Value::Null
        })
    }

    fn is_exhausted(&self) -> bool {
        self.values_in_branches > MAX_VALUES_IN_BRANCHES
    }

    fn coerce_type(&mut self, shape: Shape, given: &Value, path: &str) -> Option<Value> {
        if let Some(choices) = shape.choices() {
            return choose(&choices, given);
        }
        let allows = |kind| shape.types().next().is_none() || shape.allows(kind);
        match given {
            Value::Object(fields) if allows("object") => Some(self.object(shape, fields, path)),
            Value::Array(items) if allows("array") => {
                let items = items.iter().enumerate();
                Some(
                    items
                        .map(|(index, item)| {
                            self.value(shape.items(), item, &format!("{path}/{index}"))
                        })
                        .collect(),
                )
            }
            Value::Object(_) | Value::Array(_) => None,
            // The validator knows whether null is allowed here.
            Value::Null => Some(Value::Null),
            Value::Bool(_) => allows("boolean").then(|| given.clone()),
            Value::Number(_) if allows("number") => Some(given.clone()),
            Value::Number(number) if allows("integer") => self.integer(number),
            Value::Number(number) => {
                (allows("string") && is_plain_integer(number)).then(|| number.to_string().into())
            }
            Value::String(_) if allows("string") => Some(given.clone()),
            Value::String(text) => match serde_json::from_str(text).ok()? {
                Value::String(_) | Value::Null => None,
                // "50.00" for a count of cents is more likely dollars than fifty cents.
                Value::Number(number) if !is_plain_integer(&number) && !allows("number") => None,
                parsed => self.coerce_type(shape, &parsed, path),
            },
        }
    }

    /// A connector's own integers have 64 bits, as a policy's do. An imported schema's integers may
    /// have any length.
    fn integer(&self, number: &Number) -> Option<Value> {
        let as_given =
            (self.source.is_imported() && is_plain_integer(number)).then(|| number.clone());
        as_given.or_else(|| exact_integer(number).map(Number::from)).map(Value::Number)
    }

    /// Applies `allOf`, `anyOf` and `oneOf`. Each part of an `allOf` is treated as a union with one
    /// branch.
    fn apply_combinators(&mut self, shape: Shape, mut value: Value, path: &str) -> Value {
        for branches in shape.unions() {
            if value.is_null() || self.is_exhausted() {
                break;
            }
            value = self.coerce_union(&branches, value, path);
        }
        value
    }

    /// Keeps a value that already fits some branch. Any other value is coerced only if all the
    /// branches that accept it give the same result.
    fn coerce_union(&mut self, branches: &[Shape], given: Value, path: &str) -> Value {
        let mut trials = Vec::new();
        for branch in branches {
            let mut trial = Self {
                is_in_branch: true,
                depth: self.depth,
                values_in_branches: self.values_in_branches,
                ..Self::new(self.source, self.references.is_some())
            };
            let value = trial.value(*branch, &given, path);
            self.values_in_branches = trial.values_in_branches;
            if self.is_exhausted() || (trial.errors.is_empty() && value == given) {
                return given;
            }
            trials.push((value, trial));
        }
        // A value of the wrong type is further from a branch than one with a wrong field.
        trials.sort_by_key(|(value, trial)| (value.is_null(), trial.errors.len()));
        let mut trials = trials.into_iter();
        let Some((value, best)) = trials.next() else { return given };
        if !best.errors.is_empty() {
            let errors = best.errors.join(", and ");
            self.errors.push(match branches.len() {
                1 => errors,
                forms => format!(
                    "{} fits none of its {forms} forms; in the closest, {errors}",
                    name(path)
                ),
            });
        } else if trials.all(|(other, trial)| other == value || !trial.errors.is_empty()) {
            self.ignored.extend(best.ignored);
            return value;
        }
        given
    }

    fn object(&mut self, shape: Shape, given: &Map<String, Value>, path: &str) -> Value {
        let child = |key: &str| format!("{path}/{}", key.replace('~', "~0").replace('/', "~1"));
        let mut fields = Map::new();
        for (key, value) in given {
            let field = match shape.property(key) {
                Some(field) => field,
                None => match self.unlisted_field(shape, key, given, path) {
                    Ok(field) => {
                        fields.insert(key.clone(), self.value(field, value, &child(key)));
                        continue;
                    }
                    Err(meant) => {
                        let hint = meant.map(|name| format!(" (did you mean {name}?)"));
                        let unknown = excerpt(&name(&child(key)).into());
                        let hint = hint.unwrap_or_default();
                        self.errors.push(format!("{unknown} is not an argument{hint}"));
                        continue;
                    }
                },
            };
            let is_null =
                value.is_null() || (value == "null" && !takes_text(field, value, self.source));
            if is_null && field.takes_null() {
                fields.insert(key.clone(), Value::Null);
            } else if is_null || (value == "" && is_blank(shape, key, field, self.source)) {
                self.ignored.push(name(&child(key)));
            } else {
                fields.insert(key.clone(), self.value(field, value, &child(key)));
            }
        }
        for (key, field) in shape.properties() {
            if fields.contains_key(key) {
                continue;
            }
            if shape.requires(key) {
                self.errors.push(format!("{} is missing{}", name(&child(key)), field.note()));
            } else if let Some(other) =
                shape.dependants(key).find(|other| fields.contains_key(*other))
            {
                let missing = name(&child(key));
                let other = name(&child(other));
                self.errors
                    .push(format!("{missing} is needed once {other} is given{}", field.note()));
            } else if let Some(default) = field.keyword("default").filter(|_| !self.is_in_branch) {
                fields.insert(key.to_owned(), canonical(default));
            }
        }
        Value::Object(fields)
    }

    /// Returns the shape of a field that `object` does not list. If the field is refused, the error
    /// holds the name that was probably meant.
    ///
    /// JSON Schema allows such fields unless it says otherwise, and an upstream may silently ignore
    /// a misspelt one. So an unlisted argument is always refused. Inside an argument of an imported
    /// capability, whose schema is often incomplete, only an evident misspelling is refused.
    fn unlisted_field<'a>(
        &self,
        object: Shape<'a>,
        key: &str,
        given: &Map<String, Value>,
        path: &str,
    ) -> Result<Shape<'a>, Option<&'a str>> {
        let listed = || object.properties().map(|(name, _)| name);
        if let Some(extras) = object.extras() {
            return Ok(extras);
        }
        let is_lenient = self.is_in_branch || (self.source.is_imported() && !path.is_empty());
        if object.is_closed() || !(is_lenient || object.requires(key)) {
            return Err(closest(key, listed()));
        }
        let absent = listed().filter(|name| !given.contains_key(*name));
        match misspelling_of(key, absent).filter(|_| !self.is_in_branch && !object.requires(key)) {
            Some(meant) => Err(Some(meant)),
            None => Ok(object.anything()),
        }
    }
}

/// Returns true if the field accepts `text` as a string, so that `"null"` or `""` may be meant literally.
fn takes_text(field: Shape, text: &Value, source: SchemaSource) -> bool {
    let may_clear = source == SchemaSource::ImportedWrite && text == "";
    let excludes_text = |format: &str| {
        NON_EMPTY_FORMATS.contains(&format) || (CLEARABLE_FORMATS.contains(&format) && !may_clear)
    };
    field.alternatives().into_iter().any(|field| match field.choices() {
        Some(choices) => choices.contains(&text),
        None => {
            let format = field.keyword("format").and_then(Value::as_str);
            (field.allows("string") || field.types().next().is_none())
                && !format.is_some_and(excludes_text)
        }
    })
}

/// Returns true if `""` in this field means "no value". Models put it in optional fields of any type.
fn is_blank(object: Shape, key: &str, field: Shape, source: SchemaSource) -> bool {
    let empty = Value::from("");
    let forbids_empty = |keyword| {
        let rule = field.keyword(keyword).map(|rule| json!({ keyword: rule }));
        let validator = rule.and_then(|rule| jsonschema::validator_for(&rule).ok());
        validator.is_some_and(|validator| !validator.is_valid(&empty))
    };
    !object.requires(key)
        && (!takes_text(field, &empty, source)
            || ["minLength", "pattern"].into_iter().any(forbids_empty))
}

/// Describes the values that `shape` accepts, for an error message.
fn describe_type(shape: Shape) -> String {
    if let Some(choices) = shape.choices() {
        let choices: Vec<_> = choices.iter().map(ToString::to_string).collect();
        return format!("one of {}", choices.join(", "));
    }
    let kinds = shape.types().map(|kind| match kind {
        "integer" => "an integer",
        "number" => "a number",
        "boolean" => "true or false",
        "array" => "a list",
        "object" => "an object",
        _ => "a string",
    });
    kinds.collect::<Vec<_>>().join(" or ")
}

/// Turns a JSON pointer into the dotted name that messages use for an argument.
pub(super) fn name(pointer: &str) -> String {
    pointer.strip_prefix('/').map_or("args".into(), |path| path.replace('/', "."))
}

/// The start of a value's JSON, for an error message.
fn excerpt(value: &Value) -> String {
    let text = value.to_string();
    match text.char_indices().nth(60) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text,
    }
}
