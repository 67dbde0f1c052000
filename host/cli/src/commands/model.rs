//! `purser model pull`: downloads the embedding model, and turns on hybrid (keyword and semantic) search.

use std::io::IsTerminal;

use anyhow::{Context as _, Result, anyhow};
use clap::Subcommand;
use purser_egress::hub::{DEFAULT_HUB, MODEL, MODEL_NAME};
use purser_host::config::{Config, ConfigEdit};
use serde_json::json;

use crate::context::Context;
use crate::output;

#[derive(Subcommand)]
pub(super) enum Model {
    /// Fetch all-MiniLM-L6-v2 (91 MB) from Hugging Face or HF_ENDPOINT, and turn hybrid search on
    Pull,
}

impl Model {
    pub(super) async fn run(self, context: &Context) -> Result<()> {
        let home = &context.home;
        Config::read(home)?;
        home.make_data()?;
        let hub = std::env::var("HF_ENDPOINT").ok().filter(|hub| !hub.is_empty());
        let setting = format!("data/models/{MODEL_NAME}");
        let folder = home.root().join(&setting);
        let is_terminal = std::io::stderr().is_terminal();
        for file in MODEL.iter().filter(|file| !file.is_in(&folder)) {
            eprintln!("Fetching {} ({} kB)", file.name, file.bytes.div_ceil(1_000));
            let progress = |bytes: usize| {
                if is_terminal {
                    eprint!("{:3}%\r", bytes as u64 * 100 / file.bytes as u64);
                }
            };
            file.fetch(hub.as_deref().unwrap_or(DEFAULT_HUB), &folder, progress).await.map_err(|why| {
                anyhow!(
                    "cannot fetch {}: {why}. Search is unchanged. Set HF_ENDPOINT to a mirror, or \
                     search.model in purser.toml to a folder with the model's files",
                    file.name
                )
            })?;
        }
        let (mut edit, _) = ConfigEdit::begin(home)?;
        edit.set(&["search"], "model", &setting)?;
        edit.commit()?;

        eprintln!("Computing a search vector for each capability");
        let host = context
            .open_host()
            .await
            .context("the model is in place, and a server will compute the vectors")?;
        host.connectors.load_all().await;
        for tenant in host.config.tenants.keys() {
            host.engine.embed(tenant).await?;
        }
        host.shut_down().await?;
        let result = json!({"model": MODEL_NAME, "folder": folder.to_string_lossy()});
        output::result(context.json, &result, format_args!("Search is hybrid, with {MODEL_NAME}."))
    }
}
