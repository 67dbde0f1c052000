//! Finds the copies of components that must be removed when a tenant is erased.
//!
//! A copy does not record its tenant, and an import (a connector generated from a tenant's API) that was
//! refreshed or removed has no file left that would. So every import that no other tenant uses is
//! removed.

use std::collections::BTreeSet;
use std::{fs, io};

use purser_core::{Digest, TenantId};

use crate::folders::{if_exists, paths_in};
use crate::{Folders, imported, scan};

/// A damaged import counts as an import.
fn is_import(bytes: &[u8]) -> bool {
    !matches!(imported::split(bytes), Ok((_, None)))
}

impl Folders {
    /// Returns the tenant's own components and all imports, except those that are installed for another
    /// tenant or last served one. The caller must also keep those that a grant or a run is pinned to.
    pub fn erasable_components(&self, tenant: &TenantId) -> io::Result<BTreeSet<Digest>> {
        let mut erasable: BTreeSet<Digest> = BTreeSet::new();
        let mut in_use: BTreeSet<Digest> = BTreeSet::new();
        // The copies are listed first, so that one which is being installed is found in use below.
        for (digest, path) in self.copies() {
            if if_exists(fs::read(path))?.is_some_and(|bytes| is_import(&bytes)) {
                erasable.insert(digest);
            }
        }
        for file in scan::scan(&self.connectors).into_keys() {
            let is_own = file.tenant.as_deref() == Some(tenant.as_str());
            let digests = if is_own { &mut erasable } else { &mut in_use };
            let bytes = if_exists(fs::read(file.path(&self.connectors)))?;
            digests.extend(bytes.map(|bytes| Digest::of_bytes(&bytes)));
        }
        for folder in paths_in(&self.databases) {
            let is_own = folder.ends_with(tenant.as_str());
            let digests = if is_own { &mut erasable } else { &mut in_use };
            for record in paths_in(&folder) {
                if record.extension().is_some_and(|extension| extension == "served") {
                    let bytes = if_exists(fs::read(record))?.unwrap_or_default();
                    digests.extend(String::from_utf8_lossy(&bytes).trim().parse::<Digest>().ok());
                }
            }
        }
        Ok(&erasable - &in_use)
    }
}
