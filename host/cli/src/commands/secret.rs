//! `secret`: stores, lists and removes connectors' secrets. No command prints a secret's value.

use std::collections::BTreeMap;
use std::io::{self, IsTerminal, Read};
use std::str::FromStr;

use anyhow::{Context as _, Error, Result, ensure};
use clap::Subcommand;
use purser_core::{ConnectorName, SecretName, TenantId};
use purser_egress::Vault;
use purser_files::SecretSource;
use purser_host::config::Config;
use serde_json::{Value, json};

use crate::context::Context;
use crate::output;

const MAX_VALUE_BYTES: u64 = 16 << 10;

#[derive(Subcommand)]
pub(super) enum Secret {
    /// Store a secret, encrypted; its value comes from stdin or a prompt
    Set {
        #[arg(id = "place", value_name = "TENANT/CONNECTOR/NAME")]
        path: SecretPath,
    },
    /// List the secrets that are stored or needed, without their values
    List,
    /// Remove a stored secret
    Remove {
        #[arg(id = "place", value_name = "TENANT/CONNECTOR/NAME")]
        path: SecretPath,
    },
}

#[derive(Clone)]
pub(super) struct SecretPath(TenantId, ConnectorName, SecretName);

impl FromStr for SecretPath {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let parts = <[&str; 3]>::try_from(Vec::from_iter(text.split('/')));
        let [tenant, connector, name] = parts.ok().context("write TENANT/CONNECTOR/NAME")?;
        // The secret of a variable such as API_KEY is api_key.
        Ok(Self(tenant.parse()?, connector.parse()?, name.to_ascii_lowercase().parse()?))
    }
}

impl Secret {
    pub(super) async fn run(self, context: &Context) -> Result<()> {
        let home = &context.home;
        let config = Config::read(&context.home)?;
        let vault = Vault::new(home.open_store().await?, home.secrets_key());
        match self {
            Self::Set { path: SecretPath(tenant, connector, name) } => {
                let grant = config.require_tenant(&tenant)?.connectors.get(&connector);
                let is_elsewhere = grant.is_some_and(|grant| grant.secrets.contains_key(&name));
                ensure!(
                    !is_elsewhere,
                    "purser.toml takes {name} from a variable or a file; remove that line first"
                );
                vault.set(&tenant, &connector, &name, &read_value()?).await?;
                let needed = Vec::from_iter(grant.iter().flat_map(|grant| grant.secrets_taken()));
                match &needed[..] {
                    _ if needed.contains(&name.as_str()) => {
                        eprintln!("Stored {tenant}/{connector}/{name}.")
                    }
                    [] => {
                        eprintln!("Stored. No grant of {connector} in {tenant} takes a secret yet.")
                    }
                    _ => eprintln!("Stored, but {connector} takes only: {}.", needed.join(", ")),
                }
                Ok(())
            }
            Self::List => {
                let columns = ["tenant", "connector", "name", "source", "set_at"];
                output::listing(context.json, &entries(&config, &vault).await?, &columns)
            }
            Self::Remove { path: SecretPath(tenant, connector, name) } => {
                let was_there = vault.remove(&tenant, &connector, &name).await?;
                ensure!(
                    was_there,
                    "there is no such stored secret; `purser secret list` shows them"
                );
                Ok(())
            }
        }
    }
}

fn read_value() -> Result<String> {
    let mut bytes = Vec::new();
    if io::stdin().is_terminal() {
        bytes = rpassword::prompt_password("Value: ")?.into();
    } else {
        io::stdin().take(MAX_VALUE_BYTES + 1).read_to_end(&mut bytes)?;
    }
    ensure!(
        bytes.len() as u64 <= MAX_VALUE_BYTES,
        "the value is longer than {} KiB",
        MAX_VALUE_BYTES >> 10
    );
    let text = purser_files::text_of(&bytes[..]).context("the value is not UTF-8 text")?;
    let value = text.trim();
    ensure!(!value.is_empty(), "the value is empty; give it on stdin");
    ensure!(
        !value.contains(char::is_control),
        "the value has a line break or a control character in it"
    );
    Ok(value.to_owned())
}

/// Lists the secrets that are stored or needed. Each has a `source`: `vault`, `env`, `file`, or `missing` for one that a grant needs.
pub(super) async fn entries(config: &Config, vault: &Vault) -> Result<Vec<Value>> {
    let mut secrets = BTreeMap::new();
    for (tenant, section) in &config.tenants {
        for (connector, grant) in &section.connectors {
            let needed = grant.secrets_needed().into_iter();
            secrets.extend(
                needed
                    .map(|name| ((tenant, connector.clone(), name.to_owned()), ("missing", None))),
            );
        }
        for stored in vault.list(tenant).await? {
            secrets.insert(
                (tenant, stored.connector, stored.name.to_string()),
                ("vault", Some(stored.set_at)),
            );
        }
        for (connector, grant) in &section.connectors {
            for (name, source) in &grant.secrets {
                let source =
                    if matches!(source, SecretSource::File { .. }) { "file" } else { "env" };
                secrets.insert((tenant, connector.clone(), name.to_string()), (source, None));
            }
        }
    }
    let entries = secrets.into_iter().map(|((tenant, connector, name), (source, set_at))| {
        json!({"tenant": tenant, "connector": connector, "name": name, "source": source, "set_at": set_at})
    });
    Ok(entries.collect())
}
