//! Fits the process into a limit on address space, as `ulimit -v` and systemd's `LimitAS` set.
//!
//! mimalloc reserves 1 GiB at a time, and glibc 64 MiB for each thread, which leaves nothing for
//! components. Both read their settings before `main`, so the process starts itself again with them.

use std::num::NonZeroUsize;
use std::os::unix::process::CommandExt;
use std::process::Command;

use rlimit::Resource;

/// Above this limit, the usual reservations fit on any machine.
const AMPLE_BYTES: u64 = 64 << 30;
/// Each component that is being compiled has this many threads at most, each with a stack and a heap.
const MAX_COMPILER_THREADS: usize = 4;

/// Replaces the process, under the same id, if address space is short. A variable that is already
/// set is left alone, so this happens at most once.
pub(crate) fn restart_if_short() {
    if !Resource::AS.get_soft().is_ok_and(|bytes| bytes < AMPLE_BYTES) {
        return;
    }
    let cores = std::thread::available_parallelism().map_or(1, NonZeroUsize::get);
    let threads = cores.min(MAX_COMPILER_THREADS).to_string();
    let mut settings = vec![
        ("MIMALLOC_ARENA_RESERVE", "64MiB"),
        ("MALLOC_ARENA_MAX", "1"),
        ("RAYON_NUM_THREADS", threads.as_str()),
    ];
    settings.retain(|(name, _)| std::env::var_os(name).is_none());
    if settings.is_empty() {
        return;
    }
    let error = match std::env::current_exe() {
        Ok(program) => {
            let mut args = std::env::args_os();
            let mut command = Command::new(program);
            command.arg0(args.next().unwrap_or_default()).args(args).envs(settings).exec()
        }
        Err(error) => error,
    };
    eprintln!(
        "warning: address space is limited, and Purser cannot restart to reserve less of it: {error}"
    );
}
