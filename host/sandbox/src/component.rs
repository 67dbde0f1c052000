//! From the bytes of a file to a component that is ready to call, or to the reason why not.

use std::fs::File;
use std::io::Write;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use purser_core::catalog::Offer;
use purser_core::manifest::{Access, Declaration, Manifest};
use purser_core::{ConnectorName, Digest};
use serde_json::Value;
use tokio::task::spawn_blocking;
use wasmtime::component::Component;

use crate::bindings::ConnectorPre;
use crate::imported::{self, Pinned};
use crate::imports::{Guest, Http, Sql};
use crate::pacing::Pacer;
use crate::runtime::Runtime;
use crate::{Limits, call, grant};

const HOW_TO_BUILD: &str = "`purser connector new NAME` makes a crate that builds with \
                            `cargo build --release --target wasm32-wasip2`";
/// The packages that the host links. Within them, the linker has the last word.
const PACKAGES: [&str; 8] = [
    "purser:connector/",
    "wasi:cli/",
    "wasi:clocks/",
    "wasi:filesystem/",
    "wasi:http/",
    "wasi:io/",
    "wasi:random/",
    "wasi:sockets/",
];

/// What a component says of itself, checked.
#[derive(Debug, Clone)]
pub struct Description {
    pub offer: Arc<Offer>,
    pub access: Access,
    pub version: String,
    pub summary: String,
    pub unknown_keys: Vec<String>,
    /// It has yet to import its capabilities.
    pub is_bridge: bool,
    /// How its manifest was imported, if it was. A grant then classes each capability.
    pub recipe: Option<Value>,
}

impl Description {
    pub fn digest(&self) -> Digest {
        self.offer.component
    }

    pub fn declarations(&self) -> impl Iterator<Item = &Declaration> {
        self.offer.capabilities().map(|capability| &capability.declared)
    }

    fn read(
        name: ConnectorName,
        digest: Digest,
        manifest: &str,
        recipe: Option<Value>,
    ) -> Result<Self, String> {
        let manifest = Manifest::parse(manifest).map_err(|error| error.to_string())?;
        let mut faults: Vec<_> = grant::faults(&manifest.access).collect();
        let offer = Offer::new(name, digest, &manifest)
            .map_err(|more| faults.extend(more.iter().map(ToString::to_string)));
        let offer = offer.ok().filter(|_| faults.is_empty()).ok_or_else(|| faults.join("; "))?;
        let Manifest { access, version, summary, unknown_keys, bridge, .. } = manifest;
        let is_bridge = bridge && recipe.is_none();
        Ok(Self { offer: offer.into(), access, version, summary, unknown_keys, is_bridge, recipe })
    }
}

pub(crate) struct Loaded {
    pub(crate) component: ConnectorPre<Guest>,
    pub(crate) description: Arc<Description>,
}

impl Loaded {
    /// The error completes the sentence "the connector is refused because…". `is_behind` is set while
    /// another process compiles the same bytes, whose work this one then finds in the cache.
    pub(crate) async fn new(
        runtime: &Arc<Runtime>,
        name: &ConnectorName,
        bytes: Arc<[u8]>,
        limits: Limits,
        is_behind: Arc<AtomicBool>,
    ) -> Result<Self, String> {
        let compiler = Arc::clone(runtime);
        let compiled = spawn_blocking(move || {
            // The code is compiled once, whatever it has imported.
            let (code, pinned) = imported::split(&bytes)?;
            let digest = Digest::of_bytes(&bytes);
            let of_code = if pinned.is_some() { Digest::of_bytes(&code) } else { digest };
            let _lock = lock(&compiler.locks, of_code, &is_behind);
            compile(&compiler, &code).map(|component| (component, digest, pinned))
        });
        let (component, digest, pinned) =
            compiled.await.map_err(|error| format!("compiling it failed: {error}"))??;
        let (manifest, recipe) = match pinned {
            Some(Pinned { recipe, manifest }) => (Box::<str>::from(manifest).into(), Some(recipe)),
            None => (describe(runtime, &component, limits).await?, None),
        };

        let name = name.clone();
        let read = spawn_blocking(move || Description::read(name, digest, &manifest, recipe)).await;
        let description = read.map_err(|error| format!("checking it failed: {error}"))??;
        Ok(Self { component, description: description.into() })
    }

