//! The benchmarks signal and inspect processes, so they run only on Unix.

// `purser` uses this allocator, so the echo server must too for a fair comparison.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[cfg(unix)]
fn main() -> anyhow::Result<()> {
    purser_bench::run()
}

#[cfg(not(unix))]
fn main() -> anyhow::Result<()> {
    anyhow::bail!("purser-bench runs only on Unix")
}
