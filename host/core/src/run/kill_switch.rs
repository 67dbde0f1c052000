//! The kill switch, which pauses writes. An operator sets it, and so does Purser on finding that the journal
//! (the event log) has been rolled back. It is a stored format.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::commit::Key;
use crate::{Digest, TenantId, Timestamp, UserId};

/// Which tenants' writes are paused. Every commit that marks a write as sent has this value in its
/// read set, so no write is sent once a pause is stored.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct KillSwitch {
    /// Writes are paused for every tenant that is not in `except`.
    pub all: bool,
    /// The tenants for which the opposite of `all` holds.
    pub except: BTreeSet<TenantId>,
    /// Present if a rollback has paused all writes, and no operator has resumed any since.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rollback: Option<Rollback>,
    /// An operator has accepted the loss of changes that were stored up to this instant.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub acknowledged_until: Option<Timestamp>,
    /// Who paused every tenant. It is absent after a rollback, and for a pause of release 0.1.0.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub origin: Option<PauseOrigin>,
    /// Who paused each tenant that was paused singly.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub tenant_origins: BTreeMap<TenantId, PauseOrigin>,
}

/// Who paused writes, and when.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct PauseOrigin {
    pub by: PausedBy,
    pub at: Timestamp,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum PausedBy {
    /// The holder of an `operator` token.
    User(UserId),
    /// Someone with access to Purser's files, who ran `purser pause`.
    Command,
    /// `purser restore`, which makes a home with writes paused.
    Restore,
}

/// Writes words that can follow "paused by".
impl fmt::Display for PausedBy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::User(user) => user.as_str(),
            Self::Command => "the command purser pause",
            Self::Restore => "a restore from a backup",
        })
    }
}

/// Evidence that the journal has gone back to an earlier state.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Rollback {
    /// When a change that the journal has lost was known to be stored.
    pub stored_at: Timestamp,
    pub found_at: Timestamp,
}

impl fmt::Display for Rollback {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "The journal has been rolled back, as by a restore or a failover to a lagging standby: it \
             lacks changes that it had at {:.0}. A write that it has forgotten could be made again, so \
             check the latest and the unfinished runs against the vendors.",
            self.stored_at
        )
    }
}

impl KillSwitch {
    pub const KEY: Key = Digest([0; 32]);

    pub fn is_paused(&self, tenant: &TenantId) -> bool {
        self.all != self.except.contains(tenant)
    }

    pub fn is_any_paused(&self) -> bool {
        self.all || !self.except.is_empty()
    }

    /// Pauses all writes because a change that was stored at `stored_at` is lost. Returns `None`, and
    /// changes nothing, if the loss has been reported already.
    pub fn pause_for_loss(&mut self, stored_at: Timestamp, now: Timestamp) -> Option<Rollback> {
        let is_acknowledged = self.acknowledged_until.is_some_and(|until| stored_at <= until);
        if self.rollback.is_some() || is_acknowledged {
            return None;
        }
        self.set(None, true);
        self.rollback = Some(Rollback { stored_at, found_at: now.max(stored_at) });
        self.rollback
    }

    /// Returns who paused a tenant's writes, if they are paused and that is known.
    pub fn origin_for(&self, tenant: &TenantId) -> Option<&PauseOrigin> {
        self.tenant_origins.get(tenant).or(self.origin.as_ref()).filter(|_| self.is_paused(tenant))
    }

    /// Pauses one tenant's writes, or every tenant's, and records who did. A pause that changes nothing
    /// keeps the earlier record.
    pub fn pause(&mut self, tenant: Option<&TenantId>, origin: PauseOrigin) {
        let is_paused =
            tenant.map_or(self.all && self.except.is_empty(), |tenant| self.is_paused(tenant));
        if is_paused {
            return;
        }
        self.set(tenant, true);
        match tenant {
            None => self.origin = Some(origin),
            Some(tenant) => _ = self.tenant_origins.insert(tenant.clone(), origin),
        }
    }

    /// Pauses or resumes one tenant's writes, or every tenant's if none is given. Resuming also
    /// acknowledges a rollback.
    pub fn set(&mut self, tenant: Option<&TenantId>, paused: bool) {
        if let Some(rollback) = self.rollback.take_if(|_| !paused) {
            self.acknowledged_until = Some(rollback.found_at);
        }
        match tenant {
            None => (self.origin, self.tenant_origins) = (None, BTreeMap::new()),
            Some(tenant) => _ = self.tenant_origins.remove(tenant),
        }
        match tenant {
            None => (self.all, self.except) = (paused, BTreeSet::new()),
            Some(tenant) if paused == self.all => _ = self.except.remove(tenant),
            Some(tenant) => _ = self.except.insert(tenant.clone()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pause_is_attributed_to_whoever_began_it_until_it_is_lifted() {
        let [one, other] = ["one", "other"].map(|name| name.parse::<TenantId>().unwrap());
        let origin = |at| PauseOrigin { by: PausedBy::Command, at: Timestamp::from_millis(at) };
        let began = |switch: &KillSwitch| {
            [&one, &other].map(|tenant| switch.origin_for(tenant).map(|origin| origin.at.millis()))
        };
        let mut switch = KillSwitch::default();
        switch.pause(Some(&one), origin(1));
        switch.pause(Some(&one), origin(2));
        assert_eq!(began(&switch), [Some(1), None]);
        switch.pause(None, origin(3));
        switch.set(Some(&one), false);
        assert_eq!(began(&switch), [None, Some(3)]);
        switch.pause(Some(&one), origin(4));
        assert_eq!(began(&switch), [Some(4), Some(3)]);
        switch.set(None, false);
        assert_eq!(switch, KillSwitch::default());
    }
}
