/// Why no connector can be called.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum Outage {
    #[error("no connector could be loaded; `purser connector list` says why")]
    NothingLoaded,
    #[error(
        "there is no memory for a connector to run in; raise the process's limit on memory or address space"
    )]
    OutOfMemory,
}
