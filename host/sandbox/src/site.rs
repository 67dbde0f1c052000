//! One connector in one tenant: its grant, its database and its share of the instances.

use std::collections::{BTreeMap, HashSet};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;
use purser_core::boundary::{Delay, Refusal};
use purser_core::{ConnectorName, Digest, Problem, TenantId};
use tokio::sync::Semaphore;
use tokio::time::timeout_at;
use wasmtime::Store;

use crate::bindings::exports::purser::connector::handler::Guest as Handler;
use crate::call::{self, Breakdown};
use crate::component::Loaded;
use crate::database::{Access, Database};
use crate::imports::{Guest, Sql};
use crate::runtime::Runtime;
use crate::{Folders, Grant, Limits, envelope};

/// Calls of each kind at once. It leaves most instances to other sites, and keeps writers that
/// wait for the database from holding up readers.
const MOST_READS: usize = 24;
const MOST_WRITES: usize = 8;

pub(crate) struct Site {
    pub(crate) grant: Grant,
    settings: Arc<BTreeMap<String, String>>,
    database: Arc<Database>,
    log: PathBuf,
    reads: Semaphore,
    writes: Semaphore,
    /// The components whose `migrate` has succeeded here, in this process.
    migrated: Mutex<HashSet<Digest>>,
}

/// What all exports are called with.
#[derive(Clone, Copy)]
pub(crate) struct Visit<'a> {
    pub(crate) runtime: &'a Runtime,
    pub(crate) loaded: &'a Loaded,
    pub(crate) limits: Limits,
    pub(crate) deadline: Instant,
    /// What the connector's log says its lines came from.
    pub(crate) source: &'a str,
}

impl From<Breakdown> for Refusal {
    fn from(breakdown: Breakdown) -> Self {
        match breakdown {
            Breakdown::Queued => Self::Retry(Delay { after_ms: None, cause: breakdown.problem() }),
            _ => Self::Rejected(breakdown.problem()),
        }
    }
}

impl Site {
    pub(crate) fn new(
        folders: &Folders,
        tenant: &TenantId,
        name: &ConnectorName,
        grant: Grant,
    ) -> Self {
        Self {
            settings: Arc::new(grant.settings.clone()),
            grant,
            database: Database::new(folders.database(tenant, name)),
            log: folders.logs.join(tenant.as_str()).join(format!("{name}.log")),
            reads: Semaphore::new(MOST_READS),
            writes: Semaphore::new(MOST_WRITES),
            migrated: Mutex::default(),
        }
    }

    /// Runs an export. What it wrote is kept only if the caller commits the [`Sql`].
    pub(crate) async fn call<T>(
        &self,
        visit: Visit<'_>,
        access: Access,
        export: impl AsyncFnOnce(&Handler, &mut Store<Guest>) -> wasmtime::Result<T>,
    ) -> Result<(T, Sql), Breakdown> {
        let Visit { runtime, loaded, limits, deadline, source } = visit;
        let share = if access == Access::Write { &self.writes } else { &self.reads };
        let _turn =
            timeout_at(deadline.into(), share.acquire()).await.map_err(|_| Breakdown::Queued)?;
        let sql = if self.grant.storage && loaded.access.storage {
            Sql::Idle(Arc::clone(&self.database), access)
        } else {
            Sql::Denied("this connector has not asked for storage, or not been granted it")
        };
        let guest = Guest::new(limits, deadline, sql, Arc::clone(&self.settings));
        let (result, guest) = call::run(runtime, &loaded.component, guest, export).await;
        if let Err(error) = guest.output.save(&self.log, source) {
            tracing::warn!("{} cannot be written: {error}", self.log.display());
        }
        Ok((result?, guest.sql))
    }

    /// Brings the database up to this component, once. Racing callers are harmless, since a
    /// migration is one transaction and does nothing the second time.
    pub(crate) async fn migrate(&self, visit: Visit<'_>) -> Result<(), Refusal> {
        let digest = visit.loaded.digest();
        if !visit.loaded.access.storage || self.migrated.lock().contains(&digest) {
            return Ok(());
        }
        let visit = Visit { source: "migrate", ..visit };
        let migration = self
            .call(visit, Access::Write, async |handler, store| handler.call_migrate(store).await);
        let (migrated, sql) = Box::pin(migration).await?;
        let failed = |why: String| {
            let message = format!("The connector could not bring its database up to date: {why}");
            Refusal::Retry(Delay {
                after_ms: None,
                cause: Problem::new("migration_failed", message),
            })
        };
        migrated.map_err(|failure| failed(envelope::problem(failure).message))?;
        sql.commit().await.map_err(failed)?;
        self.migrated.lock().insert(digest);
        Ok(())
    }
}
