//! The state that the console's handlers share.

use std::sync::Arc;

use purser_engine::Engine;

use crate::accounts::Accounts;
use crate::inventory::Inventory;
use crate::recheck_cache::RecheckCache;

pub(crate) struct Console {
    pub(crate) engine: Arc<Engine>,
    pub(crate) inventory: Arc<dyn Inventory>,
    pub(crate) accounts: Arc<dyn Accounts>,
    pub(crate) rechecks: RecheckCache,
}
