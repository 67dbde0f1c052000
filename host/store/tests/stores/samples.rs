//! Sample ids and commits, which the tests adapt.

use purser_core::run::{Commit, KeyWrite, Lease, Status, Summary};
use purser_core::{Digest, RunId, Timestamp, WorkerId};

pub(crate) const KEY: Digest = Digest([7; 32]);

pub(crate) fn run(n: u8) -> RunId {
    RunId::new(Timestamp::from_millis(0), [n; 9])
}

pub(crate) fn worker(n: u8) -> WorkerId {
    WorkerId::new([n; 10])
}

pub(crate) fn commit(n: u8, expected_version: u32, lease: Lease) -> Commit {
    Commit {
        summary: Summary {
            run_id: run(n),
            status: Status::Running,
            tenant: "t".parse().unwrap(),
            user: "u".parse().unwrap(),
            capability: "a.b".into(),
            started_at: Timestamp::from_millis(0),
            finished_at: None,
            writes: Vec::new(),
            escalated: false,
        },
        expected_version,
        lease,
        record: Some(format!("record {expected_version}")),
        expected_keys: Vec::new(),
        keys: Vec::new(),
        expected_totals: Vec::new(),
        shares: Vec::new(),
        outbox: Vec::new(),
        stats: Vec::new(),
        listings: Vec::new(),
        wake_at: Some(Timestamp::from_millis(0)),
        waits_on: None,
        flush: true,
    }
}

/// Returns a commit that writes [`KEY`], on condition that the key has no value.
pub(crate) fn claiming_key(n: u8) -> Commit {
    let keys = vec![KeyWrite { key: KEY, value: format!("held by {n}"), prunable_from: None }];
    Commit { expected_keys: vec![(KEY, None)], keys, wake_at: None, ..commit(n, 0, Lease::Leave) }
}
