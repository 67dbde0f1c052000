//! `purser discover` and `purser call`: search for and run capabilities (connectors' operations), as an agent would.

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, bail, ensure};
use clap::Args;
use purser_connectors::Fault;
use purser_core::RunId;
use purser_engine::MAX_WAIT;
use purser_mcp::{Reply, Tool};
use serde_json::{Map, Value, json};

use super::media;
use crate::context::{Context, token};
use crate::output;
use crate::remote::Remote;

/// How long `purser call` asks a server again about a run that is still running.
const REMOTE_FOLLOW_TIMEOUT: Duration = Duration::from_secs(120);

#[derive(Args)]
pub(super) struct Discover {
    /// What you want to do, or a capability's name
    #[arg(required = true)]
    query: Vec<String>,
    /// How many to show
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u8).range(1..=20))]
    limit: Option<u8>,
}

#[derive(Args)]
pub(super) struct Call {
    #[arg(required_unless_present = "script")]
    capability: Option<String>,
    /// The arguments, as a JSON object
    #[arg(value_name = "JSON")]
    args: Option<String>,
    /// Run the JavaScript in FILE, or on stdin if FILE is -, in place of one capability
    #[arg(long, value_name = "FILE",
          conflicts_with_all = ["capability", "args", "select", "files", "repeat", "repeat_of"])]
    script: Option<PathBuf>,
    /// Result fields to return
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    select: Vec<String>,
    /// Upload the file at PATH as the argument ARG
    #[arg(long = "file", value_name = "ARG=PATH")]
    files: Vec<String>,
    /// Save the result's images and files in this folder
    #[arg(long, value_name = "DIR")]
    save: Option<PathBuf>,
    /// Repeat an earlier write on purpose, which needs approval
    #[arg(long)]
    repeat: bool,
    /// Redo a write whose outcome you have seen; HANDLE is the repeat_of in its reply
    #[arg(long, value_name = "HANDLE")]
    repeat_of: Option<String>,
    /// Print the policy's decision, and write nothing
    #[arg(long)]
    dry_run: bool,
    /// Return the first run if this call was already made with this key
    #[arg(long, value_name = "KEY")]
    idempotency_key: Option<String>,
    /// Wait up to this long for the run to end, approvals included
    #[arg(long, value_name = "SECONDS", value_parser = clap::value_parser!(u8).range(..=50))]
    wait: Option<u8>,
    /// Inject a fault, as with `serve`
    #[arg(long, value_name = "CAPABILITY=MODE[:N]")]
    chaos: Vec<Fault>,
}

async fn use_tool(
    context: &Context,
    tool: Tool,
    arguments: Value,
    faults: &[Fault],
) -> Result<Reply> {
    if let Some(remote) = Remote::from_env("mcp")? {
        ensure!(faults.is_empty(), "--chaos works only on a home; unset PURSER_URL");
        return use_remote_tool(&remote, tool, &arguments).await;
    }
    let host = context.open_host().await?;
    let agent = host.agent(&token("mcp")?).await?;
    host.load().await?;
    if tool == Tool::Execute {
        // Due runs go first, so that an equal write whose approval has expired, for example, has ended
        // before this call is checked for duplicates.
        host.engine.catch_up(Duration::from_secs(1)).await?;
    }
    // A server computes embeddings in the background. This process searches only once, so it waits.
    if tool == Tool::Discover
        && let Err(why) = host.engine.embed(&agent.principal().tenant).await
    {
        tracing::warn!("this search uses keywords only, because {why}");
    }
    host.inject(faults).await?;
    // Results are not paged for a shell.
    let mut reply = tool.call(&agent, serde_json::from_value(arguments)?, usize::MAX).await;
    // An agent gets a slow call's run id, and asks again. This process is about to exit, so it waits.
    if matches!(reply.body["status"].as_str(), Some("pending" | "running"))
        && let Ok(id) = serde_json::from_value::<RunId>(reply.body["run_id"].clone())
        && host.engine.wait_while_calling(&id).await.is_ok()
    {
        let arguments =
            Map::from_iter([("run_id".to_owned(), json!(id)), ("wait".to_owned(), json!(0))]);
        let latest = Tool::Execute.call(&agent, arguments, usize::MAX).await;
        if is_report(&latest) {
            reply = latest;
        }
    }
    host.shut_down().await?;
    Ok(reply)
}

