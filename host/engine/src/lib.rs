//! Drives runs, and carries out operators' actions and maintenance.
//!
//! `purser-core` decides what happens to a run. This crate fetches what each decision needs, stores the
//! decision and carries it out. It reaches the outside world only through the traits of `purser-ports`.
//! Start at [`Engine`], which gives an [`Agent`] or an [`Operator`] in exchange for a token.

// Each module imports only from the groups above its own.

// Errors, configuration and shared state.
mod context;
mod error;
mod rate_limiter;
mod read_set;
mod refusals;
mod rules;
mod stored;

// What decisions are based on.
mod assess;
mod budget;
mod identity;
pub mod maintenance;

// Work that goes on without a caller.
mod batch;
mod needs;
mod outbox;
pub mod replay;
mod runs;

// What callers use.
mod agent;
pub mod effects_csv;
mod engine;
pub mod oauth;
mod operator;

pub use agent::{
    Agent, AtLine, CallListing, Discovery, DryRunReport, DryRunStep, ForecastGroup, ForecastWrite,
    Form, MAX_WAIT, Match, REPLY_WITHIN, ScriptForecast, Task,
};
pub use assess::{Citation, Decision, Explanation};
pub use batch::Row;
pub use context::Ports;
pub use engine::Engine;
pub use error::{Error, Interruption, NotReady};
pub use identity::{Session, tokens};
pub use maintenance::pinned_components;
pub use operator::{
    Activity, BatchView, BudgetUse, CallEntry, CallPage, EarlierWrite, EffectPage, Operator, Pause,
    Period, Recheck, Related, RowChoice, RunPage, RunRow, RunSearch,
};
pub use operator::{
    CallSummary, InboxRow, JointDecision, JointOutcome, LeftOut, MAX_TOGETHER, Progress,
    RequestSummary, Review, Reviewed,
};
pub use operator::{HeldWrite, HeldWrites};
pub use operator::{
    NO_SUCH_STANDING_APPROVAL, STANDING_NOT_ALLOWED, StandingOffer, StandingStatus, StandingTerms,
    StandingView, describe_seconds,
};
pub use rules::{Budgets, PersonalUsers, Rules, TenantRules};
pub use runs::Cancellation;
