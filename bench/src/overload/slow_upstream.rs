//! `overload --upstream-ms`: submits writes with no idempotency key faster than a slow upstream can
//! take them. No outcome may be unknown, and each accepted write must arrive exactly once.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::Path;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use purser_harness::{Client, Home};
use serde_json::json;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};

use crate::homes::{ADMIN, list_runs};
use crate::process::peak_mib;
use crate::rounds::client_runtime;
use crate::table;
use crate::upstream::{CAPABILITY, MAX_WRITES_IN_FLIGHT, Upstream};
use crate::workload::is_overloaded;

/// The backlog counts as stuck if no write arrives for this long.
const STALL_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Reply {
    Done,
    Waiting,
    Overloaded,
    RateLimited,
}

/// Offers `times` the upstream's capacity for `length`.
pub(super) fn run(
    times: u8,
    length: Duration,
    purser: &Path,
    delay: Duration,
    as_json: bool,
) -> Result<()> {
    let runtime = client_runtime()?;
    let upstream = runtime.block_on(Upstream::start(delay))?;
    let home = upstream.home(purser)?;
    let server = home.serve(&[])?;
    let token = home.token(ADMIN, "mcp")?;
    let capacity = MAX_WRITES_IN_FLIGHT as f64 / delay.as_secs_f64();
    let gap = Duration::from_secs_f64(1.0 / (capacity * f64::from(times)));

    let began = Instant::now();
    let replies = runtime.block_on(offer(server.address, &token, gap, length))?;
    let count = |wanted| replies.iter().filter(|reply| **reply == wanted).count();
    let accepted = count(Reply::Done) + count(Reply::Waiting);
    let ended = runtime.block_on(drain(&home, &upstream, accepted))?;
    let seconds = began.elapsed().as_secs_f64();
    let arrivals = upstream.arrivals();
    let effects: usize = arrivals.values().sum();
    let shown = json!({
        "offered": replies.len(),
        "done_within_the_reply": count(Reply::Done),
        "waited": count(Reply::Waiting),
        "refused_with_retry_after": count(Reply::Overloaded),
        "refused_by_the_rate_budget": count(Reply::RateLimited),
        "uncertain": ended.get("uncertain").unwrap_or(&0),
        "effects": effects,
        "duplicates": effects - arrivals.len(),
        "percent_of_capacity_used": (100.0 * effects as f64 / seconds / capacity).round(),
        "peak_mib": peak_mib(&server)?.round(),
    });
    table::print_counts(&shown, as_json);
    ensure!(
        ended.get("done") == Some(&accepted) && (effects, arrivals.len()) == (accepted, accepted),
        "{accepted} writes were accepted, {effects} arrived, and their runs are {ended:?}"
    );
    home.purser(&["audit", "verify"]).map(drop)
}

/// Each write has a connection of its own, so a slow reply does not slow the offers down.
async fn offer(
    server: SocketAddr,
    token: &str,
    gap: Duration,
    length: Duration,
) -> Result<Vec<Reply>> {
    let began = Instant::now();
    let mut calls = JoinSet::new();
    for number in (0..).take_while(|number| gap * *number < length) {
        sleep_until(began + gap * number).await;
        calls.spawn(send(server, token.to_owned(), number));
    }
    calls.join_all().await.into_iter().collect()
}

async fn send(server: SocketAddr, token: String, number: u32) -> Result<Reply> {
    let mut client = Client::connect(server, &token).await?;
    let reply = match client.execute(CAPABILITY, json!({"text": format!("Load {number}")})).await {
        Ok(reply) => reply,
        Err(error) if is_overloaded(&error) => return Ok(Reply::Overloaded),
        Err(error) => return Err(error.context(format!("write {number} failed"))),
    };
    Ok(match (reply["status"].as_str(), reply["error"]["code"].as_str()) {
        (Some("done"), _) => Reply::Done,
        (Some("pending" | "running"), _) => Reply::Waiting,
        (_, Some("rate_budget_exhausted")) => Reply::RateLimited,
        _ => bail!("write {number} should have worked or waited: {reply}"),
    })
}

/// Waits for the backlog, and returns how many runs have each status.
async fn drain(
    home: &Home,
    upstream: &Upstream,
    accepted: usize,
) -> Result<BTreeMap<String, usize>> {
    let operator = home.token(ADMIN, "operator")?;
    let mut arrived = 0;
    let mut progressed_at = Instant::now();
    loop {
        tokio::time::sleep(Duration::from_millis(200)).await;
        let arrived_now = upstream.arrivals().len();
        if arrived_now > arrived {
            (arrived, progressed_at) = (arrived_now, Instant::now());
        }
        let is_stalled = progressed_at.elapsed() > STALL_TIMEOUT;
        if arrived < accepted && !is_stalled {
            continue;
        }

        let mut statuses = BTreeMap::<String, usize>::new();
        for run in list_runs(home, &operator, &[])? {
            *statuses.entry(run["status"].as_str().unwrap_or_default().into()).or_default() += 1;
        }
        if is_stalled || !["pending", "running"].iter().any(|status| statuses.contains_key(*status))
        {
            return Ok(statuses);
        }
    }
}
