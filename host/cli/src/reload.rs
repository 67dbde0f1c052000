//! Applies changes to a home while it is served. After a broken one, the last good state stays.
//!
//! It polls, which works alike for editors, links that are swapped, and network file systems.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use purser_connectors::ConnectorHost;
use purser_mcp::OriginCheck;
use purser_ports::Connectors;
use tokio::time::sleep;

use crate::config::{self, Config, policies};
use crate::home::Home;
use crate::host::{self, Host};
use crate::shared_config::Follower;

const POLL: Duration = Duration::from_millis(200);
/// A refused change is tried again, since a role or a connector that it names may have come since.
const RETRY: Duration = Duration::from_secs(1);

/// Loads the connectors, and then follows the home. The future ends only if the policy that the
/// server started with turns out not to fit them.
pub(crate) fn follow(
    home: &Home,
    host: &Host,
    origin_check: Arc<OriginCheck>,
) -> Result<impl Future<Output = Result<()>> + use<>> {
    host.sandbox.poll(None);
    let mut is_open = host::open_if_sound(&host.engine, &host.policy, &host.config, &host.sandbox)?;
    admit(&origin_check, &host.config);
    tokio::spawn(follow_connectors(Arc::clone(&host.sandbox)));

    let mut follower = Follower::of(home, host);
    let (home, engine, sandbox) =
        (home.clone(), Arc::clone(&host.engine), Arc::clone(&host.sandbox));
    let (mut config, mut sources) = (host.config.clone(), host.policies.clone());
    let search = Arc::clone(&host.search);
    let mut policy = Arc::clone(&host.policy);
    let mut config_file = Watched::new("purser.toml", host.config_text.clone());
    let mut policy_files = Watched::new("policies", sources.clone());
    // Each is applied beside the last good state of the other, and the configuration whatever the
    // policy makes of it, so that no policy file can keep a role from being taken away.
    Ok(async move {
        let mut catalogs = Vec::new();
        loop {
            sleep(POLL).await;
            is_open = is_open || host::open_if_sound(&engine, &policy, &config, &sandbox)?;
            let now: Vec<_> =
                config.tenants.keys().map(|it| sandbox.catalog(it).fingerprint()).collect();
            let are_new = std::mem::replace(&mut catalogs, now) != catalogs;
            if (search.use_model(config.model(&home)) || are_new) && config.search.model.is_some() {
                engine.embed_soon();
            }
            if are_new && let Err(error) = policies::check(&policy, &config, Some(&sandbox)) {
                tracing::error!("the policy does not fit the connectors as they now are: {error}");
            }
            let (config_read, policies_read) = match &mut follower {
                Some(follower) => {
                    let (text, rules) = follower.poll(is_open).await;
                    (Ok(text), Ok(rules))
                }
                None => (config::read_config_text(&home), policies::read(&home)),
            };
            config_file.on_change(config_read, |text| {
                let mut new = config::parse(&home.config_file(), text)?;
                // The old one has the issuer's keys.
                if new.oidc.as_ref().map(|it| &it.settings)
                    == config.oidc.as_ref().map(|it| &it.settings)
                {
                    new.oidc.clone_from(&config.oidc);
                }
                policy = policies::load(&sources, &new)?;
                engine.set_rules(new.rules(&home, Arc::clone(&policy)));
                admit(&origin_check, &new);
                sandbox.poll(Some(new.setup()));
                let checks =
                    [policies::check(&policy, &new, Some(&sandbox)), new.check_webhooks(&home)];
                for error in checks.into_iter().filter_map(Result::err) {
                    tracing::error!("this must be mended before the next start: {error}");
                }
                config = new;
                Ok(())
            });
            policy_files.on_change(policies_read, |new| {
                let loaded = policies::load(new, &config)?;
                match policies::check(&loaded, &config, Some(&sandbox)) {
                    // The replica that published it has checked it, and it must bind this one too.
                    Err(error) if follower.is_some() => {
                        tracing::error!("the policy does not fit this replica: {error}");
                    }
                    checked => checked?,
                }
                engine.set_rules(config.rules(&home, Arc::clone(&loaded)));
                policy = loaded;
                sources.clone_from(new);
                Ok(())
            });
            if let Some(follower) = &follower
                && config_file.is_in_force()
                && policy_files.is_in_force()
            {
                engine.confirm_rules(follower.fetched_at());
            }
        }
    })
}

fn admit(origin_check: &OriginCheck, config: &Config) {
    let server = &config.server;
    let origins: Vec<_> = server.allowed_origins.iter().map(|url| url.0.clone()).collect();
    origin_check.allow(
        server.public_url.as_ref().map(|url| &url.0),
        &server.allowed_hosts,
        &origins,
    );
}

async fn follow_connectors(sandbox: Arc<ConnectorHost>) {
    loop {
        sandbox.wait_for_load(POLL).await;
        sandbox.poll(None);
    }
}

/// What some files held when they were last read, and when they were last acted on.
struct Watched<T> {
    name: &'static str,
    previous: Result<T, String>,
    handled: Result<T, String>,
    /// When that was refused, and why.
    refusal: Option<(Instant, String)>,
}

impl<T: Clone + PartialEq> Watched<T> {
    fn new(name: &'static str, in_force: T) -> Self {
        Self { name, previous: Ok(in_force.clone()), handled: Ok(in_force), refusal: None }
    }

    /// Whether what was last read has been applied.
    fn is_in_force(&self) -> bool {
        self.refusal.is_none() && self.previous == self.handled
    }

    fn on_change(&mut self, read: Result<T>, apply: impl FnOnce(&T) -> Result<()>) {
        let describe = |error: anyhow::Error| format!("{error:#}");
        let read = read.map_err(describe);
        let is_new = read != self.handled;
        let is_due = self.refusal.as_ref().is_some_and(|(at, _)| at.elapsed() >= RETRY);
        // Half a policy file can be valid, and lack its forbids. So files must hold still first.
        if read == self.previous && (is_new || is_due) {
            let error = read.clone().and_then(|content| apply(&content).map_err(describe)).err();
            match &error {
                None => tracing::info!("the change to {} is in force", self.name),
                Some(error)
                    if is_new || self.refusal.as_ref().is_none_or(|(_, said)| said != error) =>
                {
                    tracing::error!("the last good state stays in force: {error}");
                }
                Some(_) => {}
            }
            self.refusal = error.map(|error| (Instant::now(), error));
            self.handled = read.clone();
        }
        self.previous = read;
    }
}
