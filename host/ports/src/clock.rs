//! The wall clock.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use purser_core::{RunId, Timestamp};

fn since_epoch() -> Duration {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default()
}

pub fn now() -> Timestamp {
    Timestamp::from_millis(0) + since_epoch()
}

pub fn new_run_id() -> RunId {
    let (since_epoch, mut nonce) = (since_epoch(), rand::random::<[u8; 9]>());
    // The fraction of the millisecond leads, so that runs in quick succession keep their order.
    nonce[0] = (since_epoch.subsec_micros() % 1_000 / 4) as u8;
    RunId::new(Timestamp::from_millis(0) + since_epoch, nonce)
}
