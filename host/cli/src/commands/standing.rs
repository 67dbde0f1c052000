//! `purser standing`: grants, lists and revokes *standing approvals*. Each is an approver's leave for one user to call
//! one capability (a connector's operation) again without a new approval request.

use std::time::Duration;

use anyhow::Result;
use clap::Subcommand;
use purser_core::run::Answer;
use purser_core::text::Escaped;
use purser_core::{ApprovalId, StandingId, parse_duration};
use purser_engine::{StandingTerms, StandingView};
use serde_json::{Value, json};

use super::runs::OperatorSession;
use crate::context::Context;
use crate::output;

#[derive(Subcommand)]
pub(super) enum Standing {
    /// Approve a request, and let its user call its capability again without asking
    Approve {
        id: ApprovalId,
        /// How long that lasts, such as 15m or 8h
        #[arg(long = "for", value_name = "DURATION", value_parser = parse_duration)]
        lifetime: Duration,
        /// How many further calls it covers
        #[arg(long, value_name = "N")]
        calls: u32,
        /// Cover any target, and not only the request's own
        #[arg(long)]
        any_target: bool,
        /// A note for the journal
        #[arg(long, value_name = "TEXT")]
        note: Option<String>,
    },
    /// List standing approvals, until a day after they expire
    List,
    /// End a standing approval, and stop its calls that are not sent yet
    Revoke { id: StandingId },
}

impl Standing {
    pub(super) async fn run(self, context: &Context) -> Result<()> {
        let session = OperatorSession::open(context).await?;
        let operator = &session.operator;
        match self {
            Self::Approve { id, lifetime, calls, any_target, note } => {
                let terms = StandingTerms { seconds: lifetime.as_secs(), calls, any_target };
                let approval = operator.answer(&id, Answer::APPROVE, note.clone());
                let (run, standing) = operator.grant_standing(&id, terms, note, approval).await?;
                eprintln!(
                    "Approved {id}. Until {:.0}, {} also lets {} call {} on {} (calls: {calls}).",
                    standing.expires_at,
                    standing.id,
                    standing.user,
                    standing.capability,
                    Escaped(&target(&standing)),
                );
                let run = session.follow(&run).await?;
                if context.json {
                    output::json(&json!({"standing": standing, "run": operator.report(&run)}))
                } else {
                    session.print_status(context, &run)
                }
            }
            Self::List => {
                let all = operator.standing_approvals().await?;
                if context.json {
                    return output::json(&all);
                }
                let columns = [
                    "id",
                    "status",
                    "user",
                    "capability",
                    "target",
                    "calls",
                    "approver",
                    "expires_at",
                ];
                output::listing(false, &Vec::from_iter(all.iter().map(table_row)), &columns)?;
                for standing in &all {
                    standing.cause.iter().for_each(|cause| eprintln!("{}: {cause}", standing.id));
                }
                Ok(())
            }
            Self::Revoke { id } => {
                let revoked = operator.revoke_standing(&id).await?;
                output::result(context.json, &json!(revoked), format_args!("{id} is revoked."))
            }
        }
    }
}

fn target(standing: &StandingView) -> String {
    let own = standing.target.as_ref().map(|target| format!("{} {}", target.entity, target.id));
    own.unwrap_or_else(|| "any target".to_owned())
}

fn table_row(standing: &StandingView) -> Value {
    let mut row = json!(standing);
    row["target"] = target(standing).into();
    row["calls"] = format!("{} of {}", standing.calls_used, standing.max_calls).into();
    row
}
