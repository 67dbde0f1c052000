//! `purser connector new`: writes a crate for a new connector. It has its own copy of the SDK, so it builds anywhere.

use std::fs;
use std::path::Path;

use anyhow::{Context as _, Result, ensure};
use purser_core::ConnectorName;
use serde_json::json;
use toml_edit::{DocumentMut, Item, TableLike};

use crate::context::Context;
use crate::output;

const TEMPLATES: [(&str, &str); 4] = [
    ("Cargo.toml", include_str!("../../../templates/connector/Cargo.toml.in")),
    ("README.md", include_str!("../../../templates/connector/README.md.in")),
    ("src/lib.rs", include_str!("../../../templates/connector/lib.rs.in")),
    (".gitignore", "/target\n"),
];

pub(super) fn make(context: &Context, name: &ConnectorName) -> Result<()> {
    let folder = Path::new(name.as_str());
    let library = name.as_str().replace('-', "_");
    ensure!(library.starts_with(char::is_alphabetic), "a crate's name starts with a letter");
    let taken = [
        "alloc",
        "core",
        "std",
        "test",
        "serde",
        "serde_json",
        "schemars",
        "purser_sdk",
        "purser_sdk_macros",
    ];
    ensure!(
        !taken.contains(&library.as_str()),
        "{name} is the name of a crate that the connector would depend on; choose another"
    );
    ensure!(folder.symlink_metadata().is_err(), "./{name} already exists, and is not overwritten");

    let source = |path| {
        purser_bundle::SDK.iter().find(|file| file.0 == path).context("the SDK is incomplete")
    };
    let workspace: DocumentMut = source("Cargo.toml")?.1.parse()?;
    let own = TEMPLATES.map(|(path, text)| {
        (path.to_owned(), text.replace("{name}", name.as_str()).replace("{library}", &library))
    });
    let mut files = Vec::from(own);
    for (path, text) in purser_bundle::SDK.iter().filter(|(path, _)| *path != "Cargo.toml") {
        let text = if path.ends_with("Cargo.toml") {
            standalone_manifest(text, &workspace["workspace"])?
        } else {
            (*text).to_owned()
        };
        files.push((format!("vendor/{path}"), text));
    }
    for (path, text) in files {
        let path = folder.join(path);
        let written = fs::create_dir_all(path.parent().unwrap_or(folder))
            .and_then(|()| fs::write(&path, text));
        written.with_context(|| format!("cannot write {}", path.display()))?;
    }
    let next = format!(
        "Made ./{name}. To build and install it:\n\n  cd {name}\n  cargo build --release --target wasm32-wasip2\n  \
         purser connector add {name} target/wasm32-wasip2/release/{library}.wasm --tenant TENANT --role ROLE"
    );
    if context.json {
        output::json(&json!({ "folder": name }))
    } else {
        next.lines().try_for_each(output::line)
    }
}

/// Returns a workspace member's Cargo.toml, with what it inherits from the workspace written out.
fn standalone_manifest(manifest: &str, workspace: &Item) -> Result<String> {
    let mut manifest: DocumentMut = manifest.parse()?;
    manifest.retain(|key, _| !matches!(key, "lints" | "test"));
    inherit(manifest.as_table_mut(), workspace, "");
    Ok(manifest.to_string().replace("\"connectors/", "\"../"))
}

fn inherit(table: &mut dyn TableLike, workspace: &Item, name: &str) {
    for (key, item) in table.iter_mut() {
        let is_optional = item.get("optional").is_some();
        match workspace
            .get(name)
            .and_then(|section| section.get(key.get()))
            .filter(|_| item.get("workspace").is_some())
        {
            Some(inherited) => {
                *item = inherited.clone();
                if is_optional {
                    item["optional"] = toml_edit::value(true);
                }
            }
            None => item
                .as_table_like_mut()
                .into_iter()
                .for_each(|inner| inherit(inner, workspace, key.get())),
        }
    }
}
