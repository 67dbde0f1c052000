//! Runs Purser's command line with its safeguards removed, for the benchmark's ablation.

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    purser::main(purser_weakened::weaken)
}
