//! The file format of an import: a bridge (a generic connector for OpenAPI or MCP) with an API's
//! manifest.
//!
//! The manifest is a custom section, so one digest covers both the code and the capabilities, and so do
//! approvals, pinned steps, fallbacks and backups. It is the first section, so a truncated file is never
//! a valid bridge with nothing imported.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_json::value::RawValue;
use wasm_encoder::{CustomSection, Section};
use wasmparser::BinaryReader;

const SECTION: &str = "purser:imported@1";
/// The magic number and the version.
const PREAMBLE: usize = 8;

#[derive(Serialize, Deserialize)]
pub(crate) struct ImportSection {
    /// How to import it again. The command that wrote it defines its format.
    pub(crate) recipe: Value,
    pub(crate) manifest: Box<RawValue>,
}

/// Returns the component without the section, and the section if there is one.
pub(crate) fn split(file: &[u8]) -> serde_json::Result<(Cow<'_, [u8]>, Option<ImportSection>)> {
    let first_section = || {
        let mut reader = BinaryReader::new(file.get(PREAMBLE..)?, PREAMBLE);
        reader.read_u8().ok().filter(|id| *id == 0)?;
        let mut section = reader.read_reader().ok()?;
        section.read_string().ok().filter(|name| *name == SECTION)?;
        let content = section.read_bytes(section.bytes_remaining()).ok()?;
        Some((content, reader.read_bytes(reader.bytes_remaining()).ok()?))
    };
    let Some((content, rest)) = first_section() else { return Ok((file.into(), None)) };
    Ok(([&file[..PREAMBLE], rest].concat().into(), Some(serde_json::from_slice(content)?)))
}

/// The reverse of [`split`]. `code` must be a valid component without the section.
pub(crate) fn join(code: &[u8], section: &ImportSection) -> serde_json::Result<Vec<u8>> {
    let (preamble, rest) = code.split_at(PREAMBLE);
    let mut file = preamble.to_vec();
    CustomSection { name: SECTION.into(), data: serde_json::to_vec(section)?.into() }
        .append_to(&mut file);
    file.extend_from_slice(rest);
    Ok(file)
}
