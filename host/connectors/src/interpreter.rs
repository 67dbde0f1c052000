//! Implements the `Interpreter` trait, through which the engine runs scripts (agents' JavaScript programs).
//!
//! The interpreter is a component, which is compiled when the first script needs it. A copy is kept by
//! digest, as a connector's is, so that a script finishes on the version that it began on.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use parking_lot::Mutex;
use purser_core::script::{Delivery, Turn};
use purser_core::{Digest, TenantId};
use purser_ports::{Interpreter, InterpreterError, Launch, ScriptSession};
use purser_sandbox::{CompileError, Pacer, ScriptComponent, ScriptInstance};
use tokio::sync::{OnceCell, OwnedSemaphorePermit, Semaphore};
use tokio::task::spawn_blocking;

use crate::ConnectorHost;
use crate::component::lock;
use crate::shared::SharedState;

/// How many of a tenant's scripts can be in memory at once. One that waits for a person is not.
const MAX_SESSIONS_PER_TENANT: usize = 32;
/// How often the copies of the bundled interpreter are renewed while scripts use it. It is far shorter than
/// the time for which an unused copy is kept.
const RENEWAL_INTERVAL: Duration = Duration::from_mins(10);

pub struct ScriptHost {
    shared: Arc<SharedState>,
    bundled: &'static [u8],
    /// The digest of `bundled`, and when its copies were last stored or renewed.
    stored: tokio::sync::Mutex<Option<(Digest, Instant)>>,
    compiled: Mutex<BTreeMap<Digest, Arc<OnceCell<Arc<ScriptComponent>>>>>,
    tenants: Mutex<BTreeMap<TenantId, TenantShare>>,
}

/// What a tenant's scripts share, so that together they take no more than their part of the machine.
#[derive(Clone)]
struct TenantShare {
    sessions: Arc<Semaphore>,
    pacer: Arc<Pacer>,
}

impl ConnectorHost {
    /// `bundled` is the component that new scripts run on.
    pub fn interpreter(&self, bundled: &'static [u8]) -> ScriptHost {
        ScriptHost {
            shared: Arc::clone(&self.shared),
            bundled,
            stored: tokio::sync::Mutex::default(),
            compiled: Mutex::default(),
            tenants: Mutex::default(),
        }
    }
}

fn unavailable(cause: impl Display) -> InterpreterError {
    InterpreterError::Unavailable(cause.to_string())
}

impl ScriptHost {
    async fn store_bundled(&self) -> Result<Digest, InterpreterError> {
        let mut stored = self.stored.lock().await;
        if let Some((digest, at)) = *stored
            && at.elapsed() < RENEWAL_INTERVAL
        {
            return Ok(digest);
        }
        let bundled = self.bundled;
        let folders = self.shared.folders.clone();
        let save = move || {
            let digest = Digest::of_bytes(bundled);
            folders.save_copy(digest, bundled).map(|()| digest)
        };
        let digest = spawn_blocking(save).await.map_err(unavailable)?.map_err(unavailable)?;
        if let Some(cluster) = self.shared.store.cluster() {
            cluster.keep_component(digest, bundled.into()).await.map_err(unavailable)?;
        }
        *stored = Some((digest, Instant::now()));
        Ok(digest)
    }

    /// Finds an interpreter, even that of an earlier release or of another replica.
    async fn bytes(&self, digest: Digest) -> Result<Arc<[u8]>, InterpreterError> {
        let bundled = self.bundled;
        let folders = self.shared.folders.clone();
        let read = move || {
            if Digest::of_bytes(bundled) == digest {
                return Some(Arc::<[u8]>::from(bundled));
            }
            folders.read_copy(digest)
        };
        let mut bytes = spawn_blocking(read).await.map_err(unavailable)?;
        if let Some(cluster) = self.shared.store.cluster().filter(|_| bytes.is_none()) {
            bytes = cluster.component(digest).await.map_err(unavailable)?;
        }
        bytes.ok_or(InterpreterError::Gone(digest))
    }

    async fn compile(&self, digest: Digest) -> Result<Arc<ScriptComponent>, InterpreterError> {
        let bytes = self.bytes(digest).await?;
        let shared = Arc::clone(&self.shared);
        let compile = move || {
            let locks = shared.folders.compile_cache.join("locks");
            let _lock = lock(&locks, digest, &AtomicBool::default());
            ScriptComponent::compile(&shared.runtime, &bytes)
        };
        match spawn_blocking(compile).await.map_err(unavailable)? {
            Ok(component) => Ok(Arc::new(component)),
            Err(CompileError::Invalid(cause)) => {
                tracing::error!("the script interpreter {digest:.12} cannot be loaded: {cause}");
                Err(InterpreterError::Gone(digest))
            }
            Err(error) => Err(unavailable(error)),
        }
    }

    async fn component(&self, digest: Digest) -> Result<Arc<ScriptComponent>, InterpreterError> {
        let cell = Arc::clone(self.compiled.lock().entry(digest).or_default());
        cell.get_or_try_init(|| self.compile(digest)).await.cloned()
    }

    fn share_of(&self, tenant: &TenantId) -> TenantShare {
        let new = || TenantShare {
            sessions: Arc::new(Semaphore::new(MAX_SESSIONS_PER_TENANT)),
            pacer: self.shared.runtime.new_pacer(),
        };
        self.tenants.lock().entry(tenant.clone()).or_insert_with(new).clone()
    }
}

#[async_trait]
impl Interpreter for ScriptHost {
    async fn pin(&self) -> Result<Digest, InterpreterError> {
        let digest = self.store_bundled().await?;
        self.component(digest).await?;
        Ok(digest)
    }

    async fn start(
        &self,
        launch: Launch<'_>,
    ) -> Result<(Box<dyn ScriptSession>, Turn), InterpreterError> {
        let component = self.component(launch.interpreter).await?;
        let TenantShare { sessions, pacer } = self.share_of(launch.tenant);
        let permit = sessions.acquire_owned().await.map_err(unavailable)?;
        let (instance, turn) = component.start(launch, pacer).await?;
        let session: Box<dyn ScriptSession> = Box::new(Session { instance, _permit: permit });
        Ok((session, turn))
    }
}

struct Session {
    instance: Option<ScriptInstance>,
    _permit: OwnedSemaphorePermit,
}

#[async_trait]
impl ScriptSession for Session {
    async fn resume(&mut self, deliveries: Vec<Delivery>) -> Result<Turn, InterpreterError> {
        match &mut self.instance {
            Some(instance) => instance.resume(deliveries).await,
            None => Err(unavailable("the script has ended")),
        }
    }
}
