//! What the driver of a script (an agent's JavaScript program) does while the script waits for its calls:
//! for their outcomes if it is to go on, or for their ends if it has concluded.
//!
//! None of this needs the interpreter. So a script is run again only once, however often its calls change.

use std::time::Duration;

use purser_core::run::{
    Batch, Input, Run, ScriptEvent, ScriptProgress, ScriptWait, Status, script_signal_key,
};
use tokio::time::Instant;

use super::calls::diverged;
use super::{Break, Flow, ScriptDriver};
use crate::error::Error;
use crate::runs::Scheduler;
use crate::{batch, stored};

/// The driver releases the script's lease if none of its calls has ended or been blocked for this long.
const IDLE_TIMEOUT: Duration = Duration::from_secs(2);
/// A script that waits is not woken by time more often than this.
const MIN_SLEEP: Duration = Duration::from_secs(1);
const CALLS_PER_PAGE: usize = 200;

fn has_ended(call: &Run) -> bool {
    call.finished_at().is_some()
}

/// Whether the call can go on without a person. One that waits for an equal write of the same script shows
/// that write's approval request until it is woken, so it does not count as blocked by it.
fn is_under_way(call: &Run) -> bool {
    let follows_sibling = || {
        let leader = call.awaited_run().and_then(|leader| leader.script_call());
        leader.is_some_and(|(script, _)| {
            call.call_of.as_ref().is_some_and(|own| own.script == script)
        })
    };
    !call.is_ended_or_blocked() || follows_sibling()
}

/// Gives the calls that are under way some time to be over, and replaces each with its later state.
pub(super) async fn follow(
    scheduler: &Scheduler,
    calls: &mut [Run],
    is_over: fn(&Run) -> bool,
) -> Result<(), Break> {
    let context = &scheduler.worker().context;
    if !context.is_polling() {
        for call in calls.iter() {
            if !is_over(call) {
                scheduler.resume_due(Some(&call.id)).await?;
            }
        }
    }
    let mut deadline = Instant::now() + IDLE_TIMEOUT;
    for call in calls {
        let is_quiet = move |call: &Run| is_over(call) || call.is_ended_or_blocked();
        if is_quiet(call) {
            continue;
        }
        let waited = scheduler.wait_until(&call.id, deadline, is_quiet);
        let waited = context.stopping.run_until_cancelled(waited).await;
        *call = waited.ok_or(Break::ShuttingDown)??;
        if is_quiet(call) {
            deadline = Instant::now() + IDLE_TIMEOUT;
        }
    }
    Ok(())
}

