//! Tests of the web console, in a real browser and over plain HTTP.

mod access;
mod approvals;
pub(crate) mod browser;
mod consent;
mod current_facts;
mod listings;
mod pages;
pub(crate) mod session;
mod session_binding;
mod single_sign_on;
mod team;
