//! Keeps web pages from calling the server. It checks the `Host` header to stop DNS rebinding, and
//! the `Origin` header to stop cross-site requests.

use std::net::IpAddr;

use arc_swap::ArcSwap;
use http::header::{HOST, ORIGIN};
use http::uri::Authority;
use http::{HeaderMap, Uri};

#[derive(Debug, thiserror::Error)]
pub(crate) enum Forbidden {
    #[error(
        "This Host is not served. Add it to server.allowed_hosts in purser.toml, or set server.public_url."
    )]
    Host,
    #[error("This Origin is not allowed. Add it to server.allowed_origins in purser.toml.")]
    Origin,
}

#[derive(Debug, Default)]
struct AllowLists {
    hosts: Vec<String>,
    origins: Vec<String>,
}

/// The hosts and origins that are allowed besides loopback. They can change while the server runs.
#[derive(Debug, Default)]
pub struct OriginCheck {
    lists: ArcSwap<AllowLists>,
    certificate_domains: ArcSwap<Vec<String>>,
}

impl OriginCheck {
    pub fn allow(&self, public_url: Option<&Uri>, hosts: &[String], origins: &[Uri]) {
        let hosts = hosts.iter().cloned().chain(public_url.and_then(Uri::host).map(str::to_owned));
        let origins = origins.iter().chain(public_url).filter_map(origin_of).collect();
        self.lists.store(AllowLists { hosts: hosts.collect(), origins }.into());
    }

    /// Allows the hosts that the server's own TLS certificate is for.
    pub fn allow_certificate_domains(&self, domains: &[String]) {
        self.certificate_domains.store(domains.to_vec().into());
    }

    pub(crate) fn check(&self, headers: &HeaderMap) -> Result<(), Forbidden> {
        let lists = self.lists.load();
        let host = headers.get(HOST).and_then(|host| Authority::try_from(host.as_bytes()).ok());
        // DNS rebinding needs a name, so any IP address is allowed.
        let is_known = |host: &Authority| {
            let is_listed =
                |name: &String| name.eq_ignore_ascii_case(host.host()) || *host == **name;
            is_loopback(host.host())
                || address(host.host()).is_some()
                || lists.hosts.iter().any(is_listed)
                || self
                    .certificate_domains
                    .load()
                    .iter()
                    .any(|name| domain_matches(name, host.host()))
        };
        if !host.is_some_and(|host| is_known(&host)) {
            return Err(Forbidden::Host);
        }
        let is_known = |origin: &Uri| {
            origin.host().is_some_and(is_loopback)
                || origin_of(origin).is_some_and(|origin| lists.origins.contains(&origin))
        };
        let mut origins =
            headers.get_all(ORIGIN).into_iter().map(|header| Uri::try_from(header.as_bytes()));
        let are_known = origins.all(|origin| origin.is_ok_and(|origin| is_known(&origin)));
        are_known.then_some(()).ok_or(Forbidden::Origin)
    }
}

/// Returns true if a certificate's domain name covers `host`. A leading `*` stands for exactly one label.
pub fn domain_matches(domain: &str, host: &str) -> bool {
    match (domain.strip_prefix("*."), host.split_once('.')) {
        (Some(parent), Some((_, rest))) => parent.eq_ignore_ascii_case(rest),
        _ => domain.eq_ignore_ascii_case(host),
    }
}

fn address(host: &str) -> Option<IpAddr> {
    host.trim_matches(['[', ']']).parse().ok()
}

fn is_loopback(host: &str) -> bool {
    host.eq_ignore_ascii_case("localhost")
        || address(host).is_some_and(|address| address.is_loopback())
}

fn origin_of(url: &Uri) -> Option<String> {
    let scheme = url.scheme_str()?;
    let port = url.port_u16().unwrap_or(if scheme == "https" { 443 } else { 80 });
    Some(format!("{scheme}://{}:{port}", url.host()?.to_ascii_lowercase()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_loopback_and_configured_hosts_and_origins_are_allowed() {
        let origin_check = OriginCheck::default();
        origin_check.allow(
            Some(&Uri::from_static("https://purser.example/x")),
            &["proxy".into()],
            &[],
        );
        origin_check.allow_certificate_domains(&["own.example".into(), "*.tools.example".into()]);
        for (host, origin, is_allowed) in [
            ("own.example:8765", None, true),
            ("a.Tools.example", None, true),
            ("a.b.tools.example", None, false),
            ("tools.example", None, false),
            ("127.0.0.1:8765", None, true),
            ("[::1]:1", Some("http://localhost:6274"), true),
            ("Purser.example", Some("https://purser.example:443"), true),
            ("proxy:80", None, true),
            ("evil.example", None, false),
            ("localhost.evil.example", None, false),
            ("localhost", Some("https://evil.example"), false),
            ("purser.example", Some("http://purser.example"), false),
            ("localhost", Some("null"), false),
        ] {
            let mut headers = HeaderMap::new();
            headers.insert(HOST, host.parse().unwrap());
            headers.extend(origin.map(|origin| (ORIGIN, origin.parse().unwrap())));
            assert_eq!(origin_check.check(&headers).is_ok(), is_allowed, "{host} {origin:?}");
        }
    }
}
