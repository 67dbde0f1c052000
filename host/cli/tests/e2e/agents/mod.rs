//! Tests of `purser agent`, with a scripted model behind a mock of each model API. Tools, policy and the
//! journal are real.

mod cost;
mod failures;
mod formats;
mod incident;
mod memory;
mod model;
mod providers;
mod resuming;
mod scripts;
