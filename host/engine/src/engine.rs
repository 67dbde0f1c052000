//! The crate's entry point. [`Engine`] assembles the modules, and passes each call to the one that handles it.
//!
//! A replica is one of several Purser servers that share a PostgreSQL database.

use std::sync::Arc;
use std::time::Duration;

use purser_core::run::{KillSwitch, Run};
use purser_core::token::Secret;
use purser_core::{Digest, Principal, RunId, TenantId, WorkerId};
use purser_ports::{Callback, SignInAttempt, TenantStatus, Unverified};
use serde_json::Value;
use tokio::time::{Instant, timeout};

use crate::agent::{Agent, Agents};
use crate::assess::{self, Explanation};
use crate::context::{Context, Ports};
use crate::error::{Error, NotReady};
use crate::identity::tokens::{Issuer, Minter};
use crate::identity::{Authenticator, Session, Sessions};
use crate::maintenance::{self, Background};
use crate::oauth::{AuthorizationServer, Turns};
use crate::operator::{self, Operator};
use crate::outbox::Outbox;
use crate::rules::Rules;
use crate::runs::Scheduler;

/// A shutdown says why it is waiting after this long, and then at the interval.
const FIRST_SHUTDOWN_NOTICE: Duration = Duration::from_secs(2);
const SHUTDOWN_NOTICE_INTERVAL: Duration = Duration::from_secs(20);

pub struct Engine {
    context: Arc<Context>,
    scheduler: Arc<Scheduler>,
    agents: Agents,
    turns: Turns,
}

impl Engine {
    /// Once it is [open](Self::open), the engine drives the runs that are submitted to it. To resume stored
    /// runs too, spawn [`Self::adopt_due_runs`].
    pub fn start(ports: Ports, rules: Rules) -> Arc<Self> {
        let context = Arc::new(Context::new(ports, rules));
        let scheduler = Scheduler::start(Arc::clone(&context));
        let agents = Agents::new(Arc::clone(&context), Arc::clone(&scheduler));
        Arc::new(Self { context, scheduler, agents, turns: Turns::new() })
    }

    /// Lets the engine decide steps. Call it once the policy has been checked against the connectors.
    pub fn open(&self) {
        self.context.opened.cancel();
    }

    /// Makes the calls that are waiting for a run reply at once, and lets no other call wait long.
    pub fn end_waits(&self) {
        self.agents.end_waits();
    }

    /// Starts no new work, and returns once every write that has been sent has its outcome stored.
    /// The next process resumes the unfinished runs.
    pub async fn shut_down(&self) {
        self.end_waits();
        self.context.stopping.cancel();
        self.context.tasks.close();
        let mut quiet_for = FIRST_SHUTDOWN_NOTICE;
        while timeout(quiet_for, self.context.tasks.wait()).await.is_err() {
            tracing::warn!(
                "stopping once the calls in progress ({}) have ended, which can take up to call_time; \
                 killing this process would leave a write that has been sent uncertain",
                self.context.tasks.len()
            );
            quiet_for = SHUTDOWN_NOTICE_INTERVAL;
        }
        self.context.stopped.cancel();
    }

    /// Fails with the reason if calls cannot be served.
    pub async fn readiness(&self) -> Result<(), NotReady> {
        let context = &self.context;
        if context.is_stopping() {
            return Err(NotReady::ShuttingDown);
        }
        context.rules.require_fresh().map_err(NotReady::StaleRules)?;
        if !context.connectors.is_loaded() || !context.is_open() {
            return Err(NotReady::Loading);
        }
        if let Some(outage) = context.connectors.outage() {
            return Err(outage.into());
        }
        Ok(context.store.health().await?)
    }

    pub fn rules(&self) -> Arc<Rules> {
        self.context.rules.get()
    }

    pub fn set_rules(&self, rules: Rules) {
        self.context.rules.set(rules);
    }

    /// Records that this replica's rules matched the shared configuration at `at`. After the first call, it
    /// must be called every few seconds, or the engine refuses all work.
    pub fn confirm_rules(&self, at: Instant) {
        self.context.rules.confirm(at);
    }

    /// The name under which this process holds leases.
    pub fn worker(&self) -> &WorkerId {
        &self.context.worker_id
    }

    /// Whether a client's next request may reach another process.
    pub fn has_replicas(&self) -> bool {
        self.context.store.cluster().is_some()
    }

    /// Sets the URL that links use if the rules name no public URL.
    pub fn listens_at(&self, url: String) {
        self.context.listen_url.store(Some(Arc::new(url)));
    }

    pub fn public_url(&self) -> Option<String> {
        self.context.public_url()
    }

    /// Authenticates an `mcp` token, which is the kind that agents hold.
    pub async fn agent(&self, token: &Secret) -> Result<Agent, Error> {
        self.agents.authenticate(token).await
    }

    /// Like [`Self::agent`], but the request counts against the limits on concurrent requests. It counts until
    /// the agent is dropped and the run that it started has ended or is blocked, so a client gains nothing by
    /// disconnecting.
    ///
    /// An OAuth client's expired token is refused for one request at a time, so that it refreshes in turn.
    pub async fn admit(&self, token: &Secret) -> Result<Agent, Error> {
        match self.agents.admit(token).await {
            Err(Error::Unauthenticated(problem)) => {
                Box::pin(self.turns.wait(&self.context, token)).await;
                Err(Error::Unauthenticated(problem))
            }
            admitted => admitted,
        }
    }

    /// Authenticates an `operator` token.
    pub async fn operator(&self, token: &Secret) -> Result<Operator, Error> {
        let authority = Sessions(&self.context).authenticate(token).await?;
        Ok(Operator::new(Arc::clone(&self.context), authority))
    }

