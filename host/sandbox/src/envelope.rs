//! Converts between a connector's WIT records and Purser's types. Whatever comes from the connector (the
//! guest) is limited in size here, before it can reach the journal (the event log) or an agent.
//!
//! `prepare` previews a write, `invoke` makes a call, and `reconcile` searches the external service's records
//! for an earlier write and returns a `Finding`.

use purser_core::boundary::{
    Delay, Detail, Facts, Finding, InProgress, Money, Outcome, Output, Refusal, Target,
};
use purser_core::manifest::Declaration;
use purser_core::mapping::ResultFilter;
use purser_core::{Problem, Timestamp, result};
use purser_ports::{Attempt, Call};
use serde_json::Value;

use crate::bindings::purser::connector::types as wit;

/// The code of a retry that a guest asks for because the upstream refused its credential.
pub const CREDENTIAL_EXPIRED: &str = "credential_expired";
const MAX_MESSAGE: usize = 2_000;
/// The byte limit for a write's facts (what `prepare` says it would do), and for an upstream's reference.
const MAX_FACTS: usize = 64 << 10;

/// A call, in the form that `prepare`, `invoke` and `reconcile` take, and the filter for its result.
pub struct Request {
    pub(crate) call: wit::Call,
    pub(crate) filter: ResultFilter,
}

impl Request {
    pub fn new(
        call: &Call<'_>,
        declared: &Declaration,
        filter: ResultFilter,
        deadline: Timestamp,
    ) -> Self {
        let call = wit::Call {
            capability: declared.name.clone(),
            binding: declared.binding.clone(),
            args: call.args.as_value().to_string(),
            run_id: call.run.to_string(),
            user: call.principal.user.to_string(),
            deadline: deadline.millis().unsigned_abs(),
        };
        Self { call, filter }
    }
}

pub(crate) fn problem(failure: wit::Failure) -> Problem {
    let is_code_char = |c: char| c.is_ascii_alphanumeric() || c == '_';
    let is_code = (1..=64).contains(&failure.code.len()) && failure.code.chars().all(is_code_char);
    let code = if is_code { failure.code } else { "connector_error".into() };
    let mut message = failure.message;
    if message.len() > MAX_MESSAGE {
        message.truncate(message.floor_char_boundary(MAX_MESSAGE - '…'.len_utf8()));
        message.push('…');
    }
    Problem::new(code, message)
}

fn malformed(what: impl std::fmt::Display) -> Problem {
    Problem::new("connector_error", format!("The connector gave {what}."))
}

fn delay(delay: wit::Delay) -> Delay {
    Delay { after_ms: delay.after_ms, cause: problem(delay.cause) }
}

fn expired(failure: wit::Failure) -> Delay {
    Delay { after_ms: None, cause: Problem { code: CREDENTIAL_EXPIRED.into(), ..problem(failure) } }
}

fn progress(progress: wit::InProgress) -> Result<InProgress, Problem> {
    let wit::InProgress { reference, after_ms } = progress;
    let fits = reference.len() <= MAX_FACTS;
    fits.then_some(InProgress { reference, after_ms })
        .ok_or_else(|| malformed("an oversized reference"))
}

/// The write has happened whatever its result looks like, so an unreadable one is only left out.
fn output_of_write(text: &str, limit: usize) -> Output {
    result::read(text, limit, &[]).unwrap_or(Output { truncated: true, ..Value::Null.into() })
}

pub(crate) fn outcome(
    outcome: wit::Outcome,
    is_write: bool,
    limit: usize,
    select: &[String],
) -> Outcome {
    match outcome {
        wit::Outcome::Done(text) if is_write => Outcome::Done(output_of_write(&text, limit)),
        wit::Outcome::Done(text) => result::read(&text, limit, select).map_or_else(
            |error| {
                Outcome::Rejected(malformed(format!("a result that is not usable JSON ({error})")))
            },
            Outcome::Done,
        ),
        wit::Outcome::Rejected(failure) => Outcome::Rejected(problem(failure)),
        wit::Outcome::Retry(wait) => Outcome::Retry(delay(wait)),
        wit::Outcome::CredentialExpired(failure) => Outcome::Retry(expired(failure)),
        wit::Outcome::Pending(_) if !is_write => {
            Outcome::Rejected(malformed("`pending` for a read"))
        }
        wit::Outcome::Pending(pending) => {
            progress(pending).map_or_else(Outcome::Unknown, Outcome::Pending)
        }
        wit::Outcome::Unknown(failure) => Outcome::Unknown(problem(failure)),
    }
}

