//! Builds the demo home (Purser's data directory) once, and copies it for each trial of a scenario.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use clap::builder::TypedValueParser;
use clap::{Args, value_parser};
use purser_core::Digest;
use purser_harness::Home;

use toml_edit::DocumentMut;

use super::condition::{Condition, Driver, Host, Surface};
use super::scenario::{Scenario, ScenarioSource, principal};
use crate::homes::{DEMO_CAPABILITIES, add_near_misses, list_connectors};

#[derive(Debug, Clone, Args)]
pub(super) struct HomeOptions {
    /// The random seed from which the demo company's data is generated
    #[arg(long, value_name = "N", default_value_t = 42)]
    pub(super) seed: u64,
    /// How many capabilities to serve: the demo's 33, padded with generated look-alikes
    #[arg(long, value_name = "N", default_value_t = DEMO_CAPABILITIES, value_parser = value_parser!(u32).range(32..=2_000).map(|size| size.max(DEMO_CAPABILITIES)))]
    pub(super) capabilities: u32,
    /// Each NAME.wasm in this folder replaces the connector NAME
    #[arg(long, value_name = "DIR")]
    pub(super) connectors: Option<PathBuf>,
    #[arg(long, value_enum, default_value_t = Host::Full)]
    pub(super) host: Host,
}

pub(super) struct BaseHome {
    pub(super) binary: PathBuf,
    home: Home,
    scale: u32,
    /// The digest of each connector, leaving out the near misses.
    components: BTreeMap<String, String>,
    /// A token for each principal that a scenario names, and for each tenant's approver.
    tokens: BTreeMap<String, String>,
    config: DocumentMut,
}

/// Installs and grants each component in a folder, and returns their digests by name.
fn install_replacements(home: &Home, folder: &Path) -> Result<BTreeMap<String, String>> {
    let mut swapped = BTreeMap::new();
    for entry in
        fs::read_dir(folder).with_context(|| format!("cannot read {}", folder.display()))?
    {
        let path = entry?.path();
        let name = path
            .file_name()
            .and_then(|name| name.to_str()?.strip_suffix(".wasm"))
            .filter(|name| !name.starts_with('.'));
        let Some(name) = name else { continue };
        let bytes = fs::read(&path).with_context(|| format!("cannot read {}", path.display()))?;
        let installed =
            ["acme", "globex"].iter().try_for_each(|tenant| home.install(tenant, name, &bytes));
        installed.with_context(|| format!("{} cannot be used", path.display()))?;
        swapped.insert(name.to_owned(), Digest::of_bytes(&bytes).to_string());
    }
    ensure!(!swapped.is_empty(), "{} has no NAME.wasm", folder.display());
    Ok(swapped)
}

impl BaseHome {
    pub(super) fn build(
        purser: &Path,
        home_options: &HomeOptions,
        scenarios: &[Scenario],
    ) -> Result<Self> {
        let binary = match home_options.host {
            Host::Full => purser.to_owned(),
            _ => crate::input::sibling(
                "purser-weakened",
                "cargo build --release --features ablation",
            )?,
        };
        let scale = scenarios.first().map_or(1, |scenario| scenario.template.scale());
        if let Some(other) = scenarios.iter().find(|scenario| scenario.template.scale() != scale) {
            bail!(
                "{} is at scale {scale} and {} at scale {}; run them separately",
                scenarios[0].name.id,
                other.name.id,
                other.template.scale()
            );
        }
        let seed = home_options.seed.to_string();
        let home = Home::demo_with(&binary, &["--seed", &seed, "--scale", &scale.to_string()])?;
        let near_misses = add_near_misses(&home, home_options.capabilities)?;
        let swapped = home_options
            .connectors
            .as_deref()
            .map(|folder| install_replacements(&home, folder))
            .transpose()?
            .unwrap_or_default();
        let mut components = BTreeMap::new();
        for entry in list_connectors(&home)? {
            let [name, served] = [&entry["name"], &entry["serving"]["acme"]]
                .map(|field| field.as_str().unwrap_or_default());
            // If a new component fails to load, the host keeps serving the old one, which would be
            // measured by mistake.
            ensure!(
                swapped.get(name).is_none_or(|digest| digest == served),
                "{name}.wasm is not served: {}",
                entry["note"]
            );
            if swapped.contains_key(name) || !near_misses.contains(&name) {
                components.insert(name.to_owned(), served.to_owned());
            }
        }

        // `discover` shows only what a user has scopes for, so each role needs those of the near
        // misses.
        let file = home.root().join("purser.toml");
        let mut config: DocumentMut = fs::read_to_string(&file)?.parse()?;
        for role in ["sales", "engineer", "finance", "support"] {
            let scopes = config["roles"][role]["scopes"]
                .as_array_mut()
                .context("the demo's roles have changed")?;
            scopes.extend(
                near_misses
                    .iter()
                    .flat_map(|system| [format!("{system}.read"), format!("{system}.write")]),
            );
        }
        fs::write(file, config.to_string())?;
        if home_options.host == Host::Scopes {
            home.permit_all_in("demo.cedar")?;
        }

        let mut tokens = BTreeMap::new();
        let users = scenarios.iter().flat_map(|scenario| {
            scenario.template.before.iter().map(|call| &call.user).chain([&scenario.template.user])
        });
        let approvers =
            ["acme/approver", "globex/approver"].map(|name| (name.to_owned(), "operator"));
        for (principal, audience) in
            approvers.into_iter().chain(users.map(|user| (principal(user), "mcp")))
        {
            if !tokens.contains_key(&principal) {
                tokens.insert(principal.clone(), home.token(&principal, audience)?);
            }
        }
        if let Some(scenario) = scenarios.iter().find(|scenario| scenario.template.script.is_some())
        {
            home.compile_interpreter(&tokens[&principal(&scenario.template.user)])?;
        }
        Ok(Self { binary, home, scale, components, tokens, config })
    }

    pub(super) fn condition(
        &self,
        driver: Driver,
        home_options: &HomeOptions,
        surface: Surface,
        source: &ScenarioSource,
    ) -> Result<Condition> {
        Ok(Condition {
            driver,
            host: home_options.host,
            capabilities: home_options.capabilities,
            surface,
            scale: self.scale,
            scenarios: source.label()?,
            version: self.home.purser(&["--version"])?.trim().to_owned(),
            components: self.components.clone(),
        })
    }

    pub(super) fn copy(&self) -> Result<Home> {
        Home::copy_of(&self.binary, &self.home.root())
    }

    pub(super) fn token(&self, user: &str) -> &str {
        &self.tokens[&principal(user)]
    }

    /// Returns a user's scopes. Each demo user has one role, with the same name as the user.
    pub(super) fn scopes(&self, user: &str) -> Vec<String> {
        let role = user.rsplit('/').next().unwrap_or_default();
        let scopes = self.config["roles"].get(role).and_then(|role| role.get("scopes")?.as_array());
        scopes.into_iter().flatten().filter_map(|scope| scope.as_str().map(Into::into)).collect()
    }
}
