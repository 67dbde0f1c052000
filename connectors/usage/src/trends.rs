//! Reports product usage over time. Weeks are counted back from today, so none is partial.

use purser_sdk::{Page, Paging, Result, capability, sql};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::TODAY;
use crate::accounts::{self, Segment};

#[derive(Deserialize, JsonSchema)]
pub(crate) struct RecentWeeks {
    /// Such as acc_001.
    account_id: String,
    /// How many weeks to look back.
    #[serde(default = "default_weeks")]
    #[schemars(range(min = 1, max = 16))]
    weeks: u32,
    #[serde(flatten)]
    paging: Paging,
}

fn default_weeks() -> u32 {
    12
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub(crate) struct Week {
    /// The first of the week's seven days.
    id: String,
    /// The mean per day.
    active_users: f64,
    /// The week's total.
    api_calls: u64,
}

/// Gives an account's active users and API calls for each week, newest first.
#[capability(
    risk = "read",
    keywords = [
        "activity", "adoption", "engagement", "product usage", "traffic", "weekly", "using",
        "logins", "consumption", "up or down", "customer", "logging in", "active users",
        "seats used"
    ],
    ids(account_id = "account"),
    example = r#"{"account_id": "acc_001", "weeks": 4}"#
)]
pub(crate) fn trend(args: RecentWeeks) -> Result<Page<Week>> {
    accounts::require(&args.account_id)?;
    sql::page(
        "SELECT min(day) AS id, round(avg(active_users), 1) AS active_users,
                sum(api_calls) AS api_calls
         FROM daily_usage
         WHERE account_id = ?1 AND day >= date(?2, printf('-%d days', 7 * ?3)) AND day < ?2
         GROUP BY (unixepoch(?2, '-1 day') - unixepoch(day)) / (7 * 86400)
         ORDER BY id DESC",
        (&args.account_id, TODAY, args.weeks),
        &args.paging,
    )
}

#[derive(Deserialize, JsonSchema)]
pub(crate) struct FindDeclines {
    /// The smallest fall in active users to report, in percent.
    #[serde(default = "default_min_drop_pct")]
    #[schemars(range(min = 0, max = 100))]
    min_drop_pct: f64,
    #[serde(flatten)]
    paging: Paging,
}

fn default_min_drop_pct() -> f64 {
    20.0
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub(crate) struct Decline {
    /// The account's id.
    id: String,
    name: String,
    segment: Segment,
    /// The mean per day, from 16 to 12 weeks ago.
    earlier_users: f64,
    /// The mean per day, over the last 4 weeks.
    recent_users: f64,
    drop_pct: f64,
}

/// Lists accounts whose product usage is falling, steepest first.
///
/// It compares active users in the last four weeks with the four weeks that began sixteen weeks
/// ago. Accounts that had no users yesterday have stopped altogether, and are left out.
#[capability(
    risk = "read",
    keywords = [
        "at risk", "churn risk", "drop", "sliding", "shrinking", "engagement", "inactive",
        "activity", "using less", "decrease", "fallen", "quiet", "customers", "clients"
    ],
    example = r#"{"min_drop_pct": 30}"#
)]
pub(crate) fn declining_accounts(args: FindDeclines) -> Result<Page<Decline>> {
    sql::page(
        "WITH means AS (
             SELECT account_id,
                    avg(active_users) FILTER (WHERE day < date(?1, '-84 days')) AS earlier,
                    avg(active_users) FILTER (WHERE day >= date(?1, '-28 days')) AS recent
             FROM daily_usage
             WHERE day >= date(?1, '-112 days') AND day < ?1
             GROUP BY account_id
             HAVING sum(active_users) FILTER (WHERE day = date(?1, '-1 day')) > 0
         )
         SELECT a.*, round(earlier, 1) AS earlier_users, round(recent, 1) AS recent_users,
                round(100 * (earlier - recent) / earlier, 1) AS drop_pct
         FROM means JOIN accounts a ON a.id = means.account_id
         WHERE recent < earlier AND drop_pct >= ?2
         ORDER BY drop_pct DESC, a.id",
        (TODAY, args.min_drop_pct),
        &args.paging,
    )
}
