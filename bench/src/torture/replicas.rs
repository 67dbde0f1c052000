//! Several servers that share one PostgreSQL, each with its own home (data directory), and the
//! faults that are injected into them.

use std::path::Path;
use std::thread::sleep;
use std::time::Duration;

use anyhow::Result;
use purser_harness::{Home, Postgres, Server, Signal};
use rand::RngExt;
use serde_json::{Value, json};
use tokio::runtime::Runtime;

use super::approvals::Approvals;
use super::clients::ClientPool;
use super::vendor::{MAX_CALLS, Vendor};
use crate::homes::{ADMIN, add_tenant_with_admin, disable_rate_limit, load_interpreter};

/// How long a server is frozen. It is longer than a lease, which lasts four seconds.
const FREEZE_TIME: Duration = Duration::from_millis(5_500);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Fault {
    Kill,
    Freeze,
    /// Restarts the database, after stopping it with this signal.
    Restart(Signal),
}

/// The repeating sequence of faults. Each kind comes early, so that a short run has them all.
const FAULTS: [Fault; 10] = {
    use Fault::{Freeze, Kill, Restart};
    [Kill, Freeze, Restart(Signal::QUIT), Kill, Restart(Signal::INT), Kill, Kill, Kill, Kill, Kill]
};

pub(super) struct Cluster {
    servers: Vec<Server>,
    pub(super) homes: Vec<Home>,
    postgres: Postgres,
}

impl Cluster {
    /// Starts `size` servers, and issues the clients' tokens, `budgets` of them with a call budget.
    pub(super) fn start(
        purser: &Path,
        size: usize,
        vendor: &mut Vendor,
        budgets: u32,
        runtime: &Runtime,
    ) -> Result<(Self, Approvals)> {
        let home = Home::empty(purser)?;
        let postgres = Postgres::start()?;

        home.purser(&["init"])?;
        home.use_database(&postgres.url())?;
        home.purser(&["database", "move"])?;
        disable_rate_limit(&home)?;
        add_tenant_with_admin(&home, "acme", ADMIN)?;
        home.purser(&[
            "connector",
            "add",
            "billing",
            "stripe",
            "--yes",
            "--set",
            &format!("base_url=http://{}", vendor.address),
        ])?;
        home.run_with_input(&["secret", "set", "acme/billing/api_key"], "sk_test_torture")?
            .success()?;
        crate::upstream::import(&home, vendor.address)?;
        std::fs::write(home.root().join("policies/default.cedar"), Vendor::policy())?;

        vendor.token = home.token(ADMIN, "mcp")?;
        for _ in 0..budgets {
            let token = home.purser(&[
                "token",
                "issue",
                ADMIN,
                "--ttl",
                "never",
                "--max-calls",
                &MAX_CALLS.to_string(),
            ])?;
            vendor.budgeted_tokens.push(token.trim().to_owned());
        }
        let approvals = Approvals::set_up(&home)?;
        // The replicas are copies of this home, so the interpreter is compiled only once.
        let mut first = home.serve(&[])?;
        runtime.block_on(load_interpreter(first.address, &vendor.token))?;
        first.stop()?;
        let homes = (0..size).map(|_| home.replica()).collect::<Result<Vec<_>>>()?;
        let servers = homes.iter().map(|home| home.serve(&[])).collect::<Result<_>>()?;
        Ok((Self { servers, homes, postgres }, approvals))
    }

    /// Injects faults, and returns how many there were of each kind. Afterwards every replica is
    /// serving.
    pub(super) fn inject_faults(
        &mut self,
        pool: &ClientPool,
        faults: u32,
        max_gap_ms: u64,
    ) -> Result<Value> {
        self.servers.iter().for_each(|server| pool.add_server(server.address));
        let faults = Vec::from_iter(FAULTS.into_iter().cycle().take(faults as usize));
        for (fault, number) in faults.iter().zip(1..) {
            sleep(Duration::from_millis(200 + rand::rng().random_range(0..=max_gap_ms)));
            let victim = rand::rng().random_range(0..self.servers.len());
            let server = &mut self.servers[victim];
            match fault {
                Fault::Kill => {
                    server.signal(Signal::KILL)?;
                    pool.remove_server(server.address);
                    *server = self.homes[victim].serve(&[])?;
                }
                Fault::Freeze => {
                    server.signal(Signal::STOP)?;
                    pool.remove_server(server.address);
                    sleep(FREEZE_TIME);
                    server.signal(Signal::CONT)?;
                }
                Fault::Restart(signal) => {
                    self.postgres.stop(*signal)?;
                    self.postgres.launch()?;
                }
            }
            pool.add_server(server.address);
            if number % 20 == 0 {
                eprintln!("{number} of {} faults", faults.len());
            }
        }
        self.servers.iter().try_for_each(Server::wait_until_ready)?;
        let [kills, freezes] = [Fault::Kill, Fault::Freeze]
            .map(|kind| faults.iter().filter(|fault| **fault == kind).count());
        Ok(
            json!({"kills": kills, "freezes": freezes, "database_restarts": faults.len() - kills - freezes}),
        )
    }
}
