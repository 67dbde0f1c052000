//! `init`.

use anyhow::Result;
use clap::Args;
use purser_host::init;

use super::demo;
use crate::context::Context;
use crate::output;

#[derive(Args)]
pub(super) struct Init {
    /// Fill it with the demo company
    #[arg(long)]
    demo: bool,
    /// The same seed gives the same company
    #[arg(long, requires = "demo", value_name = "N", default_value_t = demo::DEFAULT_SEED)]
    seed: u64,
    /// Multiplies the accounts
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
        output::result(
            context.json,
            &result,
            format_args!("Made a home in {}", home.root().display()),
        )
    }
}
