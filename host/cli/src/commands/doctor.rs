//! `doctor`: checks all that a server would need, as this process finds it, and says what to fix. One
//! fault hides no other that can be checked without it.

use std::collections::BTreeSet;
use std::fmt::Display;
use std::net::ToSocketAddrs;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Context as _, Error, Result};
use purser_connectors::{ConnectorHost, LoadState};
use purser_core::closest;
use purser_core::run::Status;
use purser_engine::maintenance;
use purser_ports::{Connectors, Store};
use serde::Serialize;

use super::{Context, pause};
use crate::config::{Config, policies};
use crate::home::Home;
use crate::{host, output, replicas};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
enum Verdict {
    Ok,
    /// It works, though perhaps not as meant.
    Warning,
    Fault,
}

#[derive(Serialize)]
struct Finding {
    check: &'static str,
    status: Verdict,
    message: String,
}

#[derive(Default)]
struct Findings(Vec<Finding>);

impl Findings {
    fn note(&mut self, check: &'static str, status: Verdict, message: impl Display) {
        self.0.push(Finding { check, status, message: message.to_string() });
    }

    /// Notes a fault, if it is one.
    fn take<T>(&mut self, check: &'static str, outcome: Result<T>) -> Option<T> {
        outcome.map_err(|error| self.note(check, Verdict::Fault, format_args!("{error:#}"))).ok()
    }

    /// Notes that a check is passed, unless it has a fault.
    fn pass(&mut self, check: &'static str, message: impl Display) {
        if !self.0.iter().any(|it| it.check == check && it.status == Verdict::Fault) {
            self.note(check, Verdict::Ok, message);
        }
    }
}

