//! A team works in the console, in Chromium: once on SQLite, and once on two replicas that share PostgreSQL.
//!
//! The demo company also has two imported connectors. `book` is an MCP server made with the official SDK, and `git`
//! is a Gitea server, imported from its own API description. Starting all this is slow, so each module here is one
//! part of the same test. A part leaves no request waiting.

mod effects;
mod inbox;
mod slack;
mod standing;

use purser_harness::{Gitea, Postgres, Server};

use super::browser::Browser;
use crate::demo_home::{Agent, Demo};
use crate::external::python_server;

fn work(team: &Team) {
    let mut browser = team.browser("acme/approver");
    inbox::work(team, &mut browser);
    slack::work(team, &mut browser);
    standing::work(team, &mut browser);
    effects::work(team, &mut browser);
    browser.assert_no_problems();
}

#[test]
fn a_team_decides_and_audits_on_sqlite() {
    work(&Team::start(false));
}

#[test]
fn a_team_decides_and_audits_on_two_replicas() {
    work(&Team::start(true));
}

/// The servers come first, so that they stop before what they use.
struct Team {
    /// One server, or two replicas.
    servers: Vec<Server>,
    /// The replica's home. It has its own copy of the demo connectors' databases.
    replica: Option<Demo>,
    demo: Demo,
    gitea: Gitea,
    _notebook: Server,
    _postgres: Option<Postgres>,
}

impl Team {
    fn start(has_replicas: bool) -> Self {
        let demo = Demo::new();
        let rows = demo.scratch_path("rows.db");
        let notebook = python_server("mcp_server.py", &[rows.to_str().unwrap()]);
        demo.add("book", &["--mcp", &notebook.url(), "--read", "count_*"]);
        standing::import(&demo, &notebook.url());
        let gitea = Gitea::start().unwrap();
        demo.set_secret("acme/git/token", &gitea.token);
        let description = format!("http://{}/swagger.v1.json", gitea.address);
        demo.add("git", &["--openapi", &description, "--auth", "bearer"]);

        let postgres = has_replicas.then(|| demo.move_to_postgres());
        let replica = has_replicas.then(|| Demo::from(demo.replica().unwrap()));
        let homes = std::iter::once(&demo).chain(&replica);
        let servers = homes.map(|home| home.serve(&[]).unwrap()).collect();
        Self { servers, replica, demo, gitea, _notebook: notebook, _postgres: postgres }
    }

    fn homes(&self) -> impl Iterator<Item = &Demo> {
        std::iter::once(&self.demo).chain(&self.replica)
    }

    /// The server that people use. With replicas, agents use the other one.
    fn console(&self) -> &Server {
        self.servers.last().unwrap()
    }

    fn agent(&self, user: &str) -> Agent {
        self.demo.agent(&self.servers[0], user)
    }

    fn browser(&self, user: &str) -> Browser {
        Browser::signed_in(&self.demo, self.console(), user)
    }

    /// Returns the amounts that any server has refunded, smallest first.
    fn refunds(&self) -> Vec<i64> {
        let mut amounts = Vec::from_iter(self.homes().flat_map(Demo::refunds));
        amounts.sort_unstable();
        amounts
    }

    /// Returns the text of each row that `book.insert_row` has added, in alphabetical order.
    fn notebook(&self) -> Vec<String> {
        let database = rusqlite::Connection::open(self.demo.scratch_path("rows.db")).unwrap();
        let mut query = database.prepare("SELECT text FROM rows ORDER BY text").unwrap();
        query.query_map([], |row| row.get(0)).unwrap().map(Result::unwrap).collect()
    }
}
