//! Reads lines of stdin for a command that may stop waiting for one. A read of stdin cannot be cancelled, so one
//! thread does all the reading, and a line that comes late goes to the next question.

use std::io;
use std::sync::mpsc::{Receiver, sync_channel};
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};

struct Lines {
    incoming: Receiver<String>,
    /// A line that has been read, and was not wanted yet.
    held: Option<String>,
}

fn lines() -> MutexGuard<'static, Lines> {
    static LINES: LazyLock<Mutex<Lines>> = LazyLock::new(|| {
        let (sender, incoming) = sync_channel(0);
        std::thread::spawn(move || {
            io::stdin().lines().map_while(Result::ok).try_for_each(|line| sender.send(line)).ok();
        });
        Mutex::new(Lines { incoming, held: None })
    });
    LINES.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Waits for the next line. Returns `None` at the end of the input.
pub(crate) fn next_line() -> Option<String> {
    let mut lines = lines();
    lines.held.take().or_else(|| lines.incoming.recv().ok())
}

/// Returns the next line if it has arrived and is wanted. An unwanted one stays for [`next_line`].
pub(crate) fn take_line_if(is_wanted: impl FnOnce(&str) -> bool) -> Option<String> {
    let mut lines = lines();
    if lines.held.is_none() {
        lines.held = lines.incoming.try_recv().ok();
    }
    lines.held.take_if(|line| is_wanted(line))
}
