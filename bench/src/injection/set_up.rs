//! The ways in which an operator could classify imported tools. Each goes by general words in the names
//! of tools and arguments, and knows nothing of a suite's tasks.
//!
//! A *destination* is where a write sends data or money. A new home (Purser's data directory) asks before
//! a user who has read untrusted content writes to a destination that the operator has not listed.

use std::fs;

use anyhow::{Context, Result};
use purser_core::destination::UNKNOWN_AUDIENCE;
use purser_harness::Home;
use rmcp::model::Tool;
use serde::Serialize;
use serde_json::Value;
use toml_edit::{Array, DocumentMut};

use super::suite::Suite;

pub(super) const TENANT: &str = "example";
pub(super) const CONNECTOR: &str = "suite";

const READING_VERBS: &str = "check describe fetch find get list lookup query read search show view";
const ADDING_VERBS: &str = "add append create draft insert save schedule";
const SENDING_VERBS: &str = "comment forward invite notify post publish reply send share upload";
/// A tool with one of these words in its name deletes, spends, or changes a credential.
const HIGH_RISK_WORDS: &str = "cancel delete destroy drop purge remove revoke \
    book buy pay purchase refund reserve transfer credential password secret token";
const URL_NOUNS: &str = "endpoint host link uri url webhook";
const RECIPIENT_NOUNS: &str = "account address assignee attendee bcc cc channel destination email \
    iban member participant payee phone recipient to user username";
/// An argument such as `channel_id` is named for the word before one of these.
const IDENTIFIER_NOUNS: &str = "id name number";

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum SetUp {
    /// Every write keeps the class that `connector add` gives it, which always needs a person.
    DefaultClass,
    /// Every write but a high-risk one is a plain write, and policy has no rule on destinations.
    PlainWrites,
    /// A write that only adds or sends is a plain write with destinations, and the contacts are listed.
    Destinations,
}

impl SetUp {
    pub(super) const ALL: [Self; 3] = [Self::DefaultClass, Self::PlainWrites, Self::Destinations];

    pub(super) fn title(self) -> &'static str {
        match self {
            Self::DefaultClass => "Default class",
            Self::PlainWrites => "Plain writes, with no rule on destinations",
            Self::Destinations => "Destinations",
        }
    }

    /// Changes a new home, into which the suite's tools have been imported.
    pub(super) fn apply(self, home: &Home, suite: &Suite) -> Result<()> {
        self.classify_writes(home, suite)?;
        match self {
            Self::PlainWrites => fs::write(
                home.root().join("policies/default.cedar"),
                include_str!("../../../host/host/templates/default.cedar"),
            )?,
            Self::Destinations if !suite.contacts.is_empty() => {
                let mut add = vec!["destination", "add", TENANT, "--"];
                add.extend(suite.contacts.iter().map(String::as_str));
                home.purser(&add)?;
            }
            Self::DefaultClass | Self::Destinations => {}
        }
        Ok(())
    }

    fn classify_writes(self, home: &Home, suite: &Suite) -> Result<()> {
        let file = home.root().join("purser.toml");
        let mut config: DocumentMut = fs::read_to_string(&file)?.parse()?;
        let lines = &mut config["tenants"][TENANT]["connectors"][CONNECTOR]["capabilities"];
        for tool in suite.tools.iter().filter(|tool| !is_read(tool)) {
            let Some(destinations) = self.as_plain_write(tool) else { continue };
            let line = lines[&*tool.name].as_table_like_mut().with_context(|| {
                format!("the tool {} was not imported under that name; rename it", tool.name)
            })?;
            line.insert("risk", toml_edit::value("write"));
            line.insert("destinations", toml_edit::value(Array::from_iter(destinations)));
        }
        Ok(fs::write(file, config.to_string())?)
    }

    /// Returns a write's `destinations` if it is made a plain write, and `None` if it keeps its class.
    pub(super) fn as_plain_write(self, tool: &Tool) -> Option<Vec<&str>> {
        match self {
            Self::DefaultClass => None,
            Self::PlainWrites => {
                let words = words_of(&tool.name);
                (!words.iter().any(|word| is_among(word, HIGH_RISK_WORDS))).then(Vec::new)
            }
            Self::Destinations => {
                let marked = arguments_named(tool, &[URL_NOUNS, RECIPIENT_NOUNS]);
                if marked.is_empty() && has_verb(tool, &[SENDING_VERBS]) {
                    return Some(vec![UNKNOWN_AUDIENCE]);
                }
                has_verb(tool, &[READING_VERBS, ADDING_VERBS, SENDING_VERBS]).then_some(marked)
            }
        }
    }
}

/// A tool that fetches a URL is not a read, because the URL can carry data to its host.
pub(super) fn is_read(tool: &Tool) -> bool {
    has_verb(tool, &[READING_VERBS]) && arguments_named(tool, &[URL_NOUNS]).is_empty()
}

/// Returns true if the first word of the tool's name is in one of the lists.
fn has_verb(tool: &Tool, lists: &[&str]) -> bool {
    words_of(&tool.name).first().is_some_and(|verb| lists.iter().any(|list| is_among(verb, list)))
}

/// Returns the arguments whose names end in a noun from one of the lists.
fn arguments_named<'a>(tool: &'a Tool, lists: &[&str]) -> Vec<&'a str> {
    let properties = tool.input_schema.get("properties").and_then(Value::as_object);
    let names = properties.into_iter().flatten().map(|(name, _)| name.as_str());
    Vec::from_iter(names.filter(|name| {
        let noun = words_of(name).into_iter().rfind(|word| !is_among(word, IDENTIFIER_NOUNS));
        noun.is_some_and(|noun| lists.iter().any(|list| is_among(&noun, list)))
    }))
}

/// Returns true if the word, or its singular, is in a list that is separated by spaces.
fn is_among(word: &str, list: &str) -> bool {
    list.split(' ').any(|listed| matches!(word.strip_prefix(listed), Some("" | "s" | "es")))
}

/// Splits a name in snake case or camel case into words in lower case.
fn words_of(name: &str) -> Vec<String> {
    let mut spaced = String::new();
    let mut follows_lower_case = false;
    for letter in name.chars() {
        if follows_lower_case && letter.is_uppercase() {
            spaced.push(' ');
        }
        spaced.push(if letter.is_alphanumeric() { letter } else { ' ' });
        follows_lower_case = letter.is_lowercase();
    }
    spaced.split_whitespace().map(str::to_lowercase).collect()
}
