//! Recognises one person under two user names, and a user name that has passed to another person.
//!
//! An identity provider may name a person differently in an agent's access token and in the
//! console's ID token. So the identifiers in each token are stored under its user's name, and two
//! users who share an identifier are one person.

use std::collections::{BTreeMap, BTreeSet};

use purser_core::authority::Authority;
use purser_core::run::{CommandError, Key, Run, StandingApproval};
use purser_core::{ApprovalId, Digest, Principal};
use purser_ports::Store;
use serde_json::json;

use super::tokens::Issuer;
use crate::context::Context;
use crate::error::Error;
use crate::{maintenance, stored};

/// The values that each claim has had in one user's tokens. It is a stored format.
type Identifiers = BTreeMap<String, BTreeSet<String>>;

/// Entra ID's `sub` differs for each application, so only this claim links its tokens.
const OBJECT_ID: &str = "oid";

/// The claims that a provider never gives to a second person, best first. Okta's access token has the login in
/// `sub`, and the ID token's `sub` in `uid`.
const PERMANENT_IDS: [&str; 3] = [OBJECT_ID, "uid", "sub"];

/// Whether a token's permanent id is one that its user's earlier tokens did not have.
fn is_newcomer(known: &Identifiers, claims: &BTreeMap<String, String>) -> bool {
    let mut known_ids = PERMANENT_IDS.iter().filter_map(|claim| known.get(*claim));
    let id = PERMANENT_IDS.iter().find_map(|claim| claims.get(*claim));
    id.is_some_and(|id| !known_ids.any(|ids| ids.contains(id)))
}

fn key_of(principal: &Principal) -> Key {
    Digest::of_json(json!(["identifiers", principal]))
}

struct Person {
    name: String,
    /// `None` if no token from an identity provider has been recorded for this user.
    identifiers: Option<Identifiers>,
}

impl Person {
    async fn load(store: &dyn Store, principal: &Principal) -> Result<Self, Error> {
        let identifiers = stored::value(store, key_of(principal)).await?;
        Ok(Self { name: principal.user.to_string(), identifiers })
    }

    fn names(&self) -> BTreeSet<String> {
        let claimed = self.identifiers.iter().flat_map(BTreeMap::values).flatten();
        claimed.chain([&self.name]).map(|name| name.to_lowercase()).collect()
    }

    fn is(&self, other: &Self) -> bool {
        !self.names().is_disjoint(&other.names())
    }

    /// Whether two users of a provider would share an identifier if they were one person.
    fn is_comparable_with(&self, other: &Self) -> bool {
        let both = self.identifiers.as_ref().zip(other.identifiers.as_ref());
        both.is_some_and(|(own, theirs)| {
            own.contains_key(OBJECT_ID) == theirs.contains_key(OBJECT_ID)
        })
    }
}

/// Stores the identifiers in a provider's token. It must be called before that token or sign-in is used.
/// If the user's name may have passed to another person, the sessions, clients and upstream accounts that were
/// connected under it are ended, and so are the standing approvals that name it.
pub(super) async fn record_identifiers(
    context: &Context,
    principal: &Principal,
    claims: &BTreeMap<String, String>,
) -> Result<(), Error> {
    let store = context.store.as_ref();
    let key = key_of(principal);
    let earlier: Option<Identifiers> = stored::value(store, key).await?;
    if earlier.is_some_and(|earlier| is_newcomer(&earlier, claims)) {
        Issuer::from_context(context)
            .revoke_sign_ins(|token| token.principal == *principal)
            .await?;
        let names_user = |standing: &StandingApproval| standing.parties().contains(&principal);
        let now = context.clock.now();
        maintenance::revoke_standing_approvals(store, &principal.tenant, now, names_user).await?;
        context.connectors.forget_accounts(principal).await.map_err(Error::Unavailable)?;
    }
    let add_claims = |known: Option<Identifiers>| {
        let mut is_new = known.is_none();
        let mut known = known.unwrap_or_default();
        for (claim, value) in claims {
            is_new |= known.entry(claim.clone()).or_default().insert(value.clone());
        }
        (is_new.then(|| stored::key_write(key, known, None)), ())
    };
    stored::update(store, Some(&principal.tenant), key, add_claims).await
}

/// Refuses an operator who may be the requester, or an earlier approver, under another name.
/// Core refuses those who have the same name.
pub(crate) async fn require_another_person(
    store: &dyn Store,
    operator: &Authority,
    run: &Run,
    id: &ApprovalId,
) -> Result<(), Error> {
    let Some(request) = run.request(id).filter(|_| run.principal != operator.principal) else {
        return Ok(());
    };
    let person = Person::load(store, &operator.principal).await?;
    let requester = Person::load(store, &run.principal).await?;
    if person.is(&requester) {
        return Err(CommandError::OwnRequest.into());
    }
    let are_federated = operator.groups.is_some() && run.groups.is_some();
    if are_federated && !person.is_comparable_with(&requester) {
        return Err(Error::refused(
            "unknown_requester",
            "the identity provider's tokens do not show that you are someone other than the \
             requester; sign in again with `profile` in oidc.console.scopes, or decide this \
             with an operator token",
        ));
    }
    for approval in &request.approvals {
        let approver = &approval.by.principal;
        if *approver != operator.principal && person.is(&Person::load(store, approver).await?) {
            return Err(CommandError::AlreadyApproved.into());
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use serde_json::from_value;

    use super::*;

    #[test]
    fn a_name_has_passed_on_only_if_the_permanent_id_is_new() {
        for (known, claims, expected) in [
            (json!({"sub": ["1"], "email": ["a@x"]}), json!({"sub": "2", "email": "a@x"}), true),
            (json!({"sub": ["1"], "email": ["a@x"]}), json!({"sub": "1", "email": "b@x"}), false),
            (json!({"sub": ["1"], "oid": ["o"]}), json!({"sub": "2", "oid": "o"}), false),
            (json!({"sub": ["00u1"]}), json!({"sub": "ann", "uid": "00u1"}), false),
            (json!({"sub": ["ann"], "uid": ["00u1"]}), json!({"sub": "00u1"}), false),
            (json!({"sub": ["ann"], "uid": ["00u1"]}), json!({"sub": "ann", "uid": "00u2"}), true),
        ] {
            let found =
                is_newcomer(&from_value(known).unwrap(), &from_value(claims.clone()).unwrap());
            assert_eq!(found, expected, "{claims}");
        }
    }
}
