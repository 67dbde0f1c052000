//! The types that normalised arguments are sure to have, as far as a policy can use them.

use std::collections::BTreeMap;

use super::shape::Shape;

/// Deeper than this, and in a schema that refers to itself, arguments count as untyped.
const MAX_DEPTH: usize = 4;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum ArgType {
    Flag,
    Integer,
    /// It may have a fraction.
    Number,
    /// With its allowed values, if they are a closed set.
    Text(Option<Vec<String>>),
    List(Box<ArgType>),
    Record {
        fields: BTreeMap<String, Field>,
        /// It may have other fields too.
        is_open: bool,
    },
    /// It has several types, or any.
    Unknown,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Field {
    pub kind: ArgType,
    /// It is required, or has a default.
    pub is_present: bool,
}

impl ArgType {
    pub(super) fn of(shape: Shape, depth: usize) -> Self {
        let words = shape.choices().and_then(|choices| {
            choices.iter().map(|it| it.as_str().map(str::to_owned)).collect::<Option<Vec<_>>>()
        });
        match shape.types().collect::<Vec<_>>()[..] {
            _ if words.is_some() => Self::Text(words),
            ["boolean"] => Self::Flag,
            ["integer"] => Self::Integer,
            ["number"] => Self::Number,
            ["string"] => Self::Text(None),
            ["array"] if depth < MAX_DEPTH => Self::List(Self::of(shape.items(), depth + 1).into()),
            ["object"] if depth < MAX_DEPTH => {
                let fields = shape.properties().map(|(name, field)| {
                    let is_present = shape.requires(name) || field.keyword("default").is_some();
                    (name.to_owned(), Field { kind: Self::of(field, depth + 1), is_present })
                });
                Self::Record { fields: fields.collect(), is_open: shape.extras().is_some() }
            }
            _ => Self::Unknown,
        }
    }

    /// The places of its numbers below `path`, with `*` for the items of a list.
    pub(super) fn numbers(&self, path: &str) -> Vec<String> {
        match self {
            Self::Number => vec![path.to_owned()],
            Self::List(item) => item.numbers(&format!("{path}/*")),
            Self::Record { fields, .. } => fields
                .iter()
                .flat_map(|(name, it)| it.kind.numbers(&format!("{path}/{name}")))
                .collect(),
            _ => Vec::new(),
        }
    }
}
