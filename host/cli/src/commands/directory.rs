//! `purser user`, `role` and `tenant`: list and edit those entries of purser.toml. A role has scopes, which its
//! users' agents may call, and rights, which are operator actions such as approving.

use anyhow::{Result, bail, ensure};
use clap::Subcommand;
use clap::builder::PossibleValuesParser;
use purser_core::authority::ScopePattern;
use purser_core::run::StandingApproval;
use purser_core::token::Token;
use purser_core::{Principal, RoleName, TenantId};
use purser_engine::maintenance::revoke_standing_approvals;
use purser_host::config::policies::warn_of_stale_rules;
use purser_host::config::{Config, ConfigEdit};
use purser_host::erase::erase;
use purser_host::{Home, accounts};
use purser_ports::{TokenChange, clock};
use serde_json::json;

use super::invite::Invite;
use crate::context::Context;
use crate::output;

#[derive(Subcommand)]
pub(super) enum User {
    /// Add a user, or replace their roles
    Set {
        #[arg(value_name = "TENANT/USER")]
        user: Principal,
        #[arg(long, required = true, num_args = 0..=1, value_name = "A,B")]
        roles: Option<String>,
    },
    /// Print a link with which a user signs in once, to connect their client
    Invite(Invite),
    /// List users
    List,
    /// Remove a user, and revoke their tokens
    Remove {
        #[arg(value_name = "TENANT/USER")]
        user: Principal,
    },
}

#[derive(Subcommand)]
pub(super) enum Role {
    /// Add a role, or replace its scopes or rights
    Set {
        role: RoleName,
        /// The scopes, such as notes.read, or notes.* for all of one connector
        #[arg(long, value_name = "A,B", required_unless_present = "rights")]
        scopes: Option<String>,
        /// What operator tokens with this role may do
        #[arg(long, value_name = "A,B", value_delimiter = ',', num_args = 0..=1)]
        #[arg(value_parser = PossibleValuesParser::new(["approve", "settle", "audit", "operate"]))]
        rights: Option<Vec<String>>,
    },
    /// List roles
    List,
    /// Remove a role that no user has
    Remove { role: RoleName },
}

#[derive(Subcommand)]
pub(super) enum Tenant {
    /// Add a tenant
    Add { name: TenantId },
    /// List tenants
    List,
    /// Remove a tenant that has no users; its data stays on disk
    Remove { name: TenantId },
    /// Remove a tenant with its users, tokens, runs and connector data, permanently
    Erase {
        name: TenantId,
        /// Confirm that the tenant is to be erased
        #[arg(long)]
        yes: bool,
    },
}

/// Parses a comma-separated list, which may be empty.
fn parse_list<T: std::str::FromStr<Err: ToString>>(list: &str) -> Result<Vec<T>> {
    let names = list.split(',').map(str::trim).filter(|name| !name.is_empty());
    names
        .map(|name| name.parse().map_err(|error: T::Err| anyhow::anyhow!(error.to_string())))
        .collect()
}

/// Revokes a user's tokens and standing approvals, which would otherwise work for the next user with this name.
async fn revoke_tokens(home: &Home, user: &Principal, is_exempt: fn(&Token) -> bool) -> Result<()> {
    let store = home.open_store().await?;
    for token in
        store.tokens().await?.iter().filter(|token| token.principal == *user && !is_exempt(token))
    {
        store.change_token(&token.id, TokenChange::Revoke(clock::now())).await?;
    }
    let names_user = |standing: &StandingApproval| standing.parties().contains(&user);
    revoke_standing_approvals(&*store, &user.tenant, clock::now(), names_user).await?;
    Ok(())
}

