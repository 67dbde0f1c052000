//! Finds and removes the copies of components that go with an erased tenant.
//!
//! A copy does not say whose it was, and an import that has been refreshed or removed has no file left
//! that would. So every import that no other tenant uses goes, which collection would remove anyway.

use std::collections::BTreeSet;
use std::path::Path;
use std::{fs, io};

use purser_core::{Digest, TenantId};

use crate::collection::{paths_in, remove};
use crate::{Folders, imported, scan};

/// Returns `None` if another process has removed the file.
fn read(path: &Path) -> io::Result<Option<Vec<u8>>> {
    match fs::read(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        read => read.map(Some),
    }
}

/// An import that is damaged counts too.
fn is_import(bytes: &[u8]) -> bool {
    !matches!(imported::split(bytes), Ok((_, None)))
}

impl Folders {
    /// The tenant's own components and all imports, less what is installed or last served for anyone
    /// else. The caller must still spare those that a grant or an unfinished run is pinned to.
    pub fn erasable_components(&self, tenant: &TenantId) -> io::Result<BTreeSet<Digest>> {
        let mut erasable: BTreeSet<Digest> = BTreeSet::new();
        let mut in_use: BTreeSet<Digest> = BTreeSet::new();
        // The copies are listed first, so that one which is being installed is found in use below.
        for copy in paths_in(&self.components) {
            let digest = copy.file_stem().and_then(|stem| stem.to_str()?.parse::<Digest>().ok());
            if digest.is_some() && read(&copy)?.is_some_and(|bytes| is_import(&bytes)) {
                erasable.extend(digest);
            }
        }
        for place in scan::scan(&self.connectors).into_keys() {
            let is_own = place.tenant.as_deref() == Some(tenant.as_str());
            let digests = if is_own { &mut erasable } else { &mut in_use };
            let bytes = read(&place.path(&self.connectors))?;
            digests.extend(bytes.map(|bytes| Digest::of_bytes(&bytes)));
        }
        for folder in paths_in(&self.databases) {
            let is_own = folder.ends_with(tenant.as_str());
            let digests = if is_own { &mut erasable } else { &mut in_use };
            for record in paths_in(&folder) {
                if record.extension().is_some_and(|extension| extension == "served") {
                    let bytes = read(&record)?.unwrap_or_default();
                    digests.extend(String::from_utf8_lossy(&bytes).trim().parse::<Digest>().ok());
                }
            }
        }
        Ok(&erasable - &in_use)
    }

    /// It does nothing if there is no such copy.
    pub fn remove_component_copy(&self, digest: Digest) -> io::Result<()> {
        remove(&self.components.join(format!("{digest}.wasm")))
    }
}
