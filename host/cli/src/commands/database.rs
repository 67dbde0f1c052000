//! `database`: from one machine to replicas.

use std::fs;
use std::path::Path;

use anyhow::{Context as _, Result, ensure};
use clap::Subcommand;
use purser_connectors::Ownership;
use purser_core::{ConnectorName, Digest, TenantId};
use purser_engine::maintenance;
use purser_ports::Cluster;
use purser_store::{IfEmpty, PostgresStore, SqliteStore, transfer};
use serde_json::json;

use super::Context;
use crate::home::Home;
use crate::store::URL_VARIABLE;
use crate::{host, output, shared_config};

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
        let address = home.database()?;
        let address = address
            .with_context(|| format!("set {URL_VARIABLE}, or database.url in purser.toml"))?;
        match &self {
            Self::Pull => {
                shared_config::pull(home).await?;
                let said = "This home's files hold what is in force.";
                return output::result(context.json, &json!({"pulled": true}), said);
            }
            Self::Publish => {
                let (config, sandbox) = host::sandbox_alone(home).await?;
                sandbox.load_all().await;
                shared_config::publish(home, &config, &sandbox).await?;
                let said = "This home's files are in force on every replica.";
                return output::result(context.json, &json!({"published": true}), said);
            }
            Self::Claim { tenant, connector, empty } => {
                let store = home.open_postgres(&address).await?;
                return claim(context, &store, (tenant, connector), *empty).await;
            }
            Self::Move | Self::Replicas => {}
        }
        if let Self::Replicas = self {
            let replicas = home.open_postgres(&address).await?.replicas().await?;
            let entries = Vec::from_iter(replicas.into_iter().map(|replica| {
                let mut entry = json!({"id": replica.id, "name": replica.name});
                replica.parts.into_iter().for_each(|(part, digest)| entry[part] = digest.into());
                entry
            }));
            return output::listing(
                context.json,
                &entries,
                &["name", "version", "configuration", "policies", "connectors"],
            );
        }

        let (journal, old) = (home.journal(), home.data().join("journal.moved.db"));
        ensure!(journal.exists(), "there is no {} to move", journal.display());
        // Opening it brings it up to this version.
        drop(SqliteStore::open(&journal, &home.journal_key())?);
        let store = home.connect(&address, IfEmpty::Prepare).await?;
        transfer::require_target(&journal, &store).await?;
        home.require_common_key(&store).await?;
        share_components(home, &store).await?;
        Ownership::open(&home.folders())?.claim_existing(&*store, &home.folders()).await?;
        eprintln!(
            "Copying the journal. From here on, a server that still has it open cannot write to it."
        );
        transfer::to_postgres(&journal, &store)
            .await
            .context("the move is not finished; run this again once that is mended")?;
        home.mark_as_moved()?;
        fs::rename(&journal, &old)
            .with_context(|| format!("cannot rename {}", journal.display()))?;

        if let Err(error) = shared_config::refresh(home).await {
            tracing::warn!("the first server to start will share the configuration: {error:#}");
        }
        let found = maintenance::verify(&*store).await?;
        let faults = found.faults.join("; ");
        ensure!(
            faults.is_empty(),
            "the journal was moved as it was, and does not verify: {faults}"
        );
        eprintln!(
            "Nothing uses {} now, and erasing a tenant does not reach it. Delete it when you are satisfied.",
            old.display()
        );
        let said = format_args!(
            "Moved {} records of {} runs. The journal verifies.",
            found.records, found.runs
        );
        output::result(context.json, &json!(found), said)
    }
}

async fn claim(
    context: &Context,
    store: &PostgresStore,
    (tenant, connector): (&TenantId, &ConnectorName),
    may_be_empty: bool,
) -> Result<()> {
    let folders = context.home.folders();
    let file = folders.database(tenant, connector);
    ensure!(
        may_be_empty || file.exists(),
        "there is no {}; copy it from the replica that owned it, or pass --empty to start with no data",
        file.display()
    );
    Ownership::open(&folders)?.take_over(store, tenant, connector).await?;
    let result = json!({"tenant": tenant, "connector": connector});
    output::result(context.json, &result, format_args!("This home serves {tenant}/{connector}."))
}

/// Steps may be pinned to versions that have been replaced since.
async fn share_components(home: &Home, store: &PostgresStore) -> Result<()> {
    for entry in fs::read_dir(home.folders().components).into_iter().flatten() {
        let path = entry?.path();
        if path.extension().is_some_and(|it| it == "wasm") {
            let bytes =
                fs::read(&path).with_context(|| format!("cannot read {}", path.display()))?;
            store.keep_component(Digest::of_bytes(&bytes), bytes.into()).await?;
        }
    }
    Ok(())
}

/// Writes the journal as of one moment to `scratch`, as `journal.db`, whichever database it is in. The
/// home then has every component that its steps are pinned to.
///
/// `at_that_moment` runs while nothing can be committed to the journal.
pub(super) async fn snapshot<T>(
    home: &Home,
    scratch: &Path,
    at_that_moment: impl FnOnce() -> T,
) -> Result<T> {
    let postgres = match home.database()? {
        // A home that is about to be moved is backed up as it is.
        Some(address) if !transfer::is_in_use(&home.journal())? => {
            Some(home.open_postgres(&address).await?)
        }
        _ => home.open_sqlite().map(|_| None)?,
    };
    let (copy, components) = (scratch.join("journal.db"), home.folders().components);
    let Some(store) = postgres else {
        return purser_store::snapshot_journal(&home.journal(), &copy, at_that_moment)
            .context("cannot copy the journal");
    };
    fs::create_dir_all(&components)?;
    let (digests, value) = transfer::to_sqlite(&store, &copy, at_that_moment).await?;
    for digest in digests {
        let (whole, partial) =
            (components.join(format!("{digest}.wasm")), scratch.join("component"));
        if !whole.exists() {
            let bytes = store.component(digest).await?;
            fs::write(
                &partial,
                bytes.with_context(|| format!("the component {digest:.12} is damaged"))?,
            )?;
            fs::rename(partial, whole)?;
        }
    }
    Ok(value)
}