impl User {
    pub(super) async fn run(self, context: &Context) -> Result<()> {
        let home = &context.home;
        match self {
            Self::Set { user, roles } => {
                let roles = parse_list::<RoleName>(&roles.unwrap_or_default())?;
                // An earlier user of this name may have been removed by hand, which leaves their tokens valid.
                if Config::read(home)?.users().all(|(known, _)| known != user) {
                    // An identity provider's tokens stay, since the provider vouches for who holds them.
                    revoke_tokens(home, &user, |token| token.groups.is_some()).await?;
                    accounts::forget(home, &user).await?;
                }
                let (mut edit, config) = ConfigEdit::begin(home)?;
                config.require_tenant(&user.tenant)?;
                edit.set_user(&user, &roles)?;
                Ok(edit.commit()?)
            }
            Self::Invite(invite) => invite.run(context).await,
            Self::List => {
                let config = Config::read(home)?;
                let entries = config.users().map(
                    |(user, roles)| json!({"tenant": user.tenant, "user": user.user, "roles": roles}),
                );
                output::listing(
                    context.json,
                    &Vec::from_iter(entries),
                    &["tenant", "user", "roles"],
                )
            }
            Self::Remove { user } => {
                let (mut edit, config) = ConfigEdit::begin(home)?;
                ensure!(config.users().any(|(known, _)| known == user), "there is no user {user}");
                edit.remove(&["tenants", user.tenant.as_str(), "users"], user.user.as_str())?;
                edit.commit()?;
                warn_of_stale_rules(home);
                revoke_tokens(home, &user, |_| false).await?;
                Ok(accounts::forget(home, &user).await?)
            }
        }
    }
}

impl Role {
    pub(super) fn run(self, context: &Context) -> Result<()> {
        let home = &context.home;
        match self {
            Self::Set { role, scopes, rights } => {
                let (mut edit, _) = ConfigEdit::begin(home)?;
                let path = ["roles", role.as_str()];
                if let Some(scopes) = scopes {
                    edit.set(&path, "scopes", parse_list::<ScopePattern>(&scopes)?)?;
                }
                if let Some(rights) = rights {
                    edit.set(&path, "rights", rights)?;
                }
                Ok(edit.commit()?)
            }
            Self::List => {
                let roles = Config::read(home)?.roles.into_iter();
                let entries = roles.map(
                    |(name, role)| json!({"name": name, "scopes": role.scopes, "rights": role.rights}),
                );
                output::listing(
                    context.json,
                    &Vec::from_iter(entries),
                    &["name", "rights", "scopes"],
                )
            }
            Self::Remove { role } => {
                let (mut edit, config) = ConfigEdit::begin(home)?;
                ensure!(config.roles.contains_key(&role), "there is no role {role}");
                if let Some((user, _)) = config.users().find(|(_, roles)| roles.contains(&role)) {
                    bail!("{user} has the role {role}; take it away first with `purser user set`");
                }
                edit.remove(&["roles"], role.as_str())?;
                edit.commit()?;
                warn_of_stale_rules(home);
                Ok(())
            }
        }
    }
}

impl Tenant {
    pub(super) async fn run(self, context: &Context) -> Result<()> {
        let home = &context.home;
        match self {
            Self::Erase { name, yes } => {
                ensure!(
                    yes,
                    "this removes {name}'s users, tokens, runs and connector data permanently; add --yes to go ahead"
                );
                let runs = erase(home, &name).await?;
                let result = json!({ "tenant": name, "runs": runs });
                let text = format!("Erased {name}, with {runs} runs.");
                output::result(context.json, &result, text)
            }
            Self::Add { name } => {
                let (mut edit, config) = ConfigEdit::begin(home)?;
                ensure!(!config.tenants.contains_key(&name), "the tenant {name} already exists");
                edit.add_tenant(&name)?;
                Ok(edit.commit()?)
            }
            Self::List => {
                let entries = Config::read(home)?.tenants.into_iter().map(|(name, tenant)| {
                    json!({"name": name, "users": tenant.users.len(), "connectors": Vec::from_iter(tenant.connectors.keys())})
                });
                output::listing(
                    context.json,
                    &Vec::from_iter(entries),
                    &["name", "users", "connectors"],
                )
            }
            Self::Remove { name } => {
                let (mut edit, config) = ConfigEdit::begin(home)?;
                config.require_tenant(&name)?;
                if let Some((user, _)) = config.users().find(|(user, _)| user.tenant == name) {
                    bail!(
                        "{name} still has users, such as {user}; remove them first with `purser user remove`"
                    );
                }
                edit.remove(&["tenants"], name.as_str())?;
                edit.commit()?;
                warn_of_stale_rules(home);
                Ok(())
            }
        }
    }
}
