//! Times the web console's pages on a server that `soak` has filled with runs.

use std::time::Instant;

use anyhow::{Context, Result, ensure};
use purser_harness::{Client, Home, Server};

use crate::rounds::median;

const LOADS_PER_PAGE: usize = 9;

pub(crate) fn latest_run(home: &Home) -> Result<String> {
    let token = home.token("acme/auditor", "operator")?;
    let listed = home.run(Some(&token), &["runs", "list", "--json", "--limit", "1"])?.success()?;
    let listed: serde_json::Value = serde_json::from_str(&listed)?;
    Ok(listed[0]["run_id"].as_str().context("there is no run")?.to_owned())
}

/// Returns each page's name and median load time in milliseconds. `early_run` is the id of one of
/// the first runs.
pub(crate) async fn time_pages(
    home: &Home,
    server: &Server,
    early_run: &str,
) -> Result<Vec<(&'static str, f64)>> {
    let admin = "acme/admin";
    let run_link = "/console/runs/run_";
    let pages = [
        ("inbox", admin, String::new(), "Nothing is waiting"),
        ("runs: the first page", admin, "/runs".into(), run_link),
        ("runs: the last page", admin, format!("/runs?before={early_run}"), run_link),
        (
            "runs: by capability",
            admin,
            "/runs?capability=engineering.issue.create".into(),
            run_link,
        ),
        ("runs: by a status that none has", admin, "/runs?status=denied".into(), "No run matches"),
        ("runs: by a user who has none", admin, "/runs?user=sales".into(), "No run matches"),
        (
            "runs: by that user and the commonest capability",
            admin,
            "/runs?user=sales&capability=crm.account.get".into(),
            "No run matches",
        ),
        ("runs: as an approver", "acme/approver", "/runs".into(), "No runs yet"),
        ("runs: of another tenant", "globex/admin", "/runs".into(), "No runs yet"),
        ("one run", admin, format!("/runs/{early_run}"), "Timeline"),
        ("overview: 30 days", admin, "/overview?range=30d".into(), "<rect"),
    ];
    let mut client = Client::connect(server.address, "").await?;
    let mut results = Vec::new();
    for (name, user, path, wanted) in pages {
        let cookie = client.sign_in(&home.token(user, "operator")?).await?;
        let mut times = Vec::new();
        for _ in 0..LOADS_PER_PAGE {
            let began = Instant::now();
            let headers = [("host", "localhost"), ("cookie", &cookie)];
            let page = client.get(&format!("/console{path}"), &headers).await?;
            times.push(began.elapsed().as_secs_f64() * 1e3);
            ensure!(page.status == 200 && page.text().contains(wanted), "{name} lacks {wanted}");
        }
        results.push((name, median(&times)));
    }
    Ok(results)
}
