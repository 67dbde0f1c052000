//! Applies changes to a home while it is served. After a broken one, the last good state stays.
//!
//! It polls, which works alike for editors, links that are swapped, and network file systems.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use purser_mcp::Doorman;
use purser_sandbox::{Sandbox, Setup};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use crate::config::{self, Config};
use crate::home::Home;
use crate::host::Host;

const POLL: Duration = Duration::from_millis(200);

/// Loads the connectors, and then follows the home until the process ends.
pub(crate) fn follow(home: &Home, host: &Host, doorman: Arc<Doorman>) {
    admit(&doorman, &host.config);
    let (setup, setups) = watch::channel(host.config.setup());
    // A task of its own, so that a long compilation never holds back a change of policy.
    tokio::spawn(follow_connectors(Arc::clone(&host.sandbox), setups));

    let (home, engine) = (home.clone(), Arc::clone(&host.engine));
    let (mut config, mut policies) = (host.config.clone(), host.policies.clone());
    let mut config_file = Watched::new("purser.toml", host.config_text.clone());
    let mut policy_files = Watched::new("policies", policies.clone());
    // Each is applied beside the last good state of the other, so that a broken policy file cannot
    // keep a role from being taken away.
    tokio::spawn(async move {
        loop {
            sleep(POLL).await;
            config_file.on_change(config::read_config_text(&home), |text| {
                let new = config::parse(&home.config_file(), text)?;
                engine.set_rules(new.rules(&policies)?);
                admit(&doorman, &new);
                setup.send_replace(new.setup());
                config = new;
                Ok(())
            });
            policy_files.on_change(config::read_policies(&home), |new| {
                engine.set_rules(config.rules(new)?);
                policies.clone_from(new);
                Ok(())
            });
        }
    });
}

fn admit(doorman: &Doorman, config: &Config) {
    let server = &config.server;
    let origins: Vec<_> = server.allowed_origins.iter().map(|url| url.0.clone()).collect();
    doorman.allow(server.public_url.as_ref().map(|url| &url.0), &server.allowed_hosts, &origins);
}

async fn follow_connectors(sandbox: Arc<Sandbox>, mut setups: watch::Receiver<Setup>) {
    let mut changed = None;
    loop {
        sandbox.sync(changed).await;
        changed = match timeout(POLL, setups.changed()).await {
            Ok(Ok(())) => Some(setups.borrow_and_update().clone()),
            Ok(Err(_)) => return,
            Err(_) => None,
        };
    }
}

/// What some files held when they were last read, and when they were last acted on.
struct Watched<T> {
    name: &'static str,
    previous: Result<T, String>,
    handled: Result<T, String>,
}

impl<T: Clone + PartialEq> Watched<T> {
    fn new(name: &'static str, in_force: T) -> Self {
        Self { name, previous: Ok(in_force.clone()), handled: Ok(in_force) }
    }

    fn on_change(&mut self, read: Result<T>, apply: impl FnOnce(&T) -> Result<()>) {
        let describe = |error: anyhow::Error| format!("{error:#}");
        let read = read.map_err(describe);
        // Half a policy file can be valid, and lack its forbids. So files must hold still first.
        if read == self.previous && read != self.handled {
            match read.clone().and_then(|content| apply(&content).map_err(describe)) {
                Ok(()) => tracing::info!("the change to {} is in force", self.name),
                Err(error) => tracing::error!("the last good state stays in force: {error}"),
            }
            self.handled = read.clone();
        }
        self.previous = read;
    }
}
