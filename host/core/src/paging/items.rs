//! Finds the list in one page of a read's result.

use std::borrow::Cow;

use serde_json::{Deserializer, Map, Value, json};

use super::error::PagingError;
use super::names::{self, fold};
use super::scheme::{Scheme, child_pointer};
use crate::result;

/// The fields in which an MCP tool's text arrives.
const TEXT_FIELDS: [&str; 3] = ["text", "result", "content"];
/// How many objects may enclose the list.
const MAX_DEPTH: usize = 4;

/// Where the earlier pages had their items.
#[derive(Debug, Clone, Default)]
pub(super) struct Layout {
    pointer: Option<String>,
    /// An MCP tool gives each item as a text block of its own.
    is_block_per_item: bool,
}

pub(super) struct Page<'a> {
    /// The result as an object. JSON text has been parsed, and a bare list is under `items`.
    pub(super) document: Cow<'a, Value>,
    /// Where the list is. Some services leave an empty list out.
    pub(super) pointer: String,
}

impl Page<'_> {
    pub(super) fn items(&self) -> &[Value] {
        self.document.pointer(&self.pointer).and_then(Value::as_array).map_or(&[], Vec::as_slice)
    }
}

impl Layout {
    pub(super) fn read<'a>(
        &mut self,
        result: &'a Value,
        scheme: &Scheme,
    ) -> Result<Page<'a>, PagingError> {
        let text = text_of(result);
        let document = match text {
            Some(text) => Cow::Owned(self.parse(text)?),
            None if result.is_array() => Cow::Owned(json!({"items": result})),
            None => Cow::Borrowed(result),
        };
        let pointer = match self.pointer.as_ref().or(scheme.mapping.items.as_ref()) {
            Some(known) if holds_list(&document, known) => known.clone(),
            Some(_) => return Err(PagingError::MissingList),
            None => find(&document, scheme, text.is_some())?,
        };
        if document.pointer(&pointer).is_some_and(Value::is_array) {
            self.pointer = Some(pointer.clone());
        }
        Ok(Page { document, pointer })
    }

    /// The MCP bridge joins a tool's text blocks, so the text may be several JSON documents.
    fn parse(&mut self, text: &str) -> Result<Value, PagingError> {
        let parsed: Result<Vec<Value>, _> = Deserializer::from_str(text).into_iter().collect();
        let mut documents = parsed.map_err(|_| PagingError::NoList)?;
        if documents.iter().any(result::is_too_deep) {
            return Err(PagingError::NoList);
        }
        if documents.len() == 1 && !self.is_block_per_item {
            let only = documents.swap_remove(0);
            return Ok(if only.is_array() || only.is_null() {
                json!({"items": only})
            } else {
                only
            });
        }
        let is_like_the_first = |document: &Value| {
            fields_of(document).any(|(name, _)| documents[0].get(name).is_some())
        };
        if !documents.iter().all(is_like_the_first) {
            return Err(PagingError::NoList);
        }
        self.is_block_per_item |= !documents.is_empty();
        Ok(if documents.is_empty() { json!({}) } else { json!({"items": documents}) })
    }
}

pub(super) fn fields_of(value: &Value) -> impl Iterator<Item = (&String, &Value)> {
    value.as_object().into_iter().flat_map(Map::iter)
}

/// Returns the field that identifies an item, if it has one.
pub(super) fn id_of(item: &Value) -> Option<&Value> {
    let with_name = |wanted: &str| {
        fields_of(item).find(|(name, _)| name.trim_start_matches('_').eq_ignore_ascii_case(wanted))
    };
    let ids = names::IDS.iter().filter_map(with_name);
    ids.map(|(_, id)| id).find(|id| id.is_string() || id.is_number())
}

fn text_of(result: &Value) -> Option<&str> {
    let is_only_field = result.as_object().is_some_and(|fields| fields.len() == 1);
    TEXT_FIELDS.iter().find_map(|name| result[*name].as_str()).filter(|_| is_only_field)
}

fn holds_list(document: &Value, pointer: &str) -> bool {
    match document.pointer(pointer) {
        Some(list) => list.is_array() || list.is_null(),
        None => {
            let parent = pointer.rsplit_once('/').and_then(|(parent, _)| document.pointer(parent));
            is_empty_page(parent.unwrap_or(document))
        }
    }
}

/// Returns true if an object has only a page's own fields, and so is neither a record nor an error.
fn is_empty_page(value: &Value) -> bool {
    let is_of_a_page = |(name, field): (&String, &Value)| {
        let name = fold(name);
        let others = [names::NEUTRAL, names::PAGE_SIZES, names::PAGE_NUMBERS];
        field.is_null()
            || names::tells_the_end(&name)
            || others.iter().any(|names| names.has(&name))
            // This is how the OpenAPI bridge reports a response with no body.
            || (name == "status" && matches!(field.as_u64(), Some(200 | 204)))
    };
    let has_no_items = |(_, field): (&String, &Value)| field.as_array().is_none_or(Vec::is_empty);
    value.is_object() && fields_of(value).all(is_of_a_page) && fields_of(value).all(has_no_items)
}

fn find(document: &Value, scheme: &Scheme, is_text: bool) -> Result<String, PagingError> {
    let mut level = document;
    let mut path = String::new();
    for _ in 0..MAX_DEPTH {
        let is_list = |(name, field): &(&String, &Value)| {
            field.is_array() && *name != "_content" && !names::SIDE_LISTS.has(&fold(name))
        };
        let lists = Vec::from_iter(fields_of(level).filter(is_list).map(|(name, _)| name));
        let usual = names::LISTS
            .iter()
            .find_map(|usual| lists.iter().find(|name| fold(name) == usual))
            .map(|name| child_pointer(&path, name));
        // A record's list is the paged one only if the capability has pages. In text, a record may also be
        // the only item of a list.
        let is_record =
            id_of(level).is_some() || level["name"].is_string() || level["title"].is_string();
        if is_record && (is_text || (usual.is_none() && !scheme.has_position())) {
            return Err(PagingError::NoList);
        }
        let is_there = |declared: &String| document.pointer(declared).is_some_and(Value::is_array);
        if let Some(pointer) = usual.or_else(|| scheme.declared_list.clone().filter(is_there)) {
            return Ok(pointer);
        }
        let is_enclosing = |(name, field): &(&String, &Value)| {
            field.is_object() && !names::tells_the_end(&fold(name))
        };
        let enclosing = Vec::from_iter(fields_of(level).filter(is_enclosing));
        match (&lists[..], &enclosing[..]) {
            ([name], _) => return Ok(child_pointer(&path, name)),
            ([], [(name, inner)]) if !is_record => {
                path = child_pointer(&path, name);
                level = *inner;
            }
            // A capability that has no pages, and gives no list, may not be a list at all.
            ([], _) if is_empty_page(level) && (scheme.has_position() || is_blank(level)) => {
                return Ok(child_pointer(&path, "items"));
            }
            ([], _) => break,
            _ => return Err(PagingError::SeveralLists),
        }
    }
    Err(PagingError::NoList)
}

/// Returns true if an object has no fields, or its list is null.
fn is_blank(value: &Value) -> bool {
    let is_null_list =
        |(name, field): (&String, &Value)| field.is_null() && names::LISTS.has(&fold(name));
    fields_of(value).next().is_none() || fields_of(value).any(is_null_list)
}
