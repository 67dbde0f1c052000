//! Implements `purser doctor`, which checks a home (Purser's data directory) for everything that a server needs,
//! and says what to fix. After a check fails, the checks that do not depend on it still run.
//!
//! A replica is one of several Purser servers that share a PostgreSQL database.

use std::collections::BTreeSet;
use std::fmt::Display;
use std::net::{Ipv4Addr, SocketAddr, ToSocketAddrs};
use std::sync::Arc;

use anyhow::Context as _;
use purser_connectors::{ConnectorHost, LoadState};
use purser_core::misspelling_of;
use purser_core::run::Status;
use purser_engine::maintenance;
use purser_ports::{Connectors, Store, clock};
use serde::Serialize;

use crate::config::{Config, policies};
use crate::error::{ConfigError, Result, other};
use crate::home::Home;
use crate::open::ensure_tls_provider;
use crate::tls::{Certificate, Protection, Validity};
use crate::{replicas, routes_out, shared_config, summary};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Ok,
    /// The checked part works, but may be misconfigured.
    Warning,
    Fault,
}

/// The result of one check.
#[derive(Serialize)]
pub struct Finding {
    pub check: &'static str,
    pub status: Verdict,
    pub message: String,
}

#[derive(Default)]
struct Findings(Vec<Finding>);

impl Findings {
    fn note(&mut self, check: &'static str, status: Verdict, message: impl Display) {
        self.0.push(Finding { check, status, message: message.to_string() });
    }

    fn warn(&mut self, check: &'static str, message: impl Display) {
        self.note(check, Verdict::Warning, message);
    }

    /// Returns the value, or notes the error as a fault.
    fn ok_or_note<T>(
        &mut self,
        check: &'static str,
        outcome: Result<T, impl Display>,
    ) -> Option<T> {
        outcome.map_err(|error| self.note(check, Verdict::Fault, format_args!("{error:#}"))).ok()
    }

    /// Notes that a check has passed, unless a fault was noted for it.
    fn pass(&mut self, check: &'static str, message: impl Display) {
        if !self.0.iter().any(|finding| finding.check == check && finding.status == Verdict::Fault)
        {
            self.note(check, Verdict::Ok, message);
        }
    }
}

pub async fn check(home: &Home) -> Result<Vec<Finding>> {
    home.require_exists()?;
    ensure_tls_provider();
    let mut findings = Findings::default();
    // With replicas, the settings to check are those in PostgreSQL, which override the home's files.
    let shared = shared_config::effective(home).await;
    let home = shared.as_ref().unwrap_or(home);
    let config = findings.ok_or_note("configuration", Config::read(home));
    config.iter().for_each(|config| check_configuration(&mut findings, home, config));
    let store = check_store(&mut findings, home).await;
    if let (Err(error), Some(_)) = (&shared, &store) {
        findings.note("replicas", Verdict::Fault, error);
    }
    for warning in home.shared_settings.iter().flat_map(|settings| &settings.warnings) {
        findings.warn("replicas", warning);
    }
    if let Some(config) = &config {
        let connectors = store.clone().and_then(|store| {
            findings.ok_or_note("connectors", home.open_connector_host(config, store))
        });
        match &connectors {
            Some(connectors) => check_connectors(&mut findings, home, config, connectors).await,
            None => findings.warn(
                "connectors",
                "connectors and their secrets were not checked; fix the error above first",
            ),
        }
        let policy_checked = check_policy(&mut findings, home, config, connectors.as_ref());
        findings.ok_or_note("policy", policy_checked);
        findings.pass("policy", "no errors were found in the policy");
        if let Some((store, connectors)) = store.zip(connectors) {
            check_replicas(&mut findings, home, config, &*store, &connectors).await;
        }
        check_certificate(&mut findings, home, config);
        check_services(&mut findings, home, config).await;
    } else {
        findings.warn(
            "connectors",
            "connectors, secrets and the policy were not checked; fix purser.toml first",
        );
    }
    let probed = tokio::task::spawn_blocking(purser_telemetry::probe).await.map_err(other)?;
    if let Some(is_on) = findings.ok_or_note("telemetry", probed) {
        let off =
            "no spans are exported: no OTEL_EXPORTER_OTLP_ENDPOINT is set, or export is turned off";
        findings.pass("telemetry", if is_on { "the collector accepts spans" } else { off });
    }
    Ok(findings.0)
}

