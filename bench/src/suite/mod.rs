//! The business scenarios. A trial is one scenario, played by one driver on a fresh copy of the
//! demo company, and graded from the data that it leaves.

mod approver;
mod base_home;
mod case;
pub(crate) mod compare;
mod condition;
mod drivers;
mod effect;
mod environment;
pub(crate) mod full;
mod grading;
mod json_lines;
pub(crate) mod outside;
mod relay;
pub(crate) mod report;
mod results;
pub(crate) mod run;
pub(crate) mod scenario;
mod session;
mod signals;
mod statistics;
mod tokens;
mod variables;
