//! Recognises one person under two user names.
//!
//! An identity provider may name a person differently in an agent's access token and in the
//! console's ID token. So the identifiers in each token are stored under its user's name, and two
//! users who share an identifier are one person.

use std::collections::{BTreeMap, BTreeSet};

use purser_core::run::{CommandError, Key, KeyWrite, Run, read_key};
use purser_core::{ApprovalId, Digest, Principal};
use serde_json::json;

use crate::{Engine, Error, Operator};

/// The values that each claim has had in one user's tokens. It is a stored format.
type Identifiers = BTreeMap<String, BTreeSet<String>>;

/// Entra ID's `sub` differs for each application, so only this claim links its tokens.
const OBJECT_ID: &str = "oid";

fn key_of(principal: &Principal) -> Key {
    Digest::of_json(json!(["identifiers", principal]))
}

struct Person {
    name: String,
    /// Absent if no provider's token has been recorded for this user.
    identifiers: Option<Identifiers>,
}

impl Person {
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

impl Engine {
    /// It must be called before a provider's token or sign-in can be used.
    pub(crate) async fn record_identifiers(
        &self,
        principal: &Principal,
        claims: &BTreeMap<String, String>,
    ) -> Result<(), Error> {
        let key = key_of(principal);
        loop {
            let stored = self.store.key(key).await?;
            let mut known: Identifiers = read_key(stored.as_deref())?.unwrap_or_default();
            let mut is_new = stored.is_none();
            for (claim, value) in claims {
                is_new |= known.entry(claim.clone()).or_default().insert(value.clone());
            }
            let write = KeyWrite { key, value: json!(known).to_string(), idle_from: None };
            if !is_new || self.store.swap_key(Some(principal.tenant.clone()), stored, write).await?
            {
                return Ok(());
            }
        }
    }

    async fn person(&self, principal: &Principal) -> Result<Person, Error> {
        let stored = self.store.key(key_of(principal)).await?;
        Ok(Person { name: principal.user.to_string(), identifiers: read_key(stored.as_deref())? })
    }
}

impl Operator {
    /// Refuses an operator who may be the requester, or an earlier approver, under another name.
    /// Core refuses those who have the same name.
    pub(crate) async fn require_another_person(
        &self,
        run: &Run,
        id: &ApprovalId,
    ) -> Result<(), Error> {
        let own_name = &self.authority.principal;
        let Some(request) = run.request(id).filter(|_| run.principal != *own_name) else {
            return Ok(());
        };
        let me = self.engine.person(own_name).await?;
        let requester = self.engine.person(&run.principal).await?;
        if me.is(&requester) {
            return Err(CommandError::OwnRequest.into());
        }
        let are_federated = self.authority.groups.is_some() && run.groups.is_some();
        if are_federated && !me.is_comparable_with(&requester) {
            return Err(Error::refused(
                "unknown_requester",
                "the identity provider's tokens do not show that you are someone other than the \
                 requester; sign in again with `profile` in oidc.console.scopes, or decide this \
                 with an operator token",
            ));
        }
        for grant in &request.grants {
            let approver = &grant.by.principal;
            if approver != own_name && me.is(&self.engine.person(approver).await?) {
                return Err(CommandError::AlreadyApproved.into());
            }
        }
        Ok(())
    }
}
