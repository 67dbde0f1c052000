//! `purser agent`: has a language model carry out a task through Purser's tools. A supervisor agent assigns work
//! to worker agents, and a critic reviews it. Checkpoints are kept in the home (Purser's data directory).

mod checkpoints;
mod local;
mod progress;

use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Context as _, Result, anyhow, ensure};
use clap::{Args, Subcommand, value_parser};
use purser_agent::model::Client;
use purser_agent::prices::{self, Prices};
use purser_agent::{
    Caller, Limits, Purser, Record, Remote, Report, RunConfig, Runner, StopReason, Usd, Watcher,
};
use purser_core::text::Escaped;
use purser_host::disk::read_text;
use purser_host::{Home, Host};
use purser_ports::Store;
use serde_json::json;

use self::checkpoints::StoredCheckpoints;
use self::local::Local;
use self::progress::Progress;
use crate::context::{Context, token};
use crate::output;

#[derive(Subcommand)]
pub(super) enum Agent {
    /// Carry out a task, and print its report
    Run(Box<Task>),
    /// Continue a run that was interrupted, is waiting, reached its cost limit or could not reach its model
    Resume {
        id: String,
        /// A new cost limit for the whole run, in US dollars
        #[arg(long, value_name = "USD")]
        max_cost: Option<Usd>,
        #[command(flatten)]
        host_args: HostArgs,
    },
    /// Print a run's report, as Markdown or JSON
    Report { id: String },
    /// Print the built-in prices, as a prices.toml to edit; with --json, those in force
    Prices,
}

#[derive(Args)]
pub(super) struct HostArgs {
    /// Use the Purser at this URL, which a resumed run remembers; checkpoints stay in this home
    #[arg(long, value_name = "MCP_URL")]
    url: Option<String>,
    /// Keep running while a step waits for a person
    #[arg(long)]
    wait: bool,
}

#[derive(Args)]
pub(super) struct Task {
    task: String,
    /// Use one agent, with no supervisor or critic
    #[arg(long)]
    solo: bool,
    /// The model to start on; unless --frontier is given, the only one
    #[arg(long, value_name = "M")]
    model: Option<String>,
    /// The more capable model to escalate to
    #[arg(long, value_name = "M")]
    frontier: Option<String>,
    /// Start the supervisor, or the one agent, on the frontier model
    #[arg(long)]
    complex: bool,
    /// The most to spend on model calls, in US dollars
    #[arg(long, value_name = "USD", default_value = "0.50")]
    max_cost: Usd,
    /// The most tool calls for each worker
    #[arg(long, value_name = "N", default_value_t = 8, value_parser = value_parser!(u32).range(1..=200))]
    max_tool_calls: u32,
    /// The most workers that the supervisor may start
    #[arg(long, value_name = "N", default_value_t = 8, value_parser = value_parser!(u32).range(1..=40))]
    max_workers: u32,
    /// Stop an agent once its prompt is longer than this
    #[arg(long, value_name = "TOKENS", default_value_t = 60_000)]
    max_context: u64,
    /// The longest response from a model, including its reasoning
    #[arg(long, value_name = "TOKENS", default_value_t = 4_096, value_parser = value_parser!(u32).range(1..))]
    max_output: u32,
    #[command(flatten)]
    host_args: HostArgs,
}

fn prices(home: &Home) -> Result<Prices> {
    let own = home.prices().exists().then(|| read_text(&home.prices())).transpose()?;
    Prices::load(own.as_deref()).map_err(|why| anyhow!("{}:{why}", home.prices().display()))
}

/// The model client, store and Purser connection that an agent run uses.
struct RunEnvironment {
    models: Client,
    store: Arc<dyn Store>,
    purser: Box<dyn Purser>,
    caller: Caller,
    /// This is absent if the run uses a remote Purser.
    host: Option<Host>,
    waits: bool,
}

impl RunEnvironment {
    async fn open(context: &Context, models: Client, host_args: &HostArgs) -> Result<Self> {
        let token = token("mcp")?;
        let url = match &host_args.url {
            Some(url) => Some(url.clone()),
            None => crate::remote::Remote::from_env("mcp")?.map(|server| server.mcp_url()),
        };
        let (purser, store, host): (Box<dyn Purser>, _, _) = match &url {
            Some(url) => {
                (Box::new(Remote::new(url, token)?), context.home.open_store().await?, None)
            }
            None => {
                let host = context.open_host().await?;
                host.load().await?;
                (Box::new(Local::new(&host, token)), Arc::clone(&host.store), Some(host))
            }
        };
        let caller = purser.caller().await.context("Purser cannot be used")?;
        Ok(Self { models, store, purser, caller, host, waits: host_args.wait })
    }

