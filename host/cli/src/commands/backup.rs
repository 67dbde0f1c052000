//! `backup` and `restore`: a home as one tar file.
//!
//! The last entry is an index with every other entry's digest, so a file that was cut short or
//! damaged is refused.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{BufRead, BufReader, BufWriter, ErrorKind, Write};
use std::path::{Component, Path, PathBuf};
use std::thread::{self, JoinHandle};

use anyhow::{Context as _, Result, anyhow, ensure};
use purser_core::{Digest, Timestamp};
use purser_engine::maintenance;
use purser_ports::{Store, clock};
use purser_store::{REVOCATION_FILE, Snapshot};
use serde::{Deserialize, Serialize};
use serde_json::json;
use sha2::{Digest as _, Sha256};

use super::{Context, database, init};
use crate::home::Home;
use crate::host::Host;
use crate::output;

const INDEX: &str = "backup.json";
const FORMAT: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Index {
    format: u32,
    made_at: Timestamp,
    /// The data folder of the home that was backed up, which may know of later revocations.
    #[serde(default)]
    data_folder: Option<String>,
    /// By their paths in the home, with `/` between the parts on every platform.
    files: BTreeMap<String, Digest>,
}

/// For each database, its copy in the scratch folder.
type Copies = BTreeMap<PathBuf, PathBuf>;

pub(super) async fn backup(context: &Context, file: &Path, may_be_partial: bool) -> Result<()> {
    let home = &context.home;
    ensure!(!file.exists(), "{} already exists, and is not overwritten", file.display());
    home.require()?;
    home.make_data()?;
    if !may_be_partial {
        require_all_databases(home).await?;
    }
    // Every connector's database is open at once, and each takes three files.
    rlimit::increase_nofile_limit(u64::MAX).ok();
    let scratch = tempfile::tempdir_in(home.data())?;
    // A write is marked as sent before its effect, and as done after it. So snapshots that are taken while
    // the journal stands still hold no effect without its run, and no finished write without its effect.
    let copying =
        database::snapshot(home, scratch.path(), || copy_databases(home, scratch.path())).await??;
    let mut copies =
        copying.join().map_err(|_| anyhow!("the connectors' data was not copied"))??;
    copies.insert(home.journal(), scratch.path().join("journal.db"));
    let files = write_archive(home, scratch.path(), &copies, &std::path::absolute(file)?)
        .with_context(|| format!("cannot write {}", file.display()))?;
    eprintln!(
        "It holds the home's keys, its secrets and customers' data. Keep it as safe as the home."
    );
    let result = json!({ "file": file.to_string_lossy(), "files": files });
    output::result(context.json, &result, format_args!("Wrote {files} files to {}", file.display()))
}

/// A backup without a connector's database would call writes done whose effects it lacks.
async fn require_all_databases(home: &Home) -> Result<()> {
    if !home.postgres_marker().exists() {
        return Ok(());
    }
    let elsewhere = Host::open(home).await?.sandbox.databases_elsewhere().await?;
    let names = Vec::from_iter(elsewhere.into_iter().map(|(name, _)| name)).join(", ");
    ensure!(
        names.is_empty(),
        "another replica owns the private database of {names}; take the backup there, or pass --partial \
         and back those databases up from their owners"
    );
    Ok(())
}

/// Takes a snapshot of every connector's database now, and copies them in the background.
fn copy_databases(home: &Home, scratch: &Path) -> Result<JoinHandle<Result<Copies>>> {
    let cannot_copy = |source: &Path| format!("cannot copy {}", source.display());
    let mut snapshots = Vec::new();
    for (number, source) in tenant_files(home, "db")?.into_iter().enumerate() {
        let snapshot = Snapshot::begin(&source).with_context(|| cannot_copy(&source))?;
        snapshots.push((source, snapshot, scratch.join(format!("{number}.db"))));
    }
    Ok(thread::spawn(move || -> Result<Copies> {
        let mut copies = Copies::new();
        for (source, snapshot, copy) in snapshots {
            snapshot.write_to(&copy).with_context(|| cannot_copy(&source))?;
            copies.insert(source, copy);
        }
        Ok(copies)
    }))
}

fn tenant_files(home: &Home, extension: &str) -> Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    collect(&home.folders().databases, &mut files)?;
    files.retain(|file| file.extension().is_some_and(|found| found == extension));
    Ok(files)
}

fn index_name(path: &Path) -> Result<String> {
    let parts: Option<Vec<&str>> = path.iter().map(|part| part.to_str()).collect();
    Ok(parts.with_context(|| format!("the name of {} is not UTF-8", path.display()))?.join("/"))
}

fn write_archive(home: &Home, scratch: &Path, copies: &Copies, file: &Path) -> Result<usize> {
    let (folders, mut sources) = (home.folders(), Vec::from_iter(copies.keys().cloned()));
    for part in [
        home.config_file(),
        home.prices(),
        home.policies(),
        home.connectors(),
        home.journal_key(),
        home.secrets_key(),
        home.demo_marker(),
        folders.components,
    ] {
        collect(&part, &mut sources)?;
    }
    sources.extend(tenant_files(home, "served")?);

    let folder = file.parent().unwrap_or(Path::new("."));
    let partial = tempfile::NamedTempFile::new_in(folder)?;
    let mut archive = tar::Builder::new(BufWriter::new(partial.as_file()));
    let data_folder = std::path::absolute(home.data())?.to_str().map(str::to_owned);
    let mut index =
        Index { format: FORMAT, made_at: clock::now(), data_folder, files: BTreeMap::new() };
    for source in &sources {
        let (name, copy) = (source.strip_prefix(home.root())?, scratch.join("copy"));
        let copied = match copies.get(source) {
            Some(snapshot) => fs::rename(snapshot, &copy),
            None => fs::copy(source, &copy).map(drop),
        };
        copied.with_context(|| format!("cannot copy {}", source.display()))?;
        index.files.insert(index_name(name)?, digest_of(&copy)?);
        archive.append_path_with_name(&copy, name)?;
        fs::remove_file(copy)?;
    }
    fs::write(scratch.join(INDEX), serde_json::to_vec_pretty(&index)?)?;
    archive.append_path_with_name(scratch.join(INDEX), INDEX)?;
    archive.into_inner()?.flush()?;
    partial.as_file().sync_all()?;
    partial.persist_noclobber(file)?;
    Ok(sources.len())
}

