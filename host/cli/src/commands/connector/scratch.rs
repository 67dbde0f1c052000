//! A home that is thrown away, for a component that is not installed.

use std::fs;
use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use purser_connectors::Description;
use purser_core::ConnectorName;
use tempfile::TempDir;

use super::install;
use crate::home::Home;
use crate::host;

pub(super) const USER: &str = "scratch/tester";
const CONFIG: &str = r#"
budgets = { requests_per_minute = "off", rows_per_hour = "off" }
roles.tester = { scopes = ["*"], rights = ["settle"] }

[tenants.scratch.users]
tester = { roles = ["tester"] }
"#;

pub(super) struct Scratch {
    pub(super) home: Home,
    pub(super) description: Arc<Description>,
    _folder: TempDir,
}

impl Scratch {
    /// It has the component in its folder, with no grant. It borrows only the compile cache of `real`.
    pub(super) async fn with(file: &Path, real: &Home) -> Result<Self> {
        let bytes = install::read_component(file)?;
        let stem = file.file_stem().unwrap_or_default().to_string_lossy();
        let name: ConnectorName = stem.parse().or_else(|_| "connector".parse())?;
        let folder = tempfile::Builder::new().prefix("purser-").tempdir()?;
        let mut home = Home::locate(Some(folder.path()))?;
        home.is_scratch = true;
        [home.policies(), home.connectors()].iter().try_for_each(fs::create_dir)?;
        home.make_data()?;
        fs::write(home.config_file(), CONFIG)?;
        fs::write(home.policies().join("all.cedar"), "permit (principal, action, resource);")?;
        fs::write(home.connectors().join(format!("{name}.wasm")), &bytes)?;
        #[cfg(unix)]
        if real.folders().compile_cache.is_dir() {
            std::os::unix::fs::symlink(real.folders().compile_cache, home.folders().compile_cache)?;
        }
        let description =
            install::describe(&host::sandbox_alone(&home).await?.1, &name, &bytes, file).await?;
        Ok(Self { home, description, _folder: folder })
    }
}
