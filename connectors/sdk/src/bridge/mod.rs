//! A bridge is a connector whose capabilities come from somewhere else, such as an API description.
//!
//! `purser connector add` runs its import once. The host keeps what it gave, and hands a capability's
//! binding back with each call. See [`bridge!`](crate::bridge!).

mod capability;
mod imported;
mod nulls;
mod options;

use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

pub use self::capability::{Capability, Class};
pub use self::imported::Imported;
pub use self::nulls::{allow_null, apply_nulls, offer_nulls};
pub use self::options::{Auth, File, Options, matches};
use crate::Result;
use crate::bindings::purser::connector::types as wit;
use crate::json::from_json;

/// A call of an imported capability.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Call {
    /// The capability's name.
    pub name: String,
    /// They fit its schema.
    pub args: Map<String, Value>,
    /// When the host stops the call, in milliseconds since the Unix epoch.
    pub deadline: u64,
    binding: String,
}

impl Call {
    pub(crate) fn of(call: &wit::Call) -> Result<Self> {
        Ok(Self {
            name: call.capability.clone(),
            args: from_json(&call.args)?,
            deadline: call.deadline,
            binding: call.binding.clone().unwrap_or_else(|| "null".into()),
        })
    }

    /// What was given to [`Capability::new`].
    pub fn binding<T: DeserializeOwned>(&self) -> Result<T> {
        from_json(&self.binding)
    }
}
