//! Users, roles, grants and policy, as the replicas on one PostgreSQL share them.
//!
//! The settings in force are in the database, and every server follows those. A home's files are where
//! they are edited: the home remembers what its files last held, and publishes only the difference. So
//! files that have not changed, however old, undo nothing. A server never writes its home's files.

mod files;
mod follower;
mod merge;
mod published;

use std::sync::Arc;

use anyhow::{Context, Result};
use purser_connectors::ConnectorHost;
use purser_policy::Source;

use self::files::{Part, Settings};
pub(crate) use self::follower::Follower;
use self::merge::merge;
use self::published::{Files, Record, Shared};
use crate::config::{self, Config, policies};
use crate::home::Home;

const BEHIND: &str = "this home's files are older than the users, roles, grants and policy that are \
    in force, and are not served; `purser database pull` updates them, and `purser database publish` \
    puts them in force";

/// What is read in place of a home's files.
#[derive(Debug)]
pub(crate) struct InForce {
    pub(crate) config_text: String,
    /// Absent if the home's own cannot be read, so that reading them reports why.
    pub(crate) policies: Option<Vec<Source>>,
    /// How the home's files differ from what is in force, each with its remedy.
    pub(crate) concerns: Vec<String>,
}

/// The same home, reading the shared settings together with its own unpublished edits.
pub(crate) async fn in_force(home: &Home) -> Result<Home> {
    let mut home = home.clone();
    if home.in_force.is_some() {
        return Ok(home);
    }
    let Some(shared) = Shared::open(&home).await? else { return Ok(home) };
    // Whoever needs a configuration that has a fault reports it.
    let Ok(own_config) = Part::Config.current(&home) else { return Ok(home) };
    let own_policies = Part::Policies.current(&home).ok();
    let record = shared.read().await?;
    let mut concerns = Vec::new();
    let mut merged = |part: Part, own: &serde_json::Value| match record.merged(part, own) {
        Ok(merged) => {
            concerns.extend((merged != *own).then(|| BEHIND.to_owned()));
            merged
        }
        Err(conflict) => {
            concerns.push(conflict.to_string());
            record.shared.settings[part].clone()
        }
    };
    let own_text = config::read_config_text(&home)?;
    let config_text = files::config_text(&own_text, &merged(Part::Config, &own_config))?;
    let policies = own_policies.map(|own| files::sources(&merged(Part::Policies, &own)));
    let policies = policies.transpose()?;
    concerns.dedup();
    home.in_force = Some(Arc::new(InForce { config_text, policies, concerns }));
    Ok(home)
}

/// Brings the files up to date, and keeps the edits in them that are not published yet.
fn catch_up(home: &Home, record: &mut Record) -> Result<()> {
    for part in Part::ALL {
        let merged = part.current(home).and_then(|own| Ok((record.merged(part, &own)?, own)));
        let (merged, own) = match merged {
            Err(_) if part == Part::Policies => continue,
            merged => merged?,
        };
        if merged != own {
            part.write(home, &merged)?;
            record.is_by_command = true;
            eprintln!("Updated {} with changes from other replicas.", part.name());
        }
        record.base[part] = record.shared.settings[part].clone();
    }
    Ok(())
}

/// Runs a command that edits the home's files. It gets them up to date, and its changes are in force
/// on every replica without the help of a server on this home.
pub(crate) async fn editing<T>(home: &Home, command: impl Future<Output = Result<T>>) -> Result<T> {
    let Some(shared) = Shared::open(home).await? else { return command.await };
    shared.update(Files::Found, |record| catch_up(home, record)).await?;
    let before = Settings::of(home)?;
    let outcome = command.await;
    let publish = |record: &mut Record| {
        let after = Settings::of(home)?;
        let own_text = config::read_config_text(home)?;
        let check = |settings: &Settings| shared.config(&own_text, settings).map(drop);
        record.absorb(Part::Config, after[Part::Config].clone(), check)?;
        // Only the command's own rules, since nothing has checked an edit by hand.
        let part = Part::Policies;
        for settings in [&mut record.base, &mut record.shared.settings] {
            settings[part] = merge(&before[part], &after[part], &settings[part])?;
        }
        if after != before {
            record.shared.remember(before.digest());
            record.is_by_command = true;
        }
        Ok(())
    };
    let published = shared.update(Files::Watched, publish).await;
    let value = outcome?;
    published.context("the change is in this home's files, and has not reached the replicas")?;
    Ok(value)
}

/// Brings the files up to date, if the home has replicas. The first call on a database stores them there.
pub(crate) async fn refresh(home: &Home) -> Result<()> {
    let Some(shared) = Shared::open(home).await? else { return Ok(()) };
    shared.update(Files::Found, |record| catch_up(home, record)).await.map(drop)
}

async fn require_shared(home: &Home) -> Result<Shared> {
    let shared = Shared::open(home).await?;
    shared.context("this home's journal is not in PostgreSQL; run `purser database move`")
}

/// Makes the files hold what is in force, whatever edits they have.
pub(crate) async fn pull(home: &Home) -> Result<()> {
    let overwrite = |record: &mut Record| {
        for part in Part::ALL {
            part.write(home, &record.shared.settings[part])?;
        }
        record.base = record.shared.settings.clone();
        record.is_by_command = true;
        Ok(())
    };
    require_shared(home).await?.update(Files::Found, overwrite).await.map(drop)
}

/// Puts the files in force as they are, whatever other homes have changed.
pub(crate) async fn publish(home: &Home, config: &Config, sandbox: &ConnectorHost) -> Result<()> {
    let overwrite = |record: &mut Record| {
        policies::check(&*policies::load(&policies::read(home)?, config)?, config, Some(sandbox))?;
        record.base = Settings::of(home)?;
        record.shared.settings = record.base.clone();
        record.is_by_command = false;
        Ok(())
    };
    require_shared(home).await?.update(Files::Found, overwrite).await.map(drop)
}