    pub(crate) fn digest(&self) -> Digest {
        self.description.digest()
    }
}

async fn describe(
    runtime: &Runtime,
    component: &ConnectorPre<Guest>,
    limits: Limits,
) -> Result<String, String> {
    let _slot = runtime.slots.acquire().await;
    let (sql, deadline) = (Sql::Denied("describe has no database"), Instant::now() + limits.time);
    let guest = Guest::new(limits, deadline, sql, Http::default(), None);
    let pacer = Pacer::new(&runtime.throttle);
    let describe = call::run(runtime, component, guest, pacer, async |handler, store| {
        handler.call_describe(store).await
    });
    describe.await.0.map_err(|why| format!("its describe export failed: {why}"))
}

/// Without it, two processes would only do the same work twice.
fn lock(folder: &Path, digest: Digest, is_behind: &AtomicBool) -> std::io::Result<File> {
    std::fs::create_dir_all(folder)?;
    let file = File::create(folder.join(digest.to_string()))?;
    if file.try_lock().is_err() {
        is_behind.store(true, Ordering::Relaxed);
        file.lock()?;
        is_behind.store(false, Ordering::Relaxed);
    }
    Ok(file)
}

fn compile(runtime: &Runtime, bytes: &[u8]) -> Result<ConnectorPre<Guest>, String> {
    let refuse = |what: &str| Err(format!("{what}; {HOW_TO_BUILD}"));
    match bytes {
        [0, b'a', b's', b'm', 1, 0, 0, 0, ..] => {
            return refuse("it is a core WebAssembly module and not a component");
        }
        [0, b'a', b's', b'm', ..] => {}
        _ => return refuse("it is not WebAssembly"),
    }
    let is_of_0_3 = || {
        let names =
            bytes.split(|byte| !byte.is_ascii_graphic()).filter_map(|run| str::from_utf8(run).ok());
        names.filter_map(|run| run.split_once("wasi:")).any(|(_, name)| name.contains("@0.3."))
    };
    // Threads of its own, since in a shared pool a small component would wait for a large one.
    let threads = rayon::ThreadPoolBuilder::new()
        .build()
        .map_err(|error| format!("compiling it failed: {error}"))?;
    let linked = threads
        .install(|| Component::from_binary(&runtime.engine, bytes))
        .map_err(|error| format!("it is not a complete, valid WASI 0.2 component: {error:#}"))
        .and_then(|component| {
            let kind = component.component_type();
            let imports = kind.imports(&runtime.engine).map(|(name, _)| name);
            let unknown: Vec<_> = imports.filter(|name| !PACKAGES.iter().any(|it| name.starts_with(it))).collect();
            runtime.linker.instantiate_pre(&component).map_err(|error| {
                let what = if unknown.is_empty() { format!("{error:#}") } else { unknown.join(", ") };
                format!("it imports what the host lacks: {what}; it may import purser:connector 1 and WASI 0.2")
            })
        });
    match linked.map(ConnectorPre::new) {
        Ok(Ok(connector)) => Ok(connector),
        _ if is_of_0_3() => refuse("it is built for WASI 0.3, and this host runs WASI 0.2"),
        Ok(Err(error)) => refuse(&format!("it is not a connector: {error:#}")),
        Err(why) => refuse(&why),
    }
}

/// Writes a file that appears whole or not at all.
pub(crate) fn write_whole(path: &Path, bytes: &[u8], flush: bool) -> std::io::Result<()> {
    let folder = path.parent().unwrap_or(Path::new("."));
    std::fs::create_dir_all(folder)?;
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    file.write_all(bytes)?;
    if flush {
        file.as_file().sync_all()?;
    }
    file.persist(path)?;
    Ok(())
}

/// Keeps a copy by digest, so that a step pinned to this component outlives the file it came from.
pub(crate) fn keep(folder: &Path, digest: Digest, bytes: &[u8]) -> std::io::Result<()> {
    let path = folder.join(format!("{digest}.wasm"));
    crate::collection::note_use(&path).ok();
    if path.exists() { Ok(()) } else { write_whole(&path, bytes, true) }
}

pub(crate) fn kept(folder: &Path, digest: Digest) -> Option<Arc<[u8]>> {
    let bytes = std::fs::read(folder.join(format!("{digest}.wasm"))).ok()?;
    (Digest::of_bytes(&bytes) == digest).then(|| bytes.into())
}
