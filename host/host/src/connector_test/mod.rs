//! Implements `purser connector test`. It installs a connector in a temporary home (data directory), runs each of
//! its example calls through the real engine under every injected fault, and counts the side effects.

mod runner;

use std::path::Path;

use purser_connectors::{Description, Grant};
use purser_core::Principal;
use purser_core::token::Audience;
use purser_store::{scratch, snapshot};
use serde_json::{Value, json};

use self::runner::FaultRunner;
use crate::config::ConfigEdit;
use crate::error::{Refusal, Result, other, require};
use crate::host::{Host, Options};
use crate::scratch::{ScratchHome, USER};
use crate::{disk, install};

pub struct ConnectorTest<'a> {
    /// The scratch home with the component to test.
    pub home: &'a ScratchHome,
    pub settings: &'a [(String, String)],
    /// A secret that is not given here has the value `test-NAME`.
    pub secrets: &'a [(String, String)],
    /// A SQL script that fills the connector's database.
    pub data: Option<&'a Path>,
    /// If there is no script, this is called with the connector's name and its database's file.
    pub fill_database: fn(&str, &Path),
    /// The `purser` program. A crash is tested in a child process, which really aborts.
    pub program: &'a Path,
}

impl ConnectorTest<'_> {
    /// Returns an object for each example and fault, as `purser connector test --json` prints them.
    pub async fn run(&self, options: Options) -> Result<Vec<Value>> {
        let runner = self.set_up(options).await?;
        let mut capabilities = Vec::from_iter(self.home.description.capability_set.capabilities());
        capabilities.sort_by_key(|capability| capability.declared.risk.is_write());
        let mut entries = Vec::new();
        for capability in capabilities {
            if capability.declared.examples.is_empty() {
                let verdict =
                    if capability.declared.risk.is_write() { "FAILED" } else { "not run" };
                entries.push(json!({"result": verdict, "capability": capability.name, "note": "the capability has no example"}));
            }
            for (example, number) in capability.declared.examples.iter().zip(1_u32..) {
                for mut entry in runner.try_example(capability, example).await {
                    entry["example"] = number.into();
                    entries.push(entry);
                }
            }
        }
        runner.host.shut_down().await?;
        Ok(entries)
    }

    async fn set_up(&self, options: Options) -> Result<FaultRunner<'_>> {
        let ScratchHome { home, description, .. } = self.home;
        let user = USER.parse::<Principal>().map_err(other)?;
        let tenant = &user.tenant;
        let name = &description.capability_set.connector;
        let grant = self.grant(description)?;
        let (mut edit, _) = ConfigEdit::begin(home)?;
        edit.set_grant(tenant, name, &grant)?;
        edit.commit()?;

        let host = Host::open(home, options).await?;
        host.load().await?;
        for secret in grant.secrets_taken() {
            let given = self.secrets.iter().find(|(given, _)| given == secret);
            let value = given.map_or_else(|| format!("test-{secret}"), |(_, value)| value.clone());
            let secret = secret.parse().map_err(other)?;
            host.connectors.vault().set(tenant, name, &secret, &value).await.map_err(other)?;
        }
        let database = home.folders().database(tenant, name);
        host.connectors.migrate(tenant, name).await.map_err(other)?;
        if let Some(file) = self.data {
            require!(grant.storage, Refusal::DataWithoutDatabase);
            scratch::run_script(&database, &disk::read_text(file)?)
                .map_err(|cause| Refusal::DataScript { file: file.into(), cause })?;
        } else if grant.storage {
            (self.fill_database)(name.as_str(), &database);
        }
        if grant.storage {
            scratch::start_counting_changes(&database)?;
            snapshot(&database, &database.with_extension("first"))?;
        }

        let token = host.issue_token(user.clone(), Audience::Mcp).await?;
        let agent = host.agent(&token).await?;
        let operator = host.operator(&host.issue_token(user, Audience::Operator).await?).await?;
        let program = self.program;
        let connector = name;
        Ok(FaultRunner { host, agent, operator, token, grant, database, connector, program })
    }

    fn grant(&self, description: &Description) -> Result<Grant> {
        let name = description.capability_set.connector.clone();
        require!(!description.is_bridge, Refusal::UntestableBridge(name));
        let mut grant = install::fit_grant(Grant::default(), self.settings, description)?;
        self.require_mock(description)?;
        let needed = Vec::from_iter(grant.secrets_taken().into_iter().map(str::to_owned));
        if let Some((secret, _)) = self.secrets.iter().find(|(given, _)| !needed.contains(given)) {
            return Err(Refusal::UnknownSecret { name, secret: secret.clone(), needed }.into());
        }
        grant.origins.values_mut().for_each(|origin| origin.private = true);
        Ok(grant)
    }

    /// Fails unless the settings point every origin at a mock. The test makes each write a dozen times, so
    /// it must never call a URL that the component chose.
    fn require_mock(&self, description: &Description) -> Result<()> {
        for origin in &description.access.origins {
            let setting = origin.setting.as_deref().ok_or(Refusal::FixedOrigin)?;
            let endpoint = origin.credentials().find_map(|credential| {
                let declared = credential.token_endpoint().map(|endpoint| &endpoint.token_url);
                declared.or_else(|| credential.code_flow()?.token_url.as_ref())
            });
            let is_path = |url: &str| url.starts_with('/') && !url[1..].starts_with(['/', '\\']);
            let token_url = endpoint.filter(|url| !is_path(url)).map(|_| "token_url");
            for needed in std::iter::once(setting).chain(token_url) {
                let is_set = self.settings.iter().any(|(key, _)| key == needed);
                require!(is_set, Refusal::NoMock(needed.into()));
            }
        }
        Ok(())
    }
}
