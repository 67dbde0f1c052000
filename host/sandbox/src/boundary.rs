//! The engine's `Connectors` port.
//!
//! A guest's only way to have an effect is its SQL transaction, which the host commits after the
//! export has returned. So a call that breaks down has had none.

use std::sync::Arc;
use std::time::Instant;

use async_trait::async_trait;
use purser_core::boundary::{Facts, Finding, Outcome, Refusal};
use purser_core::catalog::Catalog;
use purser_core::{ConnectorName, Problem, TenantId};
use purser_engine::clock;
use purser_engine::ports::{Attempt, Call, Connectors};

use crate::bindings::purser::connector::types as wit;
use crate::chaos::Mode;
use crate::component::Loaded;
use crate::database::Access;
use crate::site::{Site, Visit};
use crate::{Limits, Sandbox, envelope};

/// A call that has found its site and component, and whose database is up to date.
struct Admitted {
    site: Arc<Site>,
    loaded: Arc<Loaded>,
    limits: Limits,
    deadline: Instant,
    call: wit::Call,
}

impl Sandbox {
    fn visit<'a>(&'a self, admitted: &'a Admitted) -> Visit<'a> {
        let Admitted { loaded, limits, deadline, call, .. } = admitted;
        Visit {
            runtime: &self.runtime,
            loaded,
            limits: *limits,
            deadline: *deadline,
            source: &call.run_id,
        }
    }

    async fn admit(&self, call: Call<'_>) -> Result<Admitted, Refusal> {
        let gone = |why: &str| {
            let message = format!("{} cannot be called: {why}.", call.capability);
            Refusal::Rejected(Problem::new("connector_unavailable", message))
        };
        let (connector, capability) = call.capability.split_once('.').unwrap_or_default();
        let (site, limits) = self
            .site(&call.principal.tenant, connector)
            .ok_or_else(|| gone("its grant is gone"))?;
        let loaded = self.component(connector, call.component).await.map_err(|why| gone(&why))?;
        let declared =
            loaded.offer.get(capability).ok_or_else(|| gone("its connector lacks it"))?;

        let now = clock::now();
        let time = call.not_after.map_or(limits.time, |at| at.since(now).min(limits.time));
        if time.is_zero() {
            return Err(gone("the time in which it was safe to send has passed"));
        }
        let call = wit::Call {
            capability: capability.to_owned(),
            binding: declared.declared.binding.clone(),
            args: call.args.as_value().to_string(),
            run_id: call.run.to_string(),
            user: call.principal.user.to_string(),
            deadline: (now + time).millis().unsigned_abs(),
        };
        let admitted = Admitted { site, loaded, limits, deadline: Instant::now() + time, call };
        admitted.site.migrate(self.visit(&admitted)).await?;
        Ok(admitted)
    }

    /// Gives a connector's database its tables, as its first call would.
    pub async fn migrate(&self, tenant: &TenantId, name: &ConnectorName) -> Result<(), Problem> {
        let unserved =
            || Problem::new("connector_unavailable", format!("{name} is not served in {tenant}"));
        let (site, limits) = self.site(tenant, name.as_str()).ok_or_else(unserved)?;
        let digest = self.catalog(tenant).component(name).ok_or_else(unserved)?;
        let loaded = self.component(name.as_str(), digest).await.map_err(|_| unserved())?;
        let deadline = Instant::now() + limits.time;
        let visit =
            Visit { runtime: &self.runtime, loaded: &loaded, limits, deadline, source: "migrate" };
        site.migrate(visit).await.map_err(|refusal| match refusal {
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
        let admitted = self.admit(call).await?;
        let (attempt, is_write) = (attempt.map(envelope::attempt), attempt.is_some());
        let access = if is_write { Access::Write } else { Access::Read };
        let invoked = admitted.site.call(self.visit(&admitted), access, async |handler, store| {
            if fault == Some(Mode::Hang) {
                std::future::pending::<()>().await;
            }
            let outcome = handler.call_invoke(store, &admitted.call, attempt.as_ref()).await?;
            wasmtime::ensure!(fault != Some(Mode::Trap), "an injected trap");
            Ok(outcome)
        });
        let (outcome, sql) = invoked.await?;
        let outcome = envelope::outcome(outcome, is_write, admitted.limits.result_bytes);
        if matches!(outcome, Outcome::Done(_) | Outcome::Pending(_))
            && let Err(why) = sql.commit().await
        {
            // A commit that reports an error may still have reached the disk.
            let message = format!("The connector's changes could not be committed: {why}.");
            return Ok(Outcome::Unknown(Problem::new("commit_failed", message)));
        }
        Ok(outcome)
    }

    async fn try_reconcile(
        &self,
        call: Call<'_>,
        attempt: Attempt<'_>,
    ) -> Result<Finding, Refusal> {
        let (admitted, attempt) = (self.admit(call).await?, envelope::attempt(attempt));
        let found =
            admitted.site.call(self.visit(&admitted), Access::Read, async |handler, store| {
                handler.call_reconcile(store, &admitted.call, &attempt).await
            });
        Ok(envelope::finding(found.await?.0, admitted.limits.result_bytes))
    }
}

#[async_trait]
impl Connectors for Sandbox {
    fn catalog(&self, tenant: &TenantId) -> Arc<Catalog> {
        self.served.load().catalogs.get(tenant).cloned().unwrap_or_default()
    }

    fn is_loaded(&self) -> bool {
        *self.is_loaded.borrow()
    }

    async fn loaded(&self) {
        self.is_loaded.subscribe().wait_for(|is_loaded| *is_loaded).await.ok();
    }

    async fn prepare(&self, call: Call<'_>) -> Result<Facts, Refusal> {
        let admitted = self.admit(call).await?;
        let prepared =
            admitted.site.call(self.visit(&admitted), Access::Read, async |handler, store| {
                handler.call_prepare(store, &admitted.call).await
            });
        envelope::prepared(prepared.await?.0)
    }

    async fn invoke(&self, call: Call<'_>, attempt: Option<Attempt<'_>>) -> Outcome {
        let fault = self.chaos.take(call.capability);
        if let Some(outcome) = fault.and_then(Mode::instead_of_call) {
            return outcome;
        }
        let outcome = self.try_invoke(call, attempt, fault).await.unwrap_or_else(Outcome::from);
        fault.into_iter().fold(outcome, |outcome, fault| fault.after_call(outcome))
    }

    fn before_dispatch(&self, capability: &str) {
        if self.chaos.peek(capability) == Some(Mode::CrashBeforeDispatch) {
            self.chaos.take(capability).and_then(Mode::instead_of_call);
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
