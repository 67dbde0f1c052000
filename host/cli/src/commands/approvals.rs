//! `purser approvals`: lists, shows, approves and declines the calls that the policy holds for a person.
//! An approval request's facts are what the connector says the call would do: its amount, target and preview.

use std::collections::BTreeSet;

use anyhow::{Context as _, Result, ensure};
use clap::{Args, Subcommand};
use purser_core::args::{brief_arguments, one_line, readable_arguments};
use purser_core::boundary::Money;
use purser_core::destination::Destination;
use purser_core::run::{Answer, ApprovalRequest, Change, RowList, Run, Status};
use purser_core::{ApprovalId, media};
use purser_engine::{EarlierWrite, JointDecision, Progress, Recheck, Related, RowChoice};
use purser_ports::{Cursor, RequestQuery, Seek};
use serde_json::{Value, json};

use super::request_filters::RequestFilters;
use super::runs::OperatorSession;
use super::{batch, several};
use crate::context::Context;
use crate::output;

/// How many characters of a call's arguments the list shows.
const MAX_ABOUT: usize = 60;

#[derive(Subcommand)]
pub(super) enum Approvals {
    /// List the approval requests that are waiting, oldest first
    List {
        #[command(flatten)]
        filters: Box<RequestFilters>,
        /// How many to show [default: all]
        #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
        limit: Option<u32>,
        /// Go on after this cursor, which an earlier list printed
        #[arg(long, value_name = "CURSOR", allow_hyphen_values = true)]
        after: Option<Cursor>,
    },
    /// Show everything that an approval request would allow
    Show { id: ApprovalId },
    /// Approve one request or several; each run then continues by itself
    Approve {
        #[command(flatten)]
        decision: Decision,
        /// Also make the request's new destinations known, so that they need no approval again
        #[arg(long)]
        remember: bool,
        /// Leave these rows of a script's request out, such as 2,5-7; they are declined
        #[arg(long, value_name = "ROWS")]
        except: Vec<RowList>,
    },
    /// Decline one request or several
    Decline(Decision),
}

#[derive(Args)]
pub(super) struct Decision {
    /// With several ids, the requests and their total are shown first
    #[arg(value_name = "ID", required = true)]
    ids: Vec<ApprovalId>,
    /// Decide several requests without asking for confirmation
    #[arg(long)]
    yes: bool,
    /// A note for the journal; if you decline, the agent is shown it
    #[arg(long, value_name = "TEXT")]
    note: Option<String>,
}

/// The data that `approvals show` gathers from outside the approval request's own run.
struct Details {
    related: Vec<Related>,
    totals: Option<[Money; 2]>,
    earlier: Option<EarlierWrite>,
    /// The current facts, which are fetched only for an open approval request.
    recheck: Option<Recheck>,
    progress: Progress,
}

impl Approvals {
    pub(super) async fn run(self, context: &Context) -> Result<()> {
        let session = OperatorSession::open(context).await?;
        match self {
            Self::List { filters, limit, after } => {
                let limit = limit.map_or(usize::MAX, |limit| limit as usize);
                let query = RequestQuery::from(*filters);
                list(context, &session, &query, &Seek::new(after, None), limit).await
            }
            Self::Show { id } => {
                if let Some(view) = session.operator.batch(&id).await? {
                    let rechecks = session.recheck_rows(&view).await?;
                    return if context.json {
                        output::json(&batch::detailed_entry(&view, &rechecks))
                    } else {
                        batch::show(&view, &rechecks)
                    };
                }
                let run = session.operator.run_of(&id).await?;
                let request = run.request(&id).context("there is no such request")?;
                let details = Details {
                    related: session.operator.related(&run, request).await?,
                    totals: session.operator.totals(&run, request).await?,
                    earlier: session.operator.earlier_write(&run, request).await?,
                    progress: session.operator.progress(&run, request).await?,
                    recheck: session.recheck(&run, request).await?,
                };
                if context.json {
                    output::json(&detailed_entry(&run, request, &details))
                } else {
                    show(&run, request, &details)
                }
            }
            Self::Approve { decision, remember, except } if decision.ids.len() > 1 => {
                ensure!(
                    !remember && except.is_empty(),
                    "--remember and --except are for one request; give one id"
                );
                decision.send_several(context, &session, JointDecision::Approve).await
            }
            Self::Decline(decision) if decision.ids.len() > 1 => {
                decision.send_several(context, &session, JointDecision::Decline).await
            }
            Self::Approve { decision, remember, except } => {
                let except = BTreeSet::from_iter(except.into_iter().flat_map(|list| list.0));
                let mut chosen = BTreeSet::new();
                if remember {
                    chosen = rememberable(&session, decision.id()?, &except).await?;
                    ensure!(
                        !chosen.is_empty(),
                        "this request has no new destination that can be remembered; approve it without --remember"
                    );
                }
                decision.send(context, &session, Answer::Approve { remember: chosen }, except).await
            }
            Self::Decline(decision) => {
                decision.send(context, &session, Answer::Decline, BTreeSet::new()).await
            }
        }
    }
}

