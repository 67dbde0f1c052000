//! The engine's `Connectors` port.
//!
//! A guest can have an effect in two ways. Its SQL transaction is committed by the host, after the
//! export has returned. Its requests pass through the host, which knows whether a write has left. So
//! the host can always say whether a call that broke down may have had one.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use purser_core::boundary::{Delay, Facts, Finding, Outcome, Refusal};
use purser_core::catalog::{Catalog, connector_of};
use purser_core::{ConnectorName, Digest, Problem, TenantId, WorkerId};
use purser_ports::{Attempt, Call, Connectors, Permit, StoreError, clock};
use tokio::time::timeout;

use crate::bindings::purser::connector::types as wit;
use crate::call::CallError;
use crate::capacity::Permits;
use crate::chaos::Mode;
use crate::component::Loaded;
use crate::database::Access;
use crate::network::Traffic;
use crate::tenant_connector::{CallContext, CallResult, TenantConnector};
use crate::{Limits, Missing, Sandbox, envelope};

const READ_ONLY: (Access, bool) = (Access::Read, true);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Purpose {
    Read,
    Write,
    /// A look for an earlier attempt's effect. It is let through to a version that the grant would no
    /// longer admit, because it is read-only and nothing else knows that version's marks.
    Reconcile,
}

/// A call that has a permit, has found its site and component, and whose database is up to date.
struct Admitted {
    tenant_connector: Arc<TenantConnector>,
    loaded: Arc<Loaded>,
    limits: Limits,
    deadline: Instant,
    call: wit::Call,
    /// Absent if the engine holds a permit for this call.
    _permits: Option<Permits>,
}

impl Admitted {
    /// What to make of a guest's word that it should be tried again.
    async fn retry(&self, delay: Delay, traffic: &Traffic) -> Refusal {
        if delay.cause.code == envelope::CREDENTIAL_EXPIRED
            && let Some(problem) =
                Box::pin(self.tenant_connector.network.on_expiry(traffic, &self.call.run_id)).await
        {
            return Refusal::Rejected(problem);
        }
        Refusal::Retry(delay)
    }
}

fn gone(capability: &str, why: &str) -> Refusal {
    Refusal::Rejected(Problem::new(
        "connector_unavailable",
        format!("{capability} cannot be called: {why}."),
    ))
}

impl Sandbox {
    fn visit<'a>(&'a self, admitted: &'a Admitted) -> CallContext<'a> {
        let Admitted { loaded, limits, deadline, call, .. } = admitted;
        CallContext {
            runtime: &self.shared_state.runtime,
            loaded,
            limits: *limits,
            deadline: *deadline,
            source: &call.run_id,
        }
    }

    /// With the component that serves there now.
    fn tenant_connector(
        &self,
        tenant: &TenantId,
        name: &str,
    ) -> Option<(Arc<TenantConnector>, Option<Arc<Loaded>>, Limits)> {
        let served = self.served.load();
        let deployment = served.deployments.get(tenant)?.get(name)?;
        Some((
            Arc::clone(&deployment.tenant_connector),
            deployment.serving.clone(),
            served.setup.limits,
        ))
    }

    async fn admit(
        &self,
        call: Call<'_>,
        purpose: Purpose,
        most_time: Option<Duration>,
    ) -> Result<Admitted, Refusal> {
        let gone = |why: &str| gone(call.capability, why);
        let (connector, capability) = call.capability.split_once('.').unwrap_or_default();
        let (tenant_connector, serving, limits) = self
            .tenant_connector(&call.principal.tenant, connector)
            .ok_or_else(|| gone("its grant is gone"))?;
        call.require_settings(tenant_connector.destination)?;
        let current = serving.filter(|it| it.digest() == call.component);
        let is_current = current.is_some();
        let loaded = match current {
            Some(loaded) => loaded,
            None => {
                let name = connector.parse().map_err(|_| gone("its name is malformed"))?;
                self.component(&name, call.component).await.map_err(|missing| match missing {
                    Missing::ForGood(why) => gone(&why),
                    Missing::ForNow(why) => Refusal::Retry(Delay {
                        after_ms: None,
                        cause: Problem::new(
                            "connector_unavailable",
                            format!("Its component cannot be fetched: {why}."),
                        ),
                    }),
                })?
            }
        };
        if loaded.description.access.storage {
            self.require_ownership(&call.principal.tenant, connector).await?;
        }
        let declared = &loaded
            .description
            .offer
            .get(capability)
            .ok_or_else(|| gone("its connector lacks it"))?
            .declared;
        // An imported capability can lose its place in the grant while its component stays.
        if !is_current || loaded.description.recipe.is_some() {
            let objection = tenant_connector.grant.objection_to_digest(call.component);
            let objection = objection.or_else(|| {
                tenant_connector
                    .grant
                    .objections_to(&loaded.description, declared)
                    .pop()
                    .filter(|_| purpose != Purpose::Reconcile)
            });
            let lacks_storage =
                loaded.description.access.storage && !tenant_connector.grant.storage;
            if let Some(why) = objection.or(lacks_storage.then(|| "it has no database".into())) {
                return Err(gone(&format!(
                    "the grant no longer admits the version it began on ({why})"
                )));
            }
        }

        let permits = match call.permit {
            Some(_) => None,
            None => {
                let is_write = purpose == Purpose::Write;
                let acquired =
                    tenant_connector.capacity.acquire(&self.shared_state.runtime, is_write);
                Some(timeout(limits.time, acquired).await.map_err(|_| CallError::Queued)?)
            }
        };
        let (now, time) =
            (clock::now(), most_time.map_or(limits.time, |most| most.min(limits.time)));
        let time = call.not_after.map_or(time, |at| at.since(now).min(time));
        if time.is_zero() {
            return Err(gone("the time in which it was safe to send has passed"));
        }
        let call = wit::Call {
            capability: capability.to_owned(),
            binding: declared.binding.clone(),
            args: call.args.as_value().to_string(),
            run_id: call.run.to_string(),
            user: call.principal.user.to_string(),
            deadline: (now + time).millis().unsigned_abs(),
        };
        let admitted = Admitted {
            tenant_connector,
            loaded,
            limits,
            deadline: Instant::now() + time,
            call,
            _permits: permits,
        };
        admitted.tenant_connector.migrate(self.visit(&admitted)).await?;
        Ok(admitted)
    }

