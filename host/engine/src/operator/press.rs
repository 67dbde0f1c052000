//! Acts on a *press*: a person's click on Approve or Decline in a chat message.
//!
//! The decision is made through the [`Operator`] of the user to whom the person is mapped, so it follows the same
//! rules as one in the console. A refusal is shown to that person alone.

use std::sync::Arc;
use std::time::Duration;

use purser_core::authority::{Authority, Right};
use purser_core::run::{Answer, ApprovalRequest, Approver, ChangeKind, Channel, CommandError, Run};
use purser_core::{Digest, Principal, TenantId, Timestamp};
use purser_ports::{Callback, Chat, Press, Subject, Unverified};
use serde_json::json;

use super::{Operator, Recheck, RowChoice};
use crate::context::Context;
use crate::error::Error;
use crate::identity::Authenticator;
use crate::{needs, stored};

/// How long a callback is remembered. Its timestamp is refused well before that.
const REPLAY_WINDOW: Duration = Duration::from_mins(15);
const MAX_CHANGES_SHOWN: usize = 10;

/// A press as the app of one tenant has verified it. Several tenants may share an app.
type Verified = (TenantId, Arc<dyn Chat>, Press);

/// Verifies a callback, and returns at once, because Slack waits only three seconds. A task makes the decision.
pub(crate) fn receive(context: &Arc<Context>, callback: Callback<'_>) -> Result<(), Unverified> {
    let rules = context.rules.get();
    let mut is_genuine = false;
    let mut presses = Vec::new();
    for (tenant, settings) in &rules.tenants {
        let Some(chat) = &settings.chat else { continue };
        let Ok(press) = chat.verify(callback, context.clock.now()) else { continue };
        is_genuine = true;
        presses.extend(press.map(|press| (tenant.clone(), Arc::clone(chat), press)));
    }
    if !is_genuine {
        context.observer.refused(None, "invalid_signature");
        return Err(Unverified);
    }
    let fingerprint = Digest::of_json(json!(["chat press", Digest::of_bytes(callback.body)]));
    let shared = Arc::clone(context);
    context.tasks.spawn(async move { handle(&shared, presses, fingerprint).await });
    Ok(())
}

async fn handle(context: &Arc<Context>, presses: Vec<Verified>, fingerprint: Digest) {
    let Some(first) = presses.first() else { return };
    let (tenant, chat, press) = owner_among(context, &presses).await.unwrap_or(first);
    let lines = match decide(context, tenant, press, fingerprint).await {
        Ok(lines) => lines,
        Err(error @ (Error::Command(_) | Error::Refused(_) | Error::Unavailable(_))) => {
            vec![format!("Nothing was decided: {}.", error.to_string().trim_end_matches('.'))]
        }
        Err(error) => {
            tracing::error!("a decision on {} in Slack failed: {error}", press.subject.request);
            vec!["Purser failed, and its log has the cause. Open the request to see whether your decision was recorded.".into()]
        }
    };
    if !lines.is_empty()
        && let Err(error) = chat.reply(press, &lines).await
    {
        tracing::warn!(
            "{} was not told in Slack why their press was refused: {error}",
            press.account
        );
    }
}

/// Finds the press that was verified for the tenant whose request it is about.
async fn owner_among<'a>(context: &Context, presses: &'a [Verified]) -> Option<&'a Verified> {
    let run_id = presses.first()?.2.subject.request.run()?;
    let run = stored::run(&*context.store, &run_id).await.ok()??;
    presses.iter().find(|(tenant, ..)| *tenant == run.principal.tenant)
}

/// Returns what the person must be told, which is nothing if the message itself will show the decision.
async fn decide(
    context: &Arc<Context>,
    tenant: &TenantId,
    press: &Press,
    fingerprint: Digest,
) -> Result<Vec<String>, Error> {
    let forgotten_at = context.clock.now() + REPLAY_WINDOW;
    let mark = |earlier: Option<Timestamp>| {
        let write = stored::key_write(fingerprint, forgotten_at, Some(forgotten_at));
        (earlier.is_none().then_some(write), earlier.is_some())
    };
    let is_replay = stored::update(&*context.store, Some(tenant), fingerprint, mark).await?;
    if is_replay {
        return Ok(Vec::new());
    }
    let operator = operator_of(context, tenant, press).await?;
    if press.approves {
        let objections = objections(&operator, &press.subject).await?;
        if !objections.is_empty() {
            return Ok(objections);
        }
    }
    let answer = if press.approves { Answer::APPROVE } else { Answer::Decline };
    let Subject { request, rows } = &press.subject;
    if rows.is_some() {
        let choice = RowChoice { among: rows.clone(), ..RowChoice::default() };
        operator.answer_rows(request, answer, choice, None).await?;
    } else {
        operator.answer(request, answer, None).await?;
    }
    Ok(Vec::new())
}

