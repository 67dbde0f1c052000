//! A connector's way out: to the origins in its grant, with credentials that the host attaches.

mod client;
mod credentials;
mod events;
mod oauth;
mod scrub;
mod short_secrets;
mod superseded;
mod traffic;

use std::collections::VecDeque;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use http::Method;
use http::header::{
    ACCEPT, ACCEPT_ENCODING, CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_TYPE, HeaderValue, IF_RANGE,
    RANGE,
};
use parking_lot::Mutex;
use purser_core::boundary::{Delay, Refusal};
use purser_core::run::Key;
use purser_core::{ConnectorName, Problem, TenantId, Timestamp};
use tokio_util::task::TaskTracker;
use wasmtime_wasi_http::Error;

use self::client::{Clients, Failure};
pub(crate) use self::events::Events;
use self::scrub::Scrubber;
pub(crate) use self::traffic::{Allowance, Traffic};
use crate::Vault;
use crate::database::Access;
use crate::grant::{Grant, Origin, OriginGrant, http_url};

const MAX_NOTES: usize = 100;
/// A second refusal of a run's credential within this time means that renewing does not help.
const RENEWAL_MEMORY: Duration = Duration::from_secs(60);
/// Some servers take these for the method, which would make a write of a read.
const METHOD_OVERRIDES: [&str; 3] =
    ["x-http-method-override", "x-http-method", "x-method-override"];

/// What all connectors' networks share.
pub(crate) struct Outside {
    clients: Clients,
    pub(crate) vault: Vault,
    home: PathBuf,
    /// Refreshes, which outlive the calls that began them.
    pub(crate) renewals: TaskTracker,
}

impl Outside {
    pub(crate) fn new(vault: Vault, home: PathBuf) -> Self {
        Self { clients: Clients::new(), vault, home, renewals: TaskTracker::new() }
    }
}

pub(crate) struct Network {
    outside: Arc<Outside>,
    tenant: TenantId,
    connector: ConnectorName,
    grant: Arc<Grant>,
    allowance: Allowance,
    /// Held during a refresh. It has the last one's failure.
    renewing: tokio::sync::Mutex<Option<(Key, Timestamp, Refusal)>>,
    /// The runs for which a token was lately discarded.
    renewed_for: Mutex<VecDeque<(Instant, String)>>,
}

fn denied(code: &str, why: impl std::fmt::Display) -> (Error, Refusal) {
    let message = format!(
        "The host did not send the connector's request: {why}. Do not retry; tell the user."
    );
    (Error::HttpRequestDenied, Refusal::Rejected(Problem::new(code, message)))
}

/// With the rest of its body, if that is still to come.
type Answer = (http::Response<Bytes>, Option<Events>);

impl Network {
    pub(crate) fn new(
        outside: Arc<Outside>,
        tenant: TenantId,
        connector: ConnectorName,
        grant: Arc<Grant>,
        allowance: Allowance,
    ) -> Self {
        Self {
            outside,
            tenant,
            connector,
            grant,
            allowance,
            renewing: Default::default(),
            renewed_for: Mutex::default(),
        }
    }

    /// Counts bytes against a call's limit.
    pub(crate) fn weigh(&self, traffic: &Mutex<Traffic>, bytes: usize) -> Result<(), Error> {
        let mut traffic = traffic.lock();
        traffic.bytes += bytes;
        if traffic.bytes <= self.allowance.bytes {
            return Ok(());
        }
        traffic.notes.push(self.allowance.too_much());
        Err(Error::HttpResponseBodySize(None))
    }

    pub(crate) async fn exchange(
        self: &Arc<Self>,
        request: http::Request<Bytes>,
        access: Access,
        traffic: &Mutex<Traffic>,
    ) -> Result<Answer, Error> {
        let sent = self.try_exchange(request, access, traffic).await;
        let mut traffic = traffic.lock();
        traffic.refusal = sent.as_ref().err().map(|(_, refusal)| refusal.clone());
        if let Err((_, Refusal::Rejected(cause) | Refusal::Retry(Delay { cause, .. }))) = &sent
            && traffic.notes.len() < MAX_NOTES
        {
            traffic.notes.push(cause.message.clone());
        }
        sent.map_err(|(error, _)| error)
    }

