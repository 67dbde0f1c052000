//! `load`: measures Purser's reads and writes against a bare echo server, and against common MCP
//! servers that have no policy or event log.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use clap::{Args, value_parser};
use purser_harness::{Home, Server};
use rusqlite::Connection;
use serde::Serialize;
use serde_json::json;
use tokio::runtime::Runtime;

use crate::echo;
use crate::process::resident_mib;
use crate::rounds::{Measurement, Rounds, client_runtime, median};
use crate::table::{self, integer};
use crate::workload::{Operation, Workload, require_written_once};

const ECHO: &str = "Bare rmcp echo";
const READ: &str = "Governed read";
const WRITE: &str = "Governed durable write";
/// For each peer: its argument to `serve.py`, and the names of its read and write workloads.
const PEERS: [(&str, Option<&str>, &str); 3] = [
    ("sdk", Some("Python SDK read"), "Python SDK insert"),
    ("fastmcp", Some("FastMCP read"), "FastMCP insert"),
    ("dbos", None, "DBOS workflow"),
];
/// Two workloads, and the target for the first one's rate divided by the second one's.
const TARGETS: [(&str, &str, f64); 4] = [
    (READ, ECHO, 0.5),
    (READ, "Python SDK read", 5.0),
    (WRITE, "Python SDK insert", 2.0),
    (WRITE, "DBOS workflow", 10.0),
];

#[derive(Args)]
pub(crate) struct Load {
    #[arg(long, value_name = "N,N", value_delimiter = ',', default_value = "1,32", value_parser = value_parser!(u16).range(1..=200))]
    connections: Vec<u16>,
    #[command(flatten)]
    rounds: Rounds,
    /// Also run the Python SDK, FastMCP and DBOS, with this Python; `make speed` installs one
    #[arg(long, value_name = "PYTHON")]
    peers: Option<PathBuf>,
}

/// A server's start-up time and idle memory. Each is a median over one start for each round, after
/// an extra start that warms the caches.
#[derive(Serialize)]
struct StartUp {
    server: &'static str,
    first_answer_ms: f64,
    idle_mib: f64,
}

fn start_peer(python: &Path, home: &Home, peer: &str) -> Result<Server> {
    let folder = home.scratch_path(peer);
    if !folder.exists() {
        fs::create_dir(&folder)?;
        fs::write(folder.join("serve.py"), include_str!("../peers/serve.py"))?;
        for connector in ["crm", "engineering"] {
            home.database("acme", connector)?.execute(
                "VACUUM INTO ?",
                [folder.join(format!("{connector}.db")).to_string_lossy()],
            )?;
        }
    }
    let mut command = Command::new(python);
    command.env_clear().arg(folder.join("serve.py")).arg(peer).arg(&folder);
    Server::start(command)
        .with_context(|| format!("{} cannot run the peer {peer}", python.display()))
}

fn time_start(
    runtime: &Runtime,
    server: &'static str,
    rounds: &Rounds,
    start: impl Fn() -> Result<(Server, Arc<Workload>)>,
) -> Result<StartUp> {
    let mut times = Vec::new();
    let mut sizes = Vec::new();
    for _ in 0..=rounds.rounds {
        let began = Instant::now();
        let (running, read) = start()?;
        runtime.block_on(async { read.call(&mut read.connect().await?).await })?;
        times.push(began.elapsed().as_secs_f64() * 1e3);
        std::thread::sleep(Duration::from_millis(300));
        sizes.push(resident_mib(&running)?);
    }
    Ok(StartUp { server, first_answer_ms: median(&times[1..]), idle_mib: median(&sizes[1..]) })
}

