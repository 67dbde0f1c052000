//! Reads the OpenAPI document to import, and the files that its `$ref`s name.
//!
//! A hostile document or importing connector could name a private file, whose content agents would then see. So a
//! reference reaches only JSON and YAML files below one folder, or on the document's own origin.

use std::path::{Component, Path, PathBuf};

use anyhow::{Context as _, Error, Result, ensure};
use async_trait::async_trait;
use purser_connectors::ReferencedFiles;
use purser_host::error::Cause;
use url::Url;

const MAX_DOWNLOAD_MIB: usize = 256;

pub(super) fn is_url(source: &str) -> bool {
    source.starts_with("https://") || source.starts_with("http://")
}

pub(super) struct Source<'a> {
    /// The document's URL or absolute path.
    pub(super) location: Option<&'a str>,
    /// The folder that references may reach, if it is not the document's own.
    pub(super) ref_root: Option<&'a Path>,
}

impl Source<'_> {
    pub(super) async fn document(&self) -> Result<Option<Vec<u8>>> {
        let Some(location) = self.location else { return Ok(None) };
        let read = if is_url(location) {
            download(location).await
        } else {
            std::fs::read(location).map_err(Error::from)
        };
        read.map(Some).with_context(|| format!("cannot read {location}"))
    }

    async fn read_reference(&self, name: &str) -> Result<Vec<u8>> {
        let location = self
            .location
            .context("there is no OpenAPI document to resolve the reference against")?;
        if !is_url(location) {
            return Ok(std::fs::read(self.local_path(location, name)?)?);
        }
        let base = Url::parse(location)?;
        let url = base.join(name)?;
        ensure!(
            url.origin() == base.origin(),
            "the file is not on the OpenAPI document's own server; save a copy beside the document"
        );
        download(url.as_str()).await
    }

    fn local_path(&self, location: &str, name: &str) -> Result<PathBuf> {
        ensure!(
            !name.contains("://"),
            "the reference is a URL; save a copy beside the OpenAPI document"
        );
        let folder =
            Path::new(location).parent().context("the OpenAPI document is in no folder")?;
        let root = self.ref_root.unwrap_or(folder).canonicalize()?;
        let path = folder.join(name).canonicalize()?;
        let below = path.strip_prefix(&root).map_err(|_| {
            let root = root.display();
            Error::msg(format!(
                "the file is outside {root}; set --ref-root to a folder that holds it"
            ))
        })?;
        let is_hidden = |part: Component| part.as_os_str().as_encoded_bytes().starts_with(b".");
        ensure!(!below.components().any(is_hidden), "the file is hidden, or in a hidden folder");
        let extension = path.extension().unwrap_or_default().to_ascii_lowercase();
        ensure!(
            ["json", "yaml", "yml"].iter().any(|known| extension == *known),
            "the file is not a .json, .yaml or .yml file"
        );
        Ok(path)
    }
}

async fn download(url: &str) -> Result<Vec<u8>> {
    purser_egress::download(url, MAX_DOWNLOAD_MIB).await.map_err(Error::from)
}

#[async_trait]
impl ReferencedFiles for Source<'_> {
    async fn read(&self, name: &str) -> Result<String, Cause> {
        let bytes = self.read_reference(name).await.map_err(|error| format!("{error:#}"))?;
        String::from_utf8(bytes).map_err(|_| "the file is not UTF-8 text; save it as UTF-8".into())
    }
}
