//! Write a Purser connector in Rust, and build it with `--target wasm32-wasip2`.
//!
//! A capability is a function. Its schemas come from its types, and its summary from its comment.
//!
//! ```
//! use purser_sdk::{Result, capability, connector};
//!
//! #[derive(serde::Deserialize, schemars::JsonSchema)]
//! struct Greet { name: String }
//!
//! /// Greets someone by name.
//! #[capability(risk = "read")]
//! fn greet(args: Greet) -> Result<String> {
//!     Ok(format!("Hello, {}", args.name))
//! }
//!
//! connector!(greet);
//! # fn main() {}
//! ```

#![warn(missing_docs)]

mod error;
mod export;
mod manifest;
mod page;
pub mod sql;
mod write;

pub use bindings::purser::connector::log::{Level, write as log};
pub use error::{Error, Result};
pub use page::{Page, Paging};
pub use purser_sdk_macros::capability;
pub use write::{Facts, Found, Operation};

/// Gives one of the tenant's settings for this connector, if the operator set it.
pub fn setting(key: &str) -> Option<String> {
    bindings::purser::connector::config::get(key)
}

/// Generated from `wit/`.
#[doc(hidden)]
#[allow(missing_docs, unsafe_code, unreachable_pub, clippy::all)]
pub mod bindings {
    wit_bindgen::generate!({
        path: "../../wit",
        world: "connector",
        pub_export_macro: true,
        default_bindings_module: "purser_sdk::bindings",
    });
}

/// What the macros expand to. Not for direct use.
#[doc(hidden)]
pub mod __private {
    pub use crate::export::{Capability, Connector, Exports, Source, from_json, to_json};
    pub use crate::manifest::{Declaration, Example, schemas};
}

/// Exports the listed [`capability`] functions as a connector.
///
/// With `migrations`, the connector asks for a private database. Each script runs once, in order,
/// so add to the end of the list and never edit one that has shipped.
///
/// ```text
/// connector!(notes::search, notes::save; migrations = [include_str!("schema.sql")]);
/// ```
#[macro_export]
macro_rules! connector {
    ($($($part:ident)::+),+ $(,)? $(; migrations = [$($migration:expr),* $(,)?] $(,)?)?) => {
        #[doc(hidden)]
        pub struct ThisConnector;

        impl $crate::__private::Source for ThisConnector {
            const CONNECTOR: $crate::__private::Connector = $crate::__private::Connector {
                version: env!("CARGO_PKG_VERSION"),
                summary: env!("CARGO_PKG_DESCRIPTION"),
                migrations: &[$($($migration),*)?],
                capabilities: &[$($($part)::+::CAPABILITY),+],
            };
        }

        #[cfg(target_arch = "wasm32")]
        #[allow(unsafe_code)]
        const _: () = {
            type Exports = $crate::__private::Exports<ThisConnector>;
            $crate::bindings::export!(Exports with_types_in $crate::bindings);
        };
    };
}
