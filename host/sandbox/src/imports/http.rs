//! The `wasi:http` import. A request is held whole before it leaves, and so is a response before the
//! guest sees it, unless it is a stream of events that the guest asked for.

use std::sync::Arc;

use bytes::Bytes;
use futures_util::stream::try_unfold;
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::body::Frame;
use parking_lot::Mutex;
use tokio::sync::Semaphore;
use wasmtime::component::{Linker, Resource};
use wasmtime_wasi_http::p2::bindings::http::types::{HostOutgoingRequest, Method, OutgoingRequest};
use wasmtime_wasi_http::{
    Error, RequestOptions, WasiBody, WasiHttpCtx, WasiHttpCtxView, WasiHttpHooks, WasiHttpView,
};

use super::Guest;
use crate::database::Access;
use crate::network::{Events, Network, Traffic};

/// Of one call. It bounds what its responses can take of the host's memory.
const MAX_CONCURRENT_REQUESTS: usize = 4;
// A guest may hold a thousand unsent requests, in the host's memory, so each part of one is small.
const BODY_CHUNK: usize = 16 << 10;
const MAX_HEADERS: usize = 32 << 10;
const MAX_METHOD: usize = 32;
const MAX_AUTHORITY: usize = 512;

type Shared = (Mutex<Traffic>, Semaphore);
type Finish = Box<dyn Future<Output = Result<(), Error>> + Send>;
type Sending = Box<dyn Future<Output = Result<(http::Response<WasiBody>, Finish), Error>> + Send>;

/// It sends nothing if it has no network.
#[derive(Default)]
pub(crate) struct Http {
    network: Option<(Arc<Network>, Access)>,
    /// Made by the first request, since most calls have none.
    shared: Option<Arc<Shared>>,
}

impl Http {
    pub(crate) fn new(network: Arc<Network>, access: Access) -> Self {
        Self { network: Some((network, access)), shared: None }
    }

    pub(crate) fn context() -> WasiHttpCtx {
        let mut context = WasiHttpCtx::new();
        context.set_field_size_limit(MAX_HEADERS);
        context
    }

    /// Links wasmtime's `wasi:http`, with a cap on the two strings that it takes at any length.
    pub(crate) fn link(linker: &mut Linker<Guest>) -> wasmtime::Result<()> {
        type Request = Resource<OutgoingRequest>;
        wasmtime_wasi_http::p2::add_only_http_to_linker_async(linker)?;
        let mut types = linker.allow_shadowing(true).instance("wasi:http/types@0.2.12")?;
        types.func_wrap(
            "[method]outgoing-request.set-method",
            |mut store, (request, method): (Request, Method)| match &method {
                Method::Other(name) if name.len() > MAX_METHOD => Ok((Err(()),)),
                _ => Ok((store.data_mut().http().set_method(request, method)?,)),
            },
        )?;
        types.func_wrap(
            "[method]outgoing-request.set-authority",
            |mut store, (request, authority): (Request, Option<String>)| match &authority {
                Some(text) if text.len() > MAX_AUTHORITY => Ok((Err(()),)),
                _ => Ok((store.data_mut().http().set_authority(request, authority)?,)),
            },
        )?;
        linker.allow_shadowing(false);
        Ok(())
    }

    /// Says what has left. Nothing does afterwards.
    pub(crate) fn close(self) -> Traffic {
        self.shared.map(|shared| Network::close(&shared.0)).unwrap_or_default()
    }
}

impl WasiHttpHooks for Http {
    /// The client derives it from the URL that was checked.
    fn set_host_header(&mut self) -> bool {
        false
    }

    fn p2_outgoing_body_chunk_size(&mut self) -> usize {
        BODY_CHUNK
    }

    fn send_request(
        &mut self,
        request: http::Request<WasiBody>,
        options: Option<RequestOptions>,
        _: Finish,
    ) -> Sending {
        let network = self.network.clone();
        let shared = Arc::clone(self.shared.get_or_insert_with(|| {
            (Mutex::default(), Semaphore::new(MAX_CONCURRENT_REQUESTS)).into()
        }));
        Box::new(async move {
            let ((network, access), (traffic, turns)) =
                (network.ok_or(Error::HttpRequestDenied)?, &*shared);
            let (head, mut stream) = request.into_parts();
            let mut body = Vec::new();
            while let Some(frame) = stream.frame().await {
                let chunk = frame?.into_data().unwrap_or_default();
                network
                    .weigh(traffic, chunk.len())
                    .map_err(|_| Error::HttpRequestBodySize(None))?;
                body.extend_from_slice(&chunk);
            }
            let _turn = turns.acquire().await;
            let exchange = network.exchange(
                http::Request::from_parts(head, Bytes::from(body)),
                access,
                traffic,
            );
            let (response, events) = match options.and_then(|options| options.first_byte_timeout) {
                Some(time) => tokio::time::timeout(time, exchange)
                    .await
                    .map_err(|_| Error::HttpResponseTimeout)?,
                None => exchange.await,
            }?;
            let response = response.map(|body| match events {
                Some(events) => streamed(events, Arc::clone(&network), Arc::clone(&shared)),
                None => Full::new(body).map_err(|never| match never {}).boxed_unsync(),
            });
            Ok((response, Box::new(std::future::ready(Ok(()))) as Finish))
        })
    }
}

fn streamed(events: Events, network: Arc<Network>, shared: Arc<Shared>) -> WasiBody {
    let frames = try_unfold((events, network, shared), async |(mut events, network, shared)| {
        let lines = events.next_lines(&network, &shared.0).await?;
        Ok(lines.map(|lines| (Frame::data(lines), (events, network, shared))))
    });
    StreamBody::new(frames).boxed_unsync()
}

impl WasiHttpView for Guest {
    fn http(&mut self) -> WasiHttpCtxView<'_> {
        WasiHttpCtxView {
            hooks: &mut self.http,
            table: &mut self.handles,
            ctx: &mut self.wasi_http,
        }
    }
}