    async fn try_exchange(
        self: &Arc<Self>,
        request: http::Request<Bytes>,
        access: Access,
        traffic: &Mutex<Traffic>,
    ) -> Result<Answer, (Error, Refusal)> {
        let (mut head, body) = request.into_parts();
        let mut url = http_url(&head.uri.to_string())
            .map_err(|_| denied("origin_not_granted", "its URL is malformed"))?;
        let origin = Origin::of(&url);
        let granted = self.grant.origins.get(&origin);
        let granted = granted.ok_or_else(|| {
            denied("origin_not_granted", format_args!("{origin:.100} is not in its grant"))
        })?;
        // A path that is listed for reads may serve writes too, as with GraphQL. So in a write, no
        // POST is taken for a read.
        let is_write = is_write(&head, url.path(), granted)
            || (access == Access::Write && head.method == Method::POST);
        // The one gives back the request, credential and all. The other opens a tunnel.
        if matches!(head.method, Method::TRACE | Method::CONNECT) {
            return Err(denied("method_denied", format_args!("{} is never allowed", head.method)));
        }
        if is_write && access == Access::Read {
            return Err(denied("read_only", "this call is read-only, and the request may write"));
        }

        let mut secrets = Vec::new();
        let label = granted.credential.as_ref().map_or("", credentials::label);
        if let Some(credential) = &granted.credential {
            let proof = self
                .proof(credential, granted.private)
                .await
                .map_err(|it| (Error::HttpRequestDenied, it))?;
            proof.place.attach(&mut head.headers, &mut url);
            // A response in a coding other than gzip, or in slices, cannot be scrubbed.
            head.headers.insert(ACCEPT_ENCODING, HeaderValue::from_static("identity"));
            let _ = [RANGE, IF_RANGE].map(|name| head.headers.remove(name));
            (traffic.lock().proved, secrets) =
                (Some((origin.clone(), proof.access_token)), proof.secrets);
        }
        if !matches!(head.method, Method::GET | Method::HEAD) || !body.is_empty() {
            head.headers.insert(CONTENT_LENGTH, body.len().into());
        }
        // A stream of events would be held up by compression.
        head.headers.entry(ACCEPT_ENCODING).or_insert(HeaderValue::from_static("identity"));
        let takes_events = events::is_named(&head.headers, ACCEPT);
        let mut request = reqwest::Request::new(head.method, url);
        (*request.headers_mut(), *request.body_mut()) = (head.headers, Some(body.into()));

        {
            let mut traffic = traffic.lock();
            if traffic.is_closed || traffic.requests == self.allowance.requests {
                return Err(denied(
                    "too_many_requests",
                    format_args!("a call may make {}", self.allowance.requests),
                ));
            }
            if traffic.bytes > self.allowance.bytes {
                return Err(denied("too_much_traffic", self.allowance.too_much()));
            }
            traffic.requests += 1;
            traffic.writes += usize::from(is_write);
            traffic.unanswered += usize::from(is_write);
        }
        let sent = match self.outside.clients.open(request, granted.private).await {
            Ok(mut rest) if takes_events && events::is_named(rest.headers(), CONTENT_TYPE) => {
                let mut head = client::head_of(&mut rest);
                head.headers_mut().remove(CONTENT_LENGTH);
                Ok((head, Some(rest)))
            }
            Ok(response) => client::whole(response).await.map(|whole| (whole, None)),
            Err(failure) => Err(failure),
        };
        if is_write {
            let mut traffic = traffic.lock();
            let has_stayed = matches!(sent, Err(Failure::Private | Failure::Unsent(_)));
            traffic.writes -= usize::from(has_stayed);
            traffic.unanswered -= usize::from(has_stayed || sent.is_ok());
        }
        let (mut response, rest) = sent.map_err(|failure| failed(&origin, &failure))?;
        let is_encoded =
            response.headers().get(CONTENT_ENCODING).is_some_and(|it| it != "identity");
        let (error, code, why) = if let Err(error) = self.weigh(traffic, response.body().len()) {
            (error, "too_much_traffic", self.allowance.too_much())
        } else if let Ok(scrubber) = Scrubber::of(&secrets, label)
            && (!is_encoded || secrets.is_empty())
        {
            scrubber.scrub(&mut response);
            let (is_of_write, held) = (is_write, Vec::new());
            return Ok((
                response,
                rest.map(|response| Events { response, scrubber, is_of_write, held }),
            ));
        } else {
            let why = "it was compressed, though the host asked for it plain".to_owned();
            (Error::HttpResponseContentCoding(None), "response_withheld", why)
        };
        // The guest never hears this answer.
        traffic.lock().unanswered += usize::from(is_write);
        let message = format!("The response from {origin} was withheld: {why}.");
        Err((error, Refusal::Rejected(Problem::new(code, message))))
    }

