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

use crate::config::{Config, Sources};
use crate::home::Home;
use crate::host::Host;

const POLL: Duration = Duration::from_millis(200);

/// Loads the connectors, and then follows the home until the process ends.
pub(crate) fn follow(home: &Home, host: &Host, doorman: Arc<Doorman>) {
    admit(&doorman, &host.config);
    let (setup, setups) = watch::channel(host.config.setup());
    // A task of its own, so that a long compilation never holds back a change of policy.
    tokio::spawn(follow_connectors(Arc::clone(&host.sandbox), setups));

    let engine = Arc::clone(&host.engine);
    let apply = move |sources: &Sources| -> Result<()> {
        let config = sources.config()?;
        engine.set_rules(sources.rules(&config)?);
        admit(&doorman, &config);
        setup.send_replace(config.setup());
        Ok(())
    };
    tokio::spawn(follow_files(home.clone(), host.sources.clone(), apply));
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

async fn follow_files(home: Home, in_force: Sources, apply: impl Fn(&Sources) -> Result<()>) {
    let (mut handled, mut previous) = (Ok(in_force.clone()), Ok(in_force));
    loop {
        sleep(POLL).await;
        let read = Sources::read(&home).map_err(|error| format!("{error:#}"));
        // Half a policy file can be valid, and lack its forbids. So files must hold still first.
        if read == previous && read != handled {
            let applied = read
                .clone()
                .and_then(|sources| apply(&sources).map_err(|error| format!("{error:#}")));
            match applied {
                Ok(()) => tracing::info!("the changed configuration is in force"),
                Err(error) => {
                    tracing::error!("the last good configuration stays in force: {error}")
                }
            }
            handled = read.clone();
        }
        previous = read;
    }
}
