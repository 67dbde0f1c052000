//! The start of a connection to a server that serves HTTPS.

use std::io;
use std::time::Duration;

use axum::Router;
use axum::http::StatusCode;
use axum::http::header::CONNECTION;
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;

use super::timeouts::TimedStream;

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// The first byte of every TLS connection, which is the type of a handshake record.
const HANDSHAKE_RECORD: u8 = 22;

pub(super) enum Opened {
    Tls(Box<TlsStream<TimedStream>>),
    /// The client does not speak TLS. It was probably given an `http` URL.
    Plain(TimedStream),
}

pub(super) async fn open(stream: TcpStream, acceptor: TlsAcceptor) -> io::Result<Opened> {
    let handshake = async {
        let mut first_byte = [0];
        stream.peek(&mut first_byte).await?;
        let stream = TimedStream::new(stream);
        if first_byte != [HANDSHAKE_RECORD] {
            return Ok(Opened::Plain(stream));
        }
        acceptor.accept(stream).await.map(|stream| Opened::Tls(Box::new(stream)))
    };
    timeout(HANDSHAKE_TIMEOUT, handshake).await?
}

/// Answers every request with an error. A redirect would hide from the client's user that their token has
/// just crossed the network in the clear.
pub(super) fn plain_http_refusal() -> Router {
    let message = "This port serves HTTPS. Change http:// to https:// in the URL.\n";
    Router::new().fallback(move || async move {
        (StatusCode::BAD_REQUEST, [(CONNECTION, "close")], message)
    })
}
