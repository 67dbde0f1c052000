//! Reports ticket volume and customer satisfaction. Weeks are counted back from today, so none is
//! partial.

use purser_sdk::{Page, Paging, Result, capability, sql};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::TODAY;
use crate::accounts::Segment;
use crate::tickets::Priority;

#[derive(Deserialize, JsonSchema)]
pub(crate) struct CountTickets {
    /// How many weeks to look back.
    #[serde(default = "default_weeks")]
    #[schemars(range(min = 1, max = 52))]
    weeks: u32,
    /// Only tickets with this priority.
    priority: Option<Priority>,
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
    tickets: u32,
}

/// Counts the support tickets opened in each week, newest first.
#[capability(
    name = "ticket_volume",
    risk = "read",
    keywords = [
        "spike", "trend", "load", "weekly", "many", "surge", "number", "inflow", "workload", "busy"
    ],
    example = r#"{"weeks": 4}"#
)]
pub(crate) fn volume(args: CountTickets) -> Result<Page<Week>> {
    sql::page(
        "WITH RECURSIVE weeks (first_day, age) AS (
             SELECT date(?1, '-7 days'), 1
             UNION ALL
             SELECT date(first_day, '-7 days'), age + 1 FROM weeks WHERE age < ?2
         )
         SELECT first_day AS id, count(t.created_at) AS tickets
         FROM weeks
         LEFT JOIN tickets t
             ON t.created_at >= first_day AND t.created_at < date(first_day, '+7 days')
             AND (?3 IS NULL OR t.priority = ?3)
         GROUP BY first_day
         ORDER BY first_day DESC",
        (TODAY, args.weeks, args.priority),
        &args.paging,
    )
}

#[derive(Deserialize, JsonSchema)]
pub(crate) struct ScoreAccounts {
    /// Only accounts whose mean rating, from 1 to 5, is at most this.
    #[schemars(range(min = 1, max = 5))]
    max_csat: Option<f64>,
    #[serde(flatten)]
    paging: Paging,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub(crate) struct Health {
    /// The account's id.
    id: String,
    name: String,
    segment: Segment,
    /// From 1 to 5.
    mean_csat: f64,
    rated_tickets: u32,
    open_tickets: u32,
}

/// Ranks accounts by mean customer satisfaction (CSAT), worst first.
///
/// Accounts that have rated no ticket are left out.
#[capability(
    name = "health.score",
    risk = "read",
    keywords = [
        "unhappy", "happy", "dissatisfied", "satisfied", "at risk", "churn risk", "rating",
        "sentiment", "lowest", "angry", "feedback", "survey", "nps", "happiness"
    ],
    example = r#"{"max_csat": 3}"#
)]
pub(crate) fn health(args: ScoreAccounts) -> Result<Page<Health>> {
    sql::page(
        "SELECT a.*, round(avg(t.csat), 2) AS mean_csat, count(t.csat) AS rated_tickets,
                sum(t.status = 'open') AS open_tickets
         FROM accounts a JOIN tickets t ON t.account_id = a.id
         GROUP BY a.id
         HAVING rated_tickets > 0 AND (?1 IS NULL OR mean_csat <= ?1)
         ORDER BY mean_csat, a.id",
        [args.max_csat],
        &args.paging,
    )
}
