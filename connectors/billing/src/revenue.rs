//! Reports monthly recurring revenue (MRR). Both capabilities read one table, so the changes listed
//! for a month add up to that month's total change.

use purser_sdk::{Page, Paging, Result, capability, sql};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::TODAY;
use crate::accounts::Segment;

#[derive(Deserialize, JsonSchema)]
pub(crate) struct RecentMonths {
    /// How many complete months to look back.
    #[serde(default = "default_months")]
    #[schemars(range(min = 1, max = 36))]
    months: u32,
    #[serde(flatten)]
    paging: Paging,
}

fn default_months() -> u32 {
    6
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub(crate) struct Month {
    /// The month, as YYYY-MM.
    id: String,
    /// At the end of the month.
    mrr_cents: i64,
    /// Since the end of the month before.
    change_cents: i64,
}

/// Gives monthly recurring revenue (MRR) and its change for each month, newest first.
#[capability(
    name = "mrr_by_month",
    risk = "read",
    keywords = [
        "revenue", "growth", "trend", "drop", "dip", "run rate", "income", "top line",
        "month over month", "history"
    ],
    example = r#"{"months": 3}"#
)]
pub(crate) fn by_month(args: RecentMonths) -> Result<Page<Month>> {
    sql::page(
        "WITH RECURSIVE months (first_day, age) AS (
             SELECT date(?1, 'start of month', '-1 month'), 1
             UNION ALL
             SELECT date(first_day, '-1 month'), age + 1 FROM months WHERE age < ?2
         )
         SELECT substr(first_day, 1, 7) AS id,
                coalesce(sum(c.change_cents), 0) AS mrr_cents,
                sum(iif(c.changed_on >= first_day, c.change_cents, 0)) AS change_cents
         FROM months
         LEFT JOIN subscription_changes c ON c.changed_on < date(first_day, '+1 month')
         GROUP BY first_day
         ORDER BY first_day DESC",
        (TODAY, args.months),
        &args.paging,
    )
}

#[derive(Deserialize, JsonSchema)]
pub(crate) struct ListChanges {
    /// The month, as YYYY-MM.
    #[schemars(regex(pattern = r"^[0-9]{4}-(0[1-9]|1[0-2])$"))]
    month: String,
    #[serde(flatten)]
    paging: Paging,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Kind {
    New,
    Changed,
    Cancelled,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub(crate) struct Change {
    id: String,
    account_id: String,
    account_name: String,
    segment: Segment,
    kind: Kind,
    /// Negative when MRR was lost.
    change_cents: i64,
    changed_on: String,
    reason: String,
}

/// Lists the new, changed and cancelled subscriptions that explain a month's change in MRR,
/// largest first.
#[capability(
    name = "mrr_changes",
    risk = "read",
    keywords = [
        "churn", "downgrade", "upgrade", "expansion", "contraction", "revenue", "drop", "fell",
        "lost customers", "new customers", "movement", "breakdown", "drivers", "left", "signed up",
        "terminated", "reduced", "gained"
    ],
    example = r#"{"month": "2026-09"}"#
)]
pub(crate) fn changes(args: ListChanges) -> Result<Page<Change>> {
    sql::page(
        "SELECT c.*, a.name AS account_name, a.segment
         FROM subscription_changes c JOIN accounts a ON a.id = c.account_id
         WHERE c.changed_on >= ?1 AND c.changed_on < date(?1, '+1 month')
         ORDER BY abs(c.change_cents) DESC, c.id",
        [format!("{}-01", args.month)],
        &args.paging,
    )
}
