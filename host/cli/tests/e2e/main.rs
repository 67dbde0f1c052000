//! Tests of the built binary, with real components. Effects are counted in the connectors' data.

#![allow(clippy::unwrap_used)]

mod approvals;
mod authority;
mod bad_input;
mod company;
mod configuration;
mod crate_graph;
mod demo_home;
mod official_client;
mod sandbox;
mod transport;
