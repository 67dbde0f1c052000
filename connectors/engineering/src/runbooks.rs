//! Searches runbooks. They are ranked by matching words and need not match all, since callers
//! describe a failure in their own words.

use purser_sdk::{Page, Paging, Result, capability, sql};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::services::Service;

#[derive(Serialize, Deserialize, JsonSchema)]
pub(crate) struct Runbook {
    id: String,
    title: String,
    service: Service,
    symptoms: String,
    remedy: String,
    /// It applies only when the logs show one of these.
    error_signatures: Vec<String>,
}

#[derive(Deserialize, JsonSchema)]
pub(crate) struct SearchRunbooks {
    /// Symptoms, a service or an error signature.
    #[schemars(length(min = 1, max = 200))]
    query: String,
    #[serde(flatten)]
    paging: Paging,
}

/// Finds runbooks, with the error signatures that each covers, most matching words first.
#[capability(
    name = "runbooks.search",
    risk = "read",
    keywords = [
        "playbook", "procedure", "fix", "mitigate", "troubleshoot", "on-call", "steps", "guide",
        "remediation", "documentation", "recover", "alert", "instructions", "how to", "checklist"
    ],
    looks_up = "runbook",
    example = r#"{"query": "api 503 database"}"#
)]
pub(crate) fn search(args: SearchRunbooks) -> Result<Page<Runbook>> {
    let words: Vec<&str> = args.query.split_whitespace().collect();
    sql::page(
        "SELECT r.*
         FROM runbooks r
         JOIN json_each(?1) word ON instr(
             lower(r.title || ' ' || r.service || ' ' || r.symptoms || ' ' || r.error_signatures),
             lower(word.value)
         ) > 0
         GROUP BY r.id
         ORDER BY count(DISTINCT lower(word.value)) DESC, r.id",
        [words],
        &args.paging,
    )
}