    /// Gives a connector's database its tables, as its first call would.
    pub async fn migrate(&self, tenant: &TenantId, name: &ConnectorName) -> Result<(), Problem> {
        let Some((tenant_connector, Some(loaded), limits)) =
            self.tenant_connector(tenant, name.as_str())
        else {
            return Err(Problem::new(
                "connector_unavailable",
                format!("{name} is not served in {tenant}"),
            ));
        };
        let _permits = tenant_connector.capacity.acquire(&self.shared_state.runtime, true).await;
        let (runtime, deadline) = (&self.shared_state.runtime, Instant::now() + limits.time);
        let visit = CallContext { runtime, loaded: &loaded, limits, deadline, source: "migrate" };
        tenant_connector.migrate(visit).await.map_err(|refusal| match refusal {
            Refusal::Rejected(problem) => problem,
            Refusal::Retry(delay) => delay.cause,
        })
    }

    async fn try_invoke(
        &self,
        call: Call<'_>,
        attempt: Option<Attempt<'_>>,
        fault: Option<Mode>,
    ) -> Result<Outcome, Refusal> {
        let purpose = if attempt.is_some() { Purpose::Write } else { Purpose::Read };
        let admitted = self.admit(call, purpose, fault.and_then(Mode::time)).await?;
        let (attempt, is_write) = (attempt.map(envelope::attempt), attempt.is_some());
        let access = if is_write { (Access::Write, true) } else { READ_ONLY };
        let invoked = admitted.tenant_connector.call(
            self.visit(&admitted),
            access,
            async |handler, store| {
                if matches!(fault, Some(Mode::Hang(_))) {
                    std::future::pending::<()>().await;
                }
                let outcome = handler.call_invoke(store, &admitted.call, attempt.as_ref()).await?;
                wasmtime::ensure!(fault != Some(Mode::Trap), "an injected trap");
                Ok(outcome)
            },
        );
        let CallResult { result, sql, traffic } = invoked.await;
        let limit = admitted.limits.result_bytes;
        let outcome =
            traffic.judge(result.map(|it| envelope::outcome(it, is_write, limit, call.select)));
        match outcome {
            Outcome::Retry(delay) => {
                drop(sql);
                Err(admitted.retry(delay, &traffic).await)
            }
            // A commit that reports an error may still have reached the disk.
            Outcome::Done(_) | Outcome::Pending(_) if is_write => {
                Ok(sql.commit().await.map_or_else(
                    |why| {
                        let message =
                            format!("The connector's changes could not be committed: {why}.");
                        Outcome::Unknown(Problem::new("commit_failed", message))
                    },
                    |()| outcome,
                ))
            }
            // What became of a write stands even if the flush fails, since a retry could repeat it.
            _ if is_write => {
                sql.flush_what_was_seen().await.ok();
                Ok(outcome)
            }
            _ => sql.flush_what_was_seen().await.map(|()| outcome).map_err(unflushed),
        }
    }

    async fn try_reconcile(
        &self,
        call: Call<'_>,
        attempt: Attempt<'_>,
    ) -> Result<Finding, Refusal> {
        let (admitted, attempt) =
            (self.admit(call, Purpose::Reconcile, None).await?, envelope::attempt(attempt));
        let found = admitted.tenant_connector.call(
            self.visit(&admitted),
            READ_ONLY,
            async |handler, store| handler.call_reconcile(store, &admitted.call, &attempt).await,
        );
        let CallResult { result, traffic, sql } = found.await;
        let refusal = match result {
            Ok(finding) => match envelope::finding(finding, admitted.limits.result_bytes) {
                Finding::Retry(delay) => admitted.retry(delay, &traffic).await,
                Finding::Unknown(problem) => Refusal::Rejected(problem),
                finding => match sql.flush_what_was_seen().await {
                    Ok(()) => return Ok(finding),
                    Err(why) => Refusal::Rejected(Problem::new(
                        "commit_failed",
                        format!("Its effect may not be on disk: {why}."),
                    )),
                },
            },
            // A vendor that is slow to answer may answer the next look.
            Err(call_error @ CallError::TimedOut) => Refusal::Retry(Delay {
                after_ms: None,
                cause: Problem::new(
                    call_error.code(),
                    format!("The connector could not look: {call_error}."),
                ),
            }),
            Err(call_error) => call_error.into(),
        };
        Err(traffic.explain(refusal))
    }
}

