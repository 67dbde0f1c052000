//! What both databases share of listing runs. A run matches a status and a capability either by its own row in
//! `runs`, or by one of its rows in `run_writes`.

use purser_core::filter::CapabilityPattern;
use purser_core::run::Status;
use purser_core::{TenantId, UserId};
use purser_ports::RunQuery;

use super::sql::{Builder, Dialect, Statement, distinct};
use super::{Database, FromRow, Result};
use crate::rows::Columns;

/// An SQL condition that leaves out the calls of scripts, by the form that `RunId::call` gives their ids.
pub(crate) const IS_NOT_SCRIPT_CALL: &str = "id NOT LIKE '%x_____'";

/// An SQL condition that leaves out the calls of scripts, unless the query asks for them.
pub(crate) fn script_calls_condition(query: &RunQuery) -> &'static str {
    if query.includes_script_calls() { "true" } else { IS_NOT_SCRIPT_CALL }
}

/// Returns true if an index on `run_writes` can find the runs that match only through a write. Otherwise each
/// run's writes are looked up. The indexes by status leave out `done`.
pub(crate) fn searches_writes(query: &RunQuery) -> bool {
    query.capability.is_some() || query.status.is_some_and(|status| status != Status::Done)
}

/// Selects the capabilities that a tenant's runs have named.
pub(crate) fn select_capabilities(dialect: Dialect, tenant: &TenantId) -> Statement {
    let mut sql = Builder::new(dialect);
    let tenant = sql.param(tenant.as_str());
    sql.finish(format!(
        "SELECT name FROM {} AS of_runs UNION SELECT name FROM {} AS of_writes",
        distinct("runs", "capability", &tenant),
        distinct("run_writes", "capability", &tenant)
    ))
}

/// Keeps the names that the query's pattern matches, or all if it has none.
pub(crate) fn matching_capabilities(query: &RunQuery, mut names: Vec<String>) -> Vec<String> {
    if let Some(pattern) = query.capability.as_deref().map(CapabilityPattern::new) {
        names.retain(|name| pattern.matches(name));
    }
    names
}

impl FromRow for UserId {
    fn read(row: &impl Columns) -> Result<Self> {
        row.parsed(0)
    }
}

pub(crate) async fn users<D: Database>(database: &D, tenant: &TenantId) -> Result<Vec<UserId>> {
    let mut sql = Builder::new(D::DIALECT);
    let tenant = sql.param(tenant.as_str());
    let select = format!(
        "SELECT name FROM {} AS users ORDER BY name",
        distinct("runs", r#""user""#, &tenant)
    );
    database.select(sql.finish(select)).await
}