async fn operator_of(
    context: &Arc<Context>,
    tenant: &TenantId,
    press: &Press,
) -> Result<Operator, Error> {
    context.rules.wait_until_fresh().await?;
    let unmapped = || {
        let message = format!(
            "your Slack account is not mapped to a user of {tenant}; ask an operator to list {} \
             under [tenants.{tenant}.slack.users] in purser.toml, with the name of a configured user",
            press.account
        );
        Error::refused("unknown_user", message)
    };
    let user = press.user.clone().ok_or_else(unmapped)?;
    let principal = Principal { tenant: tenant.clone(), user };
    let roles = context.rules.get().directory.roles_of(&principal, None).ok_or_else(unmapped)?;
    let authority = Authority::hypothetical(principal, roles);
    let operator =
        Operator { channel: Channel::Slack, ..Operator::new(Arc::clone(context), authority) };
    operator.require(Right::Approve, "approve")?;
    Ok(operator)
}

/// Returns why the request cannot be approved from its message, as lines for the approver.
async fn objections(operator: &Operator, subject: &Subject) -> Result<Vec<String>, Error> {
    let mut changes = Vec::new();
    if let Some(view) = operator.batch(&subject.request).await? {
        let rechecks = operator.recheck_rows(&view).await;
        let shown = subject.rows.as_ref().unwrap_or(&view.open) & &view.open;
        for row in &view.rows {
            if !shown.contains(&row.number) {
                continue;
            }
            require_accepted_channel(operator, &row.call, &row.request).await?;
            let found = rechecks.get(&row.number).map(describe).unwrap_or_default();
            changes.extend(found.iter().map(|line| format!("Row {}: {line}", row.number)));
        }
    } else {
        let run = operator.run_of(&subject.request).await?;
        let request = run.request(&subject.request).ok_or(CommandError::NoSuchRequest)?;
        if let Some(recheck) = operator.recheck(&run, request).await? {
            require_accepted_channel(operator, &run, request).await?;
            changes = describe(&recheck);
        }
    }
    if !changes.is_empty() {
        changes.truncate(MAX_CHANGES_SHOWN);
        let advice = "Nothing was decided, because the message is out of date. Decline the request, or open it in the console.";
        changes.insert(0, advice.into());
    }
    Ok(changes)
}

fn describe(recheck: &Recheck) -> Vec<String> {
    let changes = recheck.changes.iter().map(|change| match change.kind {
        ChangeKind::Argument => "An argument has changed.".into(),
        _ => change.to_string(),
    });
    // A refusal's message may quote the agent, so only its code is given.
    let refusal = recheck.refusal.iter();
    changes
        .chain(refusal.map(|problem| format!("The step would be refused now ({}).", problem.code)))
        .collect()
}

/// Refuses an approval that policy would count in the console and not in Slack. A person approves a request only
/// once, so recording it would keep them from approving in the console.
async fn require_accepted_channel(
    operator: &Operator,
    run: &Run,
    request: &ApprovalRequest,
) -> Result<(), Error> {
    let context = &*operator.context;
    let rules = context.rules.get();
    let Ok(caller) = Authenticator(context).current_authority(&run.token_id, &rules).await? else {
        return Ok(());
    };
    let needs_after = |channel: Channel| {
        let by = Approver { channel, ..operator.approver() };
        needs::missing(&rules, &caller, run, request, Some(by))
    };
    if needs_after(Channel::Slack) != needs_after(Channel::Operator) {
        let message = "policy does not count your approval in Slack for this request; approve it in the console";
        return Err(Error::refused("channel_not_accepted", message));
    }
    Ok(())
}
