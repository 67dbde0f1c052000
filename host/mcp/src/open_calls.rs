//! Remembers the tool calls that have not been answered, so that `notifications/cancelled`, which names only a
//! JSON-RPC request id, can stop a call's run (the execution of its plan).
//!
//! rmcp signals a cancellation and a lost connection in the same way, and only the first may stop a run. So the
//! transports look for the notification themselves.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use purser_core::TokenId;
use purser_engine::{Agent, Cancellation};
use rmcp::model::RequestId;
use serde_json::Value;

/// Many clients close a call's connection first, and send their notification afterwards.
const KEPT_AFTER_DISCONNECT: Duration = Duration::from_secs(5);
/// A longer message is not examined.
const MAX_NOTIFICATION_BYTES: usize = 16 << 10;

/// Names a call. Over stdio there is only one client, so the request id is enough.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct CallKey {
    pub(crate) token: Option<TokenId>,
    pub(crate) session: Option<http::HeaderValue>,
    pub(crate) request: RequestId,
}

#[derive(Clone, Default)]
pub(crate) struct OpenCalls(Arc<Mutex<Table>>);

#[derive(Default)]
struct Table {
    /// Clients that share a token and have no session may use the same request id.
    calls: HashMap<CallKey, Vec<(u64, Cancellation)>>,
    last_number: u64,
}

/// Keeps a call in [`OpenCalls`] until it is dropped.
pub(crate) struct OpenCall {
    pub(crate) cancellation: Cancellation,
    open_calls: OpenCalls,
    key: CallKey,
    number: u64,
}

impl OpenCalls {
    pub(crate) fn open(&self, key: CallKey) -> Arc<OpenCall> {
        let cancellation = Cancellation::default();
        let mut table = self.0.lock();
        table.last_number += 1;
        let number = table.last_number;
        table.calls.entry(key.clone()).or_default().push((number, cancellation.clone()));
        Arc::new(OpenCall { cancellation, open_calls: self.clone(), key, number })
    }

    /// Returns `None` if the key names no call, or names several, of which one might be another client's.
    pub(crate) fn find(&self, key: &CallKey) -> Option<Cancellation> {
        match self.0.lock().calls.get(key)?.as_slice() {
            [(_, cancellation)] => Some(cancellation.clone()),
            _ => None,
        }
    }
}

impl OpenCall {
    /// Keeps the call for a little longer, because its client has not had the reply.
    pub(crate) fn linger(self: Arc<Self>) {
        tokio::spawn(async move {
            tokio::time::sleep(KEPT_AFTER_DISCONNECT).await;
            drop(self);
        });
    }
}

impl Drop for OpenCall {
    fn drop(&mut self) {
        let mut table = self.open_calls.0.lock();
        let Some(calls) = table.calls.get_mut(&self.key) else { return };
        calls.retain(|(number, _)| *number != self.number);
        if calls.is_empty() {
            table.calls.remove(&self.key);
        }
    }
}

/// Returns the id of the request that a message cancels, if it is `notifications/cancelled`.
pub(crate) fn cancelled_request(message: &[u8]) -> Option<RequestId> {
    let text = str::from_utf8(message).ok().filter(|text| text.len() <= MAX_NOTIFICATION_BYTES)?;
    // Every request passes through here, so few are parsed.
    if !text.contains("requestId") {
        return None;
    }
    let mut message: Value = serde_json::from_str(text).ok()?;
    if message["method"] != "notifications/cancelled" {
        return None;
    }
    serde_json::from_value(message.pointer_mut("/params/requestId")?.take()).ok()
}

/// Stops a call's run. A notification has no reply, so a failure is only logged.
pub(crate) async fn cancel(agent: &Agent, cancellation: &Cancellation) {
    if let Err(error) = agent.cancel_call(cancellation).await {
        tracing::warn!("a client cancelled a call, and its run could not be stopped: {error}");
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_request_id_that_two_calls_share_names_neither() {
        let open_calls = OpenCalls::default();
        let key = CallKey { token: None, session: None, request: RequestId::Number(1) };
        let first = open_calls.open(key.clone());
        let second = open_calls.open(key.clone());
        assert!(open_calls.find(&key).is_none());
        drop(first);
        assert!(open_calls.find(&key).is_some());
        drop(second);
        assert!(open_calls.0.lock().calls.is_empty());
    }
}
