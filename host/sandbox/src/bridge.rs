//! Runs a bridge's `import-manifest` export, on an operator's command.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use purser_core::boundary::Refusal;
use purser_core::catalog::Capability;
use purser_core::manifest::Declaration;
use purser_core::{ConnectorName, TenantId};
use serde::{Deserialize, Serialize};
use serde_json::value::to_raw_value;
use serde_json::{Value, json};

use crate::component::Loaded;
use crate::database::Access;
use crate::imported::{self, Pinned};
use crate::tenant_connector::{CallContext, CallResult, TenantConnector};
use crate::{Description, Grant, Limits, Sandbox, envelope};

/// An API description can be a thousand times the size of a call, and an operator is waiting for it.
const LIMITS: Limits =
    Limits { time: Duration::from_mins(5), memory_bytes: 2 << 30, result_bytes: 256 << 20 };

/// Of the other files that one document refers to.
const MAX_FILES: usize = 20_000;
const MAX_FILE_BYTES_IN_ALL: usize = 256 << 20;

pub struct Import<'a> {
    pub tenant: &'a TenantId,
    pub name: &'a ConnectorName,
    /// What it has imported before, if anything, is replaced.
    pub bridge: &'a [u8],
    /// What it may reach meanwhile, read-only.
    pub grant: Grant,
    pub document: Option<Vec<u8>>,
    /// Gives the other files that the document refers to.
    pub files: &'a dyn ReferencedFiles,
    pub options: Value,
    /// Comes back as [`Description::recipe`](crate::Description::recipe).
    pub recipe: Value,
}

/// Where the files beside a document come from. The implementation decides which a bridge may read.
#[async_trait]
pub trait ReferencedFiles: Sync {
    /// `name` is a URL, or a path from the document's folder. The error is shown to the operator.
    async fn read(&self, name: &str) -> Result<String, String>;
}

/// What a bridge gives in place of a manifest, while it lacks files.
#[derive(Deserialize)]
struct Needs {
    #[serde(default)]
    needs: Vec<String>,
}

pub struct Imported {
    /// The file to install.
    pub component: Vec<u8>,
    pub skipped: Vec<Skipped>,
}

/// Something upstream that has not become a capability.
#[derive(Debug, Serialize, Deserialize)]
pub struct Skipped {
    pub name: String,
    pub reason: String,
}

impl Sandbox {
    /// What a bridge says of itself, apart from anything that it has imported.
    pub async fn describe_bridge(
        &self,
        name: &ConnectorName,
        file: &[u8],
    ) -> Result<Arc<Description>, String> {
        self.describe(name, (*imported::split(file)?.0).into()).await
    }

    /// Nothing is installed or granted by it.
    pub async fn import(&self, import: Import<'_>) -> Result<Imported, String> {
        let Import { tenant, name, bridge, grant, document, files, mut options, recipe } = import;
        let (code, runtime) = (imported::split(bridge)?.0, &self.shared_state.runtime);
        let loaded = Loaded::new(runtime, name, (*code).into(), LIMITS, Arc::default()).await?;
        let tenant_connector =
            TenantConnector::for_import(&self.shared_state, (tenant, name), grant);
        let _permits = tenant_connector.capacity.acquire(runtime, false).await;
        let mut bytes_read = 0;
        let manifest = loop {
            let deadline = Instant::now() + LIMITS.time;
            let visit = CallContext {
                runtime,
                loaded: &loaded,
                limits: LIMITS,
                deadline,
                source: "import",
            };
            let called =
                tenant_connector.call(visit, (Access::Read, true), async |handler, store| {
                    handler
                        .call_import_manifest(store, document.as_deref(), &options.to_string())
                        .await
                });
            let CallResult { result, traffic, .. } = called.await;
            let result =
                result.map_err(|why| format!("its import-manifest export failed: {why}"))?;
            let cause = match result.map_err(|it| traffic.explain(envelope::refusal(it))) {
                Ok(manifest) => match serde_json::from_str(&manifest) {
                    Ok(Needs { needs }) if !needs.is_empty() => {
                        supply(files, needs, &mut options["files"], &mut bytes_read).await?;
                        continue;
                    }
                    _ => break manifest,
                },
                Err(Refusal::Rejected(cause)) => cause,
                Err(Refusal::Retry(delay)) => delay.cause,
            };
            if cause.code != envelope::CREDENTIAL_EXPIRED {
                return Err(cause.message);
            }
            match tenant_connector.network.on_expiry(&traffic, "import").await {
                Some(problem) => return Err(problem.message),
                None if tenant_connector.grant.secrets_needed().is_empty() => {
                    return Err(cause.message);
                }
                // Its access token has been discarded. That happens once.
                None => {}
            }
        };

        let malformed = |error| format!("what it imported is malformed: {error}");
        let mut manifest: serde_json::Map<String, Value> =
            serde_json::from_str(&manifest).map_err(malformed)?;
        let skipped = manifest.remove("skipped").map(serde_json::from_value).transpose();
        let mut skipped = skipped.map_err(malformed)?.unwrap_or_default();
        if let Some(capabilities) = manifest.get_mut("capabilities").and_then(Value::as_array_mut) {
            sift(name, capabilities, &mut skipped);
        }
        let pinned = Pinned { recipe, manifest: to_raw_value(&manifest).map_err(malformed)? };
        Ok(Imported { component: imported::join(&code, &pinned).map_err(malformed)?, skipped })
    }
}

/// Adds each needed file's text, or the reason why it has none, to the bridge's options.
async fn supply(
    files: &dyn ReferencedFiles,
    needs: Vec<String>,
    supplied: &mut Value,
    bytes_read: &mut usize,
) -> Result<(), String> {
    for name in needs {
        if supplied.get(&name).is_some() {
            return Err(format!("its bridge asks for {name:.200} again"));
        }
        let read = files.read(&name).await;
        *bytes_read += read.as_ref().map_or(0, String::len);
        supplied[name] = read.map_or_else(|why| json!({"error": why}), |it| json!({"text": it}));
        let count = supplied.as_object().map_or(0, serde_json::Map::len);
        if count > MAX_FILES || *bytes_read > MAX_FILE_BYTES_IN_ALL {
            let mib = MAX_FILE_BYTES_IN_ALL >> 20;
            return Err(format!("it refers to more than {MAX_FILES} files, or {mib} MiB"));
        }
    }
    Ok(())
}

/// Takes out what the host would refuse, so that one bad tool does not cost the others.
fn sift(connector: &ConnectorName, capabilities: &mut Vec<Value>, skipped: &mut Vec<Skipped>) {
    let check = |declared: &Value| {
        let declared = Declaration::deserialize(declared).map_err(|error| error.to_string())?;
        Capability::new(connector, declared).map(drop).map_err(|error| error.to_string())
    };
    let mut names = BTreeSet::new();
    capabilities.retain_mut(|declared| {
        let name = declared["name"].as_str().unwrap_or_default().to_owned();
        // A call needs no result schema.
        let checked = check(declared).or_else(|_| {
            declared.as_object_mut().and_then(|it| it.remove("result_schema"));
            check(declared)
        });
        let reason = checked.err().or_else(|| {
            (!names.insert(name.clone())).then(|| "an earlier one has the same name".into())
        });
        reason.map(|reason| skipped.push(Skipped { name, reason })).is_none()
    });
}
