//! From the bytes of a file to a component that is ready to call, or to the reason why not.

use std::io::Write;
use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use purser_core::catalog::Offer;
use purser_core::manifest::{Access, Manifest};
use purser_core::{ConnectorName, Digest};
use wasmtime::component::Component;

use crate::bindings::ConnectorPre;
use crate::imports::{Guest, Sql};
use crate::runtime::Runtime;
use crate::{Limits, call};

const HOW_TO_BUILD: &str =
    "build it against wit/ with `cargo build --release --target wasm32-wasip2`";

pub(crate) struct Loaded {
    pub(crate) component: ConnectorPre<Guest>,
    pub(crate) offer: Arc<Offer>,
    pub(crate) access: Access,
    pub(crate) version: String,
}

impl Loaded {
    /// The error completes the sentence "the connector is refused because…".
    pub(crate) async fn new(
        runtime: &Arc<Runtime>,
        name: &ConnectorName,
        bytes: Arc<[u8]>,
        limits: Limits,
    ) -> Result<Self, String> {
        let (digest, compiler) = (Digest::of_bytes(&bytes), Arc::clone(runtime));
        let compiled = tokio::task::spawn_blocking(move || compile(&compiler, &bytes)).await;
        let component = compiled.map_err(|error| format!("compiling it failed: {error}"))??;

        let sql = Sql::Denied("describe has no database");
        let guest = Guest::new(limits, Instant::now() + limits.time, sql, Arc::default());
        let (described, _) = call::run(runtime, &component, guest, async |handler, store| {
            handler.call_describe(store).await
        })
        .await;
        let manifest = described.map_err(|why| format!("its describe export failed: {why}"))?;

        let name = name.clone();
        let check = move || {
            let manifest = Manifest::parse(&manifest)?;
            let offer = Offer::new(name, digest, &manifest).map_err(|faults| faults.join("; "))?;
            Ok(Self {
                component,
                offer: Arc::new(offer),
                access: manifest.access,
                version: manifest.version,
            })
        };
        tokio::task::spawn_blocking(check)
            .await
            .map_err(|error| format!("checking it failed: {error}"))?
    }

    pub(crate) fn digest(&self) -> Digest {
        self.offer.component
    }
}

fn compile(runtime: &Runtime, bytes: &[u8]) -> Result<ConnectorPre<Guest>, String> {
    match bytes {
        [0, b'a', b's', b'm', 1, 0, 0, 0, ..] => {
            return Err(format!(
                "it is a core WebAssembly module and not a component; {HOW_TO_BUILD}"
            ));
        }
        [0, b'a', b's', b'm', ..] => {}
        _ => return Err(format!("it is not WebAssembly; {HOW_TO_BUILD}")),
    }
    let component = Component::from_binary(&runtime.engine, bytes)
        .map_err(|error| format!("it is not a complete, valid WASI 0.2 component: {error:#}"))?;
    let linked = runtime.linker.instantiate_pre(&component);
    let linked = linked.map_err(|error| format!("it imports what the host lacks: {error:#}"))?;
    ConnectorPre::new(linked)
        .map_err(|error| format!("it is not a connector: {error:#}; {HOW_TO_BUILD}"))
}

/// Keeps a copy by digest, so that a step pinned to this component outlives the file it came from.
pub(crate) fn keep(folder: &Path, digest: Digest, bytes: &[u8]) -> std::io::Result<()> {
    let path = folder.join(format!("{digest}.wasm"));
    if path.exists() {
        return Ok(());
    }
    std::fs::create_dir_all(folder)?;
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    file.write_all(bytes)?;
    file.as_file().sync_all()?;
    file.persist(path)?;
    Ok(())
}

pub(crate) fn kept(folder: &Path, digest: Digest) -> Option<Arc<[u8]>> {
    let bytes = std::fs::read(folder.join(format!("{digest}.wasm"))).ok()?;
    (Digest::of_bytes(&bytes) == digest).then(|| bytes.into())
}
