//! Lists runs. Each statement reads an index in order, and stops at the end of the page.

use purser_core::run::{ListedWrite, Status, Summary};
use purser_core::{RunId, TenantId};
use purser_ports::RunFilter;
use rusqlite::{Connection, named_params, params};

use super::error::Result;
use super::statements::Statements;
use crate::listing::{IS_NOT_SCRIPT_CALL, Index, script_calls_condition};
use crate::rows::{self, Columns, SUMMARY};

/// A condition on a row of `runs`.
const RUN_MATCHES: &str =
    "tenant = :tenant AND escalated >= :escalated AND (:user IS NULL OR user = :user)";
/// A condition on a row of either `runs` or `run_writes`.
const STEP_MATCHES: &str =
    "(:status IS NULL OR status = :status) AND (:capability IS NULL OR capability = :capability)";

/// Returns one or two statements with the same parameters. The page is the newest of the runs that
/// they return.
fn statements(filter: &RunFilter) -> Vec<String> {
    let index = Index::for_filter(filter);
    let (name, narrowing) = match index {
        Index::Unfinished => ("unfinished", "finished_at IS NULL"),
        Index::Status => ("by_status", "status <> 'done' AND status = :status"),
        Index::Escalated => ("escalated", "escalated"),
        Index::Capability => ("by_capability", "capability = :capability"),
        Index::User => ("by_user", "user = :user"),
        Index::Tenant => ("by_tenant", "true"),
    };
    let is_listed = script_calls_condition(&filter.query);
    let mut statements = vec![format!(
        "SELECT {SUMMARY} FROM runs INDEXED BY runs_{name}
         WHERE {RUN_MATCHES} AND {narrowing} AND id < :before AND {is_listed}
           AND ({STEP_MATCHES} OR EXISTS (SELECT 1 FROM run_writes WHERE run_id = id AND {STEP_MATCHES}))
         ORDER BY id DESC LIMIT :limit"
    )];
    if index.is_also_on_writes() {
        statements.push(format!(
            "SELECT {SUMMARY} FROM runs WHERE id IN (
                 SELECT DISTINCT run_id FROM run_writes INDEXED BY run_writes_{name}
                 WHERE tenant = :tenant AND {narrowing} AND run_id < :before AND {STEP_MATCHES}
                   AND (SELECT {RUN_MATCHES} FROM runs WHERE id = run_id)
                 ORDER BY run_id DESC LIMIT :limit)"
        ));
    }
    statements
}

pub(super) fn list(connection: &Connection, filter: &RunFilter) -> Result<Vec<Summary>> {
    // The statements share a snapshot, so a run and its writes are read at the same moment.
    let snapshot = connection.unchecked_transaction()?;
    let query = &filter.query;
    let mut runs = Vec::new();
    for statement in statements(filter) {
        let arguments = named_params! {
            ":tenant": filter.tenant.as_str(),
            ":escalated": filter.escalated,
            ":status": query.status.map(Status::as_str),
            ":user": query.user.as_ref().map(|user| user.as_str()),
            ":capability": query.capability,
            ":before": query.before.as_ref().map_or("~", RunId::as_str),
            ":limit": i64::try_from(query.limit).unwrap_or(i64::MAX),
        };
        runs.extend(snapshot.rows(&statement, arguments, |row| rows::summary(row))?);
    }
    runs.sort_by(|left, right| right.run_id.cmp(&left.run_id));
    runs.dedup_by(|left, right| left.run_id == right.run_id);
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
        "INSERT INTO run_writes VALUES (?1, ?2, ?3, ?4, ?5) ON CONFLICT DO NOTHING",
        params![run.run_id.as_str(), step, run.tenant.as_str(), capability, status.as_str()],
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
    fn no_filter_makes_sqlite_scan_or_sort() {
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
            for statement in statements(&filter) {
                let mut explain =
                    connection.prepare(&format!("EXPLAIN QUERY PLAN {statement}")).unwrap();
                let plan = explain
                    .raw_query()
                    .mapped(|row| row.get(3))
                    .collect::<Result<Vec<String>, _>>()
                    .unwrap();
                // One search walks an index from the page's start. The others look up one run.
                let walks = plan.iter().filter(|line| line.ends_with("id<?)")).count();
                let is_cheap = |line: &String| {
                    let is_by_id = line.ends_with("id<?)") || line.ends_with("id=?)");
                    if line.starts_with("SEARCH") {
                        is_by_id
                    } else {
                        !line.starts_with("SCAN") && !line.contains("TEMP B-TREE")
                    }
                };
                assert!(walks == 1 && plan.iter().all(is_cheap), "{filter:?}: {plan:?}");
            }
        }
    }
}
