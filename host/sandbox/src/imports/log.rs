//! The `log` import, stdout and stderr. They may quote customers' data, so they go to a file of
//! the connector's own and never to Purser's log.

use std::fmt::Write as _;
use std::fs::{self, OpenOptions};
use std::io::{self, Write as _};
use std::path::Path;

use purser_ports::clock;

use super::stdio::{Capture, Printed};
use crate::bindings::purser::connector::log::{Host, Level};

/// The limit on what one call may log.
const MAX_BYTES: usize = 64 << 10;
/// A larger log file is rotated. One old file is kept.
const MAX_FILE: u64 = 4 << 20;

/// The text that one call has logged and printed.
#[derive(Default)]
pub struct Log {
    stdio: Capture,
    logged: String,
}

impl Log {
    pub(super) fn pipe(&self) -> Capture {
        self.stdio.clone()
    }

    /// Adds a line that Purser, and not the connector, has written about the call.
    pub fn note(&mut self, line: impl std::fmt::Display) {
        writeln!(self.logged, "host: {line}").ok();
    }

    /// Adds a line that says itself where it comes from.
    pub fn add(&mut self, line: &str) {
        writeln!(self.logged, "{line}").ok();
    }

    /// Appends what the call printed, if anything, with control characters escaped.
    pub fn save(&self, path: &Path, source: &str) -> io::Result<()> {
        let Printed { kept: printed, dropped_bytes } = self.stdio.take();
        if printed.is_empty() && self.logged.is_empty() {
            return Ok(());
        }
        let now = clock::now();
        let mut text = String::new();
        for line in self.logged.lines().chain(String::from_utf8_lossy(&printed).lines()) {
            writeln!(text, "{now} {source} {}", purser_core::text::Escaped(line)).ok();
        }
        if dropped_bytes > 0 {
            let note = format!("{dropped_bytes} more bytes were printed, and not kept");
            writeln!(text, "{now} {source} host: {note}").ok();
        }
        if fs::metadata(path).is_ok_and(|file| file.len() > MAX_FILE) {
            fs::rename(path, path.with_extension("log.1"))?;
        }
        path.parent().map(fs::create_dir_all).transpose()?;
        OpenOptions::new().create(true).append(true).open(path)?.write_all(text.as_bytes())
    }
}

impl Host for Log {
    fn write(&mut self, level: Level, message: String) {
        let level = match level {
            Level::Debug => "debug",
            Level::Info => "info",
            Level::Warn => "warn",
            Level::Error => "error",
        };
        let logged = &mut self.logged;
        if let Some(room) = MAX_BYTES.checked_sub(logged.len()) {
            writeln!(logged, "{level}: {}", &message[..message.floor_char_boundary(room)]).ok();
        }
    }
}
