//! The outbound state that all connectors of a process share.

use std::path::PathBuf;

use tokio_util::task::TaskTracker;

use crate::Vault;
use crate::transport::Transport;

pub struct Egress {
    pub vault: Vault,
    pub(crate) transport: Transport,
    /// The folder at which the relative path of a secret's file starts.
    pub(crate) home: PathBuf,
    /// OAuth refreshes, which outlive the calls that began them.
    pub(crate) refreshes: TaskTracker,
}

impl Egress {
    pub fn new(vault: Vault, home: PathBuf) -> Self {
        Self { vault, transport: Transport::new(), home, refreshes: TaskTracker::new() }
    }

    /// Waits for the OAuth refreshes in progress, because their new tokens are not stored yet.
    pub async fn shut_down(&self) {
        self.refreshes.close();
        self.refreshes.wait().await;
    }
}
