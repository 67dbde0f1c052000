//! The static types of a call's arguments, derived from their JSON Schema, for type-checking policy rules.

use std::collections::BTreeMap;

use super::shape::Shape;

/// Arguments that are nested deeper than this count as untyped, which also ends a recursive schema.
const MAX_DEPTH: usize = 4;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum ArgType {
    Flag,
    Integer,
    /// A number that may have a fraction.
    Number,
    /// A string, with its allowed values if it is an enum.
    Text(Option<Vec<String>>),
    List(Box<ArgType>),
    Record {
        fields: BTreeMap<String, Field>,
        /// The object may also have fields that are not listed.
        is_open: bool,
    },
    /// A value that may have more than one type.
    Unknown,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Field {
    pub kind: ArgType,
    /// The field is always present, because it is required or has a default.
    pub is_present: bool,
}

impl ArgType {
    pub(super) fn from_shape(shape: Shape, depth: usize) -> Self {
        let choices = shape.choices().and_then(|choices| {
            choices
                .iter()
                .map(|choice| choice.as_str().map(str::to_owned))
                .collect::<Option<Vec<_>>>()
        });
        match shape.types().collect::<Vec<_>>()[..] {
            _ if choices.is_some() => Self::Text(choices),
            ["boolean"] => Self::Flag,
            ["integer"] => Self::Integer,
            ["number"] => Self::Number,
            ["string"] => Self::Text(None),
            ["array"] if depth < MAX_DEPTH => {
                Self::List(Self::from_shape(shape.items(), depth + 1).into())
            }
            ["object"] if depth < MAX_DEPTH => {
                let fields = shape.properties().map(|(name, field)| {
                    let is_present = shape.requires(name) || field.keyword("default").is_some();
                    let kind = Self::from_shape(field, depth + 1);
                    (name.to_owned(), Field { kind, is_present })
                });
                Self::Record { fields: fields.collect(), is_open: shape.extras().is_some() }
            }
            _ => Self::Unknown,
        }
    }

    /// The JSON pointers of the `Number` values below `path`, with `*` for the items of a list.
    pub(super) fn decimal_paths(&self, path: &str) -> Vec<String> {
        match self {
            Self::Number => vec![path.to_owned()],
            Self::List(item) => item.decimal_paths(&format!("{path}/*")),
            Self::Record { fields, .. } => fields
                .iter()
                .flat_map(|(name, field)| field.kind.decimal_paths(&format!("{path}/{name}")))
                .collect(),
            _ => Vec::new(),
        }
    }
}
