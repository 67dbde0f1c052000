//! Asks `discover` each of a set of labelled queries.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::Args;
use purser_harness::{Client, Home, Server};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::json;

/// As many as an agent gets unless it asks for more.
const LIMIT: usize = 8;

#[derive(Deserialize)]
pub(crate) struct Labelled {
    pub(crate) query: String,
    pub(crate) relevant: Vec<String>,
    #[serde(default)]
    pub(crate) look_ups: Vec<String>,
}

#[derive(Args)]
pub(crate) struct Searches {
    /// Measure lexical search alone, and fetch no model
    #[arg(long, conflicts_with = "model")]
    lexical: bool,
    /// A folder with the embedding model [default: fetch it with `purser model pull`]
    #[arg(long, value_name = "DIR")]
    model: Option<std::path::PathBuf>,
}

impl Searches {
    pub(crate) fn names(&self) -> &'static [&'static str] {
        if self.lexical { &["lexical"] } else { &["lexical", "hybrid"] }
    }

    /// Serves a home with the named kind of search. Lexical must come first.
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
                // For proxies, roots and mirrors.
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

pub(crate) fn parse_lines<T: DeserializeOwned>(source: &str, text: &str) -> Result<Vec<T>> {
    let lines = text
        .trim_start_matches('\u{feff}')
        .lines()
        .zip(1..)
        .filter(|(line, _)| !line.trim().is_empty());
    let parsed: Vec<T> = lines
        .map(|(line, number)| {
            serde_json::from_str(line).with_context(|| format!("{source}:{number}"))
        })
        .collect::<Result<_>>()?;
    ensure!(!parsed.is_empty(), "{source} is empty");
    Ok(parsed)
}

pub(crate) fn read_lines<T: DeserializeOwned>(path: &Path) -> Result<Vec<T>> {
    let text =
        std::fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))?;
    parse_lines(&path.display().to_string(), &text)
}

/// The names found for each query, best first. Every reply must be of the named kind of search.
pub(crate) async fn ask(
    server: &Server,
    token: &str,
    search: &str,
    queries: &[Labelled],
) -> Result<Vec<Vec<String>>> {
    let mut client = Client::connect(server.address, token).await?;
    let mut discover = async |query: &str| {
        let result = client.call("discover", &json!({"query": query, "limit": LIMIT})).await;
        result.map(|mut result| result["structuredContent"].take())
    };
    while discover("ready").await?["search"] == "lexical" && search != "lexical" {
        ensure!(!server.log().contains("search stays lexical"), "{}", server.log());
        tokio::time::sleep(Duration::from_millis(200)).await;
    }
    let mut all = Vec::new();
    for Labelled { query, .. } in queries {
        let reply = discover(query).await?;
        ensure!(reply["search"] == search, "not the reply of a {search} search: {reply}");
        let found = reply["capabilities"].as_array().into_iter().flatten();
        all.push(found.filter_map(|it| it["name"].as_str().map(str::to_owned)).collect());
    }
    Ok(all)
}

/// How many of `wanted` are among the first `depth` of `found`, as a share.
pub(crate) fn share(wanted: &[String], found: &[String], depth: usize) -> f64 {
    let hits = wanted.iter().filter(|name| found.iter().take(depth).any(|it| it == *name));
    hits.count() as f64 / wanted.len() as f64
}

pub(crate) fn percent(shares: impl ExactSizeIterator<Item = f64>) -> f64 {
    let count = shares.len() as f64;
    (shares.sum::<f64>() / count * 1_000.0).round() / 10.0
}
