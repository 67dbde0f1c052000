//! The demo company's issue tracker and production tooling. `issues` is the example of a keyed
//! write that creates a record.

mod incidents;
mod issues;
mod projects;
mod runbooks;
mod services;

/// The demo company's date is fixed, so that results are reproducible.
const TODAY: &str = "2026-10-01";

purser_sdk::connector!(
    projects::list,
    projects::risk,
    issues::list,
    issues::create,
    incidents::list,
    services::deploys,
    services::errors,
    services::metrics,
    runbooks::search;
    migrations = [include_str!("schema.sql")]
);
