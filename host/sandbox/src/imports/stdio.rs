//! A guest's stdout and stderr. What goes past the limit is dropped and the write still succeeds,
//! because a guest that cannot print traps, which after a request leaves a write's outcome unknown.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use async_trait::async_trait;
use bytes::Bytes;
use parking_lot::Mutex;
use tokio::io::AsyncWrite;
use wasmtime_wasi::cli::{IsTerminal, StdoutStream};
use wasmtime_wasi::p2::{OutputStream, Pollable, StreamResult};

/// The limit on what one call may print, to both streams together.
const MAX_BYTES: usize = 64 << 10;

#[derive(Default)]
pub(super) struct Printed {
    pub(super) kept: Vec<u8>,
    pub(super) dropped_bytes: usize,
}

#[derive(Clone, Default)]
pub(super) struct Capture(Arc<Mutex<Printed>>);

impl Capture {
    pub(super) fn take(&self) -> Printed {
        std::mem::take(&mut *self.0.lock())
    }

    fn append(&self, bytes: &[u8]) {
        let mut printed = self.0.lock();
        let (kept, dropped) = bytes.split_at(bytes.len().min(MAX_BYTES - printed.kept.len()));
        printed.kept.extend_from_slice(kept);
        printed.dropped_bytes = printed.dropped_bytes.saturating_add(dropped.len());
    }
}

impl IsTerminal for Capture {
    fn is_terminal(&self) -> bool {
        false
    }
}

impl StdoutStream for Capture {
    fn p2_stream(&self) -> Box<dyn OutputStream> {
        Box::new(self.clone())
    }

    fn async_stream(&self) -> Box<dyn AsyncWrite + Send + Sync> {
        Box::new(self.clone())
    }
}

#[async_trait]
impl Pollable for Capture {
    async fn ready(&mut self) {}
}

#[async_trait]
impl OutputStream for Capture {
    fn write(&mut self, bytes: Bytes) -> StreamResult<()> {
        self.append(&bytes);
        Ok(())
    }

    fn flush(&mut self) -> StreamResult<()> {
        Ok(())
    }

    fn check_write(&mut self) -> StreamResult<usize> {
        Ok(MAX_BYTES)
    }
}

impl AsyncWrite for Capture {
    fn poll_write(
        self: Pin<&mut Self>,
        _: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.append(bytes);
        Poll::Ready(Ok(bytes.len()))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}