fn check_configuration(findings: &mut Findings, home: &Home, config: &Config) {
    let directory = config.directory();
    let users = config.users().count();
    let mut warn = |message: String| findings.warn("configuration", message);
    if config.tenants.is_empty() {
        warn("there is no tenant; run `purser tenant add NAME`".into());
    }
    for tenant in config.tenants.keys().filter(|tenant| !directory.has_approver(tenant)) {
        warn(format!(
            "nobody in {tenant} can approve; give a user a role that has the `approve` right"
        ));
    }
    let listen =
        config.server.listen.as_ref().map(|address| address.to_socket_addrs().map(Vec::from_iter));
    let listen = listen.transpose().context("server.listen is wrong; write it as HOST:PORT");
    let addresses = findings.ok_or_note("configuration", listen).flatten().unwrap_or_default();
    check_plain_http(findings, home, config, &addresses);
    findings.pass(
        "configuration",
        [(config.tenants.len(), "tenant"), (users, "user"), (config.roles.len(), "role")]
            .map(|(count, noun)| purser_core::text::pluralised(count, noun))
            .join(", "),
    );
}

/// Reports whether tokens could cross a network in the clear. `addresses` are those of `server.listen`.
fn check_plain_http(
    findings: &mut Findings,
    home: &Home,
    config: &Config,
    addresses: &[SocketAddr],
) {
    let protection = |address| Protection::of(home, config, address);
    let remedy =
        "set server.tls, or put a TLS proxy in front and set server.public_url to the proxy's URL";
    let exposed = addresses.iter().find(|address| !address.ip().to_canonical().is_loopback());
    let Some(&address) = exposed else {
        // `serve --listen` may name any address.
        if protection((Ipv4Addr::UNSPECIFIED, 0).into()) == Protection::Unknown {
            findings.pass("tls", format_args!(
                "this home is from release 0.1.0, so `serve --listen` may serve plain HTTP beyond loopback; before you do that, {remedy}"
            ));
        }
        return;
    };
    match protection(address) {
        Protection::Missing => {
            findings.note("configuration", Verdict::Fault, ConfigError::PlainHttp(address));
        }
        Protection::Unknown => findings.warn("configuration", format_args!(
            "server.listen is not loopback, and plain HTTP is served there only because this home is from release 0.1.0; {remedy}"
        )),
        Protection::Proxy if !config.server.has_https_url() => findings.warn(
            "configuration",
            "server.behind_proxy is set; set server.public_url to the proxy's https URL, which links and sign-in need",
        ),
        Protection::Proxy | Protection::Tls | Protection::Loopback => {}
    }
}

fn check_certificate(findings: &mut Findings, home: &Home, config: &Config) {
    let Some(files) = &config.server.tls else { return };
    let Some(certificate) = findings.ok_or_note("tls", Certificate::read(home, files)) else {
        return;
    };
    match findings.ok_or_note("tls", certificate.validity(clock::now())) {
        Some(Validity::Valid) => findings.pass("tls", format_args!(
            "the certificate matches its key, and is valid until {}; who issued it was not checked",
            certificate.not_after
        )),
        Some(Validity::ExpiresSoon) => findings.warn("tls", certificate.expiry_warning()),
        None => {}
    }
    let public_host = config.server.public_url.as_ref().and_then(|url| url.0.host());
    if certificate.names.is_empty() {
        findings.warn("tls", "the certificate has no subject alternative name, so most clients refuse it; have it issued with one");
    } else if let Some(host) = public_host
        && !certificate.names.covers(host)
        && !config.server.behind_proxy
    {
        findings.warn("tls", format_args!(
            "the certificate is not for {host}, the host of server.public_url; correct one of them, or set server.behind_proxy if a proxy serves that URL"
        ));
    } else if public_host.is_none()
        && certificate.names.domains.iter().any(|domain| domain.contains('*'))
    {
        findings.warn("tls", "the certificate has a wildcard, so the server's own name is not known; set server.public_url");
    }
}

