//! Lists runs. Each statement chooses a page's ids from one index, which holds the columns that its filters
//! combine. Where that index has a range for each capability, SQLite leaves a range once it is past the page.

use purser_core::run::{ListedWrite, Status, Summary};
use purser_core::{RunId, TenantId};
use purser_ports::RunFilter;
use rusqlite::{Connection, params, params_from_iter};

use super::error::Result;
use super::statements::Statements;
use crate::listing::runs::{
    IS_NOT_SCRIPT_CALL, matching_capabilities, script_calls_condition, searches_writes,
    select_capabilities,
};
use crate::listing::sql::{Builder, Dialect, Statement, Value};
use crate::rows::{self, Columns, SUMMARY};

/// Returns the index on `runs` that is likely to hold the fewest runs that do not match.
fn index_for(RunFilter { escalated, query, .. }: &RunFilter) -> &'static str {
    match query.status {
        _ if query.unfinished => "runs_unfinished",
        Some(status) if status != Status::Done => "runs_by_status",
        _ if *escalated => "runs_escalated",
        _ if query.user.is_some() => "runs_by_user",
        _ if query.capability.is_some() => "runs_by_capability",
        _ => "runs_by_tenant",
    }
}

/// Whether the statements need the names of the capabilities. The index by user has a range for each.
fn needs_capabilities(filter: &RunFilter) -> bool {
    filter.query.capability.is_some() || index_for(filter) == "runs_by_user"
}

/// Returns the conditions that are the same for `runs` and `run_writes`. `id` is the column with the run's id.
fn common_conditions(filter: &RunFilter, capabilities: Option<&[String]>, id: &str) -> Builder {
    let query = &filter.query;
    let mut sql = Builder::new(Dialect::Sqlite);
    sql.compare("tenant =", filter.tenant.as_str());
    sql.compare(&format!("{id} <"), query.before.as_ref().map_or("~", RunId::as_str));
    sql.compare(&format!("{id} >"), query.after.as_ref().map_or("", RunId::as_str));
    if let Some(user) = &query.user {
        sql.compare("user =", user.as_str());
    }
    if let Some(names) = capabilities {
        sql.one_of("capability", Value::Texts(names.to_vec()));
    }
    match query.status {
        // The first comparison is the one that the partial indexes name.
        Some(status) if status != Status::Done => {
            sql.compare("status <> 'done' AND status =", status.as_str())
        }
        Some(_) if searches_writes(query) => sql.require("status = 'done'"),
        Some(_) => sql.require(
            "(status = 'done' OR EXISTS (SELECT 1 FROM run_writes WHERE run_id = id AND status = 'done'))",
        ),
        None => {}
    }
    sql
}

/// Returns one or two statements. The page is the first of the runs that they return together.
fn statements(filter: &RunFilter, capabilities: Option<&[String]>) -> Vec<Statement> {
    let query = &filter.query;
    let order = if query.oldest_first { "ASC" } else { "DESC" };
    let summaries = |mut sql: Builder, ids: String, id: &str| {
        let limit = sql.limit(query.limit);
        let ids = format!("{ids} WHERE {} ORDER BY {id} {order} {limit}", sql.conditions());
        sql.finish(format!("SELECT {SUMMARY} FROM runs WHERE id IN ({ids})"))
    };
    let mut of_runs = common_conditions(filter, capabilities, "id");
    of_runs.require(script_calls_condition(query));
    if filter.escalated {
        of_runs.require("escalated");
    }
    if query.unfinished {
        of_runs.require("finished_at IS NULL");
    }
    let ids = format!("SELECT id FROM runs INDEXED BY {}", index_for(filter));
    let mut statements = vec![summaries(of_runs, ids, "id")];
    if searches_writes(query) {
        let mut of_writes = common_conditions(filter, capabilities, "run_id");
        for (applies, index, condition) in [
            (filter.escalated, "runs_escalated", "escalated"),
            (query.unfinished, "runs_unfinished", "finished_at IS NULL"),
        ] {
            if applies {
                of_writes.require(format!(
                    "(SELECT true FROM runs INDEXED BY {index}
                      WHERE tenant = run_writes.tenant AND id = run_id AND {condition})"
                ));
            }
        }
        let index = if query.capability.is_some() { "by_capability" } else { "by_status" };
        let ids = format!("SELECT DISTINCT run_id FROM run_writes INDEXED BY run_writes_{index}");
        statements.push(summaries(of_writes, ids, "run_id"));
    }
    statements
}

