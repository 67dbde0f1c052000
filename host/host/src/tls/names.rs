//! The host names and addresses that a certificate is valid for, and the server's URL that follows from them.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use x509_cert::ext::pkix::name::GeneralName;

const HTTPS_PORT: u16 = 443;

/// A certificate's subject alternative names. Clients ignore its common name.
#[derive(Debug, Clone, Default)]
pub(crate) struct Names {
    /// These are in lower case, and may begin with `*.`.
    pub(crate) domains: Vec<String>,
    addresses: Vec<IpAddr>,
}

impl Names {
    pub(super) fn new(alt_names: &[GeneralName]) -> Self {
        let mut names = Self::default();
        for name in alt_names {
            match name {
                GeneralName::DnsName(domain) => {
                    names.domains.push(domain.as_str().to_ascii_lowercase());
                }
                GeneralName::IpAddress(octets) => {
                    let v4 = <[u8; 4]>::try_from(octets.as_bytes()).map(IpAddr::from);
                    let v6 = <[u8; 16]>::try_from(octets.as_bytes()).map(IpAddr::from);
                    names.addresses.extend(v4.or(v6).ok());
                }
                _ => {}
            }
        }
        names
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.domains.is_empty() && self.addresses.is_empty()
    }

    /// Returns true if the certificate is valid for the host of a URL.
    pub(crate) fn covers(&self, host: &str) -> bool {
        match host.trim_matches(['[', ']']).parse::<IpAddr>() {
            Ok(address) => self.addresses.contains(&address),
            Err(_) => self.domains.iter().any(|domain| purser_mcp::domain_matches(domain, host)),
        }
    }

    /// Returns the URL at which clients reach a listener and accept its certificate. If the certificate has
    /// no name that could serve, such as when it has only wildcards, the URL has the listener's address.
    pub(crate) fn url(&self, listener: SocketAddr) -> String {
        let own =
            if listener.ip().is_unspecified() { Ipv4Addr::LOCALHOST.into() } else { listener.ip() };
        let if_covered = |host: String| self.covers(&host).then_some(host);
        let local = if_covered(host_of(own)).or_else(|| if_covered("localhost".into()));
        let domain =
            self.domains.iter().find(|domain| !domain.contains('*') && *domain != "localhost");
        let mut addresses = self.addresses.iter().copied().filter(|address| !address.is_loopback());
        let address =
            addresses.clone().find(|address| *address == own).or_else(|| addresses.next());
        let remote = domain.cloned().or_else(|| address.map(host_of));
        let host = if listener.ip().is_loopback() { local.or(remote) } else { remote.or(local) };
        let host = host.unwrap_or_else(|| host_of(own));
        match listener.port() {
            HTTPS_PORT => format!("https://{host}"),
            port => format!("https://{host}:{port}"),
        }
    }
}

fn host_of(address: IpAddr) -> String {
    match address {
        IpAddr::V4(address) => address.to_string(),
        IpAddr::V6(address) => format!("[{address}]"),
    }
}

#[cfg(test)]
mod tests {
    use super::Names;

    #[test]
    fn the_url_has_a_host_that_the_certificate_covers_and_that_reaches_the_listener() {
        for (listed, listener, url) in [
            ("localhost 127.0.0.1", "127.0.0.1:8765", "https://127.0.0.1:8765"),
            ("a.example localhost", "127.0.0.1:8765", "https://localhost:8765"),
            ("a.example", "127.0.0.1:8765", "https://a.example:8765"),
            ("localhost 127.0.0.1 *.example a.example", "0.0.0.0:443", "https://a.example"),
            ("127.0.0.1 192.0.2.1", "0.0.0.0:8765", "https://192.0.2.1:8765"),
            ("192.0.2.1 192.0.2.2", "192.0.2.2:8765", "https://192.0.2.2:8765"),
            ("localhost", "[::]:8765", "https://localhost:8765"),
            ("::1", "[::1]:8765", "https://[::1]:8765"),
            ("*.example", "0.0.0.0:8765", "https://127.0.0.1:8765"),
        ] {
            let mut names = Names::default();
            for name in listed.split(' ') {
                match name.parse() {
                    Ok(address) => names.addresses.push(address),
                    Err(_) => names.domains.push(name.into()),
                }
            }
            assert_eq!(names.url(listener.parse().unwrap()), url, "{listed}");
        }
    }
}
