//! Reads the files that `purser call` uploads, and saves the media (images, audio and files) in its result.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::path::Path;

use anyhow::{Context as _, Result, ensure};
use purser_core::Digest;
use purser_core::media::{self, MAX_BYTES, Media};
use serde_json::{Map, Value};

/// Adds each `ARG=PATH` to the arguments, which are a JSON object, as a file.
pub(super) fn with_files(args: Option<&str>, files: &[String]) -> Result<String> {
    let mut args: Map<String, Value> = serde_json::from_str(args.unwrap_or("{}"))
        .context("the arguments are not a JSON object")?;
    for file in files {
        let (argument, path) = file.split_once('=').context("write --file as ARG=PATH")?;
        let mut bytes = Vec::new();
        File::open(path)
            .and_then(|file| file.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes))
            .with_context(|| format!("cannot read {path}"))?;
        ensure!(bytes.len() <= MAX_BYTES, "{path} is over the limit of {} MiB", MAX_BYTES >> 20);
        let name = Path::new(path).file_name().unwrap_or_default().to_string_lossy();
        let earlier = args.insert(argument.to_owned(), media::file_argument(&name, &bytes));
        ensure!(earlier.is_none(), "the argument {argument} is given twice");
    }
    Ok(Value::from(args).to_string())
}

/// Writes each block's bytes to a new file in `folder`, and prints its path on stderr.
pub(super) fn save(folder: &Path, all: &[Media]) -> Result<()> {
    for Media { descriptor, payload, .. } in all {
        let Some(payload) = payload else { continue };
        let bytes = payload.bytes();
        let path = folder.join(file_name(descriptor, Digest::of_bytes(bytes)));
        if !fs::read(&path).is_ok_and(|present| present == bytes) {
            File::create_new(&path).and_then(|mut file| file.write_all(bytes)).with_context(
                || format!("the call was made, but cannot save {}", path.display()),
            )?;
        }
        eprintln!("Saved {}", path.display());
    }
    Ok(())
}

/// The upstream chooses the name, so it comes after a digest. It can then neither leave the folder, nor be
/// a name that a program acts on, such as `.bashrc` or `Makefile`.
fn file_name(descriptor: &Value, digest: Digest) -> String {
    let in_uri = || descriptor["resource"]["uri"].as_str()?.rsplit('/').next();
    let subtype = descriptor["mimeType"].as_str().and_then(|kind| kind.rsplit('/').next());
    let name = match descriptor["name"].as_str().or_else(in_uri) {
        Some(name) => name.to_owned(),
        None => format!("file.{}", subtype.unwrap_or("bin")),
    };
    let name = name.replace(|c: char| !c.is_alphanumeric() && !".-".contains(c), "_");
    format!("{digest:.12}-{}", &name[..name.floor_char_boundary(200)])
}
