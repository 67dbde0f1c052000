//! Keeps SQLite's write-ahead log short. The writer thread does this between its transactions.

use std::time::Duration;

use purser_sqlite::{Error, Wal};
use rusqlite::Connection;

/// The log's length at which a checkpoint is made, which is 64 MiB. It is large because each
/// checkpoint flushes twice while all commits wait, and a long log costs little more to copy, since
/// commits rewrite the same few pages.
const CHECKPOINT_FRAMES: u64 = 16_384;
/// How long commits wait for overlapping readers, which would otherwise keep the log growing.
const READER_TIMEOUT: Duration = Duration::from_millis(250);

#[derive(Default)]
pub(super) struct Checkpointer {
    /// The log's length when waiting for readers last timed out. A backup can read for minutes, so
    /// the writer waits again only after the log has grown further.
    timed_out_at_frames: u64,
    is_failing: bool,
}

impl Checkpointer {
    pub(super) fn run(&mut self, connection: &Connection, wal: &Wal) {
        let result = self.shorten(connection, wal);
        if let (Err(error), false) = (&result, self.is_failing) {
            tracing::error!("the write-ahead log cannot be checkpointed; check the disk: {error}");
        }
        self.is_failing = result.is_err();
    }

    fn shorten(&mut self, connection: &Connection, wal: &Wal) -> Result<(), Error> {
        if wal.has_failed() {
            // Recover at once, while the kernel still has the pages that it could not write.
            return wal.recover(connection);
        }
        let frames = Wal::frames(connection)?.unwrap_or(0);
        if frames < CHECKPOINT_FRAMES {
            self.timed_out_at_frames = 0;
            return Ok(());
        }
        wal.checkpoint(connection)?;
        if frames >= self.timed_out_at_frames.max(CHECKPOINT_FRAMES) + CHECKPOINT_FRAMES {
            match wal.truncate(connection, READER_TIMEOUT) {
                Err(Error::Busy) => self.timed_out_at_frames = frames,
                truncated => truncated?,
            }
        }
        Ok(())
    }
}
