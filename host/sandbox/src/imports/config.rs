//! The `config` import, through which a guest (a connector's WebAssembly instance) reads its settings.

use crate::bindings::purser::connector::config::Host;

type Lookup = Box<dyn Fn(&str) -> Option<String> + Send + Sync>;

/// The settings that a guest can read. The default has none.
#[derive(Default)]
pub struct Settings(Option<Lookup>);

impl Settings {
    pub fn new(lookup: impl Fn(&str) -> Option<String> + Send + Sync + 'static) -> Self {
        Self(Some(Box::new(lookup)))
    }
}

impl Host for Settings {
    fn get(&mut self, key: String) -> Option<String> {
        self.0.as_ref()?(&key)
    }
}
