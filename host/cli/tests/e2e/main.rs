//! Tests of the built binary, with real components. Effects are counted in the connectors' data.

#![allow(clippy::unwrap_used)]

mod approvals;
mod audit;
mod authority;
mod backup;
mod bad_input;
mod company;
mod configuration;
mod crate_graph;
mod demo_home;
mod faults;
mod kill_switch;
mod official_client;
mod recovery;
mod replay;
mod retention;
mod sandbox;
mod transport;
mod twins;
