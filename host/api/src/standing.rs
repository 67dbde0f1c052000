//! Operations on *standing approvals*. Each is an approver's leave for one user to call one capability (a connector's
//! operation) again without a new approval request. One is granted together with an approval.

use purser_core::{ApprovalId, StandingId};
use purser_engine::{Error, StandingOffer, StandingView};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::operation::{Caller, Operation, Route};

#[derive(Debug, Serialize, JsonSchema)]
pub struct PossibleGrant {
    pub offer: Option<StandingOffer>,
    /// Why there is no offer.
    pub why_not: Option<String>,
}

/// Show the widest standing approval that the caller could grant on a request.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct GetOffer {
    /// The request's id.
    pub id: ApprovalId,
}

impl Operation for GetOffer {
    const ROUTE: Route = Route::get("get_standing_offer", "/approvals/{id}/standing-offer");

    type Output = PossibleGrant;

    async fn run(self, caller: &Caller) -> Result<Self::Output, Error> {
        caller.operator.run_of(&self.id).await?;
        Ok(match caller.operator.standing_offer(&self.id).await? {
            Ok(offer) => PossibleGrant { offer: Some(offer), why_not: None },
            Err(why) => PossibleGrant { offer: None, why_not: Some(why) },
        })
    }
}

/// List standing approvals, until a day after they expire.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct ListStanding {}

impl Operation for ListStanding {
    const ROUTE: Route = Route::get("list_standing_approvals", "/standing");

    type Output = Vec<StandingView>;

    async fn run(self, caller: &Caller) -> Result<Self::Output, Error> {
        caller.operator.standing_approvals().await
    }
}

/// Revoke a standing approval, and stop its calls that are not sent yet.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct RevokeStanding {
    /// The standing approval's id.
    pub id: StandingId,
}

impl Operation for RevokeStanding {
    const ROUTE: Route = Route::post("revoke_standing_approval", "/standing/{id}/revoke");

    type Output = StandingView;

    async fn run(self, caller: &Caller) -> Result<Self::Output, Error> {
        caller.operator.revoke_standing(&self.id).await
    }
}
