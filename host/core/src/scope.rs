//! Scopes, which say which capabilities (connectors' operations) a role or a token may use.

use std::collections::BTreeSet;
use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::{BadName, ConnectorName};

/// A scope or a wildcard: `CONNECTOR.SCOPE`, `CONNECTOR.*` or `*`.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct ScopePattern(String);

impl ScopePattern {
    pub fn covers(&self, scope: &str) -> bool {
        self.0.strip_suffix('*').map_or(self.0 == scope, |prefix| scope.starts_with(prefix))
    }

    /// Returns true if this pattern names the connector that `scope` belongs to.
    pub fn shares_connector_with(&self, scope: &str) -> bool {
        self.0.split('.').next() == scope.split('.').next()
    }
}

/// Returns true if `word` can follow a connector's name in a scope.
pub(crate) fn is_scope_word(word: &str) -> bool {
    let allowed = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || "_-.".contains(c);
    (1..=64).contains(&word.len()) && word.chars().all(allowed)
}

impl FromStr for ScopePattern {
    type Err = BadName;

    fn from_str(text: &str) -> Result<Self, BadName> {
        let is_valid = text == "*"
            || text.split_once('.').is_some_and(|(connector, word)| {
                connector.parse::<ConnectorName>().is_ok() && (word == "*" || is_scope_word(word))
            });
        let rule = "write CONNECTOR.SCOPE, CONNECTOR.* or *";
        let invalid = || BadName { given: text.to_owned(), kind: "scope", rule };
        is_valid.then(|| Self(text.to_owned())).ok_or_else(invalid)
    }
}

impl TryFrom<String> for ScopePattern {
    type Error = BadName;

    fn try_from(text: String) -> Result<Self, BadName> {
        text.parse()
    }
}

impl fmt::Display for ScopePattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Scopes(pub BTreeSet<ScopePattern>);

impl Scopes {
    /// Returns true if these patterns include `scope`, which may itself be a wildcard.
    pub fn covers(&self, scope: &str) -> bool {
        self.0.iter().any(|pattern| pattern.covers(scope))
    }

    /// Returns the patterns that cover exactly what both sets cover.
    pub fn intersection(&self, other: &Self) -> Self {
        let own = self.0.iter().filter(|pattern| other.covers(&pattern.0));
        let theirs = other.0.iter().filter(|pattern| self.covers(&pattern.0));
        Self(own.chain(theirs).cloned().collect())
    }

    pub(crate) fn has_any_in(&self, connector: &ConnectorName) -> bool {
        let prefix = format!("{connector}.");
        self.0.iter().any(|pattern| pattern.0 == "*" || pattern.0.starts_with(&prefix))
    }
}
