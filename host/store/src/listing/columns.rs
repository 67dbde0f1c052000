//! Turns a row of the inbox or of effects into the columns of its table, and checks stored effects against
//! their runs' records.
//!
//! The column `body` holds the row as JSON. The others exist for filters.

use purser_core::filter::Magnitude;
use purser_core::run::{EffectOutcome, EffectRow, PendingRun, RequestRow, Summary};
use purser_core::{Digest, RunId};
use purser_ports::RequestSort;
use serde::Serialize;
use serde_json::json;

use super::Result;
use super::sql::Value;
use crate::rows::Columns;

/// A target's id is compared by this many characters, because an index entry has a limit on its size.
const MAX_TARGET_CHARS: usize = 200;
/// Which of the columns of `effects` are integers.
const EFFECT_INTEGERS: [usize; 6] = [1, 3, 4, 6, 7, 8];
/// How many columns `requests` and `effects` each have.
pub(crate) const COLUMNS: usize = 13;

pub(crate) type Values = [Value; COLUMNS];

/// Returns text as it is stored for filters: in lower case, and with spaces for control characters, since
/// PostgreSQL cannot store a NUL and a line break separates the items of a list.
pub(super) fn folded(text: &str) -> String {
    text.to_lowercase().replace(char::is_control, " ")
}

pub(super) fn target_key(id: &str) -> String {
    folded(id.trim()).chars().take(MAX_TARGET_CHARS).collect()
}

/// Returns a list in which each item is between two line breaks. An empty list gives an empty text.
pub(super) fn list<T: AsRef<str>>(items: impl IntoIterator<Item = T>) -> String {
    let items = Vec::from_iter(items.into_iter().map(|item| folded(item.as_ref())));
    if items.is_empty() { String::new() } else { format!("\n{}\n", items.join("\n")) }
}

fn body(row: &impl Serialize) -> String {
    serde_json::to_string(row).expect("a listing's row has only string keys")
}

/// Returns the number that an effect shares with all that have its currency, capability and rules, and this
/// outcome.
pub(super) fn bucket(row: &EffectRow, outcome: EffectOutcome) -> i64 {
    let currency = row.amount.as_ref().map(|money| (money.currency.to_uppercase(), money.exponent));
    let Digest(bytes) = Digest::of_json(json!([outcome, currency, row.capability, row.rules]));
    i64::from_be_bytes(std::array::from_fn(|index| bytes[index])) & i64::MAX
}

pub(crate) fn of_effect(run: &Summary, row: &EffectRow) -> Values {
    let amount = row.amount.as_ref();
    [
        run.run_id.as_str().into(),
        (row.step as i64).into(),
        run.tenant.as_str().into(),
        bucket(row, row.outcome).into(),
        row.at.millis().into(),
        row.user.as_str().into(),
        i64::from(run.escalated).into(),
        amount.map_or(0, |money| money.minor_units.saturating_abs()).into(),
        amount.map_or(-1, |money| Magnitude::of(money).millionths()).into(),
        row.target.as_ref().map(|target| target_key(&target.id)).unwrap_or_default().into(),
        list(row.approvals.iter().map(|approval| approval.user.as_str())).into(),
        list(row.notes()).into(),
        body(row).into(),
    ]
}

/// Selects the bodies of one run's effects.
pub(crate) const SELECT_EFFECT_BODIES: &str = "SELECT body FROM effects WHERE run_id = $1";

/// The columns that change when Purser stops waiting for the outcome of a write.
pub(crate) struct UncertainEffect {
    pub(crate) step: i64,
    pub(crate) bucket: i64,
    pub(crate) body: String,
}

/// Turns the running effects of an abandoned run into uncertain ones. It leaves out the other effects.
pub(crate) fn running_as_uncertain(bodies: &[String]) -> Vec<UncertainEffect> {
    let rows = bodies.iter().filter_map(|stored| serde_json::from_str::<EffectRow>(stored).ok());
    rows.filter(|row| row.outcome == EffectOutcome::Running)
        .map(|row| EffectRow { outcome: EffectOutcome::Uncertain, ..row })
        .map(|row| UncertainEffect {
            step: row.step as i64,
            bucket: bucket(&row, row.outcome),
            body: body(&row),
        })
        .collect()
}

pub(crate) fn of_request(run: &Summary, row: &RequestRow) -> Values {
    let mut words = vec![row.run_id.to_string(), row.user.to_string(), row.reason.clone()];
    words.extend(row.approval_id.iter().map(ToString::to_string));
    words.extend(row.capabilities.iter().cloned());
    words.extend(row.targets.iter().map(|target| format!("{} {}", target.entity, target.id)));
    words.extend(row.arguments.iter().map(|argument| argument.value.clone()));
    for amount in row.amounts.iter().map(ToString::to_string) {
        words.extend([amount.replace(',', ""), amount]);
    }
    [
        run.run_id.as_str().into(),
        run.tenant.as_str().into(),
        row.user.as_str().into(),
        row.kind.as_str().into(),
        RequestSort::Oldest.cursor(row).key.into(),
        RequestSort::Expiry.cursor(row).key.into(),
        RequestSort::Amount.cursor(row).key.into(),
        list(row.risks.iter().map(|risk| risk.as_str())).into(),
        list(row.amounts.iter().map(|money| &money.currency)).into(),
        list(&row.capabilities).into(),
        list(row.targets.iter().map(|target| target_key(&target.id))).into(),
        list(words).into(),
        body(row).into(),
    ]
}

/// A condition on a row of `journal`, which holds if the record may have assessed a write.
pub(crate) const MAY_WRITE: &str = r#"replace(record, '"risk":"read"', '') LIKE '%"risk":"%'"#;

/// Selects the ids of the runs that have effects, or should have.
pub(crate) fn select_writing_runs() -> String {
    format!("SELECT run_id FROM journal WHERE {MAY_WRITE} UNION SELECT run_id FROM effects")
}

/// Reads all the columns of a row of `effects`.
pub(crate) fn read_effect(row: &impl Columns) -> Result<Vec<Value>> {
    let read = |column: usize| match EFFECT_INTEGERS.contains(&column) {
        true => row.value(column).map(Value::Integer),
        false => row.value(column).map(Value::Text),
    };
    (0..COLUMNS).map(read).collect()
}

/// Returns true if a run's stored effects, in the order of their steps, are those that its records imply. A
/// run whose records cannot be parsed implies nothing, and passes.
pub(crate) fn effects_match(id: &str, records: &[String], stored: &[Vec<Value>]) -> bool {
    let Some(id) = id.parse::<RunId>().ok().filter(|_| !records.is_empty()) else {
        return stored.is_empty();
    };
    let Ok(pending_run) = PendingRun::load(id, records) else { return true };
    let summary = pending_run.run().summary();
    let rows = pending_run.run().effect_rows();
    Vec::from_iter(rows.iter().map(|row| of_effect(&summary, row).to_vec())) == stored
}
