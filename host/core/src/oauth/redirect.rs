//! Redirect URIs: which ones an OAuth client may register, and how a response is added to one.

use url::{Host, Url};

use super::{ClientMetadata, ErrorCode, OAuthError, Parameters};

const MAX_URI_BYTES: usize = 512;
const MAX_STATE_BYTES: usize = 4_096;
/// A browser handles these schemes itself, so none of them leads to a client's application.
const BROWSER_SCHEMES: &str = "about blob chrome data file filesystem ftp intent jar javascript \
                               mailto vbscript view-source ws wss";

pub(super) fn is_loopback(url: &Url) -> bool {
    match url.host() {
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        host => host == Some(Host::Domain("localhost")),
    }
}

/// Parses a URI that a code may be sent to: HTTPS, HTTP on loopback, or an application's own scheme.
pub(super) fn parse_acceptable(text: &str) -> Option<Url> {
    let url = Url::parse(text).ok()?;
    let is_safe = match url.scheme() {
        "http" => is_loopback(&url),
        scheme => !BROWSER_SCHEMES.split(' ').any(|known| known == scheme),
    };
    let has_user = !url.username().is_empty() || url.password().is_some();
    let is_plain = !has_user && url.fragment().is_none() && !url.cannot_be_a_base();
    (is_safe && is_plain && text.len() <= MAX_URI_BYTES).then_some(url)
}

/// A native application listens on whichever port is free, so on loopback the port is not compared.
fn matches(registered: &Url, given: &Url) -> bool {
    let mut expected = registered.clone();
    if registered.scheme() == "http" {
        expected.set_port(given.port()).ok();
    }
    expected == *given
}

/// Where the response to an authorisation request goes. The URI is one that the client has registered.
#[derive(Debug, Clone)]
pub struct Redirect {
    uri: Url,
    state: Option<String>,
    issuer: String,
}

impl Redirect {
    /// If this fails, the browser must not be sent anywhere.
    pub fn choose(
        client: &ClientMetadata,
        parameters: &Parameters,
        issuer: &str,
    ) -> Result<Self, OAuthError> {
        let registered = client.redirect_uris.iter().filter_map(|text| parse_acceptable(text));
        let registered = Vec::from_iter(registered);
        let uri = match (parameters.optional("redirect_uri")?, registered.as_slice()) {
            (None, [only]) => Some(only.clone()),
            (None, _) => None,
            (Some(given), _) => parse_acceptable(given)
                .filter(|given| registered.iter().any(|known| matches(known, given))),
        };
        let uri = uri.ok_or_else(|| {
            ErrorCode::InvalidRequest.because(
                "The redirect_uri is not one that this client has registered. Remove the server \
                 from the client, and add it again.",
            )
        })?;
        let state = parameters.optional("state")?;
        if state.is_some_and(|state| state.len() > MAX_STATE_BYTES) {
            let description = format!("The state is longer than {MAX_STATE_BYTES} bytes.");
            return Err(ErrorCode::InvalidRequest.because(description));
        }
        Ok(Self { uri, state: state.map(str::to_owned), issuer: issuer.to_owned() })
    }

    pub fn uri(&self) -> &Url {
        &self.uri
    }

    /// Returns true if `text` is this very URI, port included.
    pub fn is_same_uri(uri: &str, text: &str) -> bool {
        Url::parse(text).is_ok_and(|given| given.as_str() == uri)
    }

    /// Returns true if the code goes to a program on the person's own computer, and not to a website.
    pub fn is_local(&self) -> bool {
        self.uri.scheme() != "https" || is_loopback(&self.uri)
    }

    /// Returns true for an application's own scheme, such as `cursor://`, for which a browser loads no page.
    pub fn has_own_scheme(&self) -> bool {
        !matches!(self.uri.scheme(), "http" | "https")
    }

    /// What to show a person: the host, in ASCII. An application's own scheme is shown too, because any
    /// host can follow it.
    pub fn host(&self) -> String {
        let host = self.uri.host_str().unwrap_or_default();
        if self.has_own_scheme() {
            format!("{}://{host}", self.uri.scheme())
        } else {
            host.to_owned()
        }
    }

    pub fn with_code(&self, code: &str) -> String {
        self.with(&[("code", code)])
    }

    pub fn with_error(&self, error: &OAuthError) -> String {
        self.with(&[
            ("error", error.code.as_str()),
            ("error_description", error.description.as_str()),
        ])
    }

    fn with(&self, response: &[(&str, &str)]) -> String {
        let mut url = self.uri.clone();
        url.query_pairs_mut()
            .extend_pairs(response)
            .extend_pairs(self.state.iter().map(|state| ("state", state)))
            .append_pair("iss", &self.issuer);
        url.into()
    }
}