    /// Deals with a guest's word that the vendor refused its credential. It gives a problem if trying
    /// again would not help.
    pub(crate) async fn on_expiry(&self, traffic: &Traffic, run: &str) -> Option<Problem> {
        let (origin, token) = traffic.proved.as_ref()?;
        let credential = self.grant.origins.get(origin)?.credential.as_ref()?;
        if token.is_some() && self.is_first_expiry(run) {
            // If this fails, so does the next attempt, which says why.
            self.discard_token(credential, token.as_deref()).await.ok();
            return None;
        }
        let (names, place) =
            (credential.secrets().join(", "), format!("{}/{}", self.tenant, self.connector));
        let message = format!(
            "{origin} refuses the connector's credential. Do not retry; an operator must renew {names} of {place}."
        );
        Some(Problem::new("credential_expired", message))
    }

    fn is_first_expiry(&self, run: &str) -> bool {
        let mut recent = self.renewed_for.lock();
        recent.retain(|(at, _)| at.elapsed() < RENEWAL_MEMORY);
        let is_first = recent.iter().all(|(_, other)| other != run);
        recent.extend(is_first.then(|| (Instant::now(), run.to_owned())));
        is_first
    }

    /// For an injected fault, which must lead to a real refresh too.
    pub(crate) async fn discard_tokens(&self) {
        let credentials = self.grant.origins.values().filter_map(|it| it.credential.as_ref());
        for credential in credentials.filter(|it| it.token_endpoint().is_some()) {
            self.discard_token(credential, None).await.ok();
        }
    }

    /// Ends a call's traffic. Nothing leaves afterwards.
    pub(crate) fn close(traffic: &Mutex<Traffic>) -> Traffic {
        let mut traffic = traffic.lock();
        let rest = Traffic {
            is_closed: true,
            writes: traffic.writes,
            unanswered: traffic.unanswered,
            ..Traffic::default()
        };
        std::mem::replace(&mut traffic, rest)
    }
}

/// `path` has been normalised, so dots in it lead nowhere else.
fn is_write(head: &http::request::Parts, path: &str, granted: &OriginGrant) -> bool {
    let is_listed = |pattern: &String| {
        let is_one = |part: &str| {
            // A server that decodes before it routes would act on these.
            let (part, acted_on) = (
                part.to_ascii_lowercase(),
                [";", "%2f", "%5c", "%2e", "%3b", "%25", "%0", "%3f", "%23"],
            );
            !part.is_empty() && !acted_on.iter().any(|it| part.contains(it))
        };
        pattern.split('/').count() == path.split('/').count()
            && pattern
                .split('/')
                .zip(path.split('/'))
                .all(|(want, part)| want == part || (want == "*" && is_one(part)))
    };
    let is_read = matches!(head.method.as_str(), "GET" | "HEAD" | "QUERY")
        || granted.other_reads().any(|(method, path)| method == head.method && is_listed(path));
    !is_read || METHOD_OVERRIDES.iter().any(|name| head.headers.contains_key(*name))
}

fn failed(origin: &Origin, failure: &Failure) -> (Error, Refusal) {
    let problem = |code| Problem::new(code, format!("The request to {origin} failed: {failure}."));
    let retry = |code| Refusal::Retry(Delay { after_ms: None, cause: problem(code) });
    match failure {
        Failure::Private => {
            let why =
                format_args!("as for {origin}, {failure}, and its grant lacks private = true");
            (Error::DestinationIpProhibited, denied("private_address", why).1)
        }
        Failure::Unsent(_) => (Error::ConnectionRefused, retry("vendor_unreachable")),
        Failure::Broken(_) => (Error::ConnectionTerminated, retry("response_lost")),
        Failure::TooLarge => {
            (Error::HttpResponseBodySize(None), Refusal::Rejected(problem("response_too_large")))
        }
    }
}