fn check_policy(
    findings: &mut Findings,
    home: &Home,
    config: &Config,
    connectors: Option<&ConnectorHost>,
) -> Result<()> {
    let policy = policies::load(&policies::read(home)?, config)?;
    policies::check(&policy, config, connectors)?;
    if let Some(connectors) = connectors
        && let Some(fault) = routes_out::fault(home, config, &policy, connectors)?
    {
        findings.note("policy", Verdict::Fault, fault);
    }
    Ok(())
}

async fn check_store(findings: &mut Findings, home: &Home) -> Option<Arc<dyn Store>> {
    let store = findings.ok_or_note("store", home.open_store().await)?;
    let state = async {
        store.check().await?;
        // The kill switch says whose writes are paused, and whether a database rollback paused them.
        anyhow::Ok((maintenance::switch(&*store).await?, store.unfinished(None).await?))
    };
    let (switch, unfinished) = findings.ok_or_note("store", state.await)?;
    if switch.rollback.is_some() {
        let message = format!("{} Then run `purser resume`.", summary::kill_switch(&switch));
        findings.note("store", Verdict::Fault, message);
    }
    findings.pass(
        "store",
        "the journal is writable, and matches its HMAC key; `purser audit verify` checks every record",
    );
    let mut warn = |message: String| findings.warn("store", message);
    #[cfg(unix)]
    if home
        .data()
        .metadata()
        .is_ok_and(|folder| std::os::unix::fs::MetadataExt::mode(&folder) & 0o077 != 0)
    {
        warn(format!("other users can enter {0}; run `chmod 700 {0}`", home.data().display()));
    }
    if switch.is_any_paused() && switch.rollback.is_none() {
        let paused = summary::kill_switch(&switch);
        warn(format!("{paused} Run `purser resume` to send the held writes."));
    }
    // A run is uncertain if one of its writes may have taken effect, and Purser cannot find out.
    for (tenant, _, runs) in unfinished.iter().filter(|(_, status, _)| *status == Status::Uncertain)
    {
        warn(format!(
            "uncertain runs in {tenant}: {runs}; check with the upstream whether each write happened, and record that in the console's inbox or with `purser runs settle`"
        ));
    }
    Some(store)
}

