//! Serves a connector's HTTP requests to the reserved origin from the standard streams of its local MCP
//! server (a program that Purser runs), as MCP's Streamable HTTP transport would.

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http::header::{CONTENT_TYPE, HeaderValue};
use http::{Method, StatusCode};
use purser_core::Problem;
use purser_core::boundary::{Delay, Refusal};

use super::{Failure, Response, SendError, Session, denied};
use crate::local::{Message, RequestError};

impl Session {
    /// Only a request that may have reached the server counts as a write.
    pub(super) async fn send_local(
        &self,
        head: &http::request::Parts,
        body: &[u8],
        is_write: bool,
    ) -> Result<Response, Failure> {
        let server = self.network.local_server.as_ref().ok_or_else(|| {
            denied("origin_not_granted", "its grant has no command that starts a local server")
        })?;
        let empty = |status| self.count_own_answer().map(|()| response(status, Vec::new()));
        if head.method != Method::POST {
            return empty(StatusCode::METHOD_NOT_ALLOWED);
        }
        let Some(request) = Message::parse(body) else { return empty(StatusCode::BAD_REQUEST) };
        // Purser sends the notifications of the handshake and of a cancellation itself.
        let Some((method, id)) = request.method().zip(request.id()) else {
            return empty(StatusCode::ACCEPTED);
        };

        let server = server.running().await.map_err(|refusal| (SendError::Unreachable, refusal))?;
        // Only the 2026 protocol repeats the method in a header.
        if let Some((status, answer)) =
            server.answer(&method, head.headers.contains_key("mcp-method"))
        {
            self.count_own_answer()?;
            return Ok(response(status, server.scrubbed(answer.with_id(id))));
        }
        self.count_request(is_write)?;
        let answer =
            server.request(&request).await.map_err(|error| self.failed(&error, is_write))?;
        let body = server.scrubbed(answer.with_id(id));
        if !self.count_bytes(body.len()) {
            let cause = self.network.limits.byte_limit_text();
            let message = format!("The local server's response was withheld: {cause}.");
            let problem = Problem::new("too_much_traffic", message);
            return Err((SendError::ResponseTooLarge, Refusal::Rejected(problem)));
        }
        self.traffic.lock().unanswered_writes -= usize::from(is_write);
        Ok(response(StatusCode::OK, body))
    }

    /// Counts a request that Purser answers itself, and that so is not sent.
    fn count_own_answer(&self) -> Result<(), Failure> {
        self.count_request(false)?;
        self.traffic.lock().sent -= 1;
        Ok(())
    }

    fn failed(&self, error: &RequestError, is_write: bool) -> Failure {
        let message = format!("The local server gave no usable answer: {error}.");
        let problem = |code: &str| Problem::new(code, message.as_str());
        let retry = |code: &str| Refusal::Retry(Delay { after_ms: None, cause: problem(code) });
        let mut traffic = self.traffic.lock();
        if matches!(error, RequestError::NotSent(_)) {
            traffic.sent -= 1;
            traffic.writes -= usize::from(is_write);
            traffic.unanswered_writes -= usize::from(is_write);
        } else if is_write {
            traffic.local_failure = Some(message.clone());
        }
        match error {
            RequestError::NotSent(_) => (SendError::Unreachable, retry("vendor_unreachable")),
            RequestError::Lost(_) => (SendError::ResponseLost, retry("response_lost")),
            RequestError::TooLarge => {
                (SendError::ResponseTooLarge, Refusal::Rejected(problem("response_too_large")))
            }
        }
    }
}

fn response(status: StatusCode, body: Vec<u8>) -> Response {
    let chunk = (!body.is_empty()).then(|| Ok(Bytes::from(body)));
    let mut response = Response::new(stream::iter(chunk).boxed());
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    response
}
