//! Tests of spans, metrics and logs.

pub(crate) mod collector;
mod metrics;
mod spans;
