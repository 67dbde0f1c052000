//! Parses the origins that a connector may call, and decides which addresses count as private.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use serde::{Deserialize, Serialize};
use url::{Host, Url};

#[derive(Debug, thiserror::Error)]
pub enum UrlError {
    #[error("{0:?} is not an http or https URL of one host, without a user or password")]
    NotHttp(String),
    #[error("an origin has no path; write {0}")]
    HasPath(Origin),
}

/// A scheme, a host and a port, normalised so that equal origins have equal text.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Origin(String);

/// Parses an http or https URL that has no wildcard, user or password.
pub fn http_url(text: &str) -> Result<Url, UrlError> {
    let is_allowed = |url: &Url| {
        matches!(url.scheme(), "http" | "https")
            && url.username().is_empty()
            && url.password().is_none()
            && !url.host_str().is_some_and(|host| host.contains('*'))
    };
    // The error must not quote a password.
    let redacted = text.rsplit('@').next().unwrap_or_default();
    Url::parse(text).ok().filter(is_allowed).ok_or_else(|| UrlError::NotHttp(redacted.into()))
}

impl Origin {
    pub fn of(url: &Url) -> Self {
        Self(url.origin().ascii_serialization())
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// Returns true for the reserved origin that stands for a connector's local MCP server.
    pub fn is_local_server(&self) -> bool {
        self.0 == crate::LOCAL_ORIGIN
    }

    /// Returns true if the host is `localhost` or a private IP address. No name is resolved.
    pub fn is_private(&self) -> bool {
        Url::parse(&self.0).is_ok_and(|url| has_private_host(&url))
    }
}

impl TryFrom<String> for Origin {
    type Error = UrlError;

    fn try_from(text: String) -> Result<Self, UrlError> {
        let url = http_url(&text)?;
        let origin = Self::of(&url);
        let is_bare = url.path() == "/" && url.query().is_none();
        if is_bare { Ok(origin) } else { Err(UrlError::HasPath(origin)) }
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

pub(crate) fn has_private_host(url: &Url) -> bool {
    match url.host() {
        Some(Host::Ipv4(address)) => is_private(address.into()),
        Some(Host::Ipv6(address)) => is_private(address.into()),
        host => host == Some(Host::Domain("localhost")),
    }
}

/// Returns true unless the address is on the public internet.
pub(crate) fn is_private(address: IpAddr) -> bool {
    match address {
        IpAddr::V4(address) => is_private_v4(address),
        IpAddr::V6(address) => is_private_v6(address),
    }
}

fn is_private_v4(address: Ipv4Addr) -> bool {
    address.is_private()
        || address.is_loopback()
        || address.is_link_local()
        || address.is_documentation()
        // The ranges for "this network", carrier-grade NAT, protocol assignments, benchmarking, multicast and above.
        || matches!(address.octets(), [0, ..] | [100, 64..=127, ..] | [192, 0, 0, _] | [198, 18..=19, ..] | [224..=255, ..])
}

fn is_private_v6(address: Ipv6Addr) -> bool {
    let embedded =
        |high: u16, low: u16| is_private_v4(Ipv4Addr::from(u32::from(high) << 16 | u32::from(low)));
    match address.segments() {
        // Mapped, NAT64 and 6to4 addresses lead to an IPv4 one.
        [0, 0, 0, 0, 0, 0xffff, high, low]
        | [0x64, 0xff9b, 0, 0, 0, 0, high, low]
        | [0x2002, high, low, ..] => embedded(high, low),
        // The ranges for Teredo and for documentation.
        [0x2001, 0 | 0xdb8, ..] => true,
        [first, ..] => !(0x2000..0x4000).contains(&first),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_of_a_private_address_is_private() {
        let is_private =
            |host: &str| Origin::try_from(format!("http://{host}")).unwrap().is_private();
        let private = "localhost 127.1 0x7f000001 0.0.0.0 10.0.0.1 172.31.0.1 192.168.1.1 169.254.0.1 100.64.0.1 \
                       255.255.255.255 [::] [::1] [::ffff:10.0.0.1] [64:ff9b::a00:1] [2002:a00:1::] [fd00::1] [fe80::1]";
        assert_eq!(private.split(' ').find(|host| !is_private(host)), None);
        let public = "vendor.example 172.32.0.1 100.128.0.1 [::ffff:11.0.0.1] [2600::1]";
        assert_eq!(public.split(' ').find(|host| is_private(host)), None);
    }

    #[test]
    fn an_origin_has_one_spelling_and_nothing_else_in_it() {
        let parse = |text: &str| Origin::try_from(text.to_owned());
        assert_eq!(
            parse("HTTPS://Vendor.example:443/").unwrap().as_str(),
            "https://vendor.example"
        );
        for text in [
            "vendor.example",
            "ftp://a.example",
            "https://*.example",
            "https://a.example/v1",
            "https://u:hush@a.example",
        ] {
            assert!(!parse(text).unwrap_err().to_string().contains("hush"), "{text}");
        }
    }
}
