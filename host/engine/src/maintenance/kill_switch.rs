//! Reads and changes the kill switch, which pauses the writes of one tenant or of all.

use purser_core::run::{KillSwitch, StandingApproval};
use purser_core::{TenantId, Timestamp};
use purser_ports::Store;

use crate::error::Error;
use crate::stored;

pub async fn switch(store: &dyn Store) -> Result<KillSwitch, Error> {
    Ok(stored::value(store, KillSwitch::KEY).await?.unwrap_or_default())
}

/// Pauses or resumes one tenant's writes, or everyone's. No write is marked as sent after a pause
/// has returned.
pub async fn set_paused(
    store: &dyn Store,
    tenant: Option<&TenantId>,
    paused: bool,
) -> Result<KillSwitch, Error> {
    let set = |switch: &mut KillSwitch| {
        switch.set(tenant, paused);
        Ok(())
    };
    change_switch(store, set).await
}

/// Pauses all writes in a journal that has just been restored from a backup. It also voids the standing approvals,
/// whose later uses and revocations the backup lacks.
pub async fn mark_restored(store: &dyn Store, now: Timestamp) -> Result<(), Error> {
    set_paused(store, None, true).await?;
    let key = StandingApproval::restore_key();
    let mark = |_: Option<Timestamp>| (Some(stored::key_write(key, now, None)), ());
    stored::update(store, None, key, mark).await
}

/// Changes the switch atomically. If `change` fails, nothing is stored.
pub(crate) async fn change_switch(
    store: &dyn Store,
    change: impl Fn(&mut KillSwitch) -> Result<(), Error>,
) -> Result<KillSwitch, Error> {
    let apply = |switch: Option<KillSwitch>| {
        let mut switch = switch.unwrap_or_default();
        match change(&mut switch) {
            Ok(()) => (Some(stored::key_write(KillSwitch::KEY, &switch, None)), Ok(switch)),
            Err(error) => (None, Err(error)),
        }
    };
    stored::update(store, None, KillSwitch::KEY, apply).await?
}
