//! The validated capabilities (operations) of one connector's WebAssembly component.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::{Capability, DeclarationError};
use crate::manifest::Manifest;
use crate::{ConnectorName, Digest};

#[derive(Debug, thiserror::Error)]
#[error("capability {name:?}: {cause}")]
pub struct CapabilityError {
    pub name: String,
    pub cause: DeclarationError,
}

/// The capabilities of one component under one connector name. Tenants that use the same file share
/// one value.
#[derive(Debug)]
pub struct CapabilitySet {
    pub connector: ConnectorName,
    pub component: Digest,
    /// False if the manifest does not say that the connector reports where its writes go.
    pub reports_destinations: bool,
    /// The manifest's names of the imported capabilities that are still `destructive` as imported, and whose audience
    /// nobody has vouched for. Only standing approvals take that for an unknown destination.
    pub unclassed: BTreeSet<String>,
    /// The digest of the operator's overrides, if [any were applied](Self::with_overrides).
    pub(super) overrides: Option<Digest>,
    capabilities: BTreeMap<String, Arc<Capability>>,
    counts_writes: bool,
}

impl CapabilitySet {
    /// Validates a manifest. The error lists every refused declaration, not only the first.
    pub fn new(
        connector: ConnectorName,
        component: Digest,
        manifest: &Manifest,
    ) -> Result<Self, Vec<CapabilityError>> {
        let mut capabilities = BTreeMap::new();
        let mut errors = Vec::new();
        for declared in &manifest.capabilities {
            let added = Capability::new(&connector, declared.clone()).and_then(|capability| {
                match capabilities.insert(declared.name.clone(), Arc::new(capability)) {
                    Some(_) => Err(DeclarationError::Duplicate),
                    None => Ok(()),
                }
            });
            errors.extend(
                added.err().map(|cause| CapabilityError { name: declared.name.clone(), cause }),
            );
        }
        for declared in &manifest.capabilities {
            for count in declared.examples.iter().filter_map(|example| example.counted_by.as_ref())
            {
                let counter = capabilities
                    .get(&count.capability)
                    .filter(|capability| !capability.declared.risk.is_write());
                let name = count.capability.clone();
                let cause = match counter.map(|counter| counter.normalise(&count.args)) {
                    Some(Ok(_)) => continue,
                    Some(Err(problem)) => DeclarationError::BadCounterArgs(name, problem),
                    None => DeclarationError::UnknownCounter(name),
                };
                errors.push(CapabilityError { name: declared.name.clone(), cause });
            }
        }
        if errors.is_empty() {
            let counts_writes = capabilities.values().any(|capability| capability.can_go_stale());
            Ok(Self {
                connector,
                component,
                reports_destinations: manifest.reports_destinations,
                unclassed: BTreeSet::new(),
                overrides: None,
                capabilities,
                counts_writes,
            })
        } else {
            Err(errors)
        }
    }

    /// Returns the same component with capabilities that an operator has overridden. `overrides` is
    /// the digest of those settings, and must differ whenever the capabilities do.
    pub fn with_overrides(&self, overrides: Digest, capabilities: Vec<Arc<Capability>>) -> Self {
        Self {
            connector: self.connector.clone(),
            component: self.component,
            reports_destinations: self.reports_destinations,
            unclassed: BTreeSet::new(),
            overrides: Some(overrides),
            counts_writes: capabilities.iter().any(|capability| capability.can_go_stale()),
            capabilities: capabilities
                .into_iter()
                .map(|capability| (capability.declared.name.clone(), capability))
                .collect(),
        }
    }

    /// Returns true if an operator's overrides have replaced the component's own declarations.
    pub fn has_overrides(&self) -> bool {
        self.overrides.is_some()
    }

    /// Returns true if Purser counts this connector's writes, to detect a write between two equal ones.
    /// That is unnecessary if every write has a declared deduplication key and none is idempotent.
    pub fn counts_writes(&self) -> bool {
        self.counts_writes
    }

    /// Looks a capability up by its name in the manifest, without the connector's prefix.
    pub fn get(&self, name: &str) -> Option<&Arc<Capability>> {
        self.capabilities.get(name)
    }

    pub fn capabilities(&self) -> impl ExactSizeIterator<Item = &Arc<Capability>> {
        self.capabilities.values()
    }
}
