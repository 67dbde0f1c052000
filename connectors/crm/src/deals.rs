//! Lists deals and changes their stage. Each change is recorded with its operation id, so a late
//! retry cannot undo a newer change.
//!
//! An operation id is Purser's idempotency key for one write, and is the same on every attempt.

use purser_sdk::{Facts, Found, Operation, Page, Paging, Result, capability, sql};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::TODAY;

const SELECT: &str =
    "SELECT d.*, a.name AS account_name FROM deals d JOIN accounts a ON a.id = d.account_id";

#[derive(Clone, Copy, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Stage {
    Discovery,
    Proposal,
    Negotiation,
    ClosedWon,
    ClosedLost,
}

impl Stage {
    fn label(self) -> &'static str {
        match self {
            Self::Discovery => "Discovery",
            Self::Proposal => "Proposal",
            Self::Negotiation => "Negotiation",
            Self::ClosedWon => "Closed, won",
            Self::ClosedLost => "Closed, lost",
        }
    }
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub(crate) struct Deal {
    id: String,
    account_id: String,
    account_name: String,
    name: String,
    stage: Stage,
    amount_cents: i64,
    owner: String,
    expected_close_on: String,
}

fn find(id: &str) -> Result<Deal> {
    sql::by_id("deal", id, &format!("{SELECT} WHERE d.id = ?1"))
}

pub(crate) fn of_account(account_id: &str) -> Result<Vec<Deal>> {
    sql::all(&format!("{SELECT} WHERE d.account_id = ?1 ORDER BY d.id"), [account_id])
}

#[derive(Deserialize, JsonSchema)]
pub(crate) struct ListDeals {
    /// Only deals at this stage.
    stage: Option<Stage>,
    /// The salesperson's name, or part of it.
    #[schemars(length(min = 1, max = 200))]
    owner: Option<String>,
    #[serde(flatten)]
    paging: Paging,
}

/// Lists sales deals by stage or owner, largest first.
#[capability(
    name = "deals.list",
    risk = "read",
    keywords = [
        "pipeline", "opportunities", "forecast", "renewal", "upsell", "open deals", "funnel", "rep",
        "won", "lost"
    ],
    lists = "deal",
    example = "{}"
)]
pub(crate) fn list(args: ListDeals) -> Result<Page<Deal>> {
    let words: Vec<&str> = args.owner.as_deref().unwrap_or_default().split_whitespace().collect();
    sql::page(
        &format!(
            "{SELECT}
             WHERE (?1 IS NULL OR d.stage = ?1)
               AND NOT EXISTS (
                   SELECT 1 FROM json_each(?2) word
                   WHERE instr(lower(d.owner), lower(word.value)) = 0
               )
             ORDER BY d.amount_cents DESC, d.id"
        ),
        (args.stage, words),
        &args.paging,
    )
}

#[derive(Deserialize, JsonSchema)]
pub(crate) struct UpdateStage {
    /// Such as deal_001.
    deal_id: String,
    /// The stage to move it to.
    stage: Stage,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub(crate) struct MovedDeal {
    /// The deal's id.
    id: String,
    previous_stage: Stage,
    stage: Stage,
    changed_on: String,
}

/// Moves a sales deal to another stage.
#[capability(
    name = "deal.update_stage",
    risk = "write",
    keywords = [
        "advance", "close", "mark won", "mark lost", "opportunity", "pipeline", "set", "change",
        "progress", "signed"
    ],
    ids(deal_id = "deal"),
    keyed,
    idempotent,
    prepare = prepare,
    reconcile = reconcile,
    example = r#"{"deal_id": "deal_001", "stage": "closed_won"}"#
)]
pub(crate) fn update_stage(args: UpdateStage, operation: &Operation) -> Result<MovedDeal> {
    if let Some(moved) = find_by_operation(operation)? {
        return Ok(moved);
    }
    let deal = find(&args.deal_id)?;
    sql::execute("UPDATE deals SET stage = ?2 WHERE id = ?1", (&deal.id, args.stage))?;
    sql::one(
        "INSERT INTO stage_changes (deal_id, previous_stage, stage, changed_on, operation_id)
         VALUES (?1, ?2, ?3, ?4, ?5)
         RETURNING deal_id AS id, previous_stage, stage, changed_on",
        (&deal.id, deal.stage, args.stage, TODAY, operation.id()),
    )
}

fn prepare(args: UpdateStage) -> Result<Facts> {
    let deal = find(&args.deal_id)?;
    Ok(Facts::about("deal", &deal.id)
        .show("Account", &deal.account_name)
        .show("Deal", &deal.name)
        .show("From", deal.stage.label())
        .show("To", args.stage.label()))
}

/// Finds out whether the write took effect. Purser calls this when it does not know the outcome.
fn reconcile(_: UpdateStage, operation: &Operation) -> Result<Found<MovedDeal>> {
    find_by_operation(operation).map(Found::from)
}

fn find_by_operation(operation: &Operation) -> Result<Option<MovedDeal>> {
    sql::first(
        "SELECT deal_id AS id, previous_stage, stage, changed_on
         FROM stage_changes WHERE operation_id = ?1",
        [operation.id()],
    )
}
