//! Rewrites an MCP client's file so that it starts Purser in place of the imported servers. Every other
//! byte stays as it is, and the old file is kept in the home (Purser's data directory), out of local servers' reach.

use std::fs;
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};

use jsonc_parser::cst::{CstInputValue, CstObject, CstObjectProp};
use purser_core::token::Secret;
use purser_files::AtomicFile;
use serde_json::{Value, json};

use super::client_file::{BYTE_ORDER_MARK, ClientFile, Entry, parse};
use crate::error::{Refusal, Result, cannot, require};
use crate::home::Home;

const NAME: &str = "purser";
/// The entry's name if the file has another server called `purser`, such as a team's.
const SECOND_NAME: &str = "purser-personal";
const ARGS: [&str; 2] = ["serve", "--stdio"];

/// The entry with which a client starts Purser.
pub struct PurserEntry {
    pub program: String,
    pub home: String,
    pub token: Secret,
}

impl PurserEntry {
    /// Returns a whole client configuration with this entry alone.
    pub fn configuration(&self) -> Value {
        let env = json!({"PURSER_HOME": self.home, "PURSER_TOKEN": self.token.reveal()});
        json!({"mcpServers": {NAME: {"command": self.program, "args": ARGS, "env": env}}})
    }

    /// Returns true if `entry` starts Purser for this home, or names neither a home nor a token.
    fn replaces(&self, entry: &Entry) -> bool {
        let home = &entry.value["env"]["PURSER_HOME"];
        let token = &entry.value["env"]["PURSER_TOKEN"];
        entry.starts_purser()
            && (home.as_str() == Some(self.home.as_str())
                || token.as_str() == Some(self.token.reveal())
                || (home.is_null() && token.is_null()))
    }

    /// Arguments and variables that the person has added to the entry stay.
    fn write_to(&self, entry: &CstObject, needs_type: bool) {
        if needs_type {
            set(entry, "type", "stdio");
        }
        set(entry, "command", &self.program);
        let args = entry.array_value("args").and_then(|args| args.to_serde_value());
        if args.is_none_or(|args| args[0] != ARGS[0]) {
            let args = CstInputValue::Array(ARGS.map(CstInputValue::from).into());
            match last_named(entry, "args") {
                Some(old) => old.set_value(args),
                None => _ = entry.append("args", args),
            }
        }
        let env = child(entry, "env");
        set(&env, "PURSER_HOME", &self.home);
        set(&env, "PURSER_TOKEN", self.token.reveal());
    }
}

fn free_name(staying: &[&Entry]) -> String {
    let mut name = NAME.to_owned();
    let mut number = 0;
    while staying.iter().any(|entry| entry.name == name) {
        number += 1;
        name = if number == 1 { SECOND_NAME.into() } else { format!("{SECOND_NAME}-{number}") };
    }
    name
}

fn all_named(object: &CstObject, name: &str) -> Vec<CstObjectProp> {
    let mut properties = object.properties();
    properties.retain(|property| property.decoded_name().as_deref() == Some(name));
    properties
}

/// If a key is repeated, clients use the last.
fn last_named(object: &CstObject, name: &str) -> Option<CstObjectProp> {
    all_named(object, name).pop()
}

fn child(object: &CstObject, name: &str) -> CstObject {
    match last_named(object, name) {
        Some(property) => property.object_value_or_set(),
        None => object.object_value_or_set(name),
    }
}

fn set(object: &CstObject, name: &str, text: &str) {
    match last_named(object, name) {
        Some(old) if old.to_serde_value().is_some_and(|value| value == text) => {}
        Some(old) => old.set_value(text.into()),
        None => _ = object.append(name, text.into()),
    }
}

pub(super) fn rewritten(
    file: &ClientFile,
    imported: &[&Entry],
    purser: &PurserEntry,
) -> Result<String> {
    let document = parse(&file.path, &file.text)?;
    let root = document.object_value_or_set();
    let section = file.main_section();
    let staying =
        file.entries.iter().filter(|entry| entry.section == section && !imported.contains(entry));
    let staying = Vec::from_iter(staying);
    let own = staying.iter().find(|entry| purser.replaces(entry));
    let name = own.map_or_else(|| free_name(&staying), |entry| entry.name.clone());

    for entry in imported {
        let servers = entry.section.iter().fold(root.clone(), |object, key| child(&object, key));
        all_named(&servers, &entry.name).into_iter().for_each(CstObjectProp::remove);
    }
    let servers = section.iter().fold(root, |object, key| child(&object, key));
    purser.write_to(&child(&servers, &name), section != ["mcpServers"]);
    let mark = &file.text[..file.text.len() - file.text.trim_start_matches(BYTE_ORDER_MARK).len()];
    Ok(format!("{mark}{document}"))
}

/// Replaces the `imported` entries of the file at `path` with `purser`. Returns the path of the old file's
/// copy, or `None` if the file needed no change.
pub fn rewrite(
    home: &Home,
    path: &Path,
    imported: &[&Entry],
    purser: &PurserEntry,
) -> Result<Option<PathBuf>> {
    // A running client may have saved other settings while the servers were being imported.
    let file = ClientFile::read(path)?;
    require!(
        imported.iter().all(|entry| file.entries.contains(entry)),
        Refusal::ClientFileChanged(file.path)
    );
    let text = rewritten(&file, imported, purser)?;
    if text == file.text {
        return Ok(None);
    }
    let backup = back_up(home, &file).map_err(cannot("keep a copy of", &file.path))?;
    private_file(&file.real_path, &text)
        .and_then(AtomicFile::replace)
        .map_err(cannot("write", &file.path))?;
    Ok(Some(backup))
}

/// Copies the file to `data/before-setup/N-NAME`, with the first number that is free. Only its owner can read it.
fn back_up(home: &Home, file: &ClientFile) -> io::Result<PathBuf> {
    let name = file.path.file_name().unwrap_or_default().to_string_lossy();
    let mut number = 1;
    loop {
        let path = home.data().join("before-setup").join(format!("{number}-{name}"));
        let copy = AtomicFile::begin(&path)?;
        copy.file().write_all(file.text.as_bytes())?;
        match copy.create_new() {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => number += 1,
            result => return result.map(|()| path),
        }
    }
}

/// Begins a file with the permissions that the one at `path` gives its owner, and none for anyone else, because
/// it holds a token.
fn private_file(path: &Path, text: &str) -> io::Result<AtomicFile> {
    let new = AtomicFile::begin(path)?;
    new.file().write_all(text.as_bytes())?;
    let permissions = fs::metadata(path)?.permissions();
    #[cfg(unix)]
    let permissions = {
        use std::os::unix::fs::PermissionsExt;
        fs::Permissions::from_mode(permissions.mode() & 0o600)
    };
    new.file().set_permissions(permissions)?;
    Ok(new)
}
