//! `retrieval`: recall on public tool-search data. Each set becomes one tenant's only connector.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::Args;
use comfy_table::{Table, presets};
use purser_harness::Home;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::recall::{self, Labelled, Searches};

/// A name that gives search no hint.
const CONNECTOR: &str = "t";

#[derive(Args)]
pub(crate) struct Retrieval {
    /// A set, or a folder of sets: each a folder with tools.jsonl and a file of queries
    dir: PathBuf,
    /// The name of that file
    #[arg(long, value_name = "NAME", default_value = "dev.jsonl")]
    queries: String,
    #[command(flatten)]
    searches: Searches,
}

#[derive(Deserialize)]
struct Tool {
    name: String,
    description: String,
    parameters: Option<Value>,
}

struct Set {
    name: String,
    tools: usize,
    queries: Vec<Labelled>,
    token: String,
}

#[derive(Serialize)]
struct Figures<'a> {
    set: &'a str,
    search: &'a str,
    tools: usize,
    queries: usize,
    /// In percent, by depth.
    recall: BTreeMap<usize, f64>,
}

impl Retrieval {
    pub(crate) fn run(&self, purser: &Path, as_json: bool) -> Result<()> {
        let listed =
            self.dir.read_dir().with_context(|| format!("cannot read {}", self.dir.display()))?;
        let mut folders: Vec<_> = listed.map(|entry| Ok(entry?.path())).collect::<Result<_>>()?;
        folders.push(self.dir.clone());
        folders.retain(|folder| folder.join("tools.jsonl").exists());
        folders.sort();
        ensure!(
            !folders.is_empty(),
            "there is no tools.jsonl in {} or its folders",
            self.dir.display()
        );

        let home = Home::empty(purser)?;
        home.run(None, &["init"])?.success()?;
        home.configure("[budgets]\nrequests_per_minute = \"off\"")?;
        let sets = folders.iter().enumerate().map(|(number, folder)| {
            let installed = self.install(&home, &format!("set{number}"), folder);
            installed.with_context(|| format!("cannot use {}", folder.display()))
        });
        let sets: Vec<_> = sets.collect::<Result<_>>()?;

        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let mut figures = Vec::new();
        for search in self.searches.names() {
            let server = self.searches.serve(&home, search)?;
            for Set { name, tools, queries, token } in &sets {
                let found = runtime.block_on(recall::ask(&server, token, search, queries))?;
                let at = |depth| {
                    let shares = queries.iter().zip(&found);
                    (
                        depth,
                        recall::percent(
                            shares.map(|(it, found)| recall::share(&it.relevant, found, depth)),
                        ),
                    )
                };
                let recall = BTreeMap::from([1, 3, 8].map(at));
                eprintln!("{name}, {search}: {recall:?}");
                figures.push(Figures {
                    set: name,
                    search,
                    tools: *tools,
                    queries: queries.len(),
                    recall,
                });
            }
        }
        report(&figures, as_json);
        Ok(())
    }

    fn install(&self, home: &Home, tenant: &str, folder: &Path) -> Result<Set> {
        let tools: Vec<Tool> = recall::read_lines(&folder.join("tools.jsonl"))?;
        let mut queries: Vec<Labelled> = recall::read_lines(&folder.join(&self.queries))?;
        for Labelled { query, relevant, .. } in &mut queries {
            let is_known = |name: &String| tools.iter().any(|tool| tool.name == *name);
            ensure!(
                !relevant.is_empty() && relevant.iter().all(is_known),
                "{query:?} is labelled with {relevant:?}, which are not its tools"
            );
            relevant.iter_mut().for_each(|name| *name = format!("{CONNECTOR}.{}", allowed(name)));
        }
        let component =
            purser_catalogue::component(&Vec::from_iter(tools.iter().map(declare)), &json!({}))?;
        let place = home.root().join("connectors").join(tenant);
        std::fs::create_dir_all(&place)?;
        std::fs::write(place.join(format!("{CONNECTOR}.wasm")), component)?;
        let user = format!("{tenant}/agent");
        for command in [
            &["tenant", "add", tenant][..],
            &["user", "set", &user, "--roles", "admin"],
            &["connector", "grant", CONNECTOR, "--tenant", tenant],
        ] {
            home.run(None, command)?.success()?;
        }
        let name =
            std::path::absolute(folder)?.file_name().unwrap_or_default().to_string_lossy().into();
        Ok(Set { name, tools: tools.len(), queries, token: home.token(&user, "mcp")? })
    }
}

fn allowed(name: &str) -> String {
    name.replace(|c: char| !c.is_ascii_alphanumeric() && !"_-./".contains(c), "-")
}

/// The first sentence of its description is its summary.
fn declare(tool: &Tool) -> Value {
    let text = tool.description.trim();
    let mut ends = text.match_indices(['.', '!', '?']).map(|(at, _)| at + 1);
    let end = ends.find(|end| text[*end..].starts_with(char::is_whitespace));
    let (summary, description) = text.split_at(end.unwrap_or(text.len()));
    json!({
        "name": allowed(&tool.name), "summary": summary, "description": description.trim(),
        "risk": "read", "scopes": ["read"],
        "args_schema": tool.parameters.clone().unwrap_or(json!({"type": "object"})),
    })
}

fn report(figures: &[Figures], as_json: bool) {
    if as_json {
        return println!("{:#}", json!({ "results": figures }));
    }
    let mut table = Table::new();
    table
        .load_style(presets::ASCII_MARKDOWN)
        .set_header(["Set", "Tools", "Queries", "Search", "Recall@1", "@3", "@8"]);
    for Figures { set, search, tools, queries, recall } in figures {
        let labels = [set.to_string(), tools.to_string(), queries.to_string(), search.to_string()];
        table.add_row(
            labels
                .into_iter()
                .chain(recall.values().map(|it| format!("{it:.1}")))
                .collect::<Vec<_>>(),
        );
    }
    println!("{table}");
}
