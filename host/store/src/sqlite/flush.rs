//! Flushes the commits that did not wait for a flush, which bounds how much of the audit trail a
//! loss of power can take. The flusher has its own thread, so that no commit queues behind it.

use std::fs::{self, File};
use std::io;
use std::path::Path;
use std::sync::Arc;
use std::sync::mpsc;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use purser_sqlite::Wal;

/// How long an unflushed commit waits for others to share its flush.
const FLUSH_DELAY: Duration = Duration::from_secs(1);

/// Opens the write-ahead log of an open database. Closing a file drops the process's POSIX locks on
/// it, but SQLite holds none on the log.
pub(super) fn open_log(database: &Path) -> io::Result<File> {
    let mut path = fs::canonicalize(database)?.into_os_string();
    path.push("-wal");
    File::options().write(true).open(path)
}

pub(super) struct BackgroundFlusher {
    running: Option<Running>,
}

struct Running {
    requests: mpsc::SyncSender<()>,
    /// Nothing is sent on this channel. Dropping it cuts the flush delay short.
    stop: mpsc::Sender<()>,
    thread: JoinHandle<()>,
}

impl BackgroundFlusher {
    pub(super) fn start(log: File, wal: Arc<Wal>) -> io::Result<Self> {
        let (requests, requested) = mpsc::sync_channel::<()>(1);
        let (stop, stopped) = mpsc::channel::<()>();
        let thread = thread::Builder::new().name("journal-flush".into()).spawn(move || {
            while requested.recv().is_ok() {
                stopped.recv_timeout(FLUSH_DELAY).ok();
                // This flush also covers the commits that were made during the delay.
                requested.try_recv().ok();
                if let Err(error) = log.sync_data() {
                    wal.mark_suspect();
                    tracing::error!(
                        "the write-ahead log cannot be flushed; check the disk: {error}"
                    );
                }
            }
        })?;
        Ok(Self { running: Some(Running { requests, stop, thread }) })
    }

    /// Schedules a flush, without blocking. Call this after each commit that was not flushed.
    pub(super) fn request(&self) {
        if let Some(running) = &self.running {
            // If the channel is full, a flush that will cover this commit is already scheduled.
            running.requests.try_send(()).ok();
        }
    }
}

/// Makes any scheduled flush at once, and waits for it.
impl Drop for BackgroundFlusher {
    fn drop(&mut self) {
        if let Some(Running { requests, stop, thread }) = self.running.take() {
            drop((requests, stop));
            thread.join().ok();
        }
    }
}
