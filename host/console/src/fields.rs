//! The fields of a form, or of a query.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::str::FromStr;

use url::form_urlencoded;

use crate::layout::Failure;

pub(crate) const MAX_NOTE: usize = 2_000;

/// It has no `Debug`, since it may hold a token.
#[derive(Clone)]
pub(crate) struct Fields(BTreeMap<String, String>);

impl Fields {
    pub(crate) fn parse(encoded: &[u8]) -> Self {
        Self(form_urlencoded::parse(encoded).into_owned().collect())
    }

    /// A field that was left blank is absent.
    pub(crate) fn text(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(|it| it.trim()).filter(|it| !it.is_empty())
    }

    pub(crate) fn parsed<T: FromStr<Err: Display>>(
        &self,
        name: &str,
    ) -> Result<Option<T>, Failure> {
        let parsed = self.text(name).map(str::parse).transpose();
        parsed.map_err(|why| Failure::invalid(format!("The field {name} is wrong: {why}.")))
    }

    pub(crate) fn note(&self) -> Result<Option<String>, Failure> {
        let note = self.text("note").map(|it| it.replace("\r\n", "\n"));
        if note.as_ref().is_some_and(|it| it.chars().count() > MAX_NOTE) {
            let why = format!("A note has {MAX_NOTE} characters at most. Nothing was done.");
            return Err(Failure::invalid(why));
        }
        Ok(note)
    }

    /// What the button that was pressed stands for.
    pub(crate) fn choice<T: Copy>(&self, choices: &[(&str, T)]) -> Result<T, Failure> {
        let found = choices.iter().find(|(name, _)| self.text("do") == Some(name));
        found
            .map(|(_, choice)| *choice)
            .ok_or_else(|| Failure::invalid("That form says nothing to do."))
    }
}

/// With its `?`, unless every value is absent.
pub(crate) fn query(pairs: &[(&str, Option<&str>)]) -> String {
    let pairs = pairs.iter().filter_map(|(name, value)| Some((name, (*value)?)));
    let query = form_urlencoded::Serializer::new(String::new()).extend_pairs(pairs).finish();
    if query.is_empty() { query } else { format!("?{query}") }
}
