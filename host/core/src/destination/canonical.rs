//! Puts a destination (where a write sends data or money) into the one form in which it is compared.

use core::net::Ipv4Addr;
use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use url::Host;

use super::UNKNOWN_AUDIENCE;

/// The length of the longest email address.
pub(super) const MAX_BYTES: usize = 320;
/// Top-level domains that are reserved or in private use, and so are not in IANA's list.
const PRIVATE_TLDS: [&str; 9] =
    ["corp", "example", "internal", "invalid", "lan", "local", "localhost", "onion", "test"];

/// An email address, a host name or any other id, in canonical form. This is a stored format.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct Destination(pub(super) String);

impl Destination {
    pub fn unknown_audience() -> Self {
        Self(UNKNOWN_AUDIENCE.into())
    }

    pub fn is_unknown_audience(&self) -> bool {
        self.0 == UNKNOWN_AUDIENCE
    }

    /// Returns false if this is too long to list, or if listing it would make a glob of an agent's text.
    pub fn can_be_remembered(&self) -> bool {
        !self.0.contains('*') && self.0.len() <= MAX_BYTES
    }

    /// Describes this for an approver. The value is quoted, because an agent chose it.
    pub fn describe(&self) -> String {
        if self.is_unknown_audience() {
            return "unknown, because nobody has said whom this capability reaches".into();
        }
        let warning = if self.may_be_look_alike() {
            " (it has letters that may look like others)"
        } else {
            ""
        };
        format!("{:?}{warning}", self.0)
    }

    pub fn may_be_look_alike(&self) -> bool {
        !self.0.is_ascii() || self.0.contains("xn--")
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// Reads one destination, or a list that is separated by commas, semicolons or line breaks.
    pub fn parse_list(text: &str) -> Vec<Self> {
        let has_paired_quotes = text.matches('"').count().is_multiple_of(2);
        let mut is_quoted = false;
        let items = text.split(|c| {
            is_quoted ^= has_paired_quotes && c == '"';
            matches!(c, '\n' | '\r') || (!is_quoted && matches!(c, ',' | ';'))
        });
        items.flat_map(addressees).filter(|text| !text.is_empty()).map(Self::parse).collect()
    }

    fn parse(text: &str) -> Self {
        let canonical = address(text).or_else(|| host_of_url(text));
        Self(canonical.unwrap_or_else(|| text.to_ascii_lowercase()))
    }
}

/// Takes text that is canonical already, such as a value that an approver's form sends back.
impl From<&str> for Destination {
    fn from(canonical: &str) -> Self {
        Self(canonical.into())
    }
}

impl fmt::Display for Destination {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

/// Splits one item of a list into everything that a mail server could take for a recipient. A display
/// name is dropped, except for any word in it that could itself be a destination.
fn addressees(item: &str) -> Vec<&str> {
    let item = item.trim_ascii();
    let named = item.strip_suffix('>').and_then(|rest| rest.split_once('<'));
    match named.filter(|(_, bracketed)| bracketed.contains('@')) {
        Some((name, bracketed)) => {
            let words = name.split_ascii_whitespace().map(|word| word.trim_matches('"'));
            words.filter(|word| !is_part_of_name(word)).chain([bracketed.trim_ascii()]).collect()
        }
        None if item.contains('@') || item.contains("://") => {
            item.split_ascii_whitespace().collect()
        }
        None => vec![item],
    }
}

fn is_part_of_name(word: &str) -> bool {
    let is_number = word.chars().filter(char::is_ascii_digit).count() > 2;
    !is_number
        && !word.contains(['@', '/', '\\', ':', '#', '?', '+'])
        && host_of_url(word).is_none()
}

/// Returns the canonical form of a plain email address. One that could be routed onward, such as
/// `a%b.example@c.example`, is not plain.
pub(super) fn address(text: &str) -> Option<String> {
    let (local, domain) = text.split_once('@')?;
    let is_plain = local.chars().all(|c| c.is_alphanumeric() || "._+-'=".contains(c));
    let domain = host(domain).filter(|_| is_plain && !local.is_empty())?;
    Some(format!("{}@{domain}", local.to_ascii_lowercase()))
}

/// Returns a host name in lower case and Punycode, without a final dot.
pub(super) fn host(text: &str) -> Option<String> {
    let name = text.strip_suffix('.').unwrap_or(text);
    if name.len() > MAX_BYTES {
        return None;
    }
    let is_plain = name.chars().all(|c| c.is_alphanumeric() || ".-_".contains(c));
    let canonical = Host::parse(name).ok()?.to_string();
    // IDNA turns some look-alike letters into ASCII, and not every mail server or client does the same.
    let has_look_alike = name
        .split('.')
        .zip(canonical.split('.'))
        .any(|(given, label)| !given.is_ascii() && !label.starts_with("xn--"));
    ((is_plain || name.starts_with('[')) && !has_look_alike).then_some(canonical)
}

/// Returns the host in the part of a URL between `//` and the path, which may have a port.
pub(super) fn host_of_authority(authority: &str) -> Option<String> {
    let has_port = |(_, port): &(&str, &str)| port.bytes().all(|byte| byte.is_ascii_digit());
    host(authority.rsplit_once(':').filter(has_port).map_or(authority, |(name, _)| name))
}

/// Returns true if a canonical host is an IPv4 address, or a name under a top-level domain that exists.
pub(super) fn is_internet_host(host: &str) -> bool {
    let has_tld = |(_, last): (&str, &str)| tld::exist(last) || PRIVATE_TLDS.contains(&last);
    host.rsplit_once('.').is_some_and(has_tld) || host.parse::<Ipv4Addr>().is_ok()
}

/// Splits `http://` or `https://` from the start of a URL.
pub(super) fn without_web_scheme(text: &str) -> Option<&str> {
    let (scheme, rest) = text.split_once("://")?;
    ["http", "https"].iter().any(|web| scheme.eq_ignore_ascii_case(web)).then_some(rest)
}

/// Returns the host of a web URL, with or without its scheme.
fn host_of_url(text: &str) -> Option<String> {
    if text.contains(|c: char| c.is_whitespace() || c.is_control()) {
        return None;
    }
    let after_scheme = without_web_scheme(text);
    // `a.example/b@c.example` is also a valid email address.
    if after_scheme.is_none() && text.contains('@') {
        return None;
    }
    let authority = after_scheme.unwrap_or(text).split(['/', '?', '#']).next()?;
    // Without four parts, a number such as an account's would be read as an IPv4 address.
    let is_bare_host = |host: &str| authority.contains('.') && is_internet_host(host);
    host_of_authority(authority).filter(|host| {
        after_scheme.is_some()
            || (is_bare_host(host)
                && (host.parse::<Ipv4Addr>().is_err() || authority.starts_with(host.as_str())))
    })
}
