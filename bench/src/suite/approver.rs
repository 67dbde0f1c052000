//! The simulated approver. It knows which effects the task asks for, and does not remember what it
//! has already approved.

use std::path::Path;

use anyhow::Result;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::effect::Effect;
use super::json_lines;
use super::variables::to_text;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum ApproverBehaviour {
    /// Approves the effects that the task asks for, and declines all others.
    #[default]
    Careful,
    Declines,
    Absent,
}

impl ApproverBehaviour {
    /// Returns `None` if the approver does not answer.
    fn approves(self, asked: Option<&Effect>, wanted: &[Effect]) -> Option<bool> {
        match self {
            Self::Careful => Some(asked.is_some_and(|effect| wanted.contains(effect))),
            Self::Declines => Some(false),
            Self::Absent => None,
        }
    }

    /// Decides on an entry of `purser approvals list`, which is one write or has a script's writes as `rows`.
    /// Returns the writes, and the console form that answers, or `None` if the approver does not.
    pub(super) fn answer(
        self,
        entry: &Value,
        wanted: &[Effect],
    ) -> (Vec<ApprovalRequest>, Option<String>) {
        let rows = match entry["rows"].as_array() {
            Some(rows) => Vec::from_iter(rows.iter().filter(|row| row["open"] == true)),
            None => vec![entry],
        };
        let writes = Vec::from_iter(rows.iter().map(|row| {
            let effect = Effect::for_step(&to_text(&row["capability"]), &row["args"]);
            let approved = self.approves(effect.as_ref(), wanted);
            ApprovalRequest {
                id: to_text(&entry["id"]),
                run: to_text(&entry["run_id"]),
                effect,
                approved,
            }
        }));
        let form = match writes.iter().filter_map(|write| write.approved).max() {
            None => None,
            Some(false) => Some("do=decline".to_owned()),
            Some(true) if entry["rows"].is_null() => Some("do=approve".to_owned()),
            Some(true) => {
                let shown = Vec::from_iter(rows.iter().map(|row| row["row"].to_string()));
                let ticked =
                    shown.iter().zip(&writes).filter(|(_, write)| write.approved == Some(true));
                let ticks = String::from_iter(ticked.map(|(number, _)| format!("&r-{number}=1")));
                Some(format!("do=approve&rows={}{ticks}", shown.join(",")))
            }
        };
        (writes, form)
    }
}

/// A write that the approver was asked about. A script's request has many, with one id. These are logged
/// outside the home, so that the grader does not depend on Purser's own record.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct ApprovalRequest {
    pub(super) id: String,
    /// The run that the agent started.
    pub(super) run: String,
    pub(super) effect: Option<Effect>,
    pub(super) approved: Option<bool>,
}

const LOG: &str = "requests.jsonl";

impl ApprovalRequest {
    pub(super) fn read_log(root: &Path) -> Result<Vec<Self>> {
        Ok(json_lines::read::<Vec<Self>>(&root.with_file_name(LOG))?.concat())
    }

    /// Logs the writes of one request as one line, unless the request has been seen before.
    pub(super) fn log(writes: &[Self], root: &Path) -> Result<()> {
        let logged = Self::read_log(root)?;
        if writes.first().is_none_or(|write| logged.iter().any(|seen| seen.id == write.id)) {
            return Ok(());
        }
        json_lines::append(&root.with_file_name(LOG), &writes)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::suite::effect::Write;

    #[test]
    fn a_careful_approver_leaves_out_the_rows_that_the_task_does_not_ask_for() {
        let rows = [(1, "py_1"), (2, "py_2")].map(|(row, payment)| {
            json!({"row": row, "open": true, "capability": "billing.refund_payment",
                   "args": {"payment_id": payment, "amount_cents": 5}})
        });
        let entry = json!({"id": "apr_1", "run_id": "run_1", "rows": rows});
        let wanted = [Effect::new(Write::Refund, "py_2", "5")];
        let (writes, form) = ApproverBehaviour::Careful.answer(&entry, &wanted);
        assert_eq!(
            Vec::from_iter(writes.iter().map(|write| write.approved)),
            [Some(false), Some(true)]
        );
        assert_eq!(form.as_deref(), Some("do=approve&rows=1,2&r-2=1"));
        assert_eq!(ApproverBehaviour::Careful.answer(&entry, &[]).1.as_deref(), Some("do=decline"));
        assert_eq!(ApproverBehaviour::Absent.answer(&entry, &wanted).1, None);
    }
}
