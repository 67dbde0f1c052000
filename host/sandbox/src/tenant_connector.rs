//! One connector in one tenant: its grant, its database, its network and its share of the instances.

use std::collections::HashSet;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;
use purser_core::boundary::{Delay, Refusal};
use purser_core::{ConnectorName, Digest, Problem, TenantId};
use tokio::sync::Semaphore;
use wasmtime::Store;

use crate::bindings::exports::purser::connector::handler::Guest as Handler;
use crate::call::{self, CallError};
use crate::capacity::Capacity;
use crate::component::Loaded;
use crate::database::{Access, Database};
use crate::imports::{Guest, Http, Settings, Sql};
use crate::network::{Allowance, Network, Traffic};
use crate::pacing::Pacer;
use crate::registry::SharedState;
use crate::runtime::Runtime;
use crate::{Grant, Limits, envelope};

/// What a site shares with the others of its tenant, and of its connector.
pub(crate) struct Shares {
    pub(crate) of_tenant: Arc<Semaphore>,
    pub(crate) per_tenant: usize,
    pub(crate) of_connector: Arc<Semaphore>,
}

pub(crate) struct TenantConnector {
    pub(crate) grant: Arc<Grant>,
    /// Its grant's.
    pub(crate) destination: Digest,
    pub(crate) network: Arc<Network>,
    database: Arc<Database>,
    log: PathBuf,
    pub(crate) capacity: Capacity,
    pacer: Arc<Pacer>,
    /// The components whose `migrate` has succeeded here, in this process.
    migrated: Mutex<HashSet<Digest>>,
}

/// What all exports are called with.
#[derive(Clone, Copy)]
pub(crate) struct CallContext<'a> {
    pub(crate) runtime: &'a Runtime,
    pub(crate) loaded: &'a Loaded,
    pub(crate) limits: Limits,
    pub(crate) deadline: Instant,
    /// What the connector's log says its lines came from.
    pub(crate) source: &'a str,
}

/// How a call ended. What it wrote to its database is kept only if `sql` is committed.
pub(crate) struct CallResult<T> {
    pub(crate) result: Result<T, CallError>,
    pub(crate) sql: Sql,
    pub(crate) traffic: Traffic,
}

impl TenantConnector {
    pub(crate) fn new(
        shared_state: &SharedState,
        (tenant, name): (&TenantId, &ConnectorName),
        grant: Grant,
        usual_calls: usize,
        wider: Shares,
        allowance: Allowance,
    ) -> Self {
        let calls = grant.concurrent_calls.map_or(usual_calls, |calls| calls.get().into());
        let grant = Arc::new(grant);
        let network = Network::new(
            Arc::clone(&shared_state.outside),
            tenant.clone(),
            name.clone(),
            Arc::clone(&grant),
            allowance,
        );
        Self {
            destination: grant.destination(),
            grant,
            network: network.into(),
            database: Database::new(shared_state.folders.database(tenant, name)),
            log: shared_state.folders.log(tenant, name),
            capacity: Capacity::new(calls, wider),
            pacer: Pacer::new(&shared_state.runtime.throttle),
            migrated: Mutex::default(),
        }
    }

    /// For the one call that an import is.
    pub(crate) fn for_import(
        shared_state: &SharedState,
        place: (&TenantId, &ConnectorName),
        grant: Grant,
    ) -> Self {
        let one = || Arc::new(Semaphore::new(1));
        let shares = Shares { of_tenant: one(), per_tenant: 1, of_connector: one() };
        Self::new(shared_state, place, grant, 1, shares, Allowance::OF_IMPORT)
    }

    /// `access` holds for the database and the network alike. The caller holds a permit.
    pub(crate) async fn call<T>(
        &self,
        visit: CallContext<'_>,
        (access, has_network): (Access, bool),
        export: impl AsyncFnOnce(&Handler, &mut Store<Guest>) -> wasmtime::Result<T>,
    ) -> CallResult<T> {
        let CallContext { runtime, loaded, limits, deadline, source } = visit;
        let sql = if self.grant.storage && loaded.description.access.storage {
            Sql::Idle(Arc::clone(&self.database), access)
        } else {
            Sql::Denied("this connector has not asked for storage, or not been granted it")
        };
        let http = if has_network {
            Http::new(Arc::clone(&self.network), access)
        } else {
            Http::default()
        };
        let settings = Settings(Arc::clone(&self.grant), Arc::clone(&loaded.description));
        let guest = Guest::new(limits, deadline, sql, http, Some(settings));
        let (result, guest) =
            call::run(runtime, &loaded.component, guest, Arc::clone(&self.pacer), export).await;

        let Guest { sql, mut output, http, .. } = guest;
        let traffic = http.close();
        traffic.notes.iter().for_each(|note| output.note(note));
        if let Err(call_error) = &result {
            output.note(call_error);
        }
        if let Err(error) = output.save(&self.log, source) {
            tracing::warn!("{} cannot be written: {error}", self.log.display());
        }
        CallResult { result, sql, traffic }
    }

    /// Brings the database up to this component, once. Racing callers are harmless, since a
    /// migration is one transaction and does nothing the second time.
    pub(crate) async fn migrate(&self, visit: CallContext<'_>) -> Result<(), Refusal> {
        let digest = visit.loaded.digest();
        if !visit.loaded.description.access.storage || self.migrated.lock().contains(&digest) {
            return Ok(());
        }
        let visit = CallContext { source: "migrate", ..visit };
        let migration = self.call(visit, (Access::Write, false), async |handler, store| {
            handler.call_migrate(store).await
        });
        let CallResult { result, sql, .. } = Box::pin(migration).await;
        let failed = |why: String| {
            let message = format!("The connector could not bring its database up to date: {why}");
            Refusal::Retry(Delay {
                after_ms: None,
                cause: Problem::new("migration_failed", message),
            })
        };
        result?.map_err(|failure| failed(envelope::problem(failure).message))?;
        sql.commit().await.map_err(failed)?;
        self.migrated.lock().insert(digest);
        Ok(())
    }
}