/// For a read whose answer a loss of power could undo.
fn unflushed(why: String) -> Refusal {
    let message = format!("What the connector read from its database may not be on disk: {why}.");
    Refusal::Retry(Delay { after_ms: None, cause: Problem::new("connector_unavailable", message) })
}

#[async_trait]
impl Connectors for Sandbox {
    fn catalog(&self, tenant: &TenantId) -> Arc<Catalog> {
        self.served.load().catalogs.get(tenant).cloned().unwrap_or_default()
    }

    fn is_loaded(&self) -> bool {
        *self.is_loaded.borrow()
    }

    fn outage(&self) -> Option<purser_ports::Outage> {
        self.find_outage()
    }

    async fn loaded(&self) {
        self.is_loaded.subscribe().wait_for(|is_loaded| *is_loaded).await.ok();
    }

    async fn collect_components(&self, pinned: BTreeSet<Digest>) {
        self.remove_unused_components(pinned).await;
    }

    async fn account(
        &self,
        tenant: &TenantId,
        connector: &ConnectorName,
    ) -> Result<Option<Digest>, Delay> {
        let Some((tenant_connector, ..)) = self.tenant_connector(tenant, connector.as_str()) else {
            return Ok(None);
        };
        let secrets = tenant_connector.network.fingerprint_of_secrets().await?;
        Ok(Some(secrets.map_or(tenant_connector.destination, |secrets| {
            Digest::of_bytes(&[tenant_connector.destination.0, secrets.0].concat())
        })))
    }

    async fn prepare(&self, call: Call<'_>) -> Result<Facts, Refusal> {
        let admitted = self.admit(call, Purpose::Read, None).await?;
        let prepared = admitted.tenant_connector.call(
            self.visit(&admitted),
            READ_ONLY,
            async |handler, store| handler.call_prepare(store, &admitted.call).await,
        );
        let CallResult { result, traffic, sql } = prepared.await;
        sql.flush_what_was_seen().await.map_err(unflushed)?;
        match result.map_err(Refusal::from).and_then(envelope::prepared) {
            Err(Refusal::Retry(delay)) => {
                Err(traffic.explain(admitted.retry(delay, &traffic).await))
            }
            prepared => prepared.map_err(|refusal| traffic.explain(refusal)),
        }
    }

    async fn permit(&self, tenant: &TenantId, capability: &str) -> Permit {
        match self.tenant_connector(tenant, connector_of(capability)) {
            Some((tenant_connector, ..)) => Permit::holding(
                tenant_connector.capacity.acquire(&self.shared_state.runtime, true).await,
            ),
            // The call will be refused at once, since the connector is gone.
            None => Permit::holding(()),
        }
    }

    async fn invoke(&self, call: Call<'_>, attempt: Option<Attempt<'_>>) -> Outcome {
        let fault = self.chaos.load().take(call.capability);
        if fault == Some(Mode::CredentialExpired)
            && let Some((connector, _)) = call.capability.split_once('.')
            && let Some((tenant_connector, ..)) =
                self.tenant_connector(&call.principal.tenant, connector)
        {
            Box::pin(tenant_connector.network.discard_tokens()).await;
        }
        if let Some(outcome) = fault.and_then(Mode::instead_of_call) {
            return outcome;
        }
        let outcome = self.try_invoke(call, attempt, fault).await.unwrap_or_else(Outcome::from);
        fault.into_iter().fold(outcome, |outcome, fault| fault.after_call(outcome))
    }

    fn home(&self) -> Option<WorkerId> {
        self.ownership.as_ref().map(|ownership| ownership.home().clone())
    }

    async fn other_owner(
        &self,
        tenant: &TenantId,
        connector: &str,
    ) -> Result<Option<WorkerId>, StoreError> {
        self.owner_elsewhere(tenant, connector).await
    }

    fn before_dispatch(&self, capability: &str) {
        let chaos = self.chaos.load();
        if chaos.peek(capability) == Some(Mode::CrashBeforeDispatch) {
            chaos.take(capability).and_then(Mode::instead_of_call);
        }
    }

    async fn reconcile(&self, call: Call<'_>, attempt: Attempt<'_>) -> Finding {
        // A look that fails says nothing of the write, so it is never a rejection.
        self.try_reconcile(call, attempt).await.unwrap_or_else(|refusal| match refusal {
            Refusal::Rejected(problem) => Finding::Unknown(problem),
            Refusal::Retry(delay) => Finding::Retry(delay),
        })
    }
}
