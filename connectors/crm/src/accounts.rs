//! Searches and reads customer accounts. The other demo connectors use the same account ids.

use purser_sdk::{Page, Paging, Result, capability, sql};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::deals::{self, Deal};

#[derive(Clone, Copy, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Segment {
    Enterprise,
    Mid,
    Smb,
}

#[derive(Clone, Copy, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Status {
    Active,
    Churned,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub(crate) struct Account {
    id: String,
    name: String,
    segment: Segment,
    status: Status,
    industry: String,
    /// The salesperson in charge.
    owner: String,
    /// Annual recurring revenue. Zero once churned.
    arr_cents: i64,
    customer_since: String,
    churned_on: Option<String>,
}

pub(crate) fn find(id: &str) -> Result<Account> {
    sql::by_id("account", id, "SELECT * FROM accounts WHERE id = ?1")
}

#[derive(Deserialize, JsonSchema)]
pub(crate) struct SearchAccounts {
    /// Words that must all occur in the account's name or industry.
    #[schemars(length(min = 1, max = 200))]
    query: Option<String>,
    /// Only accounts in this segment.
    segment: Option<Segment>,
    /// Only accounts with this status.
    status: Option<Status>,
    #[serde(flatten)]
    paging: Paging,
}

/// Finds customer accounts by name, industry, segment or status, largest ARR first.
#[capability(
    name = "accounts.search",
    risk = "read",
    keywords = [
        "company", "client", "organisation", "look up", "called", "named", "biggest",
        "top customers", "churned", "annual revenue", "logos", "sector", "vertical"
    ],
    looks_up = "account",
    example = r#"{"segment": "enterprise", "status": "active"}"#
)]
pub(crate) fn search(args: SearchAccounts) -> Result<Page<Account>> {
    let words: Vec<&str> = args.query.as_deref().unwrap_or_default().split_whitespace().collect();
    // `instr`, unlike LIKE, gives no character in the query a special meaning.
    sql::page(
        "SELECT * FROM accounts a
         WHERE (?2 IS NULL OR a.segment = ?2) AND (?3 IS NULL OR a.status = ?3)
           AND NOT EXISTS (
               SELECT 1 FROM json_each(?1) word
               WHERE instr(lower(a.name || ' ' || a.industry), lower(word.value)) = 0
           )
         ORDER BY a.arr_cents DESC, a.id",
        (words, args.segment, args.status),
        &args.paging,
    )
}

#[derive(Deserialize, JsonSchema)]
pub(crate) struct GetAccount {
    /// Such as acc_001.
    account_id: String,
}

#[derive(Serialize, JsonSchema)]
pub(crate) struct AccountWithDeals {
    #[serde(flatten)]
    account: Account,
    deals: Vec<Deal>,
}

/// Gives one customer account with its owner, ARR and deals.
#[capability(
    name = "account.get",
    risk = "read",
    keywords = [
        "company", "client", "profile", "details", "account manager", "rep", "record", "overview",
        "summary", "owns", "contract value", "opportunities"
    ],
    ids(account_id = "account"),
    example = r#"{"account_id": "acc_001"}"#
)]
pub(crate) fn get(args: GetAccount) -> Result<AccountWithDeals> {
    Ok(AccountWithDeals {
        account: find(&args.account_id)?,
        deals: deals::of_account(&args.account_id)?,
    })
}
