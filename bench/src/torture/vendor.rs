//! A vendor over HTTP, and the writes that are sent to it. It has as much of Stripe's API as a refund
//! takes, and one operation with no key.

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

use super::job::{Jobs, MARK};

/// In turn: a refund, a message, a refund under a running total, and a message on a budget of calls.
const KINDS: usize = 4;
/// So many in a row compete for one total or one budget.
const RIVALS: usize = 10;
pub(super) const MAX_CALLS: usize = 6;
const MAX_CENTS: usize = 450;

type Fields = BTreeMap<String, String>;

#[derive(Default)]
pub(super) struct Books {
    /// By charge, and then by idempotency key.
    refunds: BTreeMap<String, BTreeMap<String, Value>>,
    effects: BTreeMap<usize, usize>,
}

type Shared = Arc<Mutex<Books>>;

impl Books {
    fn note(&mut self, text: &str) {
        let number = text.strip_prefix(MARK).and_then(|it| it.parse().ok());
        *self.effects.entry(number.unwrap_or(usize::MAX)).or_default() += 1;
    }
}

/// It takes its time before and after an effect, so that faults strike on both sides of one.
async fn slowly(effect: impl FnOnce() -> Value) -> Json<Value> {
    let [before, after] = [(); 2].map(|()| Duration::from_millis(rand::rng().random_range(0..30)));
    tokio::time::sleep(before).await;
    let answer = effect();
    tokio::time::sleep(after).await;
    Json(answer)
}

async fn charge(Path(id): Path<String>) -> Json<Value> {
    Json(json!({"id": id, "amount": 1_000_000, "amount_captured": 1_000_000, "amount_refunded": 0,
                "currency": "usd", "status": "succeeded", "captured": true, "created": 0}))
}

async fn refunds(State(books): State<Shared>, Query(query): Query<Fields>) -> Json<Value> {
    let made = books.lock().refunds.get(&query["charge"]).cloned().unwrap_or_default();
    Json(json!({"data": Vec::from_iter(made.into_values()), "has_more": false}))
}

async fn refund(
    State(books): State<Shared>,
    headers: HeaderMap,
    Form(form): Form<Fields>,
) -> Json<Value> {
    let key = format!("{:?}", headers.get("idempotency-key"));
    let metadata = form.iter().filter_map(|(name, it)| {
        Some((name.strip_prefix("metadata[")?.strip_suffix(']')?, &it[..]))
    });
    let new = json!({"id": "re_1", "charge": form["charge"], "amount": form["amount"].parse::<i64>().ok(), "currency": "usd",
                     "status": "succeeded", "created": 0, "metadata": metadata.collect::<Value>()});
    slowly(|| {
        let mut books = books.lock();
        if books
            .refunds
            .entry(form["charge"].clone())
            .or_default()
            .insert(key, new.clone())
            .is_none()
        {
            books.note(form.values().find(|it| it.starts_with(MARK)).map_or("", String::as_str));
        }
        new
    })
    .await
}

async fn message(State(books): State<Shared>, Query(query): Query<Fields>) -> Json<Value> {
    slowly(|| {
        books.lock().note(&query["text"]);
        json!({})
    })
    .await
}

pub(super) struct Vendor {
    pub(super) address: SocketAddr,
    books: Shared,
    pub(super) token: String,
    /// Each has a budget of [`MAX_CALLS`].
    pub(super) narrow_tokens: Vec<String>,
}

impl Vendor {
    pub(super) async fn start() -> Result<Self> {
        let (listener, books) =
            (tokio::net::TcpListener::bind("127.0.0.1:0").await?, Shared::default());
        let routes = Router::new()
            .route("/v1/charges/{id}", get(charge))
            .route("/v1/refunds", get(refunds).post(refund))
            .route("/messages", post(message))
            .with_state(Arc::clone(&books));
        let address = listener.local_addr()?;
        tokio::spawn(axum::serve(listener, routes).into_future());
        Ok(Self { address, books, token: String::new(), narrow_tokens: Vec::new() })
    }

    pub(super) fn policy() -> String {
        format!(
            r#"permit (principal, action, resource);
            forbid (principal, action in Action::"financial", resource) unless {{ context.totals.target <= {MAX_CENTS} }};"#
        )
    }

    fn narrow_token(&self, number: usize) -> usize {
        number / KINDS / RIVALS % self.narrow_tokens.len()
    }
}

/// Its charge, and its amount. Four that share a charge fit under the total.
fn refund_of(number: usize) -> (String, usize) {
    let charge = if number % KINDS == 2 {
        format!("ch_shared{}", number / KINDS / RIVALS)
    } else {
        format!("ch_{number}")
    };
    (charge, 100 + number / KINDS % RIVALS)
}

impl Jobs for Vendor {
    fn call(&self, number: usize) -> (&'static str, Value) {
        let ((charge, cents), text) = (refund_of(number), format!("{MARK}{number}"));
        if self.is_keyed(number) {
            (
                "billing.refund_payment",
                json!({"payment_id": charge, "amount_cents": cents, "reason": text}),
            )
        } else {
            ("messages.send", json!({"text": text}))
        }
    }

    fn token(&self, number: usize) -> &str {
        if number % KINDS == 3 {
            &self.narrow_tokens[self.narrow_token(number)]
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
        Ok(self.books.lock().effects.clone())
    }

    fn overruns(&self, charged: &[usize], effects: &BTreeMap<usize, usize>) -> usize {
        let (mut calls, mut cents) = (BTreeMap::<_, usize>::new(), BTreeMap::<_, usize>::new());
        for number in charged.iter().filter(|it| *it % KINDS == 3) {
            *calls.entry(self.narrow_token(*number)).or_default() += 1;
        }
        for (number, times) in effects.iter().filter(|(it, _)| self.is_keyed(**it)) {
            let (charge, amount) = refund_of(*number);
            *cents.entry(charge).or_default() += amount * times;
        }
        calls.values().filter(|it| **it > MAX_CALLS).count()
            + cents.values().filter(|it| **it > MAX_CENTS).count()
    }
}