    pub fn authorization_server(&self) -> AuthorizationServer<'_> {
        AuthorizationServer(&self.context)
    }

    pub fn issuer(&self) -> Issuer<'_> {
        Issuer::from_context(&self.context)
    }

    /// Authenticates a token of either audience, from which a narrower one can then be minted.
    pub async fn minter(&self, token: &Secret) -> Result<Minter<'_>, Error> {
        let (parent, _) = Authenticator(&self.context).authenticate(token, None).await?;
        Ok(Minter::new(&self.context, parent))
    }

    /// Opens a console session with an `operator` token. The session ends no later than the token does, and
    /// its secret is [bound](Secret::bound_to) to `binding`.
    pub async fn sign_in(&self, token: &Secret, binding: Option<Digest>) -> Result<Session, Error> {
        Sessions(&self.context).open_with_token(token, binding).await
    }

    /// Issues the code of a sign-in link. It opens one console session within five minutes, and is good for
    /// nothing else.
    pub async fn issue_sign_in_code(&self, user: Principal) -> Result<Secret, Error> {
        Sessions(&self.context).issue_link_code(user).await
    }

    /// Opens a console session with a code from [`Self::issue_sign_in_code`].
    pub async fn sign_in_with_link(
        &self,
        code: &str,
        binding: Option<Digest>,
    ) -> Result<Session, Error> {
        Sessions(&self.context).open_with_link(code, binding).await
    }

    /// Returns the user whom an [invitation](Issuer::invite) is for, and leaves it unused.
    pub async fn invitee(&self, code: &str) -> Result<Principal, Error> {
        Sessions(&self.context).invitee(code).await
    }

    /// Opens a console session with the code of an [invitation](Issuer::invite), which that uses up.
    pub async fn sign_in_with_invitation(
        &self,
        code: &str,
        binding: Option<Digest>,
    ) -> Result<Session, Error> {
        Sessions(&self.context).open_with_invitation(code, binding).await
    }

    /// Opens a console session with the authorisation code that the identity provider gave the browser.
    pub async fn sign_in_with_code(
        &self,
        attempt: &SignInAttempt,
        code: &str,
        binding: Option<Digest>,
    ) -> Result<Session, Error> {
        Sessions(&self.context).open_with_code(attempt, code, binding).await
    }

    /// Reports what would be decided about a call. If `args` is `None`, the capability's first example is used.
    pub async fn explain(
        &self,
        principal: Principal,
        capability: &str,
        args: Option<Value>,
    ) -> Result<Explanation, Error> {
        assess::explain(&self.context, principal, capability, args).await
    }

    pub async fn kill_switch(&self) -> Result<KillSwitch, Error> {
        maintenance::switch(&*self.context.store).await
    }

    /// Returns the status of the tenant `only`, or of every tenant.
    pub async fn tenant_statuses(
        &self,
        only: Option<&TenantId>,
    ) -> Result<Vec<TenantStatus>, Error> {
        operator::tenant_statuses(&self.context, only).await
    }

    /// Starts to embed the tenants' catalogues in the background.
    pub fn embed_soon(&self) {
        self.context.search.embed_soon(&self.context.catalogs());
    }

    /// Returns once a tenant's searches are hybrid, if there is an embedding model.
    pub async fn embed(&self, tenant: &TenantId) -> Result<(), Error> {
        let embedded = self.context.search.embed(&self.context.connectors.catalog(tenant)).await;
        embedded.map_err(|error| Error::refused("model_unusable", error.to_string()))
    }

    /// Drives the runs that are due, until there are none or `time_limit` has passed. Commands use it, because
    /// no server may be running.
    pub async fn catch_up(&self, time_limit: Duration) -> Result<(), Error> {
        self.scheduler.catch_up(time_limit).await
    }

    /// Waits until a run that a command has changed ends or waits for a person, or `time_limit` has
    /// passed and no connector is at work on it. If no server resumes the run within a moment, this process loads the connectors and
    /// drives it.
    pub async fn drive_until_idle(
        &self,
        id: &RunId,
        time_limit: Duration,
        load_connectors: impl Future<Output = ()>,
    ) -> Result<Run, Error> {
        self.scheduler.drive_until_idle(id, time_limit, load_connectors).await
    }

    /// Waits for as long as a connector is at work on a run. A command uses it before it reports the run.
    pub async fn wait_while_calling(&self, id: &RunId) -> Result<(), Error> {
        self.scheduler.wait_while_calling(id).await.map(drop)
    }

    /// Resumes stored runs as they become due, until the engine shuts down.
    pub async fn adopt_due_runs(self: Arc<Self>) {
        self.scheduler.run().await;
    }

    /// Verifies a request from Slack. If it reports a press of a button, a background task makes the decision.
    pub fn receive_from_chat(&self, callback: Callback<'_>) -> Result<(), Unverified> {
        operator::press::receive(&self.context, callback)
    }

    /// Delivers the outbox to the tenants' webhooks and Slack channels, until the engine shuts down.
    pub async fn deliver_notifications(self: Arc<Self>) {
        Outbox::new(Arc::clone(&self.context)).run().await;
    }

    /// Removes the runs that are past their retention, periodically until the engine shuts down.
    pub async fn prune_old_runs(self: Arc<Self>) {
        Background(&self.context).prune_old_runs().await;
    }

    /// Collects garbage periodically, until the engine shuts down.
    pub async fn sweep(self: Arc<Self>) {
        Background(&self.context).collect_garbage().await;
    }

    /// Checks periodically whether the journal has gone back to an earlier state, until the engine shuts down.
    pub async fn watch_for_rollback(self: Arc<Self>) {
        Background(&self.context).watch_for_rollback().await;
    }
}