/// Prints the requests that match, and says how to go on if there are more.
async fn list(
    context: &Context,
    session: &OperatorSession,
    query: &RequestQuery,
    seek: &Seek,
    limit: usize,
) -> Result<()> {
    let operator = &session.operator;
    let page = operator.inbox_rows(query, seek, limit).await?;
    let mut entries = Vec::new();
    for listed in &page.rows {
        let Some(id) = &listed.row.approval_id else { continue };
        let run = match operator.run_of(id).await {
            // One damaged run must not hide the others.
            Err(error) if error.is_unreadable_run() => {
                tracing::error!("{error}");
                continue;
            }
            run => run?,
        };
        let mut fields = match run.request(id) {
            Some(request) => entry(&run, request),
            None => batch::entry(&operator.batch(id).await?.context("there is no such request")?),
        };
        // An imported tool reports no amount or target, so its arguments tell its requests apart.
        if !context.json && fields["about"].is_null() {
            let args = brief_arguments(&readable_arguments(&fields["args"], None));
            fields["about"] = one_line(&args, MAX_ABOUT).into();
        }
        if let Some(needs) = &listed.needs {
            fields["needs"] = if context.json { json!(needs) } else { needs.to_string().into() };
        }
        entries.push(fields);
    }
    let mut columns = vec!["id", "user", "capability", "about", "expires_at"];
    columns.extend(page.rows.iter().any(|listed| listed.needs.is_some()).then_some("needs"));
    output::listing(context.json, &entries, &columns)?;
    if let Some(cursor) = &page.next {
        eprintln!("There are more: add --after {cursor}");
    }
    Ok(())
}

/// Returns a request's new destinations that can be remembered, without those of the rows in `except`.
async fn rememberable(
    session: &OperatorSession,
    id: &ApprovalId,
    except: &BTreeSet<usize>,
) -> Result<BTreeSet<Destination>> {
    if let Some(view) = session.operator.batch(id).await? {
        let rows = view.main_rows().filter(|row| !except.contains(&row.number));
        return Ok(rows.flat_map(|row| row.request.rememberable()).cloned().collect());
    }
    let run = session.operator.run_of(id).await?;
    Ok(run.request(id).context("there is no such request")?.rememberable().cloned().collect())
}

impl Decision {
    fn id(&self) -> Result<&ApprovalId> {
        self.ids.first().context("give the id of a request")
    }

    async fn send_several(
        self,
        context: &Context,
        session: &OperatorSession,
        decision: JointDecision,
    ) -> Result<()> {
        several::decide(context, session, &self.ids, decision, self.note, self.yes).await
    }

    async fn send(
        self,
        context: &Context,
        session: &OperatorSession,
        answer: Answer,
        except: BTreeSet<usize>,
    ) -> Result<()> {
        let id = self.id()?.clone();
        let note = self.note;
        let verb = if answer == Answer::Decline { "Declined" } else { "Approved" };
        let remember = match &answer {
            Answer::Approve { remember } => remember.clone(),
            Answer::Decline => BTreeSet::new(),
        };
        let run = if except.is_empty() {
            session.operator.answer(&id, answer, note).await?
        } else {
            session
                .operator
                .answer_rows(&id, answer, RowChoice { among: None, except }, note)
                .await?
        };
        match run.batch(&id).and_then(|batch| batch.decisions.last()) {
            Some(decision) => eprintln!("{verb} {id}: {}.", decision.summary()),
            None => eprintln!("{verb} {id}."),
        }
        if !remember.is_empty() {
            eprintln!("These become known once the request has all its approvals:");
        }
        for destination in &remember {
            eprintln!("  {}", destination.describe());
        }
        let run = session.follow(&run).await?;
        let superseded = run.request(&id).and_then(|request| run.replacement_of(request));
        if let Some(replacement) = superseded.filter(|_| !context.json) {
            output::line(replacement.explanation())?;
            print_changes(&replacement.changes())?;
        }
        session.print_status(context, &run)
    }
}

