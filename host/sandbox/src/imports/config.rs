//! The `config` import: the settings in the tenant's grant, or else the manifest's defaults.

use std::sync::Arc;

use super::Guest;
use crate::bindings::purser::connector::config::Host;
use crate::{Description, Grant};

pub(crate) struct Settings(pub(crate) Arc<Grant>, pub(crate) Arc<Description>);

impl Host for Guest {
    fn get(&mut self, key: String) -> Option<String> {
        let Settings(grant, description) = self.settings.as_ref()?;
        grant
            .settings
            .get(&key)
            .map(String::as_str)
            .or(description.access.default_of(&key))
            .map(str::to_owned)
    }
}
