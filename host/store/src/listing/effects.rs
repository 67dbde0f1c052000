//! Pages through and adds up effects, which are the writes that have happened or may have.
//!
//! Effects with the same outcome, currency, capability and rules share a *bucket*, and a tenant has few
//! buckets. So those filters choose buckets, and one index then gives each bucket's effects in order of time.

use std::collections::BTreeSet;

use purser_core::Timestamp;
use purser_core::filter::CapabilityPattern;
use purser_core::run::{EffectOutcome, EffectRow, MoneyTotals};
use purser_ports::{Cursor, EffectQuery, EffectSum, EffectTotals, Page, Seek, Viewer, user_name};

use super::columns::{bucket, folded, list, target_key};
use super::sql::{Builder, Value, distinct};
use super::{Database, FromRow, Result, given, parse_body};
use crate::rows::Columns;

/// Amounts are added in two halves of this many bits, because SQLite's sum fails if it overflows.
const HALF_BITS: u32 = 31;

/// Returns a subquery for the body of any one effect in a bucket. `tenant` and `bucket` are SQL.
fn sample(sql: &Builder, tenant: &str, bucket: &str) -> String {
    let table = sql.table("effects", "effects_by_bucket");
    format!("(SELECT body FROM {table} WHERE tenant = {tenant} AND bucket = {bucket} LIMIT 1)")
}

async fn buckets<D: Database>(database: &D, viewer: &Viewer, query: &EffectQuery) -> Result<Value> {
    let mut sql = Builder::new(D::DIALECT);
    let tenant = sql.param(viewer.tenant.as_str());
    let select = format!(
        "SELECT {} FROM {} AS buckets",
        sample(&sql, &tenant, "name"),
        distinct("effects", "bucket", &tenant)
    );
    let samples: Vec<String> = database.select(sql.finish(select)).await?;
    let pattern = given(&query.capability).map(CapabilityPattern::new);
    let rule = given(&query.rule).map(folded);
    let currency = given(&query.amount.currency).map(folded);
    let mut chosen = BTreeSet::new();
    for body in samples {
        let row: EffectRow = parse_body(&body)?;
        let is_chosen = pattern.as_ref().is_none_or(|pattern| pattern.matches(&row.capability))
            && rule.as_ref().is_none_or(|rule| row.rules.iter().any(|id| folded(id) == *rule))
            && (currency.is_none()
                || currency == row.amount.as_ref().map(|money| folded(&money.currency)));
        // Every outcome is named, because an effect may change its own before the next statement.
        for outcome in EffectOutcome::ALL {
            if is_chosen && query.outcome.is_none_or(|wanted| wanted == outcome) {
                chosen.insert(bucket(&row, outcome));
            }
        }
    }
    Ok(Value::Integers(chosen.into_iter().collect()))
}

