//! The pages that require a session, one module for each.

pub(crate) mod accounts;
mod batch;
mod changes;
pub(crate) mod clients;
pub(crate) mod connectors;
pub(crate) mod consent;
mod destinations;
pub(crate) mod effects;
pub(crate) mod inbox;
mod inbox_filters;
pub(crate) mod overview;
pub(crate) mod place;
mod progress;
pub(crate) mod request;
pub(crate) mod run;
pub(crate) mod runs;
mod script;
pub(crate) mod several;
pub(crate) mod standing;
mod standing_offer;
mod timeline;
