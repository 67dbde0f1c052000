//! The semaphores that limit how many calls run at once. A call's deadline starts only when it has
//! acquired them all.

use std::sync::Arc;

use purser_sandbox::MAX_INSTANCES;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// This many instances are kept for tenants that have few calls running.
const RESERVED_INSTANCES: u32 = 64;
/// A tenant that has more calls running than this cannot use a reserved instance.
const MAX_RESERVED_PER_TENANT: usize = 4;

/// The sandbox fails a call when all its instances are in use, so calls queue here.
pub(crate) struct InstancePool {
    pub(crate) all: Arc<Semaphore>,
    unreserved: Arc<Semaphore>,
}

impl InstancePool {
    pub(crate) fn new() -> Self {
        Self {
            all: Semaphore::new(MAX_INSTANCES as usize).into(),
            unreserved: Semaphore::new((MAX_INSTANCES - RESERVED_INSTANCES) as usize).into(),
        }
    }
}

/// The limits that a tenant connector shares with the rest of its tenant, and of its connector.
pub(crate) struct SharedLimits {
    pub(crate) tenant: Arc<Semaphore>,
    /// The number of permits that `tenant` was created with.
    pub(crate) tenant_permits: usize,
    pub(crate) connector: Arc<Semaphore>,
}

/// The capacity of one connector in one tenant.
pub(crate) struct Capacity {
    /// Reads and writes are counted separately, so that a backlog of writes does not delay reads.
    reads: Arc<Semaphore>,
    writes: Arc<Semaphore>,
    shared: SharedLimits,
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
    pub(crate) fn new(calls: usize, shared: SharedLimits) -> Self {
        let writes = calls.div_ceil(4);
        let reads = (calls - writes).max(1);
        Self { reads: Semaphore::new(reads).into(), writes: Semaphore::new(writes).into(), shared }
    }

    /// Acquires the narrowest limit first, so that a waiting call holds as little as possible that
    /// other connectors and tenants need.
    pub(crate) async fn acquire(&self, pool: &InstancePool, is_write: bool) -> Permits {
        let SharedLimits { tenant, tenant_permits, connector } = &self.shared;
        let own = acquire(if is_write { &self.writes } else { &self.reads }).await;
        let in_tenant = acquire(tenant).await;
        let is_tenant_busy = tenant_permits - tenant.available_permits() > MAX_RESERVED_PER_TENANT;
        let in_connector = acquire(connector).await;
        let unreserved = if is_tenant_busy { acquire(&pool.unreserved).await } else { None };
        Permits { _held: [own, in_tenant, in_connector, unreserved, acquire(&pool.all).await] }
    }
}
