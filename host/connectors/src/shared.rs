//! The resources that all connectors of a process share.

use std::sync::Arc;
use std::time::SystemTime;

use purser_egress::Egress;
use purser_ports::Store;
use purser_sandbox::Runtime;
use tokio::sync::{Notify, Semaphore};

use crate::Folders;
use crate::capacity::InstancePool;

pub(crate) struct SharedState {
    pub(crate) runtime: Arc<Runtime>,
    pub(crate) instances: InstancePool,
    pub(crate) egress: Arc<Egress>,
    pub(crate) store: Arc<dyn Store>,
    pub(crate) folders: Folders,
    pub(crate) started_at: SystemTime,
    /// Limits how many components load in the background at once.
    pub(crate) compilations: Semaphore,
    pub(crate) load_finished: Notify,
}
