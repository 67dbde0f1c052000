//! Operations on the store as a whole: the kill switch, known destinations, revoking standing approvals, verifying,
//! pruning, erasing and garbage collection.
//!
//! The public functions need only a store, so a command can call them without starting an engine.

mod background;
mod destinations;
mod garbage;
mod journal;
mod kill_switch;
mod retention;
mod standing;

pub(crate) use background::Background;
pub use destinations::{change_destinations, known_destinations};
pub use garbage::pinned_components;
pub use journal::{erase, prune, verify};
pub(crate) use kill_switch::change_switch;
pub use kill_switch::{mark_restored, pause, resume, switch};
pub use standing::revoke_standing_approvals;
