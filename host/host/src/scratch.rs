//! A temporary home (data directory), in which a connector can be checked or tested without being installed.

use std::fs;
use std::path::Path;
use std::sync::Arc;

use purser_connectors::Description;
use purser_core::ConnectorName;
use tempfile::TempDir;

use crate::error::{Result, other};
use crate::home::Home;
use crate::install;

pub(crate) const USER: &str = "scratch/tester";
const CONFIG: &str = r#"
budgets = { requests_per_minute = "off", rows_per_hour = "off" }
roles.tester = { scopes = ["*"], rights = ["settle"] }

[tenants.scratch.users]
tester = { roles = ["tester"] }
"#;

pub struct ScratchHome {
    pub(crate) home: Home,
    pub description: Arc<Description>,
    _folder: TempDir,
}

impl ScratchHome {
    /// Makes a home with one connector, which is named after `file` and has no permissions. Only the
    /// compile cache is shared with the `real` home.
    pub async fn with(file: &Path, component: &[u8], real: &Home) -> Result<Self> {
        let stem = file.file_stem().unwrap_or_default().to_string_lossy();
        let name: ConnectorName = stem.parse().or_else(|_| "connector".parse()).map_err(other)?;
        let folder = tempfile::Builder::new().prefix("purser-").tempdir()?;
        let mut home = Home::at(folder.path())?;
        home.is_scratch = true;
        [home.policies(), home.connectors()].iter().try_for_each(fs::create_dir)?;
        home.make_data()?;
        fs::write(home.config_file(), CONFIG)?;
        fs::write(home.policies().join("all.cedar"), "permit (principal, action, resource);")?;
        fs::write(home.connectors().join(format!("{name}.wasm")), component)?;
        #[cfg(unix)]
        if real.folders().compile_cache.is_dir() {
            std::os::unix::fs::symlink(real.folders().compile_cache, home.folders().compile_cache)?;
        }
        let (_, connectors) = home.open_connectors().await?;
        let description = install::describe(&connectors, &name, component, file).await?;
        Ok(Self { home, description, _folder: folder })
    }
}
