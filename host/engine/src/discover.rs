//! `discover`: what the caller may use, best match first.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;

use parking_lot::Mutex;
use purser_core::catalog::{Capability, Catalog};
use purser_core::{ConnectorName, Digest, signature};
use purser_discovery::Index;
use serde::Serialize;
use serde_json::{Value, json};
use tokio::sync::OnceCell;

use crate::{Agent, Error};

/// Tenants with the same connectors share an index, so few are ever needed.
const MOST_INDEXES: usize = 32;

#[derive(Debug, Serialize)]
pub struct Discovery {
    pub capabilities: Vec<Match>,
    /// Connectors whose capabilities could not be searched yet.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub loading: Vec<ConnectorName>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub next: Option<String>,
}

#[derive(Debug, Serialize)]
pub struct Match {
    pub name: String,
    pub signature: String,
    pub summary: String,
    /// Given when the query is the capability's name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub detail: Option<Value>,
}

type Slot = Arc<OnceCell<Arc<Index>>>;

/// The indexes of recent catalogues, the latest used at the front.
#[derive(Default)]
pub(crate) struct Indexes(Mutex<VecDeque<(Digest, Slot)>>);

impl Indexes {
    async fn of(&self, catalog: &Catalog) -> Result<Arc<Index>, Error> {
        let slot = {
            let mut recent = self.0.lock();
            let place = recent.iter().position(|(digest, _)| *digest == catalog.fingerprint());
            let slot = place.and_then(|place| recent.remove(place)).map(|(_, slot)| slot);
            let slot = slot.unwrap_or_default();
            recent.push_front((catalog.fingerprint(), Arc::clone(&slot)));
            recent.truncate(MOST_INDEXES);
            slot
        };
        let build = || async {
            let capabilities = catalog.capabilities().cloned().collect();
            let built = tokio::task::spawn_blocking(|| Index::build(capabilities)).await;
            built.map_err(internal)?.map(Arc::new).map_err(internal)
        };
        slot.get_or_try_init(build).await.cloned()
    }
}

fn internal(error: impl ToString) -> Error {
    Error::Internal(error.to_string())
}

impl Agent {
    pub async fn discover(&self, query: &str, limit: usize) -> Result<Discovery, Error> {
        let catalog = self.catalog(|catalog| !catalog.loading().is_empty()).await;
        let may_use =
            |capability: &Capability| self.authority.missing(&capability.scopes).is_none();
        let named =
            catalog.get(query.trim()).map(|(_, found)| found).filter(|found| may_use(found));
        let index = self.engine.indexes.of(&catalog).await?;
        let is_other = |each: &Capability| named.is_none_or(|named| named.name != each.name);
        let others = index.search(query, limit, |each| may_use(each) && is_other(each));

        let rules = self.engine.rules.load();
        let policy = rules.policies.of(&self.authority.principal.tenant);
        let describe = |capability: &Arc<Capability>| {
            let may_ask = policy.reads(&capability.name, capability.declared.risk).approval;
            Match {
                name: capability.name.clone(),
                signature: signature::full(capability, may_ask),
                summary: capability.declared.summary.clone(),
                detail: (!is_other(capability)).then(|| detail(capability)),
            }
        };
        let found = named.into_iter().chain(others.map_err(internal)?);
        let capabilities: Vec<_> = found.take(limit).map(describe).collect();
        let next = capabilities.is_empty().then(|| {
            advice(catalog.capabilities().filter(|each| may_use(each)).map(|each| &each.name))
        });
        Ok(Discovery { capabilities, loading: catalog.loading().to_vec(), next })
    }
}

fn detail(capability: &Capability) -> Value {
    let declared = &capability.declared;
    json!({
        "description": declared.description,
        "args_schema": declared.args_schema,
        "result_schema": declared.result_schema,
        "examples": declared.examples.iter().map(|example| &example.args).collect::<Vec<_>>(),
    })
}

fn advice<'a>(usable: impl Iterator<Item = &'a String>) -> String {
    let systems: BTreeSet<_> = usable.filter_map(|name| Some(name.split_once('.')?.0)).collect();
    match Vec::from_iter(systems).join(", ") {
        none if none.is_empty() => "You have access to no system. Tell the user.".to_owned(),
        systems => format!("Nothing matched. Try other words. The systems you can use: {systems}."),
    }
}
