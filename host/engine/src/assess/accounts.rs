//! Checks that a user has connected their own account to each *per-user* connector that they call. Such a
//! connector acts with the calling user's credential, and never with a shared one.

use purser_core::Principal;
use purser_core::boundary::Refusal;
use purser_core::catalog::connector_of;
use purser_core::plan::{Plan, PlanError};
use purser_core::run::Status;
use purser_ports::Connectors;

/// Returns the error that refuses a plan whole, if one of its steps needs an account that is not connected.
/// Any other failure is left for that step to report.
pub(crate) async fn missing_account(
    connectors: &dyn Connectors,
    user: &Principal,
    plan: &Plan,
) -> Option<PlanError> {
    for (step, number) in plan.steps.iter().zip(1..) {
        let account = connectors.user_account(user, connector_of(&step.capability)).await;
        if let Err(Refusal::Rejected(problem)) = account {
            return Some(PlanError::new(number, Status::Failed, problem));
        }
    }
    None
}
