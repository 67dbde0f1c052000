//! `purser database`: moves the journal (the event log) to PostgreSQL, and manages the replicas that share it.
//! Each replica has its own home (data directory).

use anyhow::Result;
use clap::Subcommand;
use purser_core::{ConnectorName, TenantId};
use purser_host::{database, shared_config};
use purser_ports::Verification;
use serde_json::json;

use crate::context::Context;
use crate::output;

#[derive(Subcommand)]
pub(super) enum Database {
    /// Move this home's SQLite journal, whole, to the empty database in PURSER_DATABASE_URL
    Move,
    /// List the servers that are using the database, with digests of what they serve
    Replicas,
    /// Update this home's files to the users, roles, grants and policy that are in force
    Pull,
    /// Put this home's users, roles, grants and policy in force on every replica
    Publish,
    /// Make this home the one replica that serves a connector with a private database
    Claim {
        tenant: TenantId,
        connector: ConnectorName,
        /// Start with an empty database, if this home has none
        #[arg(long)]
        empty: bool,
    },
}

impl Database {
    pub(super) async fn run(self, context: &Context) -> Result<()> {
        let home = &context.home;
        database::require_address(home)?;
        let (result, text) = match self {
            Self::Replicas => return list_replicas(context).await,
            Self::Move => {
                let (verification, old) = database::move_journal(home).await?;
                eprintln!(
                    "Nothing uses {} now, and erasing a tenant does not reach it. Delete it when you are satisfied.",
                    old.display()
                );
                let Verification { records, runs, .. } = &verification;
                let text = format!("Moved {records} records of {runs} runs. The journal verifies.");
                (json!(verification), text)
            }
            Self::Pull => {
                shared_config::pull(home).await?;
                (
                    json!({"pulled": true}),
                    "This home's files match the configuration that the replicas use.".into(),
                )
            }
            Self::Publish => {
                shared_config::publish(home).await?;
                (
                    json!({"published": true}),
                    "Every replica uses the configuration in this home's files.".into(),
                )
            }
            Self::Claim { tenant, connector, empty } => {
                database::claim(home, &tenant, &connector, empty).await?;
                let result = json!({"tenant": tenant, "connector": connector});
                (result, format!("This home serves {tenant}/{connector}."))
            }
        };
        output::result(context.json, &result, text)
    }
}

async fn list_replicas(context: &Context) -> Result<()> {
    let replicas = database::replicas(&context.home).await?;
    let entries = Vec::from_iter(replicas.into_iter().map(|replica| {
        let mut entry = json!({"id": replica.id, "name": replica.name});
        replica.parts.into_iter().for_each(|(part, digest)| entry[part] = digest.into());
        entry
    }));
    let columns = ["name", "version", "configuration", "policies", "connectors"];
    output::listing(context.json, &entries, &columns)
}
