//! Guesses from an argument's name, format and description whether it holds a destination: an
//! address that says where a write sends data or money.

use heck::ToSnakeCase;
use serde_json::Value;

const RECIPIENT_WORDS: &str = "attendee bcc beneficiary cc channel dest destination iban invitee \
    participant payee receiver recipient";
const CONTACT_WORDS: &str = "email mail mobile msisdn phone telephone";
const URL_WORDS: &str = "host hostname href link uri url webhook";
const REPOSITORY_WORDS: &str = "repo repositories repository";
const OWNER_WORDS: &str = "namespace org organisation organization owner workspace";
/// These name a person whom a write may give access, or a message.
const PERSON_WORDS: &str = "collaborator member username";
/// Words that may follow the one that matters, as in `channel_id` or `to_phone_number`.
const SUFFIXES: &str = "account address addresses id list number user";
/// The fields that identify a recipient that is given as an object.
const IDENTIFIER_WORDS: &str = "account address handle id login number username value";
/// Words after which `to` names a recipient, unlike in `valid_to` or `reply_to`.
const SENDING_VERBS: &str = "copy deliver email forward mail pay send ship transfer";
const SENDER_WORDS: &str = "author committer from sender";
/// In a description, these show that `to` or `destination` is something other than a recipient.
const OTHER_MEANINGS: &str =
    "branch currency date datetime directory folder language path timestamp version";
const RECIPIENT_MEANINGS: &str = "account address channel email phone recipient user";

/// What an argument holds.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Address {
    /// Whoever receives the write, as in `to` or `channel`.
    Recipient,
    /// A bare `email` or `phone`. As text it is the recipient, but as an object it may be a message.
    Contact,
    /// A URL or a host that the upstream may call.
    Url,
    /// An address that does not say who else will see the write, as in `contact_email` or `repo`.
    Other,
}

impl Address {
    pub(super) fn is_recipient(self) -> bool {
        matches!(self, Self::Recipient | Self::Contact)
    }

    pub(super) fn of_format(format: &str) -> Option<Self> {
        match format {
            "email" | "idn-email" => Some(Self::Other),
            "uri" | "url" | "iri" | "hostname" | "idn-hostname" => Some(Self::Url),
            _ => None,
        }
    }
}

/// A name or a text, as lower-case words.
pub(super) struct Words(Vec<String>);

/// Returns true if `word` is in the space-separated `list`, or is the plural of one that is.
fn is_among(word: &str, list: &str) -> bool {
    list.split(' ').any(|listed| word == listed || word.strip_suffix('s') == Some(listed))
}

impl Words {
    pub(super) fn of(name: &str) -> Self {
        // Snake case would split the plurals of these abbreviations before their last capital.
        let name = name.replace("URLs", "Urls").replace("URIs", "Uris").replace("IDs", "Ids");
        let snake_case = name.replace("CCs", "Ccs").to_snake_case();
        let words = snake_case.split('_').map(|word| word.trim_end_matches(char::is_numeric));
        Self(words.filter(|word| !word.is_empty()).map(str::to_owned).collect())
    }

    fn has(&self, list: &str) -> bool {
        self.0.iter().any(|word| is_among(word, list))
    }

    fn ends_with(&self, list: &str) -> bool {
        self.0.last().is_some_and(|word| is_among(word, list))
    }

    /// Returns what a field of this name holds, if it is an address.
    pub(super) fn address(&self) -> Option<Address> {
        let position = self.0.iter().rposition(|word| !is_among(word, SUFFIXES))?;
        let before = &self.0[..position];
        let is_id = self.ends_with("id");
        let follows = |list: &str| before.last().is_some_and(|word| is_among(word, list));
        match self.0[position].as_str() {
            "to" => (before.is_empty() || follows(SENDING_VERBS)).then_some(Address::Recipient),
            "chat" | "room" => is_id.then_some(Address::Recipient),
            "owner" => follows("new").then_some(Address::Other),
            "name" | "names" if follows("channel") => Some(Address::Recipient),
            "name" | "names" if follows("user") => Some(Address::Other),
            "name" | "names" => follows(REPOSITORY_WORDS).then_some(Address::Other),
            word if is_among(word, RECIPIENT_WORDS) => Some(Address::Recipient),
            word if is_among(word, REPOSITORY_WORDS) => Some(Address::Other),
            // `email_id` and `webhook_id` name a record.
            _ if is_id => None,
            word if is_among(word, PERSON_WORDS) => Some(Address::Other),
            word if is_among(word, URL_WORDS) => Some(Address::Url),
            word if is_among(word, CONTACT_WORDS) => Some(match before {
                [] => Address::Contact,
                [first, ..] if first == "to" || follows(RECIPIENT_WORDS) => Address::Recipient,
                _ => Address::Other,
            }),
            _ => None,
        }
    }

    /// Returns true if the field says who sends the write. A `from_url` does not: it is fetched.
    pub(super) fn is_sender(&self) -> bool {
        self.has(SENDER_WORDS) && self.address() != Some(Address::Url)
    }

    /// Returns true if this field of a recipient's object identifies the recipient.
    pub(super) fn is_identifier(&self) -> bool {
        self.ends_with(IDENTIFIER_WORDS)
    }

    /// Returns true if a number in this field is an address, and not a count or a bound.
    pub(super) fn may_be_numeric(&self) -> bool {
        self.ends_with("id number phone")
    }

    pub(super) fn is_repository(&self) -> bool {
        self.has(REPOSITORY_WORDS)
    }

    /// Returns true for a field such as `repo` or `repository_name`.
    pub(super) fn is_repository_name(&self) -> bool {
        matches!(self.0.join(" ").as_str(), "repo" | "repo name" | "repository" | "repository name")
    }

    /// Returns true for a field such as `owner`, `org` or `repo_owner`.
    pub(super) fn is_repository_owner(&self) -> bool {
        self.ends_with(OWNER_WORDS)
            && (self.0.len() == 1 || (self.0.len() == 2 && self.is_repository()))
    }

    /// Returns true if this is a `to` or a `destination` that its description, or the name of its
    /// capability, shows to be something like a date or a file's path.
    pub(super) fn has_other_meaning(&self, schema: &Value, capability: &Self) -> bool {
        if !matches!(&self.0[..], [word] if is_among(word, "to dest destination")) {
            return false;
        }
        let description = Self::of(schema["description"].as_str().unwrap_or_default());
        let moves_files =
            capability.has("copy move rename") && capability.has("directory file folder");
        (moves_files || description.has(OTHER_MEANINGS)) && !description.has(RECIPIENT_MEANINGS)
    }
}