fn capability<'a>(run: &'a Run, request: &ApprovalRequest) -> &'a str {
    run.step(request.step).map_or("", |step| &step.planned.capability)
}

fn entry(run: &Run, request: &ApprovalRequest) -> Value {
    let facts = &request.proposal.facts;
    let plan = run.steps().iter().map(|step| {
        json!({"step": step.number, "capability": step.planned.capability, "args": step.planned.args})
    });
    json!({
        "id": request.id,
        "run_id": run.id,
        "step": request.step,
        "status": request.state,
        "tenant": run.principal.tenant,
        "user": run.principal.user,
        "capability": capability(run, request),
        "risk": request.proposal.risk,
        "about": facts.summary(),
        "args": request.proposal.args,
        "amount": facts.amount,
        "target": facts.target,
        "preview": facts.preview,
        "reason": request.reason,
        "rules": request.rules,
        "history": request.history,
        "new_destinations": request.new_destinations,
        "approved_by": request.approvals.iter().map(|approval| &approval.by.principal.user).collect::<Vec<_>>(),
        "earlier": request.earlier.as_ref().map(|earlier| json!({"run_id": earlier.run, "user": earlier.user, "at": earlier.at})),
        "requested_at": request.requested_at,
        "expires_at": request.expires_at,
        "plan": plan.collect::<Vec<_>>(),
    })
}

/// The fields of [`entry`] describe the approval request when it was made, and `current` has its latest facts.
fn detailed_entry(run: &Run, request: &ApprovalRequest, details: &Details) -> Value {
    let mut fields = entry(run, request);
    fields["needs"] = json!(details.progress.needs);
    fields["related"] = json!(details.related);
    fields["earlier"] = json!(details.earlier);
    if let Some(recheck) = &details.recheck {
        let facts = recheck.facts.as_ref();
        fields["current"] = json!({
            "amount": facts.map(|facts| &facts.amount),
            "target": facts.map(|facts| &facts.target),
            "preview": facts.map(|facts| &facts.preview),
            "changes": recheck.changes,
            "refusal": recheck.refusal,
            "unavailable": recheck.unavailable,
        });
    }
    if let Some(replacement) = run.replacement_of(request) {
        fields["superseded_by"] =
            json!({"id": replacement.new.id, "changes": replacement.changes()});
    }
    if let Some(replacement) = run.replacement_by(request) {
        fields["supersedes"] = json!({"id": replacement.old.id, "changes": replacement.changes()});
    }
    fields
}

fn heading(text: &str) -> Result<()> {
    output::line("")?;
    output::line(text)
}

fn print_changes(changes: &[Change]) -> Result<()> {
    changes.iter().try_for_each(|change| output::line(format_args!("  {change}")))
}

fn print_earlier(write: &EarlierWrite) -> Result<()> {
    let when = format!("at {:.0} for {}, in {}", write.at, write.user, write.run_id);
    if write.status == Status::Done {
        output::field("Already done", when)?;
    } else {
        output::field(
            "Already tried",
            format_args!("{when}; it ended in an error, and may have acted in part"),
        )?;
    }
    if let Some(result) = &write.result {
        output::field("  its result", result)?;
    }
    if let Some(error) = &write.error {
        output::field("  its error", format_args!("{error:?}"))?;
    }
    if write.is_visible {
        output::field("  its run", format_args!("purser runs show {}", write.run_id))?;
    }
    Ok(())
}

fn print_recheck(recheck: &Recheck) -> Result<()> {
    if let Some(why) = &recheck.unavailable {
        heading("The current facts could not be checked, so those below may be out of date")?;
        output::line(format_args!("  {why}"))?;
    }
    if let Some(problem) = &recheck.refusal {
        heading("This step would be refused now, even with an approval")?;
        output::line(format_args!("  {problem}"))?;
    }
    if recheck.changes.is_empty() {
        return Ok(());
    }
    heading("Changed since this request was made")?;
    print_changes(&recheck.changes)?;
    if recheck.refusal.is_none() {
        output::line(
            "An approval covers the request only as it was made. If you approve, and the step still",
        )?;
        output::line(
            "needs a person, Purser sends nothing and asks again with the current facts.",
        )?;
    }
    Ok(())
}

