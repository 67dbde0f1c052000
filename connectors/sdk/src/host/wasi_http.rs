//! Sends one request through `wasi:http`.

use std::io::{Read, Write};

use wasip2::clocks::monotonic_clock;
use wasip2::http::outgoing_handler;
use wasip2::http::types::{
    ErrorCode, Fields, IncomingBody, Method, OutgoingBody, OutgoingRequest, RequestOptions, Scheme,
};
use wasip2::io::poll::poll;
use wasip2::io::streams::InputStream;

use super::{SendError, StreamingResponse};
use crate::http::{Request, Response};

/// Reads a response body. The order of the fields matters: the stream must be dropped before the
/// body that owns it.
struct BodyReader {
    stream: InputStream,
    _body: IncomingBody,
    /// When to give up, on the monotonic clock.
    deadline: Option<monotonic_clock::Instant>,
}

impl Read for BodyReader {
    fn read(&mut self, buffer: &mut [u8]) -> std::io::Result<usize> {
        if let Some(deadline) = self.deadline {
            let data = self.stream.subscribe();
            let timer = monotonic_clock::subscribe_instant(deadline);
            if poll(&[&timer, &data]).contains(&0) {
                return Err(std::io::ErrorKind::TimedOut.into());
            }
        }
        Read::read(&mut self.stream, buffer)
    }
}

fn response_lost(why: &str) -> SendError {
    SendError::ResponseLost(why.into())
}

fn classify(code: ErrorCode) -> SendError {
    let refused = |why: &str| SendError::Refused(why.into());
    match code {
        ErrorCode::HttpRequestDenied => refused("the connector is not allowed to make it"),
        ErrorCode::DestinationIpProhibited => refused("its address is private or prohibited"),
        ErrorCode::HttpRequestUriInvalid => refused("its URL is not valid"),
        ErrorCode::HttpRequestMethodInvalid => refused("its method is not valid"),
        ErrorCode::HttpRequestBodySize(_) => refused("its body is too large"),
        ErrorCode::ConnectionRefused => SendError::Unreachable,
        ErrorCode::HttpResponseBodySize(_) => {
            response_lost("it was too large for the host to pass on")
        }
        ErrorCode::HttpResponseContentCoding(_) => {
            response_lost("it was in an encoding that the host cannot read")
        }
        ErrorCode::ConnectionTerminated => response_lost("the connection was lost"),
        ErrorCode::ConnectionTimeout
        | ErrorCode::ConnectionReadTimeout
        | ErrorCode::ConnectionWriteTimeout
        | ErrorCode::HttpResponseTimeout => response_lost("the request timed out"),
        // These are rare, so the code's name is the best clue to the cause.
        _ => SendError::ResponseLost(format!("the request failed ({code:?})")),
    }
}

/// Returns `None` if the URL, the method or a header is not accepted.
fn build(request: &Request) -> Option<OutgoingRequest> {
    let (scheme, rest) = request.url.split_once("://")?;
    let (authority, path) = rest.split_at(rest.find(['/', '?']).unwrap_or(rest.len()));
    let headers =
        request.headers.iter().map(|(name, value)| (name.clone(), value.clone().into_bytes()));
    let outgoing = OutgoingRequest::new(Fields::from_list(&headers.collect::<Vec<_>>()).ok()?);
    outgoing.set_method(&Method::Other(request.method.clone())).ok()?;
    outgoing.set_scheme(Some(&if scheme == "http" { Scheme::Http } else { Scheme::Https })).ok()?;
    outgoing.set_authority(Some(authority)).ok()?;
    let slash = if path.starts_with('/') { "" } else { "/" };
    outgoing.set_path_with_query(Some(&format!("{slash}{path}"))).ok()?;
    Some(outgoing)
}

pub(crate) fn open(request: &Request) -> Result<StreamingResponse, SendError> {
    let malformed = || SendError::Refused("its URL or a header is malformed or forbidden".into());
    let outgoing = build(request).ok_or_else(malformed)?;
    let body = outgoing.body().map_err(|()| malformed())?;
    let timeout = request.timeout.and_then(|timeout| u64::try_from(timeout.as_nanos()).ok());
    let deadline = timeout.map(|timeout| monotonic_clock::now().saturating_add(timeout));
    let options = timeout.map(|timeout| {
        let options = RequestOptions::new();
        options.set_first_byte_timeout(Some(timeout)).ok();
        options
    });
    let pending = outgoing_handler::handle(outgoing, options).map_err(classify)?;
    // A failed write is not reported here: if the host stops reading, the response says why.
    let is_written = body.write().is_ok_and(|mut stream| {
        stream.write_all(&request.body).and_then(|()| Write::flush(&mut stream)).is_ok()
    });
    if is_written {
        OutgoingBody::finish(body, None).ok();
    } else {
        drop(body);
    }

    pending.subscribe().block();
    let incoming = pending
        .get()
        .and_then(Result::ok)
        .ok_or_else(|| response_lost("no response"))?
        .map_err(classify)?;
    let mut response = Response::new(incoming.status(), []);
    let content = incoming.consume().map_err(|()| response_lost("its body could not be read"))?;
    let headers = incoming.headers().entries().into_iter();
    response.headers =
        headers.map(|(name, value)| (name, String::from_utf8_lossy(&value).into_owned())).collect();
    Ok((
        response,
        Box::new(BodyReader {
            stream: content.stream().map_err(|()| response_lost("its body could not be read"))?,
            _body: content,
            deadline,
        }),
    ))
}
