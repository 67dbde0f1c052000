//! Serves HTTP or HTTPS on a bounded number of connections, none of which a client can hold for ever.

mod handshake;
mod timeouts;

use std::collections::BTreeMap;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use axum::Router;
use axum::body::Body;
use axum::serve::Listener;
use hyper::Request;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;

use self::handshake::Opened;
use self::timeouts::{TimedBody, TimedStream};
use crate::tls::Certificate;

/// The time allowed from a connection's start to the end of its first request's headers.
const FIRST_HEADERS_TIMEOUT: Duration = Duration::from_secs(20);
/// The time allowed from a response's end to the end of the next request's headers. It is longer than the minute for
/// which proxies keep an idle connection, so that the proxy closes first and loses no request.
const IDLE_TIMEOUT: Duration = Duration::from_secs(75);
const MAX_HEADER_BYTES: usize = 64 << 10;
/// How long a connection that was asked to close is waited for, before the next oldest is asked too.
const EVICTION_WAIT: Duration = Duration::from_millis(10);
const WARNING_INTERVAL: Duration = Duration::from_secs(10);

#[derive(Default)]
struct Connections {
    /// Each task returns its connection's number.
    tasks: JoinSet<u64>,
    /// A token for each connection, by number, so the oldest is first. Cancelling a token closes its
    /// connection after the current response.
    closers: BTreeMap<u64, CancellationToken>,
    warned_at: Option<Instant>,
}

impl Connections {
    /// Closes the oldest connections until there is room for one more, so that idle ones cannot
    /// keep a new client out. No response is cut short.
    async fn make_room(&mut self, max_connections: usize) {
        while let Some(ended) = self.tasks.try_join_next() {
            if let Ok(number) = ended {
                self.closers.remove(&number);
            }
        }
        while self.tasks.len() >= max_connections {
            if self.warned_at.is_none_or(|at| at.elapsed() > WARNING_INTERVAL) {
                self.warned_at = Some(Instant::now());
                tracing::warn!(
                    "{max_connections} connections are open, so the oldest are being closed; \
                     to allow more, raise limits.connections and the limit on open files"
                );
            }
            if let Some((_, closer)) = self.closers.pop_first() {
                closer.cancel();
            }
            if let Ok(Some(Ok(number))) = timeout(EVICTION_WAIT, self.tasks.join_next()).await {
                self.closers.remove(&number);
            }
        }
    }
}

/// Returns once `stop` is cancelled and every request under way has been answered. With a `certificate`, it
/// serves HTTPS.
pub(crate) async fn serve(
    mut listener: TcpListener,
    certificate: Option<watch::Receiver<Certificate>>,
    routes: Router,
    max_connections: usize,
    stop: CancellationToken,
) {
    // This builds each route's service now, and not again for every request.
    let routes: Router = routes.with_state(());
    let mut connections = Connections::default();
    for number in 0_u64.. {
        let next = async {
            let (stream, _) = Listener::accept(&mut listener).await;
            connections.make_room(max_connections).await;
            stream
        };
        let Some(stream) = stop.run_until_cancelled(next).await else { break };
        let closer = stop.child_token();
        let acceptor = certificate.as_ref().map(|current| current.borrow().acceptor.clone());
        let connection = serve_connection(stream, acceptor, routes.clone(), closer.clone());
        connections.closers.insert(number, closer);
        connections.tasks.spawn(async move {
            connection.await;
            number
        });
    }
    drop(listener);
    while connections.tasks.join_next().await.is_some() {}
}

async fn serve_connection(
    stream: TcpStream,
    acceptor: Option<TlsAcceptor>,
    routes: Router,
    closer: CancellationToken,
) {
    stream.set_nodelay(true).ok();
    let Some(acceptor) = acceptor else {
        return serve_requests(TimedStream::new(stream), routes, closer).await;
    };
    // The handshake's state is large, and is boxed so that a plain connection's task need not have room for it.
    let opened = closer.run_until_cancelled(Box::pin(handshake::open(stream, acceptor))).await;
    match opened {
        Some(Ok(Opened::Tls(stream))) => serve_requests(stream, routes, closer).await,
        Some(Ok(Opened::Plain(stream))) => {
            serve_requests(stream, handshake::plain_http_refusal(), closer).await;
        }
        Some(Err(error)) => tracing::debug!("a TLS handshake failed: {error}"),
        None => {}
    }
}

/// No timeout applies while a request is being handled, or while a response stream has nothing to send.
async fn serve_requests<S>(stream: S, routes: Router, closer: CancellationToken)
where
    S: AsyncRead + AsyncWrite + Unpin + Send + 'static,
{
    let has_request = Arc::new(AtomicBool::new(false));
    let service = {
        let has_request = Arc::clone(&has_request);
        let routes = TowerToHyperService::new(routes);
        service_fn(move |request: Request<Incoming>| {
            has_request.store(true, Ordering::Relaxed);
            routes.call(request.map(|body| Body::new(TimedBody::new(body))))
        })
    };
    let connection = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(IDLE_TIMEOUT)
        .max_header_size(MAX_HEADER_BYTES)
        .serve_connection(TokioIo::new(stream), service);
    let mut connection = pin!(connection);
    let stays_silent = async {
        sleep(FIRST_HEADERS_TIMEOUT).await;
        if has_request.load(Ordering::Relaxed) {
            std::future::pending::<()>().await;
        }
    };
    tokio::select! {
        biased;
        _ = connection.as_mut() => return,
        () = stays_silent => return,
        () = closer.cancelled() => {}
    }
    // A connection with no request yet is dropped, because a graceful shutdown would wait for its headers.
    if has_request.load(Ordering::Relaxed) {
        connection.as_mut().graceful_shutdown();
        connection.await.ok();
    }
}
