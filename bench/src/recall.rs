//! Measures the recall of Purser's search tool, `discover`, on queries with known right results.

use std::time::Duration;

use anyhow::{Result, ensure};
use clap::Args;
use purser_harness::{Client, Home, Server};
use serde::Deserialize;

use serde_json::json;

/// The number of results that `discover` returns by default.
const LIMIT: usize = 8;

#[derive(Deserialize)]
pub(crate) struct LabelledQuery {
    pub(crate) query: String,
    /// The capabilities that do what the query asks for.
    pub(crate) relevant: Vec<String>,
    /// Further capabilities that the task needs, to find the ids that `relevant` take.
    #[serde(default)]
    pub(crate) look_ups: Vec<String>,
}

#[derive(Args)]
pub(crate) struct SearchOptions {
    /// Measure lexical search alone, and fetch no model
    #[arg(long, conflicts_with = "model")]
    lexical: bool,
    /// A folder with the embedding model [default: fetch it with `purser model pull`]
    #[arg(long, value_name = "DIR")]
    model: Option<std::path::PathBuf>,
}

impl SearchOptions {
    pub(crate) fn names(&self) -> &'static [&'static str] {
        if self.lexical { &["lexical"] } else { &["lexical", "hybrid"] }
    }

    /// Serves a home with the named kind of search. Serve `lexical` first, because `hybrid`
    /// installs a model in the home.
    pub(crate) fn serve(&self, home: &Home, search: &str) -> Result<Server> {
        match &self.model {
            _ if search == "lexical" => {}
            Some(folder) => {
                home.configure(&format!(
                    "[search]\nmodel = {}",
                    json!(std::path::absolute(folder)?)
                ))?;
            }
            None => {
                let mut pull = home.command(None, &["model", "pull"]);
                // The download needs the user's settings for proxies, root certificates and
                // mirrors.
                pull.envs(
                    std::env::vars_os()
                        .filter(|(name, _)| !name.to_string_lossy().starts_with("PURSER_")),
                );
                let status = pull.stdout(std::io::stderr()).status()?;
                ensure!(status.success(), "there is no model; pass --model DIR, or --lexical");
            }
        }
        home.serve(&[])
    }
}

/// Returns the capabilities found for each query, best first. It first waits for the embedding
/// model to load, if `search` needs it.
pub(crate) async fn discover_all(
    server: &Server,
    token: &str,
    search: &str,
    queries: &[LabelledQuery],
) -> Result<Vec<Vec<String>>> {
    let mut client = Client::connect(server.address, token).await?;
    let mut discover = async |query: &str| {
        let result = client.call("discover", &json!({"query": query, "limit": LIMIT})).await;
        result.map(|mut result| result["structuredContent"].take())
    };
    while discover("ready").await?["search"] == "lexical" && search != "lexical" {
        ensure!(!server.log().contains("search uses keywords only"), "{}", server.log());
        tokio::time::sleep(Duration::from_millis(200)).await;
    }
    let mut all = Vec::new();
    for LabelledQuery { query, .. } in queries {
        let reply = discover(query).await?;
        ensure!(reply["search"] == search, "not the reply of a {search} search: {reply}");
        let found = reply["capabilities"].as_array().into_iter().flatten();
        all.push(
            found.filter_map(|capability| capability["name"].as_str().map(str::to_owned)).collect(),
        );
    }
    Ok(all)
}

/// Returns the fraction of `wanted` that is among the first `depth` of `found`.
pub(crate) fn at_depth(wanted: &[String], found: &[String], depth: usize) -> f64 {
    let hits = wanted.iter().filter(|name| found.iter().take(depth).any(|hit| hit == *name));
    hits.count() as f64 / wanted.len() as f64
}

/// Returns the mean of some fractions as a percentage, with one decimal place.
pub(crate) fn mean_percent(fractions: impl ExactSizeIterator<Item = f64>) -> f64 {
    let count = fractions.len() as f64;
    (fractions.sum::<f64>() / count * 1_000.0).round() / 10.0
}
