//! The drivers that play the agent in a trial. Each returns the agent's final answer.

mod batches;
mod careless;
pub(super) mod model;
pub(super) mod scripted;
