//! Removes the copies and compiled code of components that have long been out of use.
//!
//! A copy's time of modification is that of its last use. Every server renews it for the components
//! that it needs, so one process never removes what another is serving.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use purser_core::Digest;
use purser_ports::KEPT_UNUSED_FOR;
use tokio::task::spawn_blocking;

use crate::Sandbox;

impl Sandbox {
    /// Those in the folder, those that serve, and those that a tenant would fall back on.
    fn components_in_use(&self) -> BTreeSet<Digest> {
        let mut in_use = BTreeSet::new();
        for file in self.loaded_components.lock().files.values() {
            in_use.extend(file.load.good().map(|loaded| loaded.digest()));
        }
        let served = self.served.load_full();
        for deployment in served.deployments.values().flat_map(|deployments| deployments.values()) {
            in_use.extend(deployment.serving.as_ref().map(|loaded| loaded.digest()));
            in_use.extend(deployment.tenant_connector.grant.digest);
            in_use.extend(deployment.last_served);
        }
        in_use
    }

    pub(crate) async fn remove_unused_components(&self, pinned: BTreeSet<Digest>) {
        let mut in_use = self.components_in_use();
        in_use.extend(pinned);
        if let Some(cluster) = self.vault().cluster() {
            let digests: Vec<Digest> = in_use.iter().copied().collect();
            if let Err(error) = cluster.collect_components(digests, KEPT_UNUSED_FOR).await {
                tracing::warn!("old components could not be removed from the database: {error}");
            }
        }
        let folders = self.shared_state.folders.clone();
        // Compiled code is used only when it is loaded, which this process may have done long ago.
        let compiled_before = self.shared_state.started_at - KEPT_UNUSED_FOR;
        let removed = spawn_blocking(move || {
            remove_copies(&folders.components, &in_use, SystemTime::now() - KEPT_UNUSED_FOR)?;
            remove_compiled(&folders.compile_cache, compiled_before)
        });
        if let Err(error) = removed.await.map_err(io::Error::from).flatten() {
            tracing::warn!("old components could not be removed from the data folder: {error}");
        }
    }
}

/// Records that a copy is in use. It fails if there is none.
pub(crate) fn note_use(copy: &Path) -> io::Result<()> {
    File::options().write(true).open(copy)?.set_modified(SystemTime::now())
}

pub(crate) fn paths_in(folder: &Path) -> Vec<PathBuf> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path()).collect()
}

fn modified(path: &Path) -> Option<SystemTime> {
    fs::symlink_metadata(path).and_then(|metadata| metadata.modified()).ok()
}

/// Another process may have removed the file first.
pub(crate) fn remove(path: &Path) -> io::Result<()> {
    match fs::remove_file(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        removed => removed,
    }
}

fn remove_copies(folder: &Path, in_use: &BTreeSet<Digest>, before: SystemTime) -> io::Result<()> {
    for path in paths_in(folder) {
        let digest = path.file_stem().and_then(|stem| stem.to_str()?.parse::<Digest>().ok());
        let Some(digest) = digest else { continue };
        if in_use.contains(&digest) {
            // A copy that another user owns cannot be touched, and is spared in each round all the same.
            note_use(&path).ok();
        } else if modified(&path).is_some_and(|at| at < before) {
            remove(&path)?;
        }
    }
    Ok(())
}

/// Wasmtime records each use of a cached module in a `.stats` file beside it.
fn remove_compiled(folder: &Path, before: SystemTime) -> io::Result<()> {
    for path in paths_in(folder) {
        let last_use = modified(&path).max(modified(&path.with_extension("stats")));
        if fs::symlink_metadata(&path).is_ok_and(|metadata| metadata.is_dir()) {
            remove_compiled(&path, before)?;
        } else if last_use.is_some_and(|at| at < before) {
            remove(&path)?;
        }
    }
    Ok(())
}