pub(crate) fn finding(finding: wit::Finding, limit: usize) -> Finding {
    match finding {
        wit::Finding::Found(text) => Finding::Found(output_of_write(&text, limit)),
        wit::Finding::Rejected(failure) => Finding::Rejected(problem(failure)),
        wit::Finding::Pending(pending) => {
            progress(pending).map_or_else(Finding::Unknown, Finding::Pending)
        }
        wit::Finding::Absent => Finding::Absent,
        wit::Finding::Retry(wait) => Finding::Retry(delay(wait)),
        wit::Finding::CredentialExpired(failure) => Finding::Retry(expired(failure)),
        wit::Finding::Unknown(failure) => Finding::Unknown(problem(failure)),
    }
}

pub(crate) fn prepared(prepared: Result<wit::Facts, wit::Refusal>) -> Result<Facts, Refusal> {
    facts(prepared.map_err(refusal)?).map_err(Refusal::Rejected)
}

pub(crate) fn refusal(refusal: wit::Refusal) -> Refusal {
    match refusal {
        wit::Refusal::Rejected(failure) => Refusal::Rejected(problem(failure)),
        wit::Refusal::Retry(wait) => Refusal::Retry(delay(wait)),
        wit::Refusal::CredentialExpired(failure) => Refusal::Retry(expired(failure)),
    }
}

/// Oversized facts are refused, not truncated, because an approver must see what will be sent.
fn facts(given: wit::Facts) -> Result<Facts, Problem> {
    let effect = given.effect.as_deref().map(serde_json::from_str).transpose();
    let facts = Facts {
        target: given.target.map(|wit::Target { entity, id }| Target { entity, id }),
        effect: effect
            .map_err(|_| malformed("an effect that is not a JSON object"))?
            .unwrap_or_default(),
        amount: given.amount.map(money).transpose()?,
        preview: given
            .preview
            .into_iter()
            .map(|wit::Detail { label, value }| Detail { label, value })
            .collect(),
        state: given.state,
        objection: given.objection.map(problem),
    };
    let whole = serde_json::json!(facts);
    if whole.to_string().len() > MAX_FACTS || result::is_too_deep(&whole) {
        return Err(malformed(format!(
            "facts of more than {} KiB, or nested too deep",
            MAX_FACTS >> 10
        )));
    }
    Ok(facts)
}

fn money(given: wit::Money) -> Result<Money, Problem> {
    let wit::Money { minor_units, currency, exponent } = given;
    let is_code = currency.len() == 3 && currency.chars().all(|c| c.is_ascii_alphabetic());
    // A negative amount would pass under any threshold.
    if !is_code || minor_units < 0 || exponent > 18 {
        return Err(malformed("an amount that is negative, or has no ISO 4217 currency"));
    }
    Ok(Money { minor_units, currency: currency.to_ascii_uppercase(), exponent })
}

pub(crate) fn attempt(attempt: Attempt) -> wit::Attempt {
    let facts = attempt.facts.clone();
    wit::Attempt {
        operation_id: attempt.operation_id.to_string(),
        number: attempt.number,
        first_sent_at: attempt.first_sent_at.millis().unsigned_abs(),
        reference: attempt.reference.map(str::to_owned),
        facts: wit::Facts {
            target: facts.target.map(|Target { entity, id }| wit::Target { entity, id }),
            effect: (!facts.effect.is_empty()).then(|| Value::Object(facts.effect).to_string()),
            amount: facts.amount.map(|Money { minor_units, currency, exponent }| wit::Money {
                minor_units,
                currency,
                exponent,
            }),
            preview: facts
                .preview
                .into_iter()
                .map(|Detail { label, value }| wit::Detail { label, value })
                .collect(),
            state: facts.state,
            objection: None,
        },
    }
}