    async fn drive(
        &self,
        context: &Context,
        (id, progress): (&str, Progress),
        drive: impl AsyncFnOnce(Runner<'_>) -> Result<Record, purser_agent::Error>,
    ) -> Result<ExitCode> {
        let checkpoints = &StoredCheckpoints(Arc::clone(&self.store));
        let driven = drive(Runner {
            models: &self.models,
            purser: &*self.purser,
            checkpoints,
            watcher: &progress,
            waits: self.waits,
        })
        .await;
        if let Some(host) = &self.host {
            host.shut_down().await?;
        }
        let record = driven.with_context(|| {
            format!("{id} is unfinished; continue it with `purser agent resume`")
        })?;
        print(context, &record)?;
        let remedy = match record.stop {
            Some((StopReason::Done, _)) => return Ok(ExitCode::SUCCESS),
            Some((StopReason::StepCap, _)) => return Ok(ExitCode::FAILURE),
            Some((StopReason::CostCap, _)) => " --max-cost USD",
            Some((StopReason::ModelUnavailable, _)) | None => "",
        };
        eprintln!("To continue: purser agent resume {id}{remedy}");
        Ok(output::exit_code(record.stop.is_none()))
    }
}

fn print(context: &Context, record: &Record) -> Result<()> {
    let report = Report::new(record);
    if context.json {
        output::json(&report)
    } else {
        report.to_string().lines().try_for_each(output::line)
    }
}

impl Task {
    async fn run(self, context: &Context) -> Result<ExitCode> {
        ensure!(!self.task.trim().is_empty(), "the task is empty");
        let models = Client::from_env()?;
        let prices = prices(&context.home)?;
        let route = &prices.routes[&models.default_provider()];
        let cheap = self.model.as_ref().unwrap_or(&route.cheap);
        let frontier = self.frontier.as_ref().or(self.model.as_ref()).unwrap_or(&route.frontier);
        let [cheap, frontier] = [cheap, frontier].map(|name| {
            prices.model(name).and_then(|model| models.require(&model).map(|()| model))
        });
        let cheap = cheap?;
        let frontier = frontier?;

        let environment = RunEnvironment::open(context, models, &self.host_args).await?;
        let id = format!("agt_{:020x}", rand::random::<u128>() >> 48);
        let Caller { principal, scopes } = environment.caller.clone();
        let progress = Progress::begin(&context.options.telemetry, &id, &principal, None);
        let limits = Limits {
            cost: self.max_cost,
            tool_calls: self.max_tool_calls,
            workers: self.max_workers,
            context_tokens: self.max_context,
            output_tokens: self.max_output,
        };
        let config = RunConfig {
            id: id.clone(),
            task: self.task,
            principal,
            scopes,
            url: self.host_args.url,
            is_solo: self.solo,
            is_complex: self.complex,
            limits,
            cheap,
            frontier,
            prices_dated: prices.dated,
            trace: progress.trace(),
        };
        environment.drive(context, (&id, progress), async |runner| runner.start(config).await).await
    }
}

impl Agent {
    pub(super) async fn run(self, context: &Context) -> Result<ExitCode> {
        match self {
            Self::Run(task) => return task.run(context).await,
            Self::Resume { id, max_cost, mut host_args } => {
                let record = StoredCheckpoints(context.home.open_store().await?).load(&id).await?;
                host_args.url = host_args.url.or(record.config.url.clone());
                let environment =
                    RunEnvironment::open(context, Client::from_env()?, &host_args).await?;
                let RunConfig { principal, cheap, frontier, trace, .. } = &record.config;
                ensure!(
                    *principal == environment.caller.principal,
                    "{} belongs to {principal}; set PURSER_TOKEN to a token of that user",
                    Escaped(&id)
                );
                [cheap, frontier]
                    .into_iter()
                    .try_for_each(|model| environment.models.require(model))?;
                let progress = Progress::begin(&context.options.telemetry, &id, principal, *trace);
                return environment
                    .drive(context, (&id, progress), async |runner| {
                        runner.resume(record, max_cost).await
                    })
                    .await;
            }
            Self::Report { id } => print(
                context,
                &StoredCheckpoints(context.home.open_store().await?).load(&id).await?,
            ),
            Self::Prices if context.json => {
                let prices = prices(&context.home)?;
                let entries = prices.models().map(|model| json!({"model": model.name, "provider": model.provider, "nanodollars": model.price, "dated": prices.dated}));
                output::json(&Vec::from_iter(entries))
            }
            Self::Prices => prices::BUILT_IN.lines().try_for_each(output::line),
        }?;
        Ok(ExitCode::SUCCESS)
    }
}