impl ScriptDriver<'_> {
    /// Records that the script waits for these calls, without saying yet that any of them is blocked.
    pub(super) async fn note_running(&mut self, calls: Vec<u32>) -> Result<Flow, Break> {
        self.feed(ScriptEvent::Waited(ScriptWait {
            calls,
            status: Status::Running,
            approval: None,
        }))?;
        self.save().await
    }

    /// Finds every call of a script that has concluded, and stops those that have not been sent. The stored
    /// conclusion keeps any further call from being created, so the list is complete.
    pub(super) async fn take_stock(&mut self) -> Result<Flow, Break> {
        let id = self.pending_run.run().id.clone();
        let mut progress = ScriptProgress::default();
        let mut unfinished = Vec::new();
        let store = &*self.context.store;
        let mut last = 0;
        loop {
            let page = stored::call_summaries(store, &id, last, CALLS_PER_PAGE).await?;
            if page.is_empty() {
                break;
            }
            for row in page {
                last = row.run_id.script_call().map_or(last, |(_, number)| number);
                let call = match self.context.load(&row.run_id).await {
                    Err(error) if error.is_unreadable_run() => {
                        progress.note_unreadable(last, row.capability);
                        continue;
                    }
                    loaded => loaded?.into_run(),
                };
                progress.count(&call);
                if has_ended(&call) {
                    continue;
                }
                unfinished.push(last);
                if !call.current().awaits_settling() {
                    self.context.intervene(&call.id, Input::Abandon).await?;
                }
            }
        }
        self.feed(ScriptEvent::Progressed(progress))?;
        if unfinished.is_empty() { self.end().await } else { self.note_running(unfinished).await }
    }

    /// Looks at the calls that the script waits for. If they are over, the script resumes or its run ends.
    /// Otherwise the driver records why it waits, and releases the lease.
    pub(super) async fn watch(&mut self, numbers: Vec<u32>) -> Result<Flow, Break> {
        let id = self.pending_run.run().id.clone();
        let has_concluded = self.script()?.conclusion.is_some();
        let is_over: fn(&Run) -> bool =
            if has_concluded { has_ended } else { Run::has_call_outcome };
        // This is read before the calls are, so the commit fails if one of them changes in between.
        let signal_key = script_signal_key(&id);
        let signal = self.context.store.key(signal_key).await.map_err(Error::from)?;
        let now = self.context.clock.now();
        let mut progress = ScriptProgress::default();
        let mut open = Vec::new();
        let mut wake_times = Vec::new();
        for number in numbers {
            let call = match self.context.load(&id.call(number)).await {
                Err(error) if error.is_unreadable_run() && has_concluded => {
                    if let Some(write) = self.script()?.progress.write(number) {
                        progress.note_unreadable(number, write.capability.clone());
                    }
                    continue;
                }
                Err(error) if error.is_unreadable_run() => return Err(diverged(number, None)),
                loaded => loaded?,
            };
            progress.update(call.run());
            if !is_over(call.run()) {
                wake_times.extend(call.wake_at(now));
                open.push(call.into_run());
            }
        }
        self.feed(ScriptEvent::Progressed(progress))?;
        if !has_concluded
            && batch::apply_decisions(self.context, self.pending_run.run(), &open).await?
        {
            self.has_followed_calls = false;
            return Ok(Flow::Continue);
        }
        if open.is_empty() {
            // No row waits any longer, which closes a request that was not decided.
            batch::ask(self.context, &mut self.pending_run, &open).await?;
            self.has_followed_calls = false;
            if has_concluded {
                return self.end().await;
            }
            self.feed(ScriptEvent::Resumed)?;
            return self.save().await;
        }
        let wake_at = wake_times.into_iter().min();
        let is_active = open.iter().any(|call| !call.is_ended_or_blocked());
        if !self.has_followed_calls && (is_active || wake_at.is_some_and(|at| at <= now)) {
            self.has_followed_calls = true;
            if self.pending_run.run().is_ended_or_blocked() {
                self.note_wait(&open)?;
            }
            self.save().await?;
            follow(self.scheduler, &mut open, is_over).await?;
            return Ok(Flow::Continue);
        }
        if !has_concluded && batch::ask(self.context, &mut self.pending_run, &open).await? {
            self.has_followed_calls = false;
            return Ok(Flow::Continue);
        }
        self.note_wait(&open)?;
        self.pending_run.depend_on(signal_key, signal);
        // A process that does not poll for due runs resumes a call only through its script.
        self.pending_run.wake_script_at(wake_at.map(|at| at.max(now + MIN_SLEEP)));
        self.release().await
    }

    /// Records why the script waits for `calls`, none of which is over.
    fn note_wait(&mut self, calls: &[Run]) -> Result<(), Error> {
        // The script's own request speaks for the calls that need approval. Any other call that awaits approval
        // follows an equal write of another run.
        let own_request = self.pending_run.run().open_batch().map(Batch::notice);
        let blocked =
            calls.iter().filter(|call| !is_under_way(call) && call.open_request().is_none());
        let blocked: Vec<&Run> = blocked.collect();
        let asking = blocked.iter().find(|call| call.status() == Status::AwaitingApproval);
        let status = if own_request.is_some() || asking.is_some() {
            Status::AwaitingApproval
        } else if blocked.iter().any(|call| call.status() != Status::Uncertain) {
            Status::Pending
        } else if blocked.len() == calls.len() {
            Status::Uncertain
        } else {
            Status::Running
        };
        self.feed(ScriptEvent::Waited(ScriptWait {
            calls: calls.iter().filter_map(Run::call_number).collect(),
            status,
            approval: own_request.or_else(|| asking?.report_without_results().approval),
        }))
    }
}
