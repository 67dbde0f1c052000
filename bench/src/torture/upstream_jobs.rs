//! The writes that `torture --upstream-ms` sends to a slow upstream, with no idempotency key. At
//! each kill, some are in flight and more are waiting.

use std::collections::BTreeMap;

use anyhow::Result;
use serde_json::{Value, json};

use super::job::{Jobs, TEXT_PREFIX};
use crate::upstream::{CAPABILITY, Upstream};

pub(super) struct UpstreamJobs {
    pub(super) upstream: Upstream,
    pub(super) token: String,
}

impl Jobs for UpstreamJobs {
    fn call(&self, number: usize) -> (&'static str, Value) {
        (CAPABILITY, json!({"text": format!("{TEXT_PREFIX}{number}")}))
    }

    fn token(&self, _: usize) -> &str {
        &self.token
    }

    fn is_keyed(&self, _: usize) -> bool {
        false
    }

    fn clients(&self) -> usize {
        48
    }

    fn effects(&self) -> Result<BTreeMap<usize, usize>> {
        let arrivals = self.upstream.arrivals().into_iter();
        arrivals.map(|(text, times)| Ok((text[TEXT_PREFIX.len()..].parse()?, times))).collect()
    }
}
