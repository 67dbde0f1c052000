//! Carries out a task with a model, as an ordinary client of Purser's three tools.
//!
//! A run is a list of events. `decide` is a pure function from its [`Record`] to the next thing to do, and
//! the [`Runner`] stores each event before it acts on it, so any process can resume a run.

mod decide;
mod error;
mod event;
mod evidence;
mod failure;
pub mod ledger;
pub mod model;
mod money;
mod ports;
pub mod prices;
mod prompts;
mod record;
mod remote;
mod replies;
mod report;
mod routing;
mod runner;
mod scripts;

pub use error::{Error, PurserError, SetupError};
pub use event::{Event, Limits, Role, RunConfig, StopReason};
pub use failure::FailureMode;
pub use money::{BadAmount, Usd};
pub use ports::{Caller, Checkpoints, Minted, Purser, Watcher};
pub use record::Record;
pub use remote::Remote;
pub use report::Report;
pub use runner::Runner;
