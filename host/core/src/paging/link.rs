//! Turns what a page says of the next one (a URL, arguments, a number or a cursor) into that page's arguments.
//!
//! A URL is never fetched. Its query becomes arguments, so that each page is checked like any other call.

use serde_json::Value;
use url::form_urlencoded;

use super::names;
use super::scheme::{Argument, Role, Scheme};
use super::signals::{Signals, is_blank, whole_number};

pub(super) enum Link {
    /// The next page's arguments.
    To(Value),
    /// The page names a next one, and no argument can ask for it.
    Unusable,
    /// The page has a field for the next one, and it is empty.
    End,
    Absent,
}

/// Reads the fields that are there only if there is a next page.
pub(super) fn explicit(signals: &Signals<'_>, scheme: &Scheme, args: &Value) -> Link {
    let declared = scheme.mapping.next.as_deref().and_then(|path| signals.declared(path));
    let mut fields =
        declared.map_or_else(|| signals.named(names::NEXT), |next| vec![("next", next)]);
    if fields.is_empty() {
        return Link::Absent;
    }
    // Some services give 0 for the page after the last.
    fields.retain(|(_, value)| !is_blank(value) && value.as_u64() != Some(0));
    if fields.is_empty() {
        return Link::End;
    }
    let next = fields.into_iter().find_map(|(name, value)| follow(name, value, scheme, args));
    next.map_or(Link::Unusable, Link::To)
}

/// Reads the fields that may hold a cursor on the last page too.
pub(super) fn vague(signals: &Signals<'_>, scheme: &Scheme, args: &Value) -> Option<Value> {
    signals.named(names::VAGUE_NEXT).into_iter().find_map(|(name, value)| {
        // An offset that is a number is an echo of the request's.
        let is_echo = name == "offset" && whole_number(value).is_some();
        let is_cursor = (value.is_string() || value.is_number()) && !is_blank(value) && !is_echo;
        let same_name = scheme.named(name).filter(|argument| argument.is_position());
        let argument = same_name.or_else(|| scheme.argument(Role::Cursor))?;
        is_cursor.then(|| with(args, argument, value.clone()))
    })
}

pub(super) fn with(args: &Value, argument: &Argument, value: Value) -> Value {
    let mut next = args.clone();
    argument.set(&mut next, value);
    next
}

fn follow(name: &str, value: &Value, scheme: &Scheme, args: &Value) -> Option<Value> {
    let is_opaque = name.ends_with("cursor") || name.ends_with("token");
    match value {
        Value::Object(fields) => {
            let mut parameters = Vec::from_iter(fields.clone());
            // Some services put the page's own address beside its parameters.
            parameters.retain(|(name, _)| !["uri", "url", "path", "href"].contains(&name.as_str()));
            with_parameters(&parameters, scheme, args)
        }
        Value::String(url) if !is_opaque && (url.starts_with("http") || url.contains('?')) => {
            let query = url.split_once('?')?.1.split('#').next()?;
            let pairs = form_urlencoded::parse(query.as_bytes());
            let pairs =
                pairs.map(|(name, value)| (name.into_owned(), Value::from(value.into_owned())));
            with_parameters(&Vec::from_iter(pairs), scheme, args)
        }
        Value::String(_) | Value::Number(_) => {
            Some(with(args, argument_for(name, value, scheme)?, value.clone()))
        }
        _ => None,
    }
}

/// Returns the argument that takes the value of the field `name`.
fn argument_for<'a>(name: &str, value: &Value, scheme: &'a Scheme) -> Option<&'a Argument> {
    let cursor = scheme.argument(Role::Cursor);
    let page = scheme.argument(Role::Page);
    let offset = scheme.argument(Role::Offset);
    let is_number = whole_number(value).is_some();
    match name {
        "nextoffset" | "nextstart" => offset.or(cursor),
        "nextpage" | "nextpagenumber" => page.or(cursor),
        "next" if is_number => cursor.or(page).or(offset),
        "next" => cursor.or(page),
        "nextcursor"
        | "nextpagetoken"
        | "nexttoken"
        | "nextpagecursor"
        | "nextmarker"
        | "nextcontinuationtoken" => {
            let same_name = scheme.named(name).or_else(|| scheme.named(name.strip_prefix("next")?));
            let same_name = same_name.filter(|argument| argument.is_cursor());
            same_name.or(cursor).or(scheme.argument(Role::LastId))
        }
        _ => None,
    }
}

/// Applies the parameters that are arguments. Returns `None` if that changes nothing.
fn with_parameters(parameters: &[(String, Value)], scheme: &Scheme, args: &Value) -> Option<Value> {
    let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    let mut next = args.clone();
    for (name, value) in parameters {
        let Some(argument) = scheme.named(name) else { continue };
        // A list's items are spread over several parameters, and the caller's list stays as it is.
        let is_list = parameters.iter().filter(|(other, _)| other == name).count() > 1;
        let is_kept = argument
            .given(args)
            .is_some_and(|given| given.is_array() || text(given) == text(value));
        if !is_list && !is_kept && !is_blank(value) {
            argument.set(&mut next, value.clone());
        }
    }
    (next != *args).then_some(next)
}