fn print_replacements(run: &Run, request: &ApprovalRequest) -> Result<()> {
    if let Some(replacement) = run.replacement_of(request) {
        heading(&replacement.explanation())?;
        print_changes(&replacement.changes())?;
        output::line(format_args!(
            "See the new request with `purser approvals show {}`.",
            replacement.new.id
        ))?;
        let status = run.step(request.step).map(|step| step.status());
        if let Some(status) = status.filter(|status| *status != Status::AwaitingApproval) {
            output::line(format_args!("Under a later request, the step is now {status}."))?;
        }
    }
    if let Some(replacement) = run.replacement_by(request) {
        heading(&format!(
            "Asked again in place of {}, on which nothing was done",
            replacement.old.id
        ))?;
        print_changes(&replacement.changes())?;
    }
    Ok(())
}

/// Prints an approval request. Text that the agent wrote is quoted under its own heading, so that an
/// approver cannot mistake it for Purser's.
fn show(run: &Run, request: &ApprovalRequest, details: &Details) -> Result<()> {
    let Details { related, totals, earlier, recheck, progress } = details;
    let is_superseded = run.replacement_of(request).is_some();
    let state = if is_superseded { "superseded" } else { request.state.as_str() };
    output::field("Request", format_args!("{} ({state})", request.id))?;
    output::field("From", &run.principal)?;
    output::field(
        "To run",
        format_args!("{} ({})", capability(run, request), request.proposal.risk),
    )?;
    request.proposal.facts.summary().map(|about| output::field("About", about)).transpose()?;
    output::field(
        "Asked because",
        format_args!("{} [{}]", request.reason, request.rules.join(", ")),
    )?;
    output::field("Expires", format_args!("{:.0}", request.expires_at))?;
    if let Some(write) = earlier {
        print_earlier(write)?;
    }
    if let Some([target, user]) = totals {
        output::field(
            "Before this",
            format_args!("{target} on this target; {user} by this user in a day"),
        )?;
    }
    if request.history.tainted {
        output::field(
            "Take care",
            "the agent had read untrusted content, which may have misled it",
        )?;
    }
    for destination in &request.new_destinations {
        output::field("New destination", destination.describe())?;
    }
    for approval in &request.approvals {
        let label = if is_superseded { "Unused approval" } else { "Approved by" };
        output::field(label, &approval.by.principal)?;
    }
    if let Some(needs) = &progress.needs {
        output::field("Needs", needs)?;
    }
    if let Some(rest) = &progress.needs_after_yours {
        output::field("After yours", rest)?;
    }
    if let Some(user) = run.cancelled_by.as_ref().filter(|_| state == "withdrawn") {
        output::field("Withdrawn by", user)?;
    }
    print_replacements(run, request)?;
    if let Some(recheck) = recheck {
        print_recheck(recheck)?;
    }

    let current_facts = recheck.as_ref().and_then(|recheck| recheck.facts.as_ref());
    let preview = &current_facts.unwrap_or(&request.proposal.facts).preview;
    if !preview.is_empty() {
        heading(if current_facts.is_some() {
            "The connector says now"
        } else {
            "The connector said, when the request was made"
        })?;
        preview
            .iter()
            .try_for_each(|detail| output::field(&format!("  {}", detail.label), &detail.value))?;
    }
    if !related.is_empty() {
        heading("Also on this target")?;
    }
    for Related { run_id, user, capability, amount, status, at, .. } in related {
        let amount = amount.as_ref().map(|amount| format!(" of {amount}")).unwrap_or_default();
        output::line(format_args!(
            "  {at:.0}  {capability}{amount} for {user}: {status} ({run_id})"
        ))?;
    }
    heading("The agent wrote")?;
    let args = media::for_approver(request.proposal.args.as_value());
    for (name, value) in args.as_object().into_iter().flatten() {
        output::field(&format!("  {name}"), value)?;
    }
    if run.steps().len() > 1 {
        heading(&format!("This request is for step {} of {}", request.step, run.id))?;
        for step in run.steps() {
            let planned = &step.planned;
            output::line(format_args!(
                "  {}. {} {} ({})",
                step.number,
                planned.capability,
                media::for_approver(&planned.args),
                step.status()
            ))?;
        }
    }
    Ok(())
}
