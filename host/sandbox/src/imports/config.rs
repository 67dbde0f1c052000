//! The `config` import: the settings in the tenant's grant.

use super::Guest;
use crate::bindings::purser::connector::config::Host;

impl Host for Guest {
    fn get(&mut self, key: String) -> Option<String> {
        self.settings.get(&key).cloned()
    }
}
