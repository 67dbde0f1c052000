//! Tests of the built binary, with real components. Effects are counted in the connectors' data.

#![allow(clippy::unwrap_used)]

mod approvals;
mod audit;
mod authority;
mod backup;
mod bad_input;
mod budgets;
mod company;
mod configuration;
mod crate_graph;
mod demo_home;
mod faults;
mod history;
mod in_band;
mod kill_switch;
mod official_client;
mod oidc;
mod policy;
mod recovery;
mod relay;
mod replay;
mod retention;
mod sandbox;
mod taint;
mod tokens;
mod transport;
mod twins;
mod webhook;
mod wire;
