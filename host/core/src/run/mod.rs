//! A run is an append-only list of events. Two pure functions define it: [`decide`] turns an input
//! into events, and [`Run::apply`] folds an event into the state.
//!
//! A [`PendingRun`] joins the two, says what a driver must do next, and turns the events into a
//! [`Commit`] of plain data, so that a store never has to interpret one.

mod admit;
mod changes;
mod commit;
mod consent;
mod counter;
mod decide;
mod dedup;
mod dispatch;
mod event;
mod narration;
mod pending_run;
mod precedent;
mod queue;
mod record;
mod rehearsal;
mod report;
mod resolve;
mod retrace;
mod state;
mod status;
mod submission;
mod summary;
mod switch;
mod taint;
mod tally;
mod write_count;

pub use changes::{Change, ChangeKind, Replacement};
pub use commit::{Commit, Key, KeyWrite, Lease, Topic};
pub use consent::{Approval, Approver, Channel, Request, RequestState};
pub use counter::{Counter, Expectation, Share, Subject};
pub use decide::{Assessment, Clearance, CommandError, History, Input, Ruling, Verdict, decide};
pub use dedup::{Completion, DedupKey, DedupOwner, DedupRecord};
pub use dispatch::{Dispatch, Move, TOOL_ERROR};
pub use event::{Baseline, Entry, Event, Intent, Proposal, Start};
pub use pending_run::{Next, PendingRun, Unreadable, read_key};
pub use precedent::{Doubt, Earlier, Observed, POSSIBLE_DUPLICATE, Precedent};
pub use queue::{EARLIEST_WAITING_REPLY, QueuePosition, departure_key};
pub use report::{Advice, ApprovalNotice, Report, StepReport};
pub use retrace::{Divergence, retrace};
pub use state::{Run, Step};
pub use status::Status;
pub use submission::{Receipt, Submission};
pub use summary::{ListedWrite, Summary};
pub use switch::{Rollback, Switch};
pub use taint::TaintRecord;
pub use tally::Tally;
pub use write_count::WriteCount;
