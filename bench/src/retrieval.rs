//! `retrieval`: measures the recall of `discover` on public tool-search data sets. Each set becomes
//! the only connector of a tenant.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::Args;

use purser_harness::Home;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::recall::{self, LabelledQuery, SearchOptions};
use crate::rounds::single_thread_runtime;
use crate::{homes, input, table};

/// The connector's name, which is meaningless so that it gives search no hint.
const CONNECTOR: &str = "t";

#[derive(Args)]
pub(crate) struct Retrieval {
    /// A set, or a folder of sets: each a folder with tools.jsonl and a file of queries
    dir: PathBuf,
    /// The name of the file of queries in each set
    #[arg(long, value_name = "NAME", default_value = "dev.jsonl")]
    queries: String,
    #[command(flatten)]
    searches: SearchOptions,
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
    queries: Vec<LabelledQuery>,
    token: String,
}

#[derive(Serialize)]
struct SetRecall<'a> {
    set: &'a str,
    search: &'a str,
    tools: usize,
    queries: usize,
    /// The percentage of relevant tools found, by the number of results considered.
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
        home.purser(&["init"])?;
        homes::disable_rate_limit(&home)?;
        let sets = folders.iter().enumerate().map(|(number, folder)| {
            let installed = self.install(&home, &format!("set{number}"), folder);
            installed.with_context(|| format!("cannot use {}", folder.display()))
        });
        let sets: Vec<_> = sets.collect::<Result<_>>()?;

        let runtime = single_thread_runtime()?;
        let mut figures = Vec::new();
        for search in self.searches.names() {
            let server = self.searches.serve(&home, search)?;
            for Set { name, tools, queries, token } in &sets {
                let found =
                    runtime.block_on(recall::discover_all(&server, token, search, queries))?;
                let at =
                    |depth| {
                        let answered = queries.iter().zip(&found);
                        (
                            depth,
                            recall::mean_percent(answered.map(|(query, found)| {
                                recall::at_depth(&query.relevant, found, depth)
                            })),
                        )
                    };
                let recall = BTreeMap::from([1, 3, 8].map(at));
                eprintln!("{name}, {search}: {recall:?}");
                figures.push(SetRecall {
                    set: name,
                    search,
                    tools: *tools,
                    queries: queries.len(),
                    recall,
                });
            }
        }
        let rows = figures.iter().map(|SetRecall { set, search, tools, queries, recall }| {
            let labels =
                [set.to_string(), tools.to_string(), queries.to_string(), search.to_string()];
            Vec::from_iter(
                labels.into_iter().chain(recall.values().map(|percent| format!("{percent:.1}"))),
            )
        });
        let header = ["Set", "Tools", "Queries", "Search", "Recall@1", "@3", "@8"];
        table::print(&json!({ "results": figures }), &table::markdown(header, rows), as_json);
        Ok(())
    }

    fn install(&self, home: &Home, tenant: &str, folder: &Path) -> Result<Set> {
        let tools: Vec<Tool> = input::read_lines(&folder.join("tools.jsonl"))?;
        let mut queries: Vec<LabelledQuery> = input::read_lines(&folder.join(&self.queries))?;
        for LabelledQuery { query, relevant, .. } in &mut queries {
            let is_known = |name: &String| tools.iter().any(|tool| tool.name == *name);
            ensure!(
                !relevant.is_empty() && relevant.iter().all(is_known),
                "{query:?} is labelled with {relevant:?}, which are not its tools"
            );
            relevant
                .iter_mut()
                .for_each(|name| *name = format!("{CONNECTOR}.{}", capability_name(name)));
        }
        let component =
            purser_catalogue::component(&Vec::from_iter(tools.iter().map(declare)), &json!({}))?;
        let connectors = home.root().join("connectors").join(tenant);
        std::fs::create_dir_all(&connectors)?;
        std::fs::write(connectors.join(format!("{CONNECTOR}.wasm")), component)?;
        let user = format!("{tenant}/agent");
        homes::add_tenant_with_admin(home, tenant, &user)?;
        home.purser(&["connector", "grant", CONNECTOR, "--tenant", tenant])?;
        let name =
            std::path::absolute(folder)?.file_name().unwrap_or_default().to_string_lossy().into();
        Ok(Set { name, tools: tools.len(), queries, token: home.token(&user, "mcp")? })
    }
}

fn capability_name(name: &str) -> String {
    name.replace(|c: char| !c.is_ascii_alphanumeric() && !"_-./".contains(c), "-")
}

/// Declares a tool as a capability, whose summary is the first sentence of the tool's description.
fn declare(tool: &Tool) -> Value {
    let text = tool.description.trim();
    let mut ends = text.match_indices(['.', '!', '?']).map(|(at, _)| at + 1);
    let end = ends.find(|end| text[*end..].starts_with(char::is_whitespace));
    let (summary, description) = text.split_at(end.unwrap_or(text.len()));
    json!({
        "name": capability_name(&tool.name), "summary": summary, "description": description.trim(),
        "risk": "read", "scopes": ["read"],
        "args_schema": tool.parameters.clone().unwrap_or(json!({"type": "object"})),
    })
}