/// Adds the files at or under `path`, less hidden ones. It need not exist.
fn collect(path: &Path, files: &mut Vec<PathBuf>) -> Result<()> {
    match fs::metadata(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => {}
        Ok(folder) if folder.is_dir() => {
            for entry in fs::read_dir(path)? {
                let entry = entry?;
                if !entry.file_name().to_string_lossy().starts_with('.') {
                    collect(&entry.path(), files)?;
                }
            }
        }
        file => files.push(file.map(|_| path.to_owned())?),
    }
    Ok(())
}

fn digest_of(path: &Path) -> Result<Digest> {
    let (mut reader, mut hasher) =
        (BufReader::with_capacity(1 << 16, File::open(path)?), Sha256::new());
    loop {
        let chunk = reader.fill_buf()?;
        let length = chunk.len();
        if length == 0 {
            return Ok(Digest(hasher.finalize().into()));
        }
        hasher.update(chunk);
        reader.consume(length);
    }
}

pub(super) async fn restore(context: &Context, file: &Path) -> Result<()> {
    let (mut made_at, mut knows_revocations) = (clock::now(), false);
    let furnish = async |new: &Home| {
        let index = unpack(file, new)
            .with_context(|| format!("{} is not a complete Purser backup", file.display()))?;
        made_at = index.made_at;
        knows_revocations = inherit_revocations(&index, new)?;
        purser_store::transfer::make_writable(&new.journal())?;
        let store = new.open_sqlite()?;
        store.check().await?;
        // Before the home exists, so that no server ever sees it unpaused.
        maintenance::set_paused(&store, None, true).await?;
        Ok(())
    };
    init::create(&context.home, furnish).await?;
    eprintln!(
        "The journal knows nothing after {made_at:.0}: a write made since could be made again. Check the \
         unfinished runs against the vendors, settle any that went through as --happened, and then run \
         `purser resume`."
    );
    if !knows_revocations {
        eprintln!(
            "No list of revoked tokens was found in the old home. If a token was revoked since, revoke it \
             again before you serve this one."
        );
    }
    if context.home.database().is_ok_and(|it| it.is_some()) {
        eprintln!(
            "The journal is a SQLite file. `purser database move` puts it in an empty PostgreSQL database."
        );
    }
    let result = json!({ "home": context.home.root().to_string_lossy(), "made_at": made_at, "paused": true });
    output::result(
        context.json,
        &result,
        format_args!("Restored {}, with writes paused.", context.home.root().display()),
    )
}

/// Copies the old home's list of revoked tokens, and returns false if there is none at its place.
fn inherit_revocations(index: &Index, home: &Home) -> Result<bool> {
    let list = index.data_folder.as_ref().map(|folder| Path::new(folder).join(REVOCATION_FILE));
    let Some(list) = list.filter(|list| list.is_file()) else { return Ok(false) };
    let copy = home.data().join(REVOCATION_FILE);
    fs::copy(&list, &copy)
        .and_then(|_| flush(&copy))
        .with_context(|| format!("cannot copy {}", list.display()))?;
    Ok(true)
}

fn unpack(file: &Path, home: &Home) -> Result<Index> {
    home.make_data()?;
    for entry in tar::Archive::new(File::open(file)?).entries()? {
        let mut entry = entry?;
        // `unpack_in` refuses a path that leads out of the folder.
        ensure!(
            entry.header().entry_type().is_file() && entry.unpack_in(home.root())?,
            "it holds something other than a home's files"
        );
    }
    let index = fs::read(home.root().join(INDEX)).context("it has no index")?;
    let index: Index = serde_json::from_slice(&index).context("its index cannot be read")?;
    ensure!(index.format == FORMAT, "it has format {}; use the Purser that made it", index.format);
    for (name, digest) in &index.files {
        // Purser 0.1 on Windows wrote the index with backslashes.
        let spellings = [name.clone(), name.replace('\\', "/")].map(PathBuf::from);
        let path = spellings
            .into_iter()
            .filter(|path| path.components().all(|part| matches!(part, Component::Normal(_))))
            .map(|path| home.root().join(path))
            .find(|path| digest_of(path).ok() == Some(*digest));
        flush(&path.with_context(|| format!("{name} is missing or damaged"))?)?;
    }
    ensure!(home.journal().exists(), "it has no journal");
    Ok(index)
}

/// Windows flushes only a file that is open for writing, which a read-only file cannot be.
fn flush(path: &Path) -> std::io::Result<()> {
    #[cfg(windows)]
    {
        let mut permissions = fs::metadata(path)?.permissions();
        // On Windows this clears an attribute, and gives no other user access.
        #[allow(clippy::permissions_set_readonly_false)]
        permissions.set_readonly(false);
        fs::set_permissions(path, permissions)?;
    }
    File::options().read(true).write(cfg!(windows)).open(path)?.sync_all()
}
