//! Changes purser.toml and keeps its comments. A change that would break it is not written.

use std::fs::{self, File};
use std::io::Write;

use anyhow::{Context, Result};
use toml_edit::{Array, DocumentMut, Item, Table, TableLike, Value};

use super::{Config, parse, read_text};
use crate::home::Home;

/// `change` gets the configuration as it is, and the document to edit.
pub(crate) fn edit(
    home: &Home,
    change: impl FnOnce(&Config, &mut DocumentMut) -> Result<()>,
) -> Result<()> {
    home.require()?;
    home.make_data()?;
    // Without it, two commands at once would each drop the other's change.
    let lock = File::create(home.data().join("config.lock"))?;
    lock.lock()?;

    let path = fs::canonicalize(home.config_file())?;
    let before = read_text(&path)?;
    let config = parse(&path, &before)?;
    let mut document: DocumentMut = before.parse()?;
    change(&config, &mut document)?;
    let after = document.to_string();
    parse(&path, &after).context("nothing was changed")?;

    let replace = || -> Result<()> {
        let mut file = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(home.root()))?;
        file.write_all(after.as_bytes())?;
        file.as_file().set_permissions(fs::metadata(&path)?.permissions())?;
        file.as_file().sync_all()?;
        file.persist(&path)?;
        Ok(())
    };
    replace().with_context(|| format!("cannot write {}", path.display()))
}

/// The table at `path`, made if need be, in whichever style its parent is written.
pub(crate) fn table<'a>(
    document: &'a mut DocumentMut,
    path: &[&str],
) -> Result<&'a mut dyn TableLike> {
    let mut table: &mut dyn TableLike = document.as_table_mut();
    for (depth, key) in (1..).zip(path) {
        if !table.contains_key(key) {
            let mut new = Table::new();
            new.set_implicit(depth < path.len());
            table.insert(key, Item::Table(new));
        }
        table = table.get_mut(key).and_then(Item::as_table_like_mut).context("expected a table")?;
    }
    Ok(table)
}

pub(crate) fn set_list(table: &mut dyn TableLike, key: &str, items: &[impl ToString]) {
    set(table, key, items.iter().map(ToString::to_string).collect::<Array>().into());
}

/// Sets a value, and keeps the comments around the old one.
pub(crate) fn set(table: &mut dyn TableLike, key: &str, mut value: Value) {
    match table.get_mut(key).and_then(Item::as_value_mut) {
        Some(old) => {
            *value.decor_mut() = old.decor().clone();
            *old = value;
        }
        None => _ = table.insert(key, value.into()),
    }
}
