//! What one component offers.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::{Capability, DeclarationError};
use crate::manifest::Manifest;
use crate::{ConnectorName, Digest};

/// One refused declaration in a manifest.
#[derive(Debug, thiserror::Error)]
#[error("capability {name:?}: {cause}")]
pub struct CapabilityError {
    pub name: String,
    pub cause: DeclarationError,
}

/// The capabilities of one component under one name. Tenants that use the same file share it.
#[derive(Debug)]
pub struct Offer {
    pub connector: ConnectorName,
    pub component: Digest,
    /// Of the terms on which it was [revised](Self::revised), if it was.
    pub(super) terms: Option<Digest>,
    capabilities: BTreeMap<String, Arc<Capability>>,
    counts_writes: bool,
}

impl Offer {
    /// Fails with every fault of the manifest, not only the first.
    pub fn new(
        connector: ConnectorName,
        component: Digest,
        manifest: &Manifest,
    ) -> Result<Self, Vec<CapabilityError>> {
        let (mut capabilities, mut faults) = (BTreeMap::new(), Vec::new());
        for declared in &manifest.capabilities {
            let added = Capability::new(&connector, declared.clone()).and_then(|capability| {
                match capabilities.insert(declared.name.clone(), Arc::new(capability)) {
                    Some(_) => Err(DeclarationError::Duplicate),
                    None => Ok(()),
                }
            });
            faults.extend(
                added.err().map(|cause| CapabilityError { name: declared.name.clone(), cause }),
            );
        }
        for declared in &manifest.capabilities {
            for count in declared.examples.iter().filter_map(|example| example.counted_by.as_ref())
            {
                let counter =
                    capabilities.get(&count.capability).filter(|it| !it.declared.risk.is_write());
                let name = count.capability.clone();
                let cause = match counter.map(|counter| counter.normalise(&count.args)) {
                    Some(Ok(_)) => continue,
                    Some(Err(problem)) => DeclarationError::BadCounterArgs(name, problem),
                    None => DeclarationError::UnknownCounter(name),
                };
                faults.push(CapabilityError { name: declared.name.clone(), cause });
            }
        }
        if faults.is_empty() {
            let counts_writes = capabilities.values().any(|it| it.can_go_stale());
            Ok(Self { connector, component, terms: None, capabilities, counts_writes })
        } else {
            Err(faults)
        }
    }

    /// The same component with these capabilities. `terms` must differ whenever they do.
    pub fn revised(&self, terms: Digest, capabilities: Vec<Arc<Capability>>) -> Self {
        Self {
            connector: self.connector.clone(),
            component: self.component,
            terms: Some(terms),
            counts_writes: capabilities.iter().any(|it| it.can_go_stale()),
            capabilities: capabilities
                .into_iter()
                .map(|it| (it.declared.name.clone(), it))
                .collect(),
        }
    }

    /// Whether its declarations are an operator's, and not the component's own.
    pub fn is_revised(&self) -> bool {
        self.terms.is_some()
    }

    /// Whether the host counts this connector's writes. It has no need to if every write has a
    /// declared key and none is idempotent.
    pub fn counts_writes(&self) -> bool {
        self.counts_writes
    }

    /// By its name in the manifest.
    pub fn get(&self, name: &str) -> Option<&Arc<Capability>> {
        self.capabilities.get(name)
    }

    pub fn capabilities(&self) -> impl ExactSizeIterator<Item = &Arc<Capability>> {
        self.capabilities.values()
    }
}
