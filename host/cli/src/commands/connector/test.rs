//! `connector test`: runs a component's examples under injected faults, and prints the results.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::Args;
use purser_host::connector_test::ConnectorTest;
use purser_host::scratch::ScratchHome;

use super::grant::parse_pair;
use super::install::read_component;
use crate::commands::demo;
use crate::context::Context;
use crate::output;

#[derive(Args)]
pub(in crate::commands) struct Test {
    #[arg(value_name = "FILE_OR_BUNDLED")]
    file: PathBuf,
    /// Set a connector setting, such as base_url to your mock's URL; repeatable
    #[arg(long, value_name = "KEY=VALUE", value_parser = parse_pair)]
    set: Vec<(String, String)>,
    /// A secret that your mock expects, and never a real one [default: test-NAME]; repeatable
    #[arg(long, value_name = "NAME=VALUE", value_parser = parse_pair)]
    secret: Vec<(String, String)>,
    /// SQL that fills the connector's database before the examples run
    #[arg(long, value_name = "FILE")]
    data: Option<PathBuf>,
}

impl Test {
    pub(super) async fn run(self, context: &Context) -> Result<ExitCode> {
        let test = ConnectorTest {
            home: &ScratchHome::with(&self.file, &read_component(&self.file)?, &context.home)
                .await?,
            settings: &self.set,
            secrets: &self.secret,
            data: self.data.as_deref(),
            fill_database: demo::fill_database,
            program: &std::env::current_exe()?,
        };
        let entries = test.run(context.options.clone()).await?;
        let columns = ["result", "capability", "fault", "status", "effects", "note"];
        output::listing(context.json, &entries, &columns)?;
        let [passed, failed, not_run] = ["ok", "FAILED", "not run"]
            .map(|result| entries.iter().filter(|entry| entry["result"] == result).count());
        eprintln!("{passed} passed, {failed} failed, {not_run} not run.");
        Ok(output::exit_code(failed == 0 && passed > 0))
    }
}
