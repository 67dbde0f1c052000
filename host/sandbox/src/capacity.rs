//! The semaphores that bound how many calls run at once. A call's deadline starts only when it has passed them.

use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::runtime::Runtime;
use crate::tenant_connector::Shares;

/// A tenant's calls that may take an instance from the reserve.
const FIRST_CALLS: usize = 4;

/// The capacity of one connector in one tenant.
pub(crate) struct Capacity {
    /// Reads and writes are counted apart, so that a backlog of writes does not hold up reads.
    reads: Arc<Semaphore>,
    writes: Arc<Semaphore>,
    wider: Shares,
}

/// The right to run one instance without further waiting.
pub(crate) struct Permits {
    _held: [Option<OwnedSemaphorePermit>; 5],
}

async fn acquire(semaphore: &Arc<Semaphore>) -> Option<OwnedSemaphorePermit> {
    Arc::clone(semaphore).acquire_owned().await.ok()
}

impl Capacity {
    /// A quarter of `calls` is for writes.
    pub(crate) fn new(calls: usize, wider: Shares) -> Self {
        let writes = calls.div_ceil(4);
        let reads = (calls - writes).max(1);
        Self { reads: Semaphore::new(reads).into(), writes: Semaphore::new(writes).into(), wider }
    }

    /// Waits from the narrowest limit to the widest, so that a call that waits holds up its own kind first.
    pub(crate) async fn acquire(&self, runtime: &Runtime, is_write: bool) -> Permits {
        let Shares { of_tenant, per_tenant, of_connector } = &self.wider;
        let own = acquire(if is_write { &self.writes } else { &self.reads }).await;
        let in_tenant = acquire(of_tenant).await;
        let is_one_of_many = per_tenant - of_tenant.available_permits() > FIRST_CALLS;
        let in_connector = acquire(of_connector).await;
        let unreserved = if is_one_of_many { acquire(&runtime.unreserved).await } else { None };
        Permits { _held: [own, in_tenant, in_connector, unreserved, acquire(&runtime.slots).await] }
    }
}
