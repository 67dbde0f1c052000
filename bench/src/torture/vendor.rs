//! A mock upstream over HTTP, and the torture writes that are sent to it. It has the part of
//! Stripe's API that a refund needs, and one operation with no idempotency key.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use axum::extract::{Path, Query, State};
use axum::http::HeaderMap;
use axum::routing::{get, post};
use axum::{Form, Json, Router};
use parking_lot::Mutex;
use rand::RngExt;
use serde_json::{Value, json};

use super::job::{Jobs, TEXT_PREFIX};
use super::submission::is_in_script;

/// Jobs cycle through four kinds: a refund, a message, a refund limited by a running total, and a
/// message limited by a call budget.
const KINDS: usize = 4;
/// How many consecutive jobs of one kind compete for one running total or one budget.
const GROUP_SIZE: usize = 10;
pub(super) const MAX_CALLS: usize = 6;
const MAX_CENTS: usize = 450;

type Fields = BTreeMap<String, String>;

#[derive(Default)]
pub(super) struct Records {
    /// The refunds made, by charge and then by idempotency key.
    refunds: BTreeMap<String, BTreeMap<String, Value>>,
    effects: BTreeMap<usize, usize>,
}

type Shared = Arc<Mutex<Records>>;

impl Records {
    fn count_effect(&mut self, text: &str) {
        let number = text.strip_prefix(TEXT_PREFIX).and_then(|digits| digits.parse().ok());
        *self.effects.entry(number.unwrap_or(usize::MAX)).or_default() += 1;
    }
}

/// Pauses before and after an effect, so that faults can hit on either side of it.
async fn with_delays(effect: impl FnOnce() -> Value) -> Json<Value> {
    let [before, after] = [(); 2].map(|()| Duration::from_millis(rand::rng().random_range(0..30)));
    tokio::time::sleep(before).await;
    let reply = effect();
    tokio::time::sleep(after).await;
    Json(reply)
}

async fn charge(Path(id): Path<String>) -> Json<Value> {
    Json(json!({"id": id, "amount": 1_000_000, "amount_captured": 1_000_000, "amount_refunded": 0,
                "currency": "usd", "status": "succeeded", "captured": true, "created": 0}))
}

async fn refunds(State(records): State<Shared>, Query(query): Query<Fields>) -> Json<Value> {
    let made = records.lock().refunds.get(&query["charge"]).cloned().unwrap_or_default();
    Json(json!({"data": Vec::from_iter(made.into_values()), "has_more": false}))
}

async fn refund(
    State(records): State<Shared>,
    headers: HeaderMap,
    Form(form): Form<Fields>,
) -> Json<Value> {
    let key = format!("{:?}", headers.get("idempotency-key"));
    let metadata = form.iter().filter_map(|(name, value)| {
        Some((name.strip_prefix("metadata[")?.strip_suffix(']')?, &value[..]))
    });
    let new = json!({"id": "re_1", "charge": form["charge"], "amount": form["amount"].parse::<i64>().ok(), "currency": "usd",
                     "status": "succeeded", "created": 0, "metadata": metadata.collect::<Value>()});
    with_delays(|| {
        let mut records = records.lock();
        if records
            .refunds
            .entry(form["charge"].clone())
            .or_default()
            .insert(key, new.clone())
            .is_none()
        {
            records.count_effect(
                form.values()
                    .find(|value| value.starts_with(TEXT_PREFIX))
                    .map_or("", String::as_str),
            );
        }
        new
    })
    .await
}

async fn message(State(records): State<Shared>, Query(query): Query<Fields>) -> Json<Value> {
    with_delays(|| {
        records.lock().count_effect(&query["text"]);
        json!({})
    })
    .await
}

pub(super) struct Vendor {
    pub(super) address: SocketAddr,
    records: Shared,
    pub(super) token: String,
    pub(super) budgeted_tokens: Vec<String>,
}

impl Vendor {
    pub(super) async fn start() -> Result<Self> {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
        let records = Shared::default();
        let routes = Router::new()
            .route("/v1/charges/{id}", get(charge))
            .route("/v1/refunds", get(refunds).post(refund))
            .route("/messages", post(message))
            .with_state(Arc::clone(&records));
        let address = listener.local_addr()?;
        tokio::spawn(axum::serve(listener, routes).into_future());
        Ok(Self { address, records, token: String::new(), budgeted_tokens: Vec::new() })
    }

    pub(super) fn policy() -> String {
        format!(
            r#"permit (principal, action, resource);
            forbid (principal, action in Action::"financial", resource) unless {{ context.totals.target <= {MAX_CENTS} }};"#
        )
    }

    fn budgeted_token_index(&self, number: usize) -> usize {
        number / KINDS / GROUP_SIZE % self.budgeted_tokens.len()
    }
}

/// Returns a refund job's charge and amount in cents. Four refunds of a shared charge fit under the
/// running total.
fn refund_of(number: usize) -> (String, usize) {
    let charge = if number % KINDS == 2 {
        format!("ch_shared{}", number / KINDS / GROUP_SIZE)
    } else {
        format!("ch_{number}")
    };
    (charge, 100 + number / KINDS % GROUP_SIZE)
}

impl Jobs for Vendor {
    fn call(&self, number: usize) -> (&'static str, Value) {
        let (charge, cents) = refund_of(number);
        let text = format!("{TEXT_PREFIX}{number}");
        if self.is_keyed(number) {
            (
                "billing.refund_payment",
                json!({"payment_id": charge, "amount_cents": cents, "reason": text}),
            )
        } else {
            ("messages.send", json!({"text": text}))
        }
    }

    fn read(&self) -> Option<(&'static str, Value)> {
        Some(("billing.payment.get", json!({"payment_id": "ch_0"})))
    }

    fn token(&self, number: usize) -> &str {
        if number % KINDS == 3 {
            &self.budgeted_tokens[self.budgeted_token_index(number)]
        } else {
            &self.token
        }
    }

    fn is_keyed(&self, number: usize) -> bool {
        number.is_multiple_of(2)
    }

    fn may_be_denied(&self, number: usize) -> bool {
        number % KINDS >= 2
    }

    fn effects(&self) -> Result<BTreeMap<usize, usize>> {
        Ok(self.records.lock().effects.clone())
    }

    fn overruns(&self, charged: &[usize], effects: &BTreeMap<usize, usize>) -> usize {
        let mut calls = BTreeMap::<_, usize>::new();
        let mut cents = BTreeMap::<_, usize>::new();
        // A script makes all of its calls with a token that has no budget.
        for number in
            charged.iter().filter(|number| *number % KINDS == 3 && !is_in_script(**number))
        {
            *calls.entry(self.budgeted_token_index(*number)).or_default() += 1;
        }
        for (number, times) in effects.iter().filter(|(number, _)| self.is_keyed(**number)) {
            let (charge, amount) = refund_of(*number);
            *cents.entry(charge).or_default() += amount * times;
        }
        calls.values().filter(|count| **count > MAX_CALLS).count()
            + cents.values().filter(|total| **total > MAX_CENTS).count()
    }
}
