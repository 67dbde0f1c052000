//! Converts purser.toml to the engine's [`Rules`]: users, policy, limits and budgets (per-user quotas).

use std::num::NonZeroU32;
use std::sync::Arc;

use purser_core::authority::{Directory, Federation};
use purser_core::run::StandingLimits;
use purser_discovery::ModelSource;
use purser_egress::ClientDocumentCache;
use purser_engine::oauth::OAuthRules;
use purser_engine::{Budgets, PersonalUsers, Rules, TenantRules};
use purser_policy::Policies;

use super::file::{self, Budget, Config, Period};
use super::policies;
use crate::error::{ConfigError, Result};
use crate::home::Home;

// The default budgets. Each is well above what one person's agents use.
const REQUESTS_PER_MINUTE: u32 = 1_200;
const ROWS_PER_HOUR: u32 = 20_000;
const WAITING_APPROVALS: u32 = 100;
const JOURNAL_MIB_PER_DAY: u32 = 1_024;

impl Config {
    /// Returns the rules, with the policy that the home's files hold.
    pub fn read_rules(&self, home: &Home) -> Result<Rules> {
        Ok(self.rules(home, policies::load(&policies::read(home)?, self)?))
    }

    pub(crate) fn rules(&self, home: &Home, policy: Arc<Policies>) -> Rules {
        let tenants = self.tenants.iter().map(|(name, tenant)| {
            let rules = TenantRules {
                in_band: tenant.in_band.clone(),
                standing: tenant.standing.limits(),
                budgets: budgets(tenant.budgets, self.budgets),
                notifier: tenant
                    .webhook
                    .clone()
                    .map(|webhook| Arc::new(webhook.in_folder(home.root())) as _),
                chat: tenant.slack.clone().map(|slack| Arc::new(slack.in_folder(home.root())) as _),
            };
            (name.clone(), rules)
        });
        Rules {
            source: self.digest.unwrap_or(purser_core::Digest([0; 32])),
            directory: self.directory(),
            policies: policy,
            tenants: tenants.collect(),
            identity_provider: self
                .oidc
                .clone()
                .map(|oidc| Arc::new(oidc.in_folder(home.root())) as _),
            oauth: oauth_rules(&self.oauth),
            approval_lifetime: self.approvals.lifetime.0,
            taint_window: self.policy.taint_window.0,
            personal: self
                .personal
                .as_ref()
                .map(|personal| PersonalUsers { agent: personal.agent(), owner: personal.owner() }),
            open_metrics: self.server.open_metrics,
            retention: self.retention(),
            max_requests: self.limits.concurrent_requests.get().into(),
            max_requests_per_tenant: self.limits.concurrent_requests_per_tenant.get().into(),
            reply_bytes: usize::from(self.limits.reply_kib.get()) << 10,
            script_limits: self.scripts.limits(),
            public_url: self
                .server
                .public_url
                .as_ref()
                .map(|url| url.0.to_string().trim_end_matches('/').into()),
        }
    }

    pub(crate) fn model(&self, home: &Home) -> Option<ModelSource> {
        let folder = home.root().join(self.search.model.as_ref()?);
        Some(ModelSource::at(folder, home.data().join("vectors")))
    }

    pub fn directory(&self) -> Directory {
        let mut directory = Directory::default();
        for (principal, roles) in self.users() {
            directory
                .add(principal, roles.iter().filter_map(|role| self.roles.get_key_value(role)));
        }
        if let Some(oidc) = self.oidc.as_ref().map(|oidc| &oidc.settings) {
            let roles_by_group = oidc.roles.iter().map(|(group, roles)| {
                let roles = roles
                    .iter()
                    .filter_map(|role| Some((role.clone(), self.roles.get(role)?.clone())));
                (group.clone(), roles.collect())
            });
            directory.federation = Federation {
                tenants: oidc.tenant.iter().chain(oidc.tenants.values()).cloned().collect(),
                roles_by_group: roles_by_group.collect(),
                roles_from_users: oidc.roles_from_users,
            };
        }
        directory
    }

    /// Checks that the variables and files of each webhook and Slack app can be read. Parsing does not, since only a
    /// server needs them.
    pub(crate) fn check_webhooks(&self, home: &Home) -> Result<()> {
        self.tenants.iter().try_for_each(|(name, tenant)| {
            if let Some(slack) = tenant.slack.clone() {
                slack.in_folder(home.root()).check().map_err(|cause| ConfigError::Slack {
                    tenant: name.clone(),
                    cause: cause.into(),
                })?;
            }
            let checked = tenant
                .webhook
                .clone()
                .map_or(Ok(()), |webhook| webhook.in_folder(home.root()).check());
            checked.map_err(|cause| {
                ConfigError::Webhook { tenant: name.clone(), cause: cause.into() }.into()
            })
        })
    }
}

impl file::Standing {
    pub(crate) fn limits(&self) -> StandingLimits {
        let defaults = StandingLimits::default();
        StandingLimits {
            risks: self.risks.clone().unwrap_or(defaults.risks),
            new_destinations: self.new_destinations,
            max_lifetime: self.max_lifetime.map_or(defaults.max_lifetime, |period| period.0),
            max_calls: self.max_calls.map_or(defaults.max_calls, NonZeroU32::get),
        }
    }
}

fn oauth_rules(table: &file::OAuth) -> OAuthRules {
    let defaults = OAuthRules::default();
    let pick = |given: Option<Period>, default| given.map_or(default, |period| period.0);
    let documents = ClientDocumentCache::new(table.private_client_origins.clone());
    OAuthRules {
        access_token_lifetime: pick(table.access_token_lifetime, defaults.access_token_lifetime),
        idle_lifetime: pick(table.idle_lifetime, defaults.idle_lifetime),
        provider_lifetime: pick(table.provider_lifetime, defaults.provider_lifetime),
        prefer_provider: table.prefer_provider,
        client_documents: Some(Arc::new(documents)),
    }
}

/// Takes each budget from the tenant's own table, or else from the top-level table, or else its default.
fn budgets(own: file::Budgets, shared: file::Budgets) -> Budgets {
    let pick = |own: Option<Budget>, shared, default| match own.or(shared) {
        Some(Budget::Off) => None,
        Some(Budget::Of(limit)) => Some(limit),
        None => NonZeroU32::new(default),
    };
    Budgets {
        requests_per_minute: pick(
            own.requests_per_minute,
            shared.requests_per_minute,
            REQUESTS_PER_MINUTE,
        ),
        rows_per_hour: pick(own.rows_per_hour, shared.rows_per_hour, ROWS_PER_HOUR),
        waiting_approvals: pick(own.waiting_approvals, shared.waiting_approvals, WAITING_APPROVALS),
        journal_mib_per_day: pick(
            own.journal_mib_per_day,
            shared.journal_mib_per_day,
            JOURNAL_MIB_PER_DAY,
        ),
    }
}
