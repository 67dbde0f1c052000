//! The kill switch, which pauses writes. An operator sets it, and so does Purser on finding that the journal
//! (the event log) has been rolled back. It is a stored format.

use std::collections::BTreeSet;
use std::fmt;

use serde::{Deserialize, Serialize};

use super::commit::Key;
use crate::{Digest, TenantId, Timestamp};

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
}

/// Evidence that the journal has gone back to an earlier state.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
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

    /// Pauses or resumes one tenant's writes, or every tenant's if none is given. Resuming also
    /// acknowledges a rollback.
    pub fn set(&mut self, tenant: Option<&TenantId>, paused: bool) {
        if let Some(rollback) = self.rollback.take_if(|_| !paused) {
            self.acknowledged_until = Some(rollback.found_at);
        }
        match tenant {
            None => (self.all, self.except) = (paused, BTreeSet::new()),
            Some(tenant) if paused == self.all => _ = self.except.remove(tenant),
            Some(tenant) => _ = self.except.insert(tenant.clone()),
        }
    }
}
