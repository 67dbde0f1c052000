//! `purser init`: creates a home (Purser's data directory), empty or with the demo company.

use anyhow::Result;
use clap::Args;
use purser_host::init;

use super::demo;
use crate::context::Context;
use crate::output;

#[derive(Args)]
pub(super) struct Init {
    /// Fill the home with the demo company
    #[arg(long)]
    demo: bool,
    /// The same seed gives the same company
    #[arg(long, requires = "demo", value_name = "N", default_value_t = demo::DEFAULT_SEED)]
    seed: u64,
    /// Multiply the number of demo accounts by N
    #[arg(long, requires = "demo", value_name = "N", default_value_t = 1)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=1_000))]
    scale: u32,
}

impl Init {
    pub(super) async fn run(self, context: &Context) -> Result<()> {
        let home = &context.home;
        if self.demo {
            demo::create(home, self.seed, self.scale).await?;
        } else {
            init::create(home).await?;
        }
        let result = serde_json::json!({ "home": home.root().to_string_lossy() });
        let text = format!("Made a home in {}", home.root().display());
        output::result(context.json, &result, text)
    }
}
