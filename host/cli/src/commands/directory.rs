//! `user`, `role` and `tenant`: edits to purser.toml.

use anyhow::{Result, bail, ensure};
use clap::Subcommand;
use clap::builder::PossibleValuesParser;
use purser_core::authority::ScopePattern;
use purser_core::token::Token;
use purser_core::{Principal, RoleName, TenantId};
use purser_ports::{TokenChange, clock};
use serde_json::json;
use toml_edit::InlineTable;

use super::policy::warn_of_stale_rules;
use super::{Context, erase};
use crate::config::Config;
use crate::config::edit::{edit, set_list, table};
use crate::home::Home;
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
        /// Such as notes.read, or notes.* for all of one connector
        #[arg(long, value_name = "A,B", required_unless_present = "rights")]
        scopes: Option<String>,
        /// What its operator tokens may do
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
    /// Remove a tenant with its users, tokens, runs and connector data, for good
    Erase {
        name: TenantId,
        /// Go ahead
        #[arg(long)]
        yes: bool,
    },
}

/// A list with commas, which may be empty.
fn names<T: std::str::FromStr<Err: ToString>>(list: &str) -> Result<Vec<T>> {
    let names = list.split(',').map(str::trim).filter(|name| !name.is_empty());
    names
        .map(|name| name.parse().map_err(|error: T::Err| anyhow::anyhow!(error.to_string())))
        .collect()
}

/// Otherwise they would work for the next user of this name.
async fn revoke_tokens(home: &Home, user: &Principal, is_spared: fn(&Token) -> bool) -> Result<()> {
    let store = home.open_store().await?;
    for token in store.tokens().await?.iter().filter(|it| it.principal == *user && !is_spared(it)) {
        store.change_token(&token.id, TokenChange::Revoke(clock::now())).await?;
    }
    Ok(())
}

impl User {
    pub(super) async fn run(self, context: &Context) -> Result<()> {
        let home = &context.home;
        match self {
            Self::Set { user, roles } => {
                let roles = names::<RoleName>(&roles.unwrap_or_default())?;
                // An earlier user of this name may have been removed by hand, tokens and all intact.
                if Config::read(home)?.users().all(|(it, _)| it != user) {
                    // An identity provider's tokens take no role from this entry.
                    revoke_tokens(home, &user, |token| token.groups.is_some()).await?;
                }
                edit(home, |config, document| {
                    config.require_tenant(&user.tenant)?;
                    let path = ["tenants", user.tenant.as_str(), "users", user.user.as_str()];
                    table(document, &path[..3])?
                        .entry(path[3])
                        .or_insert(InlineTable::new().into());
                    set_list(table(document, &path)?, "roles", &roles);
                    Ok(())
                })
            }
            Self::List => {
                let config = Config::read(home)?;
                let entries = config.users().map(
                    |(it, roles)| json!({"tenant": it.tenant, "user": it.user, "roles": roles}),
                );
                output::listing(
                    context.json,
                    &entries.collect::<Vec<_>>(),
                    &["tenant", "user", "roles"],
                )
            }
            Self::Remove { user } => {
                edit(home, |config, document| {
                    ensure!(config.users().any(|(it, _)| it == user), "there is no user {user}");
                    table(document, &["tenants", user.tenant.as_str(), "users"])?
                        .remove(user.user.as_str());
                    Ok(())
                })?;
                warn_of_stale_rules(home);
                revoke_tokens(home, &user, |_| false).await
            }
        }
    }
}

impl Role {
    pub(super) fn run(self, context: &Context) -> Result<()> {
        let home = &context.home;
        match self {
            Self::Set { role, scopes, rights } => edit(home, |_, document| {
                let role = table(document, &["roles", role.as_str()])?;
                if let Some(scopes) = scopes {
                    set_list(role, "scopes", &names::<ScopePattern>(&scopes)?);
                }
                if let Some(rights) = rights {
                    set_list(role, "rights", &rights);
                }
                Ok(())
            }),
            Self::List => {
                let roles = Config::read(home)?.roles.into_iter();
                let entries = roles.map(
                    |(name, it)| json!({"name": name, "scopes": it.scopes, "rights": it.rights}),
                );
                output::listing(
                    context.json,
                    &entries.collect::<Vec<_>>(),
                    &["name", "rights", "scopes"],
                )
            }
            Self::Remove { role } => edit(home, |config, document| {
                ensure!(config.roles.contains_key(&role), "there is no role {role}");
                if let Some((user, _)) = config.users().find(|(_, roles)| roles.contains(&role)) {
                    bail!("{user} has the role {role}; take it away first with `purser user set`");
                }
                table(document, &["roles"])?.remove(role.as_str());
                Ok(())
            })
            .inspect(|()| warn_of_stale_rules(home)),
        }
    }
}

impl Tenant {
    pub(super) async fn run(self, context: &Context) -> Result<()> {
        let home = &context.home;
        match self {
            Self::Erase { name, yes } => erase::erase(context, &name, yes).await,
            Self::Add { name } => edit(home, |config, document| {
                ensure!(!config.tenants.contains_key(&name), "the tenant {name} already exists");
                table(document, &["tenants", name.as_str(), "users"]).map(drop)
            }),
            Self::List => {
                let entries = Config::read(home)?.tenants.into_iter().map(|(name, it)| {
                    json!({"name": name, "users": it.users.len(), "connectors": Vec::from_iter(it.connectors.keys())})
                });
                output::listing(
                    context.json,
                    &entries.collect::<Vec<_>>(),
                    &["name", "users", "connectors"],
                )
            }
            Self::Remove { name } => edit(home, |config, document| {
                config.require_tenant(&name)?;
                if let Some((user, _)) = config.users().find(|(user, _)| user.tenant == name) {
                    bail!(
                        "{name} still has users, such as {user}; remove them first with `purser user remove`"
                    );
                }
                table(document, &["tenants"])?.remove(name.as_str());
                Ok(())
            })
            .inspect(|()| warn_of_stale_rules(home)),
        }
    }
}
