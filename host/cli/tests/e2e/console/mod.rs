//! The console, in a real browser and on the wire.

mod binding;
mod browser;
mod current_facts;
mod deciding;
mod guards;
mod listings;
mod pages;
mod provider;
pub(crate) mod visitor;