/// Whether a reply is the report of a run. The status of a look-up that was refused says nothing about the run.
fn is_report(reply: &Reply) -> bool {
    reply.body["steps"].is_array() || reply.body["calls"].is_object()
}

async fn use_remote_tool(remote: &Remote, tool: Tool, arguments: &Value) -> Result<Reply> {
    let mut reply = remote.call_tool(tool, arguments).await?;
    let deadline = Instant::now() + REMOTE_FOLLOW_TIMEOUT;
    while reply.is_still_running() && Instant::now() < deadline {
        let look_up = json!({"run_id": reply.body["run_id"]});
        let latest = remote.call_tool(Tool::Execute, &look_up).await;
        let Some(latest) = latest.ok().filter(is_report) else { break };
        reply = latest;
    }
    // The call has been made, so its reply is printed even if a page cannot be read.
    while let Some(arguments) = reply.next_page() {
        let cause = match remote.call_tool(Tool::Inspect, &arguments).await {
            Ok(page) => {
                let refusal = page.body["error"]["message"].as_str().map(str::to_owned);
                if reply.add_page(page.body) {
                    continue;
                }
                refusal.unwrap_or_else(|| "the server has no further page".to_owned())
            }
            Err(error) => format!("{error:#}"),
        };
        tracing::warn!("the result is incomplete, and its `more` says what is left: {cause}");
        break;
    }
    Ok(reply)
}

fn read_script(path: &Path) -> Result<String> {
    let source = if path == Path::new("-") {
        purser_files::text_of(std::io::stdin())
    } else {
        purser_files::read_text(path)
    };
    let source = source.with_context(|| format!("cannot read the script {}", path.display()))?;
    ensure!(!source.trim().is_empty(), "the script {} is empty", path.display());
    Ok(source)
}

impl Discover {
    pub(super) async fn run(self, context: &Context) -> Result<()> {
        let arguments = json!({ "query": self.query.join(" "), "limit": self.limit });
        let Reply { body, .. } = use_tool(context, Tool::Discover, arguments, &[]).await?;
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let Some(capabilities) = body["capabilities"].as_array() else {
            bail!(text(&body["error"]["message"]))
        };
        if let Some(advice) = body["next"].as_str() {
            eprintln!("{advice}");
        }
        if context.json {
            return output::json(capabilities);
        }
        for capability in capabilities {
            output::line(text(&capability["signature"]))?;
            output::line(format_args!("    {}", text(&capability["summary"])))?;
        }
        body["paging"].as_str().map_or(Ok(()), output::line)
    }
}

impl Call {
    pub(super) async fn run(self, context: &Context) -> Result<ExitCode> {
        let Self {
            capability,
            args,
            script,
            select,
            repeat,
            repeat_of,
            dry_run,
            idempotency_key,
            wait,
            chaos,
            files,
            save,
        } = self;
        let args =
            if files.is_empty() { args } else { Some(media::with_files(args.as_deref(), &files)?) };
        if let Some(folder) = &save {
            std::fs::create_dir_all(folder)
                .with_context(|| format!("cannot make the folder {}", folder.display()))?;
        }
        let mut arguments =
            json!({ "dry_run": dry_run, "idempotency_key": idempotency_key, "wait": wait });
        if let Some(path) = script {
            arguments["script"] = read_script(&path)?.into();
            // A shell has no short timeout, so a dry run gets all the time that it may have.
            if dry_run && wait.is_none() {
                arguments["wait"] = MAX_WAIT.as_secs().into();
            }
        } else {
            arguments["steps"] = json!([{ "capability": capability, "args_json": args, "select": select, "repeat": repeat, "repeat_of": repeat_of }]);
        }
        let reply = use_tool(context, Tool::Execute, arguments, &chaos).await?;
        output::json(&reply.body)?;
        match save {
            Some(folder) => media::save(&folder, &reply.media)?,
            None if reply.media.iter().any(|media| media.payload.is_some()) => {
                eprintln!("The result has media, which --save DIR writes to files.");
            }
            None => {}
        }
        Ok(output::exit_code(!reply.is_error))
    }
}