async fn check_connectors(
    findings: &mut Findings,
    home: &Home,
    config: &Config,
    connectors: &ConnectorHost,
) {
    connectors.load_all().await;
    let listings = connectors.listings();
    for listing in &listings {
        let verdict =
            if listing.state == LoadState::Refused { Verdict::Fault } else { Verdict::Warning };
        let unusable = summary::missing_role_warning(listing, config);
        for remark in listing.remarks.iter().chain(&unusable) {
            findings.note("connectors", verdict, format_args!("{}: {remark}", listing.name));
        }
    }
    for (tenant, section) in &config.tenants {
        let files = section.connectors.keys().map(|name| home.folders().database(tenant, name));
        for file in files.filter(|file| file.exists()) {
            let remedy = || format!("{} is damaged; restore it from a backup", file.display());
            let checked = purser_store::check_integrity(&file).with_context(remedy);
            findings.ok_or_note("connectors", checked);
        }
    }
    let catalogs = Vec::from_iter(config.tenants.keys().map(|tenant| connectors.catalog(tenant)));
    // The scopes that the capabilities (the connectors' operations) require.
    let required_scopes = BTreeSet::from_iter(
        catalogs
            .iter()
            .flat_map(|catalog| catalog.capabilities())
            .flat_map(|capability| &capability.scopes)
            .map(String::as_str),
    );
    for (name, role) in &config.roles {
        for pattern in role.scopes.0.iter().filter(|pattern| {
            pattern.to_string() != "*" && !required_scopes.iter().any(|scope| pattern.covers(scope))
        }) {
            // A scope that is only similar, such as another connector's, would widen the role.
            let meant = misspelling_of(&pattern.to_string(), required_scopes.iter().copied())
                .map(|scope| format!("; did you mean {scope}?"));
            let message = format!(
                "the role {name} has the scope {pattern}, which no available capability needs{}",
                meant.unwrap_or_default()
            );
            findings.warn("connectors", message);
        }
    }
    let ready = listings.iter().filter(|listing| listing.state == LoadState::Ready).count();
    findings.pass("connectors", format_args!("{ready} of {} connectors are ready", listings.len()));

    let mut needed = 0;
    for (tenant, section) in &config.tenants {
        for (name, grant) in &section.connectors {
            needed += grant.secrets_needed().len();
            for why in connectors.missing_secrets(tenant, name).await {
                findings.note("secrets", Verdict::Fault, format_args!("{tenant}/{name}: {why}"));
            }
        }
    }
    let sign_ins = crate::sign_in::needed(config, connectors).await;
    for sign_in in findings.ok_or_note("secrets", sign_ins).unwrap_or_default() {
        let crate::sign_in::Needed { tenant, connector, blocks_everyone, remark } = sign_in;
        let verdict = if blocks_everyone { Verdict::Fault } else { Verdict::Warning };
        findings.note("secrets", verdict, format_args!("{tenant}/{connector}: {remark}"));
    }
    findings.pass("secrets", format_args!("no secret is missing ({needed} needed)"));
}

async fn check_replicas(
    findings: &mut Findings,
    home: &Home,
    config: &Config,
    store: &dyn Store,
    connectors: &ConnectorHost,
) {
    // A fault in the policy has been noted already.
    let (Some(cluster), Ok(rules)) = (store.cluster(), config.read_rules(home)) else { return };
    let state = async {
        anyhow::Ok((
            cluster.replicas().await?,
            replicas::warnings(cluster, &rules, connectors).await?,
        ))
    };
    let Some((running, warnings)) = findings.ok_or_note("replicas", state.await) else { return };
    findings.pass("replicas", format_args!("running replicas: {}", running.len()));
    warnings.iter().for_each(|warning| findings.warn("replicas", warning));
    if config.server.public_url.is_none() {
        findings.warn(
            "replicas",
            "approval links point at a single replica; set server.public_url to the load balancer's URL",
        );
    }
}

async fn check_services(findings: &mut Findings, home: &Home, config: &Config) {
    if config.tenants.values().any(|tenant| tenant.webhook.is_some() || tenant.slack.is_some()) {
        findings.ok_or_note("webhooks", config.check_webhooks(home));
        findings.pass(
            "webhooks",
            "each webhook and Slack app has its settings and secrets; nothing was posted",
        );
    }
    if let Some(oidc) = config.oidc.clone() {
        let concerns = oidc.settings.concerns();
        concerns.iter().for_each(|concern| findings.warn("oidc", concern));
        let checked = oidc.in_folder(home.root()).check().await;
        findings.ok_or_note(
            "oidc",
            checked.map_err(|why| anyhow::anyhow!("the issuer in [oidc] cannot be used: {why}")),
        );
        if concerns.is_empty() {
            findings.pass("oidc", "the issuer's keys were fetched; no token was tried");
        }
    }
    if let Some(model) = config.model(home) {
        let remedy = "run `purser model pull`, or correct search.model";
        match model.check().await {
            Ok(()) => findings.pass("search", "the model loads"),
            Err(why) => findings
                .warn("search", format_args!("search uses keywords only, because {why}; {remedy}")),
        }
    }
}
