//! `purser demo`: creates a home (data directory) for a made-up company, serves it, and prints how to try it.

use std::fs;
use std::path::Path;

use anyhow::{Context as _, Result, ensure};
use clap::Args;
use purser_company::{CONFIG, CONNECTORS, Company, POLICY, TENANTS};
use purser_connectors::Grant;
use purser_core::token::Audience;
use purser_host::config::{Config, ConfigEdit};
use purser_host::{Home, Host, init, install};
use purser_mcp::Surface;
use serde_json::json;

use super::serve;
use crate::context::Context;
use crate::output;

pub(super) const DEFAULT_SEED: u64 = 1;

#[derive(Args)]
pub(super) struct Demo {
    #[command(flatten)]
    socket: serve::Socket,
}

pub(super) async fn create(home: &Home, seed: u64, scale: u32) -> Result<()> {
    Ok(init::create_with(home, async |new| populate(new, seed, scale).await).await?)
}

async fn populate(home: &Home, seed: u64, scale: u32) -> Result<()> {
    fs::write(home.config_file(), CONFIG)?;
    fs::write(home.policies().join("demo.cedar"), POLICY)?;
    for name in CONNECTORS {
        let component =
            purser_bundle::connector(name).with_context(|| format!("{name} is not bundled"))?;
        fs::write(home.connectors().join(format!("{name}.wasm")), component)?;
    }
    eprintln!("Compiling the connectors and generating the company's data…");
    let (_, connectors) = home.open_connectors().await?;
    connectors.load_all().await;
    let (mut edit, config) = ConfigEdit::begin(home)?;
    for listing in connectors.listings() {
        let description = listing.description.with_context(|| listing.remarks.join("; "))?;
        let grant = install::fit_grant(Grant::default(), &[], &description)?;
        for tenant in config.tenants.keys() {
            edit.set_grant(tenant, &description.capability_set.connector, &grant)?;
        }
    }
    edit.commit()?;
    connectors.poll(Some(Config::read(home)?.setup()));
    for tenant in TENANTS {
        let company = Company::generate(tenant, seed, scale);
        for name in CONNECTORS {
            let tenant = tenant.parse()?;
            let connector = name.parse()?;
            connectors.migrate(&tenant, &connector).await?;
            company.write(name, &home.folders().database(&tenant, &connector))?;
        }
    }
    Ok(fs::write(home.demo_marker(), json!({ "seed": seed, "scale": scale }).to_string())?)
}

/// Fills a database with the company's rows, if its connector could stand in for one of the demo's.
pub(super) fn fill_database(connector: &str, database: &Path) {
    if CONNECTORS.contains(&connector)
        && Company::generate(TENANTS[0], DEFAULT_SEED, 1).write(connector, database).is_ok()
    {
        eprintln!("The connector's database has the demo company's rows.");
    }
}

impl Demo {
    pub(super) async fn run(self, context: &Context) -> Result<()> {
        let home = &context.home;
        if !home.exists() {
            create(home, DEFAULT_SEED, 1).await?;
        }
        ensure!(
            home.demo_marker().exists(),
            "{} is not a demo home; serve it with `purser serve`, or give the demo another with --home",
            home.root().display()
        );
        let mut host = context.open_host().await?;
        let listener = self.socket.bind(&mut host).await?;
        host.load().await?;
        let tokens = issue_tokens(&host).await?;
        welcome(context, listener.url(), &tokens)?;
        serve::http(host, listener, Surface::Discover).await
    }
}

struct IssuedToken {
    user: &'static str,
    audience: Audience,
    token: String,
}

/// Issues new tokens at each start, since only hashes are stored. The earlier tokens stay valid.
async fn issue_tokens(host: &Host) -> Result<Vec<IssuedToken>> {
    let agents = ["acme/finance", "acme/sales", "acme/support", "acme/engineer", "globex/finance"];
    let operators = ["acme/approver", "acme/admin"];
    let agent_users = agents.map(|user| (user, Audience::Mcp)).into_iter();
    let directory = host.config.directory();
    let mut issued = Vec::new();
    for (user, audience) in agent_users.chain(operators.map(|user| (user, Audience::Operator))) {
        let principal = user.parse()?;
        if directory.roles_of(&principal, None).is_some() {
            let secret = host.issue_token(principal, audience).await?;
            issued.push(IssuedToken { user, audience, token: secret.reveal().to_owned() });
        }
    }
    Ok(issued)
}

fn welcome(context: &Context, base: &str, issued: &[IssuedToken]) -> Result<()> {
    let url = format!("{base}/mcp");
    let console = format!("{base}/console");
    if context.json {
        let tokens = issued
            .iter()
            .map(|entry| json!({"user": entry.user, "for": entry.audience, "token": entry.token}));
        return output::json(
            &json!({ "url": url, "console": console, "tokens": tokens.collect::<Vec<_>>() }),
        );
    }
    let token = |user| {
        issued.iter().find(|entry| entry.user == user).map_or("TOKEN", |entry| entry.token.as_str())
    };
    let finance = token("acme/finance");
    let approver = token("acme/approver");
    let tokens = issued
        .iter()
        .map(|entry| format!("  {:<15} {:<9} {}", entry.user, entry.audience, entry.token));
    let tokens = tokens.collect::<Vec<_>>().join("\n");
    let program = std::env::current_exe()?;
    let home = context.home.root();
    let program = shell_quote(&program.to_string_lossy());
    let home = shell_quote(&home.to_string_lossy());
    let server = json!({"type": "http", "url": url, "headers": {"Authorization": format!("Bearer {finance}")}});
    let snippet = json!({"mcpServers": {"purser": server}});
    let text = format!(
        r#"Purser is serving the demo company at {url}

Tokens
{tokens}

Try it in another terminal:

  export PURSER_HOME={home}
  export PURSER_TOKEN={finance}
  {program} discover "refund a payment"
  {program} call crm.accounts.search '{{"segment": "enterprise", "limit": 1}}'

Or give it to an MCP client, and ask it to refund the largest customer's last payment:

  {snippet}

  claude mcp add --transport http purser {url} --header "Authorization: Bearer {finance}"

A refund over $5,000 waits for a person. To be that person, open

  {console}

and sign in with acme/approver's token, or with acme/admin's to see every page. Or, in a terminal:

  export PURSER_TOKEN={approver}
  {program} approvals list
  {program} approvals approve ID

Ctrl-C stops the server."#
    );
    text.lines().try_for_each(output::line)
}

/// Quotes a path as one word for a POSIX shell.
fn shell_quote(path: &str) -> String {
    if path.chars().all(|c| c.is_ascii_alphanumeric() || "/._-".contains(c)) {
        return path.to_owned();
    }
    format!("'{}'", path.replace('\'', r"'\''"))
}