pub(super) fn list(connection: &Connection, filter: &RunFilter) -> Result<Vec<Summary>> {
    // The statements share a snapshot, so a run and its writes are read at the same moment.
    let snapshot = connection.unchecked_transaction()?;
    let query = &filter.query;
    let mut capabilities = None;
    if needs_capabilities(filter) {
        let Statement { sql, params } = select_capabilities(Dialect::Sqlite, &filter.tenant);
        let names = snapshot.rows(&sql, params_from_iter(params), |row| row.capability(0))?;
        capabilities = Some(matching_capabilities(query, names));
    }
    let mut runs = Vec::new();
    for Statement { sql, params } in statements(filter, capabilities.as_deref()) {
        runs.extend(snapshot.rows(&sql, params_from_iter(params), |row| rows::summary(row))?);
    }
    runs.sort_by(|left, right| left.run_id.cmp(&right.run_id));
    runs.dedup_by(|left, right| left.run_id == right.run_id);
    if !query.oldest_first {
        runs.reverse();
    }
    runs.truncate(query.limit);
    read_writes(&snapshot, &mut runs)?;
    Ok(runs)
}

fn read_writes(connection: &Connection, runs: &mut [Summary]) -> Result<()> {
    let select = "SELECT step, capability, status FROM run_writes WHERE run_id = ?1 ORDER BY step";
    for run in runs {
        run.writes = connection.rows(select, [run.run_id.as_str()], |row| {
            Ok(ListedWrite {
                step: row.number(0)?,
                capability: row.value(1)?,
                status: row.parsed(2)?,
            })
        })?;
    }
    Ok(())
}

/// Stores one of a run's writes, unless its step is already stored.
pub(super) fn add_write(connection: &Connection, run: &Summary, write: &ListedWrite) -> Result<()> {
    let ListedWrite { step, capability, status } = write;
    connection.run(
        "INSERT INTO run_writes VALUES (?1, ?2, ?3, ?4, ?5, ?6) ON CONFLICT DO NOTHING",
        params![
            run.run_id.as_str(),
            step,
            run.tenant.as_str(),
            capability,
            status.as_str(),
            run.user.as_str()
        ],
    )?;
    Ok(())
}

pub(super) fn unfinished(
    connection: &Connection,
    tenant: Option<&TenantId>,
) -> Result<Vec<(TenantId, Status, u64)>> {
    let select = format!(
        "SELECT tenant, status, count(*) FROM runs INDEXED BY runs_unfinished
         WHERE finished_at IS NULL AND (?1 IS NULL OR tenant = ?1) AND {IS_NOT_SCRIPT_CALL}
         GROUP BY tenant, status"
    );
    connection.rows(&select, [tenant.map(TenantId::as_str)], |row| rows::status_count(row))
}

pub(super) fn all(
    connection: &Connection,
    after: Option<&RunId>,
    limit: usize,
) -> Result<Vec<Summary>> {
    let snapshot = connection.unchecked_transaction()?;
    let select = format!("SELECT {SUMMARY} FROM runs WHERE id > ?1 ORDER BY id LIMIT ?2");
    let arguments = params![after.map_or("", RunId::as_str), limit];
    let mut runs = snapshot.rows(&select, arguments, |row| rows::summary(row))?;
    read_writes(&snapshot, &mut runs)?;
    Ok(runs)
}

#[cfg(test)]
mod tests {
    use purser_ports::RunQuery;

    use super::*;
    use crate::seal::SealKey;

    #[test]
    fn no_filter_makes_sqlite_scan_a_table() {
        let folder = tempfile::tempdir().unwrap();
        let mut connection = Connection::open_in_memory().unwrap();
        let seal_key = SealKey::open(&folder.path().join("key"), true, "").unwrap();
        crate::sqlite::schema::migrate(&mut connection, &seal_key).unwrap();
        for (status, shape) in Status::all()
            .map(Some)
            .chain([None])
            .flat_map(|status| (0..16).map(move |shape| (status, shape)))
        {
            let query = RunQuery {
                status,
                user: (shape & 1 > 0).then(|| "u".parse().unwrap()),
                capability: (shape & 2 > 0).then(|| "a.b".into()),
                unfinished: shape & 8 > 0,
                ..RunQuery::default()
            };
            let filter =
                RunFilter { tenant: "t".parse().unwrap(), escalated: shape & 4 > 0, query };
            let names = ["a.b".to_owned()];
            let capabilities = needs_capabilities(&filter).then_some(&names[..]);
            for Statement { sql, params } in statements(&filter, capabilities) {
                let explain = format!("EXPLAIN QUERY PLAN {sql}");
                let plan = connection
                    .rows(&explain, params_from_iter(params), |row| row.value::<String>(3))
                    .unwrap();
                // One search walks an index from the page's start. The others look up one run.
                let walks = plan.iter().filter(|line| line.ends_with("id<?)")).count();
                let scans = plan.iter().any(|line| line.starts_with("SCAN run"));
                assert!(walks == 1 && !scans, "{filter:?}: {plan:?}");
            }
        }
    }
}