impl Load {
    pub(crate) fn run(&self, purser: &Path, as_json: bool) -> Result<()> {
        let runtime = client_runtime()?;
        let home = Home::demo(purser)?;
        let sales = home.token("acme/sales", "mcp")?;
        let engineer = home.token("acme/engineer", "mcp")?;
        let read = Operation::read(&home, "acme")?;
        let mut starts = vec![time_start(&runtime, "Purser", &self.rounds, || {
            let server = home.start_server()?;
            let first = Workload::new(READ, read.clone(), &server, sales.clone());
            Ok((server, first))
        })?];
        let mut peers = Vec::new();
        if let Some(python) = &self.peers {
            starts.push(time_start(&runtime, "Python SDK", &self.rounds, || {
                let server = start_peer(python, &home, PEERS[0].0)?;
                let first = Workload::for_peer(READ, read.clone(), &server);
                Ok((server, first))
            })?);
            peers = PEERS
                .iter()
                .map(|(peer, ..)| start_peer(python, &home, peer))
                .collect::<Result<_>>()?;
        }

        let echo = echo::start(0)?;
        let server = home.serve(&[])?;
        let mut workloads = vec![
            (Workload::new(ECHO, Operation::Echo, &echo, sales.clone()), &echo),
            (Workload::new(READ, read.clone(), &server, sales), &server),
        ];
        let mut writes = vec![(
            Workload::new(WRITE, Operation::Write, &server, engineer),
            &server,
            home.database("acme", "engineering")?,
        )];
        for ((peer, reads, inserts), server) in PEERS.into_iter().zip(&peers) {
            workloads
                .extend(reads.map(|name| (Workload::for_peer(name, read.clone(), server), server)));
            writes.push((
                Workload::for_peer(inserts, Operation::Write, server),
                server,
                Connection::open(home.scratch_path(peer).join("engineering.db"))?,
            ));
        }
        workloads
            .extend(writes.iter().map(|(workload, server, _)| (Arc::clone(workload), *server)));

        let mut figures = Vec::new();
        for connections in &self.connections {
            figures.extend(runtime.block_on(self.rounds.measure(&workloads, *connections))?);
        }
        writes.iter().try_for_each(|(workload, _, data)| {
            require_written_once(data, workload.calls.load(Ordering::Relaxed))
        })?;
        report(&figures, &starts, as_json);
        Ok(())
    }
}

fn report(figures: &[Measurement], starts: &[StartUp], as_json: bool) {
    // Ratios compare the rates at the last value of `--connections`.
    let rate = |name: &str| {
        figures.iter().rfind(|row| row.workload == name).map(|row| row.calls_per_second)
    };
    let ratios = Vec::from_iter(TARGETS.iter().filter_map(|(own, other, target)| {
        Some((format!("{own} / {other}"), rate(own)? / rate(other)?, *target))
    }));
    if as_json {
        let ratios =
            Vec::from_iter(ratios.iter().map(
                |(name, ratio, target)| json!({"rates": name, "ratio": ratio, "target": target}),
            ));
        return println!("{:#}", json!({"results": figures, "ratios": ratios, "starts": starts}));
    }
    let rows = figures.iter().map(|row| {
        let [p50, p99] = [row.p50_ms, row.p99_ms].map(|ms| format!("{ms:.2}"));
        [
            row.workload.to_owned(),
            row.connections.to_string(),
            integer(row.calls_per_second),
            p50,
            p99,
            integer(row.cpu_us),
            integer(row.resident_mib),
        ]
    });
    println!(
        "{}\n",
        table::markdown(
            ["Call", "Connections", "Calls/s", "p50 ms", "p99 ms", "CPU µs", "MiB"],
            rows
        )
    );
    let rows = ratios.iter().map(|(name, ratio, target)| {
        [name.clone(), format!("{ratio:.2}"), target.to_string(), table::verdict(ratio >= target)]
    });
    let first = format!("At {} connections", figures.last().map_or(0, |row| row.connections));
    println!("{}\n", table::markdown([&first, "Ratio", "Target", "Met"], rows));
    let rows = starts.iter().map(|start| {
        [start.server.to_owned(), integer(start.first_answer_ms), integer(start.idle_mib)]
    });
    println!("{}", table::markdown(["Server", "Warm start to first answer, ms", "Idle MiB"], rows));
}
