//! Replicas on one PostgreSQL, each with a home of its own, and what is done to them.

use std::path::Path;
use std::thread::sleep;
use std::time::Duration;

use anyhow::Result;
use purser_harness::{Home, Postgres, Server, Signal};
use rand::RngExt;
use serde_json::{Value, json};

use super::clients::Board;
use super::vendor::{MAX_CALLS, Vendor};

/// A lease lasts four seconds.
const FREEZE: Duration = Duration::from_millis(5_500);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Fault {
    Kill,
    Freeze,
    /// Of the database, with the signal that stops it.
    Restart(Signal),
}

/// Over and over. Each kind comes early, so that a short run has them all.
const FAULTS: [Fault; 10] = {
    use Fault::{Freeze, Kill, Restart};
    [Kill, Freeze, Restart(Signal::QUIT), Kill, Restart(Signal::INT), Kill, Kill, Kill, Kill, Kill]
};

pub(super) struct Fleet {
    servers: Vec<Server>,
    pub(super) homes: Vec<Home>,
    postgres: Postgres,
}

impl Fleet {
    /// It gives the vendor its tokens.
    pub(super) fn start(
        purser: &Path,
        size: usize,
        vendor: &mut Vendor,
        budgets: u32,
    ) -> Result<Self> {
        let (home, postgres) = (Home::empty(purser)?, Postgres::start()?);
        let run = |args: &[&str]| home.run(None, args)?.success();
        run(&["init"])?;
        home.use_database(&postgres.url())?;
        run(&["database", "move"])?;
        home.configure("[budgets]\nrequests_per_minute = \"off\"")?;
        run(&["tenant", "add", "acme"])?;
        run(&["user", "set", "acme/admin", "--roles", "admin"])?;
        run(&[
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

        vendor.token = home.token("acme/admin", "mcp")?;
        for _ in 0..budgets {
            let token = run(&[
                "token",
                "issue",
                "acme/admin",
                "--ttl",
                "never",
                "--max-calls",
                &MAX_CALLS.to_string(),
            ])?;
            vendor.narrow_tokens.push(token.trim().to_owned());
        }
        let homes = (0..size).map(|_| home.replica()).collect::<Result<Vec<_>>>()?;
        Ok(Self {
            servers: homes.iter().map(|it| it.serve(&[])).collect::<Result<_>>()?,
            homes,
            postgres,
        })
    }

    /// Gives the number of each kind. Afterwards every replica is serving.
    pub(super) fn torment(
        &mut self,
        board: &Board,
        faults: u32,
        longest_calm: u64,
    ) -> Result<Value> {
        self.servers.iter().for_each(|server| board.serve_at(server.address));
        let faults = Vec::from_iter(FAULTS.into_iter().cycle().take(faults as usize));
        for (fault, number) in faults.iter().zip(1..) {
            sleep(Duration::from_millis(200 + rand::rng().random_range(0..=longest_calm)));
            let victim = rand::rng().random_range(0..self.servers.len());
            let server = &mut self.servers[victim];
            match fault {
                Fault::Kill => {
                    server.signal(Signal::KILL)?;
                    board.withdraw(server.address);
                    *server = self.homes[victim].serve(&[])?;
                }
                Fault::Freeze => {
                    server.signal(Signal::STOP)?;
                    board.withdraw(server.address);
                    sleep(FREEZE);
                    server.signal(Signal::CONT)?;
                }
                Fault::Restart(signal) => {
                    self.postgres.stop(*signal)?;
                    self.postgres.resume()?;
                }
            }
            board.serve_at(server.address);
            if number % 20 == 0 {
                eprintln!("{number} of {} faults", faults.len());
            }
        }
        self.servers.iter().try_for_each(Server::wait_until_ready)?;
        let [kills, freezes] = [Fault::Kill, Fault::Freeze]
            .map(|kind| faults.iter().filter(|it| **it == kind).count());
        Ok(
            json!({"kills": kills, "freezes": freezes, "database_restarts": faults.len() - kills - freezes}),
        )
    }
}
