//! Lists and counts runs.

use std::time::Duration;

use purser_core::run::{ListedWrite, StatsBucket, Status, Summary};
use purser_core::{RunId, TenantId, Timestamp};
use purser_ports::{RunFilter, StoreError};
use tokio_postgres::Row;

use super::pool::{Pool, Query, array, bigint, get, query};
use crate::listing::runs::{
    IS_NOT_SCRIPT_CALL, matching_capabilities, script_calls_condition, searches_writes,
    select_capabilities,
};
use crate::listing::sql::Dialect;
use crate::rows::{self, Columns, SUMMARY, damaged};

/// Adds each run's writes to a `SELECT`, as three parallel arrays that are null if it has none.
const WITH_WRITES: &str = "writes.* FROM runs, LATERAL (
    SELECT array_agg(step ORDER BY step) AS steps, array_agg(capability ORDER BY step) AS capabilities,
           array_agg(status ORDER BY step) AS statuses
    FROM run_writes WHERE run_id = id
) AS writes";

fn summary(row: &Row) -> Result<Summary, StoreError> {
    let steps = get::<Option<Vec<i64>>>(row, 8)?.unwrap_or_default();
    let capabilities = get::<Option<Vec<Vec<u8>>>>(row, 9)?.unwrap_or_default();
    let statuses = get::<Option<Vec<String>>>(row, 10)?.unwrap_or_default();
    let mut writes = Vec::new();
    for ((step, capability), status) in steps.into_iter().zip(capabilities).zip(statuses) {
        writes.push(ListedWrite {
            step: usize::try_from(step).map_err(damaged)?,
            capability: String::from_utf8(capability).map_err(damaged)?,
            status: status.parse::<Status>().map_err(damaged)?,
        });
    }
    Ok(Summary { writes, ..rows::summary(row)? })
}

/// Returns the statement that inserts these writes, and skips any that are already stored.
pub(super) fn add_writes(writes: &[(&Summary, &ListedWrite)]) -> Query {
    query!(
        "INSERT INTO run_writes SELECT * FROM unnest($1::text[], $2::bigint[], $3::text[], $4::bytea[], $5::text[], $6::text[])
         ON CONFLICT DO NOTHING",
        array(writes, |(run, _)| run.run_id.to_string()),
        array(writes, |(_, write)| bigint(write.step)),
        array(writes, |(run, _)| run.tenant.to_string()),
        array(writes, |(_, write)| write.capability.clone().into_bytes()),
        array(writes, |(_, write)| write.status.as_str()),
        array(writes, |(run, _)| run.user.to_string()),
    )
}

/// Returns the statement for a filter. Each shape of filter gets its own, with the status as a
/// literal, so that its plan can use a partial index. `runs` and `run_writes` refer to each other
/// only by scalar subqueries, which the planner cannot turn into a join that reads a whole table.
fn statement(filter: &RunFilter) -> String {
    let criteria = &filter.query;
    let only = |applies: bool, condition, otherwise| if applies { condition } else { otherwise };
    let run_matches = [
        "tenant = $1",
        script_calls_condition(criteria),
        only(filter.escalated, "escalated", "true"),
        only(criteria.unfinished, "finished_at IS NULL", "true"),
        only(criteria.user.is_some(), r#""user" = $4"#, "$4::text IS NULL"),
    ]
    .join(" AND ");
    let status = criteria.status.map_or("true".into(), |status| format!("status = '{status}'"));
    let order = if criteria.oldest_first { "ASC" } else { "DESC" };
    let page = if searches_writes(criteria) {
        // Each capability gives its own first runs, since an index has them in order.
        let (names, capability) = match criteria.capability {
            Some(_) => ("unnest($5::bytea[])", "capability = name"),
            None => ("(SELECT $5::bytea[])", "true"),
        };
        format!(
            "SELECT DISTINCT id FROM {names} AS wanted (name), LATERAL (
                 (SELECT id FROM runs WHERE {run_matches} AND id < $2 AND id > $6 AND {status} AND {capability}
                  ORDER BY id {order} LIMIT $3)
                 UNION ALL
                 (SELECT DISTINCT run_id FROM run_writes
                  WHERE tenant = $1 AND run_id < $2 AND run_id > $6 AND {status} AND {capability}
                    AND (SELECT {run_matches} FROM runs WHERE id = run_id) ORDER BY run_id {order} LIMIT $3)
             ) AS found ORDER BY id {order} LIMIT $3"
        )
    } else {
        format!(
            "SELECT id FROM runs WHERE {run_matches} AND id < $2 AND id > $6 AND $5::bytea[] IS NULL
               AND ({status} OR (SELECT bool_or({status}) FROM run_writes WHERE run_id = id))
             ORDER BY id {order} LIMIT $3"
        )
    };
    format!(
        "SELECT {SUMMARY}, {WITH_WRITES} WHERE id = ANY(ARRAY({page})) ORDER BY id {order} LIMIT $3"
    )
}

pub(super) async fn list(pool: &Pool, filter: RunFilter) -> Result<Vec<Summary>, StoreError> {
    let statement = statement(&filter);
    let RunFilter { tenant, query: criteria, .. } = filter;
    let mut capabilities = None;
    if criteria.capability.is_some() {
        let select = Query::from(select_capabilities(Dialect::Postgres, &tenant));
        let names = pool.read(select, |row| row.capability(0)).await?;
        capabilities = Some(array(matching_capabilities(&criteria, names), String::into_bytes));
    }
    let select = query!(
        statement,
        tenant.to_string(),
        criteria.before.map_or("~".into(), |id| id.to_string()),
        bigint(criteria.limit),
        criteria.user.map(|user| user.to_string()),
        capabilities,
        criteria.after.map(|id| id.to_string()).unwrap_or_default(),
    );
    pool.read(select, summary).await
}

pub(super) async fn all(
    pool: &Pool,
    after: Option<RunId>,
    limit: usize,
) -> Result<Vec<Summary>, StoreError> {
    let after = after.map(|id| id.to_string()).unwrap_or_default();
    let select = query!(
        format!("SELECT {SUMMARY}, {WITH_WRITES} WHERE id > $1 ORDER BY id LIMIT $2"),
        after,
        bigint(limit)
    );
    pool.read(select, summary).await
}

pub(super) async fn unfinished(
    pool: &Pool,
    tenant: Option<TenantId>,
) -> Result<Vec<(TenantId, Status, u64)>, StoreError> {
    let select = query!(
        format!(
            "SELECT tenant, status, count(*) FROM runs
             WHERE finished_at IS NULL AND ($1::text IS NULL OR tenant = $1) AND {IS_NOT_SCRIPT_CALL}
             GROUP BY 1, 2 ORDER BY 1, 2"
        ),
        tenant.map(|tenant| tenant.to_string())
    );
    pool.read(select, rows::status_count).await
}

pub(super) async fn stats(
    pool: &Pool,
    tenant: TenantId,
    since: Timestamp,
    period: Duration,
) -> Result<Vec<(StatsBucket, u64)>, StoreError> {
    let select = query!(
        "SELECT period - period % $3, status, within_ms, sum(steps)::bigint FROM tallies
         WHERE tenant = $1 AND period >= $2 GROUP BY 1, 2, 3 ORDER BY 1, 2, 3",
        tenant.to_string(),
        since.millis(),
        bigint(period.as_millis())
    );
    pool.read(select, rows::stats_bucket).await
}
