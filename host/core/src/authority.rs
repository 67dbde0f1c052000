//! Users, roles and scopes: the authorisation that is checked before policy. Anything that is not
//! allowed here is denied.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use crate::scope::{ScopePattern, Scopes};
use crate::token::{CallBudget, Groups, Token};
use crate::{ConnectorName, Principal, Problem, RoleName, TenantId, TokenId, UserId};

/// A permission that a person uses through an `operator` token, within their tenant.
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum Right {
    /// Approve and decline other people's approval requests.
    Approve,
    /// Say whether an uncertain write happened.
    Settle,
    /// Read every run.
    Audit,
    /// Read and cancel every run.
    Operate,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Role {
    pub scopes: Scopes,
    pub rights: BTreeSet<Right>,
}

/// A user's roles, with the union of their scopes and rights.
#[derive(Debug, Default)]
pub struct UserRoles {
    pub roles: BTreeSet<RoleName>,
    pub scopes: Scopes,
    pub rights: BTreeSet<Right>,
}

impl UserRoles {
    fn from_roles<'a>(roles: impl IntoIterator<Item = (&'a RoleName, &'a Role)>) -> Self {
        let mut member = Self::default();
        for (name, role) in roles {
            member.roles.insert(name.clone());
            member.scopes.0.extend(role.scopes.0.iter().cloned());
            member.rights.extend(&role.rights);
        }
        member
    }

    fn include(&mut self, other: &Self) {
        self.roles.extend(other.roles.iter().cloned());
        self.scopes.0.extend(other.scopes.0.iter().cloned());
        self.rights.extend(&other.rights);
    }
}

/// The tenants that an identity provider's users may belong to, and the roles that each of its
/// groups gives.
#[derive(Debug, Default)]
pub struct Federation {
    pub tenants: BTreeSet<TenantId>,
    pub roles_by_group: BTreeMap<String, Vec<(RoleName, Role)>>,
    /// Whether a provider's user also has the roles of the configured user of the same name.
    pub roles_from_users: bool,
}

/// Every user of every tenant.
#[derive(Debug, Default)]
pub struct Directory {
    members: BTreeMap<TenantId, BTreeMap<UserId, Arc<UserRoles>>>,
    pub federation: Federation,
}

impl Directory {
    pub fn add<'a>(
        &mut self,
        principal: Principal,
        roles: impl IntoIterator<Item = (&'a RoleName, &'a Role)>,
    ) {
        let users = self.members.entry(principal.tenant).or_default();
        users.insert(principal.user, Arc::new(UserRoles::from_roles(roles)));
    }

    /// Looks up a user's roles. If `groups` is given, the roles come from those groups. A configured
    /// user of the same name adds theirs only under [`Federation::roles_from_users`].
    pub fn roles_of(
        &self,
        principal: &Principal,
        groups: Option<&Groups>,
    ) -> Option<Arc<UserRoles>> {
        let configured =
            self.members.get(&principal.tenant).and_then(|users| users.get(&principal.user));
        let Some(groups) = groups else { return configured.cloned() };
        let Federation { tenants, roles_by_group, roles_from_users } = &self.federation;
        if !tenants.contains(&principal.tenant) {
            return None;
        }
        let roles = groups.iter().filter_map(|group| roles_by_group.get(group)).flatten();
        let mut member = UserRoles::from_roles(roles.map(|(name, role)| (name, role)));
        if let Some(configured) = configured.filter(|_| *roles_from_users) {
            member.include(configured);
        }
        Some(member.into())
    }

    /// Returns true if some user of the tenant, or some group of an identity provider, has the right to approve.
    pub fn has_approver(&self, tenant: &TenantId) -> bool {
        let users = self.members.get(tenant).into_iter().flat_map(BTreeMap::values);
        let mapped = self.federation.roles_by_group.values().flatten();
        let mapped = mapped.filter(|_| self.federation.tenants.contains(tenant));
        let mut rights = users.map(|user| &user.rights).chain(mapped.map(|(_, role)| &role.rights));
        rights.any(|rights| rights.contains(&Right::Approve))
    }

    /// Returns what a token may do under the current configuration. Expiry is checked at
    /// authentication and not here, because it stops new API calls but does not cancel a run that is
    /// under way.
    pub fn authority(&self, token: &Token) -> Result<Authority, Problem> {
        if token.revoked_at.is_some() {
            return Err(Problem::new("token_revoked", "The token has been revoked."));
        }
        let member = self.roles_of(&token.principal, token.groups.as_ref()).ok_or_else(|| {
            Problem::new("unknown_user", "The token's user is no longer in the configuration.")
        })?;
        let is_mapped = |group: &&String| self.federation.roles_by_group.contains_key(*group);
        Ok(Authority {
            principal: token.principal.clone(),
            token: token.id.clone(),
            allowances: token.allowances.clone(),
            groups: token
                .groups
                .as_ref()
                .map(|groups| groups.iter().filter(is_mapped).cloned().collect()),
            member,
            narrowed_to: token.scopes.clone(),
        })
    }
}