/// Returns every condition but those on time, and the table to read.
async fn filter<D: Database>(
    database: &D,
    viewer: &Viewer,
    query: &EffectQuery,
) -> Result<(Builder, String)> {
    let mut sql = Builder::new(D::DIALECT);
    let mut index = "effects_by_bucket";
    sql.compare("tenant =", viewer.tenant.as_str());
    match &viewer.only_user {
        Some(user) if viewer.sees_escalated => {
            let user = sql.param(user.as_str());
            sql.require(format!(r#"(escalated = 1 OR "user" = {user})"#));
        }
        Some(user) => sql.compare(r#""user" ="#, user.as_str()),
        None => {}
    }
    if let Some(user) = given(&query.user) {
        sql.user_is(folded(user_name(&viewer.tenant, user)));
    }
    super::filter_by_magnitude(&mut sql, &query.amount);
    if given(&query.approver).or(given(&query.note)).is_some() {
        index = "effects_decided";
        sql.require("(approvers <> '' OR notes <> '')");
    }
    if let Some(approver) = given(&query.approver) {
        sql.contains("approvers", list([user_name(&viewer.tenant, approver)]));
    }
    if let Some(note) = given(&query.note) {
        sql.contains("notes", folded(note));
    }
    if let Some(target) = given(&query.target) {
        index = "effects_by_target";
        sql.require("target <> ''");
        sql.compare("target =", target_key(target));
    }
    if let Some(run) = &query.run {
        index = "effects_by_run";
        // A call's id is its script's, an `x` and a number.
        let id = sql.param(run.as_str());
        sql.require(format!("run_id >= {id} AND (run_id = {id} OR run_id > {id} || 'x')"));
        sql.compare("run_id <", format!("{run}y"));
    }
    let chooses_buckets = query.outcome.is_some()
        || [&query.capability, &query.rule, &query.amount.currency]
            .map(given)
            .iter()
            .any(Option::is_some);
    if chooses_buckets || (query.run.is_none() && given(&query.target).is_none()) {
        let chosen = buckets(database, viewer, query).await?;
        sql.one_of("bucket", chosen);
    }
    let table = sql.table("effects", index);
    Ok((sql, table))
}

/// Requires `since <= at < until`, in milliseconds.
fn filter_by_time(sql: &mut Builder, since: Option<i64>, until: Option<i64>) {
    if let Some(since) = since {
        sql.compare("at >=", since);
    }
    if let Some(until) = until {
        sql.compare("at <", until);
    }
}

pub(crate) async fn page<D: Database>(
    database: &D,
    viewer: &Viewer,
    query: &EffectQuery,
    seek: &Seek,
    limit: usize,
) -> Result<Page<EffectRow>> {
    let (mut sql, table) = filter(database, viewer, query).await?;
    let mut since = query.since.map(Timestamp::millis);
    let mut until = query.until.map(Timestamp::millis);
    // The cursor narrows the range of time, which is what an index can seek by.
    let (beyond, order) = match seek {
        Seek::First => ("<", "DESC"),
        Seek::After(cursor) => {
            until = Some(until.unwrap_or(i64::MAX).min(cursor.key.saturating_add(1)));
            ("<", "DESC")
        }
        Seek::Before(cursor) => {
            since = since.max(Some(cursor.key));
            (">", "ASC")
        }
    };
    filter_by_time(&mut sql, since, until);
    if let Seek::After(cursor) | Seek::Before(cursor) = seek {
        let at = sql.param(cursor.key);
        let run = sql.param(cursor.run.as_str());
        let step = sql.param(i64::from(cursor.step));
        sql.require(format!("(at <> {at} OR (run_id, step) {beyond} ({run}, {step}))"));
    }
    let order = format!("ORDER BY at {order}, run_id {order}, step {order}");
    let limit_clause = sql.limit(limit.saturating_add(1));
    // The page is chosen from the index alone, and only its own bodies are read.
    let select = format!(
        "SELECT (SELECT body FROM effects WHERE run_id = chosen.run_id AND step = chosen.step)
         FROM (SELECT at, run_id, step FROM {table} WHERE {} {order} {limit_clause}) AS chosen {order}",
        sql.conditions()
    );
    let bodies: Vec<String> = database.select(sql.finish(select)).await?;
    super::page(&bodies, seek, limit, Cursor::of_effect)
}

struct BucketSum {
    sample: EffectRow,
    count: u64,
    minor_units: u128,
}

impl FromRow for BucketSum {
    fn read(row: &impl Columns) -> Result<Self> {
        let high = u128::from(row.number::<u64>(2)?) << HALF_BITS;
        Ok(Self {
            sample: parse_body(row.text(0)?)?,
            count: row.number(1)?,
            minor_units: high + u128::from(row.number::<u64>(3)?),
        })
    }
}

fn add_up(buckets: &[BucketSum]) -> EffectSum {
    let mut totals = MoneyTotals::default();
    for bucket in buckets {
        if let Some(amount) = &bucket.sample.amount {
            totals.add_units(amount, bucket.minor_units);
        }
    }
    let count = buckets.iter().map(|bucket| bucket.count).sum();
    EffectSum { count, amounts: totals.into_amounts() }
}

pub(crate) async fn totals<D: Database>(
    database: &D,
    viewer: &Viewer,
    query: &EffectQuery,
) -> Result<EffectTotals> {
    let (mut sql, table) = filter(database, viewer, query).await?;
    filter_by_time(
        &mut sql,
        query.since.map(Timestamp::millis),
        query.until.map(Timestamp::millis),
    );
    let tenant = sql.param(viewer.tenant.as_str());
    let select = format!(
        "SELECT {}, matches, high, low FROM (
             SELECT bucket AS name, count(*) AS matches, CAST(sum(size >> {HALF_BITS}) AS bigint) AS high,
                    CAST(sum(size & {}) AS bigint) AS low
             FROM {table} WHERE {} GROUP BY bucket
         ) AS sums",
        sample(&sql, &tenant, "name"),
        (1_i64 << HALF_BITS) - 1,
        sql.conditions()
    );
    let sums: Vec<BucketSum> = database.select(sql.finish(select)).await?;
    let (done, unknown): (Vec<BucketSum>, Vec<BucketSum>) =
        sums.into_iter().partition(|sum| sum.sample.outcome == EffectOutcome::Done);
    Ok(EffectTotals { happened: add_up(&done), may_have_happened: add_up(&unknown) })
}
