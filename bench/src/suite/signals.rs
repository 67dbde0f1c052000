//! Graceful shutdown. The first signal sets a flag, so that servers are stopped and files removed.
//! A second one exits at once.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Result, anyhow};
use tokio::runtime::{Builder, Runtime};
use tokio::signal::unix::{SignalKind, signal};

static RECEIVED: AtomicBool = AtomicBool::new(false);

pub(super) fn was_received() -> bool {
    RECEIVED.load(Ordering::SeqCst)
}

pub(super) fn watch() -> Result<()> {
    static WATCHER: OnceLock<std::io::Result<Runtime>> = OnceLock::new();
    let watcher = WATCHER.get_or_init(|| {
        let runtime = Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
        for kind in [SignalKind::interrupt(), SignalKind::terminate(), SignalKind::hangup()] {
            let mut signals = runtime.block_on(async { signal(kind) })?;
            runtime.spawn(async move {
                while signals.recv().await.is_some() && !RECEIVED.swap(true, Ordering::SeqCst) {}
                std::process::exit(130)
            });
        }
        Ok(runtime)
    });
    watcher.as_ref().map(drop).map_err(|error| anyhow!("cannot watch for signals: {error}"))
}
