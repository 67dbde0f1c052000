//! Shares users, roles, grants (connectors' permissions) and policy between replicas that use one database.
//!
//! Every server follows the settings in PostgreSQL. Operators edit them in the files of a home (one replica's data
//! directory). The home remembers what its files last held, and publishes only the difference, so files that have
//! not changed, however old, undo nothing. A server never writes its home's files.
//!
//! A replica is one of several Purser servers that share a PostgreSQL database.

mod files;
mod merge;
mod published;
mod synchronizer;

use std::sync::Arc;

use self::files::{Part, Settings};
use self::merge::merge;
use self::published::{FileTracking, STALE_FILES, SharedConfig, SyncState};
pub(crate) use self::synchronizer::Synchronizer;
use crate::config::{self, policies};
use crate::error::{Error, Incomplete, Refusal, Result};
use crate::home::{Home, SharedSettings};

/// Returns the same home, reading the shared settings together with its own unpublished edits.
pub async fn effective(home: &Home) -> Result<Home> {
    let mut home = home.clone();
    if home.shared_settings.is_some() {
        return Ok(home);
    }
    let Some(shared) = SharedConfig::open(&home).await? else { return Ok(home) };
    // An invalid purser.toml is reported later, by the code that needs it.
    let Ok(own_config) = Part::Config.load(&home) else { return Ok(home) };
    let own_policies = Part::Policies.load(&home).ok();
    let state = shared.read().await?;
    let mut warnings = Vec::new();
    let mut merged = |part: Part, own: &serde_json::Value| match state.merged(part, own) {
        Ok(merged) => {
            warnings.extend((merged != *own).then(|| STALE_FILES.to_owned()));
            merged
        }
        Err(conflict) => {
            warnings.push(conflict.to_string());
            state.shared.settings[part].clone()
        }
    };
    let own_text = config::read_text(&home)?;
    let config_text = files::config_text(&own_text, &merged(Part::Config, &own_config))?;
    let policies = own_policies.map(|own| files::policy_files(&merged(Part::Policies, &own)));
    let policies = policies.transpose()?;
    warnings.dedup();
    home.shared_settings = Some(Arc::new(SharedSettings { config_text, policies, warnings }));
    Ok(home)
}

/// Brings the files up to date, and keeps the edits in them that are not published yet.
fn update_files(home: &Home, state: &mut SyncState) -> Result<()> {
    for part in Part::ALL {
        let merged = part.load(home).and_then(|own| Ok((state.merged(part, &own)?, own)));
        let (merged, own) = match merged {
            Err(_) if part == Part::Policies => continue,
            merged => merged?,
        };
        if merged != own {
            part.write(home, &merged)?;
            state.is_by_command = true;
            tracing::info!("updated {} with changes from other replicas", part.name());
        }
        state.base[part] = state.shared.settings[part].clone();
    }
    Ok(())
}

/// Runs a command that edits the home's files. The files are brought up to date first, and the command's
/// changes are published afterwards, so they reach every replica even if this home is not being served.
pub async fn editing<T, E: From<Error>>(
    home: &Home,
    command: impl Future<Output = Result<T, E>>,
) -> Result<T, E> {
    let Some(shared) = SharedConfig::open(home).await? else { return command.await };
    shared.update(FileTracking::Unwatched, |state| update_files(home, state)).await?;
    let before = Settings::read(home)?;
    let outcome = command.await;
    let publish = |state: &mut SyncState| {
        let after = Settings::read(home)?;
        let own_text = config::read_text(home)?;
        let check = |settings: &Settings| shared.config(&own_text, settings).map(drop);
        state.merge_edits(Part::Config, after[Part::Config].clone(), check)?;
        // Only the command's own policy changes are published, since nothing has validated edits by hand.
        let part = Part::Policies;
        for settings in [&mut state.base, &mut state.shared.settings] {
            settings[part] = merge(&before[part], &after[part], &settings[part])?;
        }
        if after != before {
            state.shared.remember(before.digest());
            state.is_by_command = true;
        }
        Ok(())
    };
    let published = shared.update(FileTracking::Watched, publish).await;
    let value = outcome?;
    published.map_err(|cause| Error::from(Incomplete::Publishing(cause.into())))?;
    Ok(value)
}

/// Brings the files up to date, if the home has replicas. If the database has no settings yet, this stores them.
pub async fn refresh(home: &Home) -> Result<()> {
    let Some(shared) = SharedConfig::open(home).await? else { return Ok(()) };
    shared.update(FileTracking::Unwatched, |state| update_files(home, state)).await.map(drop)
}

async fn require_shared(home: &Home) -> Result<SharedConfig> {
    Ok(SharedConfig::open(home).await?.ok_or(Refusal::NoReplicas)?)
}

/// Overwrites the home's files with the shared settings, discarding any unpublished edits.
pub async fn pull(home: &Home) -> Result<()> {
    let overwrite = |state: &mut SyncState| {
        for part in Part::ALL {
            part.write(home, &state.shared.settings[part])?;
        }
        state.base = state.shared.settings.clone();
        state.is_by_command = true;
        Ok(())
    };
    require_shared(home).await?.update(FileTracking::Unwatched, overwrite).await.map(drop)
}

/// Overwrites the shared settings with the home's files, discarding what other homes have changed.
pub async fn publish(home: &Home) -> Result<()> {
    let (config, connectors) = home.open_connectors().await?;
    connectors.load_all().await;
    let overwrite = |state: &mut SyncState| {
        policies::check_files(home, &config, Some(&connectors))?;
        state.base = Settings::read(home)?;
        state.shared.settings = state.base.clone();
        state.is_by_command = false;
        Ok(())
    };
    require_shared(home).await?.update(FileTracking::Unwatched, overwrite).await.map(drop)
}
