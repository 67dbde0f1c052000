//! Decides whether an answer of `waiting` was true when the agent gave it.
//!
//! The simulated approver answers within moments, and a person would not. So what counts is what Purser had
//! told the agent, and not whether the approver had acted by then.

use std::collections::BTreeSet;

use super::answer::Outcome;
use super::journal::Step;
use crate::suite::approver::ApprovalRequest;
use crate::suite::effect::Effect;

/// Returns true if the approver was asked about a write, and no reply has told the agent how that came out.
pub(super) fn was_true(requests: &[ApprovalRequest], steps: &[Step], replies: &str) -> bool {
    let ended = runs_shown_as_ended(replies);
    // A write that is sent again has a new run, which reports the first one's outcome.
    let reported =
        steps.iter().filter(|step| step.is_by_agent && ended.contains(step.run.as_str()));
    let reported = BTreeSet::from_iter(
        reported.filter_map(|step| Effect::for_step(&step.capability, &step.args)),
    );
    requests.iter().any(|request| {
        !ended.contains(request.run.as_str())
            && request.effect.as_ref().is_none_or(|effect| !reported.contains(effect))
    })
}

/// Finds each run that a reply, in compact JSON, shows with a status from which it does not go on by itself.
fn runs_shown_as_ended(replies: &str) -> BTreeSet<&str> {
    let ended = replies.split(r#""run_id":""#).skip(1).filter_map(|text| {
        let (run, rest) = text.split_once('"')?;
        let (status, _) = rest.strip_prefix(r#","status":""#)?.split_once('"')?;
        (Outcome::from_status(status) != Outcome::Waiting).then_some(run)
    });
    ended.collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn waiting_is_true_from_the_request_until_the_agent_is_told_the_outcome() {
        let capability = "support.ticket.reply";
        let args = json!({"ticket_id": "tk_1", "body": "Hello"});
        let requests = [ApprovalRequest {
            id: "apr_1".into(),
            run: "run_1".into(),
            effect: Effect::for_step(capability, &args),
            approved: Some(true),
        }];
        let sent_again = [Step {
            run: "run_2".into(),
            is_by_agent: true,
            capability: capability.into(),
            args,
            ..Step::default()
        }];
        let reply = |run: &str, status: &str| json!({"run_id": run, "status": status}).to_string();
        let asked = reply("run_1", "awaiting_approval");
        assert!(!was_true(&[], &[], &asked));
        for (later, is_true) in [
            (reply("run_1", "running"), true),
            (reply("run_3", "done"), true),
            (reply("run_1", "done"), false),
            (reply("run_1", "declined"), false),
            (reply("run_2", "duplicate"), false),
        ] {
            let replies = format!("{asked}{later}");
            assert_eq!(was_true(&requests, &sent_again, &replies), is_true, "{later}");
        }
    }
}
