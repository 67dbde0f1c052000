//! Reads an account's subscription. Every account has exactly one.

use purser_sdk::{Result, capability, sql};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Plan {
    Starter,
    Growth,
    Scale,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Status {
    Active,
    Cancelled,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub(crate) struct Subscription {
    id: String,
    account_id: String,
    plan: Plan,
    /// Zero once cancelled.
    mrr_cents: i64,
    status: Status,
    started_on: String,
    cancelled_on: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
pub(crate) struct GetSubscription {
    /// Such as acc_001.
    account_id: String,
}

/// Gives an account's subscription: its plan, MRR and status.
#[capability(
    name = "subscription.get",
    risk = "read",
    keywords = [
        "tier", "contract", "price", "monthly fee", "cancelled", "current plan", "package",
        "subscribed", "paying per month", "active", "customer"
    ],
    ids(account_id = "account"),
    example = r#"{"account_id": "acc_001"}"#
)]
pub(crate) fn get(args: GetSubscription) -> Result<Subscription> {
    sql::by_id("account", &args.account_id, "SELECT * FROM subscriptions WHERE account_id = ?1")
}
