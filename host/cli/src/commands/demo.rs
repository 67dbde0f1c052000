//! `demo`: the demo company, served, with all that a newcomer needs to try it.

use std::fs;
use std::net::SocketAddr;
use std::path::Path;

use anyhow::{Context as _, Result, ensure};
use clap::Args;
use purser_company::{CONFIG, CONNECTORS, Company, POLICY, TENANTS};
use purser_connectors::Grant;
use purser_core::token::Audience;
use purser_engine::tokens::Narrowing;
use purser_mcp::Surface;
use serde_json::json;

use super::{Context, init, serve};
use crate::config::edit::edit;
use crate::config::{Config, grants};
use crate::home::Home;
use crate::host::{self, Host};
use crate::output;

pub(super) const DEFAULT_SEED: u64 = 1;

#[derive(Args)]
pub(super) struct Demo {
    /// The address to serve on [default: 127.0.0.1:8765]
    #[arg(long, value_name = "ADDR")]
    listen: Option<String>,
}

pub(super) async fn furnish(home: &Home, seed: u64, scale: u32) -> Result<()> {
    fs::write(home.config_file(), CONFIG)?;
    fs::write(home.policies().join("demo.cedar"), POLICY)?;
    for name in CONNECTORS {
        let component =
            purser_bundle::connector(name).with_context(|| format!("{name} is not bundled"))?;
        fs::write(home.connectors().join(format!("{name}.wasm")), component)?;
    }
    eprintln!("Compiling the connectors and making up the company…");
    let (_, sandbox) = host::sandbox_alone(home).await?;
    sandbox.load_all().await;
    edit(home, |config, document| {
        for listing in sandbox.listings() {
            let description = listing.description.with_context(|| listing.remarks.join("; "))?;
            let grant = Grant::default().fitted_to(&description).map_err(anyhow::Error::msg)?;
            let name = &description.offer.connector;
            config
                .tenants
                .keys()
                .try_for_each(|tenant| grants::record(document, tenant, name, &grant))?;
        }
        Ok(())
    })?;
    sandbox.poll(Some(Config::read(home)?.setup()));
    for tenant in TENANTS {
        let company = Company::generate(tenant, seed, scale);
        for name in CONNECTORS {
            let (tenant, connector) = (tenant.parse()?, name.parse()?);
            sandbox.migrate(&tenant, &connector).await?;
            company.write(name, &home.folders().database(&tenant, &connector))?;
        }
    }
    Ok(fs::write(home.demo_marker(), json!({ "seed": seed, "scale": scale }).to_string())?)
}

/// Fills a database with the company's rows, if it is of a connector that could stand in for one of
/// the demo's. It says whether it was.
pub(super) fn fill(connector: &str, database: &Path) -> bool {
    CONNECTORS.contains(&connector)
        && Company::generate(TENANTS[0], DEFAULT_SEED, 1).write(connector, database).is_ok()
}

impl Demo {
    pub(super) async fn run(self, context: &Context) -> Result<()> {
        let home = &context.home;
        if !home.exists() {
            init::create(home, async |new| furnish(new, DEFAULT_SEED, 1).await).await?;
        }
        ensure!(
            home.demo_marker().exists(),
            "{} is not a demo home; serve it with `purser serve`, or give the demo another with --home",
            home.root().display()
        );
        let host = Host::open(home).await?;
        let listener = serve::bind(self.listen.as_deref(), &host).await?;
        host.load().await?;
        let tokens = issue_tokens(home, &host.config).await?;
        welcome(context, listener.local_addr()?, &tokens)?;
        serve::http(home, host, listener, Surface::Discover).await
    }
}

struct Issued {
    user: &'static str,
    audience: Audience,
    token: String,
}

/// Only hashes are stored, so each start issues new tokens. The earlier ones go on working.
async fn issue_tokens(home: &Home, config: &Config) -> Result<Vec<Issued>> {
    let agents = ["acme/finance", "acme/sales", "acme/support", "acme/engineer", "globex/finance"];
    let operators = ["acme/approver", "acme/admin"];
    let wanted = agents.map(|user| (user, Audience::Mcp)).into_iter();
    let (store, directory, mut issued) = (home.open_store().await?, config.directory(), Vec::new());
    for (user, audience) in wanted.chain(operators.map(|user| (user, Audience::Operator))) {
        let principal = user.parse()?;
        if directory.member(&principal, None).is_some() {
            let (_, secret) = super::token::issuer(&*store)
                .issue(&directory, principal, audience, Narrowing::default())
                .await?;
            issued.push(Issued { user, audience, token: secret.reveal().to_owned() });
        }
    }
    Ok(issued)
}

fn welcome(context: &Context, address: SocketAddr, issued: &[Issued]) -> Result<()> {
    let url = format!("http://{}/mcp", serve::reachable(address));
    let console = format!("http://{}/console", serve::reachable(address));
    if context.json {
        let tokens =
            issued.iter().map(|it| json!({"user": it.user, "for": it.audience, "token": it.token}));
        return output::json(
            &json!({ "url": url, "console": console, "tokens": tokens.collect::<Vec<_>>() }),
        );
    }
    let token =
        |user| issued.iter().find(|it| it.user == user).map_or("TOKEN", |it| it.token.as_str());
    let (finance, approver) = (token("acme/finance"), token("acme/approver"));
    let tokens =
        issued.iter().map(|it| format!("  {:<15} {:<9} {}", it.user, it.audience, it.token));
    let tokens = tokens.collect::<Vec<_>>().join("\n");
    let (program, home) = (std::env::current_exe()?, context.home.root());
    let (program, home) = (quoted(&program.to_string_lossy()), quoted(&home.to_string_lossy()));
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

/// A path as one word of a POSIX shell.
fn quoted(path: &str) -> String {
    if path.chars().all(|c| c.is_ascii_alphanumeric() || "/._-".contains(c)) {
        return path.to_owned();
    }
    format!("'{}'", path.replace('\'', r"'\''"))
}
