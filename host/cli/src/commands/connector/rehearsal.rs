//! `connector test`: sets a component up behind the real engine in a scratch home, and reports on
//! each of its examples.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context as _, Error, Result, bail, ensure};
use clap::Args;
use purser_connectors::Grant;
use purser_core::Principal;
use purser_core::token::Audience;
use purser_engine::tokens::Narrowing;
use purser_store::{scratch, snapshot};
use serde_json::json;

use super::scratch::{Scratch, USER};
use super::stage::Stage;
use super::terms::{fit, parse_pair};
use crate::commands::{Context, demo};
use crate::config::edit::edit;
use crate::config::{grants, read_text};
use crate::host::Host;
use crate::output;

#[derive(Args)]
pub(in crate::commands) struct Test {
    #[arg(value_name = "FILE_OR_BUNDLED")]
    file: PathBuf,
    /// Set one of its settings, such as base_url to your mock's; repeatable
    #[arg(long, value_name = "KEY=VALUE", value_parser = parse_pair)]
    set: Vec<(String, String)>,
    /// A secret that your mock expects, and never a real one [default: test-NAME]; repeatable
    #[arg(long, value_name = "NAME=VALUE", value_parser = parse_pair)]
    secret: Vec<(String, String)>,
    /// SQL that fills its database before the examples run
    #[arg(long, value_name = "FILE")]
    data: Option<PathBuf>,
}

impl Test {
    pub(super) async fn run(self, context: &Context) -> Result<ExitCode> {
        let (stage, mut entries) = (self.set_up(context).await?, Vec::new());
        let mut capabilities = Vec::from_iter(stage.scratch.description.offer.capabilities());
        capabilities.sort_by_key(|it| it.declared.risk.is_write());
        for capability in capabilities {
            if capability.declared.examples.is_empty() {
                let verdict =
                    if capability.declared.risk.is_write() { "FAILED" } else { "not run" };
                entries.push(json!({"result": verdict, "capability": capability.name, "note": "it has no example"}));
            }
            for (example, number) in capability.declared.examples.iter().zip(1_u32..) {
                let tried = stage.try_example(capability, example).await?;
                entries.extend(
                    tried.into_iter().map(|mut entry| (entry["example"] = number.into(), entry).1),
                );
            }
        }
        stage.host.shut_down().await;
        output::listing(
            context.json,
            &entries,
            &["result", "capability", "fault", "status", "effects", "note"],
        )?;
        let count = |result: &str| entries.iter().filter(|it| it["result"] == result).count();
        eprintln!(
            "{} passed, {} failed, {} not run.",
            count("ok"),
            count("FAILED"),
            count("not run")
        );
        Ok(if count("FAILED") == 0 && count("ok") > 0 {
            ExitCode::SUCCESS
        } else {
            ExitCode::FAILURE
        })
    }

    async fn set_up(&self, context: &Context) -> Result<Stage> {
        let (scratch, user) =
            (Scratch::with(&self.file, &context.home).await?, USER.parse::<Principal>()?);
        let (home, name, tenant) =
            (&scratch.home, &scratch.description.offer.connector, &user.tenant);
        ensure!(
            !scratch.description.is_bridge,
            "{name} is a bridge, and has no example until it has imported"
        );
        let mut grant = fit(Grant::default(), &self.set, &scratch.description)?;
        self.require_mock(&scratch)?;
        let needed = Vec::from_iter(grant.secrets_needed());
        if let Some((stray, _)) = self.secret.iter().find(|(it, _)| !needed.contains(&it.as_str()))
        {
            bail!("{name} takes no secret {stray}, only [{}]", needed.join(", "));
        }
        grant.origins.values_mut().for_each(|origin| origin.private = true);
        edit(home, |_, document| grants::record(document, tenant, name, &grant))?;

        let host = Host::open(home).await?;
        host.load().await?;
        for secret in grant.secrets_needed() {
            let given =
                self.secret.iter().find(|(it, _)| it == secret).map(|(_, value)| value.clone());
            let value = given.unwrap_or_else(|| format!("test-{secret}"));
            host.sandbox
                .vault()
                .set(tenant, name, &secret.parse()?, &value)
                .await
                .map_err(Error::msg)?;
        }
        let database = home.folders().database(tenant, name);
        host.sandbox.migrate(tenant, name).await?;
        if let Some(file) = &self.data {
            ensure!(grant.storage, "--data is for a connector with a database");
            scratch::run_script(&database, &read_text(file)?)
                .with_context(|| format!("{} failed", file.display()))?;
        } else if grant.storage && demo::fill(name.as_str(), &database) {
            eprintln!("Its database has the demo company's rows.");
        }
        if grant.storage {
            scratch::start_counting_changes(&database)?;
            snapshot(&database, &database.with_extension("first"))?;
        }

        let rules = host.engine.rules();
        let issuer = host.engine.issuer();
        let issue =
            |audience| issuer.issue(&rules.directory, user.clone(), audience, Narrowing::default());
        let (token, operator) = (issue(Audience::Mcp).await?.1, issue(Audience::Operator).await?.1);
        let (agent, operator) =
            (host.engine.agent(&token).await?, host.engine.operator(&operator).await?);
        Ok(Stage { host, agent, operator, token, grant, database, scratch })
    }

    /// Each write is made a dozen times, so no URL that the component itself chose is ever called.
    fn require_mock(&self, scratch: &Scratch) -> Result<()> {
        for origin in &scratch.description.access.origins {
            let Some(setting) = origin.setting.as_deref() else {
                bail!("an origin has no `setting`, so it cannot be pointed at a mock; give it one");
            };
            let endpoint = origin.credential.as_ref().and_then(|it| it.token_endpoint());
            let is_path = |url: &str| url.starts_with('/') && !url[1..].starts_with(['/', '\\']);
            let token_url = endpoint.filter(|it| !is_path(&it.token_url)).map(|_| "token_url");
            for needed in std::iter::once(setting).chain(token_url) {
                let is_set = self.set.iter().any(|(key, _)| key == needed);
                ensure!(
                    is_set,
                    "the test makes each write many times; point it at a mock with --set {needed}=URL"
                );
            }
        }
        Ok(())
    }
}