pub(super) async fn run(context: &Context) -> Result<ExitCode> {
    let (home, mut found) = (&context.home, Findings::default());
    home.require()?;
    let shared = crate::shared_config::in_force(home).await;
    let home = shared.as_ref().unwrap_or(home);
    let config = found.take("configuration", Config::read(home));
    config.iter().for_each(|config| check_configuration(&mut found, config));
    let store = check_store(&mut found, home).await;
    if let (Err(error), Some(_)) = (&shared, &store) {
        found.note("replicas", Verdict::Fault, format_args!("{error:#}"));
    }
    for concern in home.in_force.iter().flat_map(|in_force| &in_force.concerns) {
        found.note("replicas", Verdict::Warning, concern);
    }
    if let Some(config) = &config {
        let sandbox = store
            .clone()
            .and_then(|store| found.take("connectors", host::open_sandbox(home, config, store)));
        match &sandbox {
            Some(sandbox) => check_connectors(&mut found, home, config, sandbox).await,
            None => found.note(
                "connectors",
                Verdict::Warning,
                "they and their secrets are not checked until that is mended",
            ),
        }
        let rules = policies::read(home).and_then(|sources| policies::load(&sources, config));
        found.take(
            "policy",
            rules.and_then(|rules| policies::check(&rules, config, sandbox.as_ref())),
        );
        found.pass("policy", "it has no faults");
        if let Some((store, sandbox)) = store.zip(sandbox) {
            check_replicas(&mut found, home, config, &*store, &sandbox).await;
        }
        check_services(&mut found, home, config).await;
    } else {
        found.note(
            "connectors",
            Verdict::Warning,
            "they, their secrets and the policy are not checked until purser.toml is mended",
        );
    }
    let probed = tokio::task::spawn_blocking(purser_telemetry::probe).await?;
    if let Some(is_on) = found.take("telemetry", probed.map_err(Error::msg)) {
        let off =
            "no spans are exported: no OTEL_EXPORTER_OTLP_ENDPOINT is set, or export is turned off";
        found.pass("telemetry", if is_on { "the collector takes spans" } else { off });
    }

    if context.json {
        output::json(&found.0)?;
    } else {
        for Finding { check, status, message } in &found.0 {
            let status = ["ok", "warning", "FAULT"][*status as usize];
            message.lines().try_for_each(|line| {
                output::line(format_args!("{status:<8} {check:<14} {line}"))
            })?;
        }
    }
    let has_fault = found.0.iter().any(|it| it.status == Verdict::Fault);
    Ok(if has_fault { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

fn check_configuration(found: &mut Findings, config: &Config) {
    let (directory, users) = (config.directory(), config.users().count());
    let mut warn = |message: String| found.note("configuration", Verdict::Warning, message);
    if config.tenants.is_empty() {
        warn("there is no tenant; run `purser tenant add NAME`".into());
    }
    for tenant in config.tenants.keys().filter(|it| !directory.has_approver(it)) {
        warn(format!("nobody in {tenant} can approve; give a user a role with the right approve"));
    }
    let listen = config.server.listen.as_ref().map(|it| it.to_socket_addrs().map(Vec::from_iter));
    let listen = listen.transpose().context("server.listen is wrong; write it as HOST:PORT");
    let is_secure =
        config.server.public_url.as_ref().is_some_and(|it| it.0.scheme_str() == Some("https"));
    if listen.iter().flatten().flatten().any(|it| !it.ip().is_loopback()) && !is_secure {
        warn("server.listen is not loopback; put a TLS proxy in front, and name it in server.public_url".into());
    }
    found.take("configuration", listen);
    found.pass(
        "configuration",
        [(config.tenants.len(), "tenant"), (users, "user"), (config.roles.len(), "role")]
            .map(|(count, noun)| purser_core::text::counted(count, noun))
            .join(", "),
    );
}

async fn check_store(found: &mut Findings, home: &Home) -> Option<Arc<dyn Store>> {
    let store = found.take("store", home.open_store().await)?;
    let state = async {
        store.check().await?;
        Ok((maintenance::switch(&*store).await?, store.unfinished(None).await?))
    };
    let (switch, unfinished) = found.take("store", state.await)?;
    if switch.rollback.is_some() {
        let message = format!("{} Then run `purser resume`.", pause::describe(&switch));
        found.note("store", Verdict::Fault, message);
    }
    found.pass(
        "store",
        "it can be written, and matches its key; `purser audit verify` checks every record",
    );
    let mut warn = |message: String| found.note("store", Verdict::Warning, message);
    #[cfg(unix)]
    if home.data().metadata().is_ok_and(|it| std::os::unix::fs::MetadataExt::mode(&it) & 0o077 != 0)
    {
        warn(format!("other users can enter {0}; run `chmod 700 {0}`", home.data().display()));
    }
    if switch.holds_any() && switch.rollback.is_none() {
        warn(format!("{} `purser resume` lets them go on.", pause::describe(&switch)));
    }
    for (tenant, _, runs) in unfinished.iter().filter(|it| it.1 == Status::Uncertain) {
        warn(format!(
            "uncertain runs in {tenant}: {runs}; settle them in the console's inbox, or with `purser runs settle`"
        ));
    }
    Some(store)
}

async fn check_connectors(
    found: &mut Findings,
    home: &Home,
    config: &Config,
    sandbox: &ConnectorHost,
) {
    sandbox.load_all().await;
    let listings = sandbox.listings();
    for listing in &listings {
        let verdict =
            if listing.state == LoadState::Refused { Verdict::Fault } else { Verdict::Warning };
        let unusable = super::connector::unusable(listing, config);
        for remark in listing.remarks.iter().chain(&unusable) {
            found.note("connectors", verdict, format_args!("{}: {remark}", listing.name));
        }
    }
    for (tenant, section) in &config.tenants {
        let files = section.connectors.keys().map(|name| home.folders().database(tenant, name));
        for file in files.filter(|it| it.exists()) {
            let remedy = || format!("{} is damaged; restore it from a backup", file.display());
            found.take("connectors", purser_store::check_integrity(&file).with_context(remedy));
        }
    }
    let catalogs = Vec::from_iter(config.tenants.keys().map(|it| sandbox.catalog(it)));
    let served = BTreeSet::from_iter(
        catalogs
            .iter()
            .flat_map(|it| it.capabilities())
            .flat_map(|it| &it.scopes)
            .map(String::as_str),
    );
    for (name, role) in &config.roles {
        for pattern in role
            .scopes
            .0
            .iter()
            .filter(|it| it.to_string() != "*" && !served.iter().any(|scope| it.covers(scope)))
        {
            let meant = closest(&pattern.to_string(), served.iter().copied())
                .map(|it| format!("; did you mean {it}?"));
            let message = format!(
                "the role {name} has {pattern}, which nothing that is served takes{}",
                meant.unwrap_or_default()
            );
            found.note("connectors", Verdict::Warning, message);
        }
    }
    let ready = listings.iter().filter(|it| it.state == LoadState::Ready).count();
    found.pass("connectors", format_args!("{ready} of {} are ready", listings.len()));

    let mut needed = 0;
    for (tenant, section) in &config.tenants {
        for (name, grant) in &section.connectors {
            needed += grant.secrets_needed().len();
            for why in sandbox.missing_secrets(tenant, name).await {
                found.note("secrets", Verdict::Fault, format_args!("{tenant}/{name}: {why}"));
            }
        }
    }
    found.pass("secrets", format_args!("{needed} are needed, and none is missing"));
}

async fn check_replicas(
    found: &mut Findings,
    home: &Home,
    config: &Config,
    store: &dyn Store,
    sandbox: &ConnectorHost,
) {
    // A fault in the policy has been noted already.
    let rules = policies::read(home)
        .and_then(|sources| Ok(config.rules(home, policies::load(&sources, config)?)));
    let (Some(cluster), Ok(rules)) = (store.cluster(), rules) else { return };
    let state = async {
        Ok((cluster.replicas().await?, replicas::concerns(cluster, &rules, sandbox).await?))
    };
    let Some((running, concerns)) = found.take("replicas", state.await) else { return };
    found.pass("replicas", format_args!("{} are running", running.len()));
    concerns.iter().for_each(|concern| found.note("replicas", Verdict::Warning, concern));
    if config.server.public_url.is_none() {
        found.note(
            "replicas",
            Verdict::Warning,
            "links lead to one replica; name the load balancer in server.public_url",
        );
    }
}

async fn check_services(found: &mut Findings, home: &Home, config: &Config) {
    if config.tenants.values().any(|it| it.webhook.is_some()) {
        found.take("webhooks", config.check_webhooks(home));
        found.pass("webhooks", "each has its URL and secret; nothing was posted");
    }
    if let Some(oidc) = config.oidc.clone() {
        let concerns = oidc.settings.concerns();
        concerns.iter().for_each(|concern| found.note("oidc", Verdict::Warning, concern));
        let checked = oidc.in_folder(home.root()).check().await;
        found.take(
            "oidc",
            checked
                .map_err(|why| Error::msg(format!("the issuer in [oidc] cannot be used: {why}"))),
        );
        if concerns.is_empty() {
            found.pass("oidc", "the issuer gives its keys; no token was tried");
        }
    }
    if let Some(model) = config.model(home) {
        let remedy = "run `purser model pull`, or mend search.model";
        match model.check().await {
            Ok(()) => found.pass("search", "the model loads"),
            Err(why) => found.note(
                "search",
                Verdict::Warning,
                format_args!("it stays lexical, because {why}; {remedy}"),
            ),
        }
    }
}
