//! The pages that require a session, one module for each.

pub(crate) mod accounts;
mod changes;
pub(crate) mod connectors;
mod destinations;
pub(crate) mod inbox;
pub(crate) mod overview;
pub(crate) mod request;
pub(crate) mod run;
pub(crate) mod runs;
mod timeline;