/// The permissions that a user has when acting through one token.
#[derive(Debug, Clone)]
pub struct Authority {
    pub principal: Principal,
    pub token: TokenId,
    /// The call budgets that the token's steps are charged to.
    pub allowances: Vec<CallBudget>,
    /// The identity provider's groups of the user that map to a role.
    pub groups: Option<Groups>,
    member: Arc<UserRoles>,
    narrowed_to: Option<Scopes>,
}

impl Authority {
    /// Returns the authority of a user who has no token, for asking what policy would decide. Its token id is
    /// one that is never issued.
    pub fn hypothetical(principal: Principal, member: Arc<UserRoles>) -> Self {
        let token = TokenId::new([0; 10]);
        Self { principal, token, allowances: Vec::new(), groups: None, member, narrowed_to: None }
    }

    pub fn roles(&self) -> &BTreeSet<RoleName> {
        &self.member.roles
    }

    /// The scopes that the token is limited to, if it has fewer than its user.
    pub fn narrowed_to(&self) -> Option<&Scopes> {
        self.narrowed_to.as_ref()
    }

    /// Returns true if the caller has any scope of a connector, whatever capabilities that has.
    pub fn has_scope_in(&self, connector: &ConnectorName) -> bool {
        let reaches = |scopes: &Scopes| scopes.has_any_in(connector);
        reaches(&self.member.scopes) && self.narrowed_to.as_ref().is_none_or(reaches)
    }

    pub fn has_right(&self, right: Right) -> bool {
        self.member.rights.contains(&right)
    }

    /// Returns true if both the user and the token have all of `scopes`.
    pub fn has_scopes(&self, scopes: &[String]) -> bool {
        self.first_missing_scope(scopes).is_none()
    }

    fn first_missing_scope<'a>(&self, scopes: &'a [String]) -> Option<&'a str> {
        scopes.iter().map(String::as_str).find(|scope| {
            !self.member.scopes.covers(scope)
                || self.narrowed_to.as_ref().is_some_and(|narrow| !narrow.covers(scope))
        })
    }

    pub fn require(&self, capability: &str, scopes: &[String]) -> Result<(), Problem> {
        let Some(scope) = self.first_missing_scope(scopes) else { return Ok(()) };
        let lacks = if self.member.scopes.covers(scope) {
            "this token".to_owned()
        } else {
            self.principal.to_string()
        };
        let message = format!(
            "{capability} needs the scope {scope}, which {lacks} does not have. \
             Do not retry; tell the user."
        );
        Err(Problem::new("missing_scope", message))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn scopes(patterns: &[&str]) -> Scopes {
        Scopes(patterns.iter().map(|pattern| pattern.parse().unwrap()).collect())
    }

    #[test]
    fn a_wildcard_stops_at_its_connector() {
        let shop = scopes(&["shop.*"]);
        assert!(shop.covers("shop.read") && shop.covers("shop.*"));
        assert!(!shop.covers("shopping.read") && !shop.covers("*"));
        assert!(!scopes(&["shop.read"]).covers("shop.read_all"));
        assert!("shop*".parse::<ScopePattern>().is_err());
    }

    #[test]
    fn a_providers_user_has_a_configured_users_roles_only_if_that_is_turned_on() {
        let name: RoleName = "approver".parse().unwrap();
        let role = Role { scopes: scopes(&["a.read"]), rights: [Right::Approve].into() };
        let mut directory = Directory::default();
        directory.add("t/pat".parse().unwrap(), [(&name, &role)]);
        directory.federation.tenants = ["t", "u"].map(|tenant| tenant.parse().unwrap()).into();
        let has_role = |directory: &Directory, user: &str| {
            let member = directory.roles_of(&user.parse().unwrap(), Some(&Groups::new())).unwrap();
            member.rights.contains(&Right::Approve) && member.scopes.covers("a.read")
        };
        assert!(!has_role(&directory, "t/pat"));
        directory.federation.roles_from_users = true;
        let found = ["t/pat", "t/sam", "u/pat"].map(|user| has_role(&directory, user));
        assert_eq!(found, [true, false, false]);
    }

    #[test]
    fn a_token_has_only_what_both_it_and_its_user_have() {
        let member = UserRoles { scopes: scopes(&["a.read", "b.read"]), ..UserRoles::default() };
        let authority = Authority {
            principal: "t/u".parse().unwrap(),
            token: TokenId::new([0; 10]),
            allowances: Vec::new(),
            groups: None,
            member: Arc::new(member),
            narrowed_to: Some(scopes(&["a.*"])),
        };
        let has = |scope: &str| authority.has_scopes(&[scope.to_owned()]);
        assert_eq!([has("a.read"), has("a.write"), has("b.read")], [true, false, false]);
    }
}
