//! Reads the OpenAPI document to import, and the files that its `$ref`s name.
//!
//! A hostile document or importing connector could name a private file, whose content agents would then see. So a
//! reference reaches only JSON and YAML files below one folder, or on the document's own origin.

use std::path::{Component, Path, PathBuf};

use async_trait::async_trait;
use purser_connectors::ReferencedFiles;
use purser_egress::download;
use url::Url;

use crate::error::{Cause, Result, cannot, require};

const MAX_DOWNLOAD_MIB: usize = 256;

#[derive(Debug, thiserror::Error)]
enum RefusedReference {
    #[error("there is no OpenAPI document to resolve the reference against")]
    NoDocument,
    #[error(
        "the file is not on the OpenAPI document's own server; save a copy beside the document"
    )]
    OtherOrigin,
    #[error("the reference is a URL; save a copy beside the OpenAPI document")]
    Remote,
    #[error("the reference names a drive or a network share; use a relative path")]
    Prefixed,
    #[error("the OpenAPI document is in no folder")]
    NoFolder,
    #[error("the file is outside {0}; set --ref-root to a folder that holds it")]
    Outside(PathBuf),
    #[error("the file is hidden, or in a hidden folder")]
    Hidden,
    #[error("the file is not a .json, .yaml or .yml file")]
    OtherFormat,
}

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
            download(location, MAX_DOWNLOAD_MIB).await.map_err(cannot("read", location))
        } else {
            std::fs::read(location).map_err(cannot("read", location))
        };
        read.map(Some)
    }

    async fn read_reference(&self, name: &str) -> Result<Vec<u8>, Cause> {
        let location = self.location.ok_or(RefusedReference::NoDocument)?;
        if !is_url(location) {
            return Ok(std::fs::read(self.local_path(location, name)?)?);
        }
        let base = Url::parse(location)?;
        let url = base.join(name)?;
        require!(url.origin() == base.origin(), RefusedReference::OtherOrigin);
        Ok(download(url.as_str(), MAX_DOWNLOAD_MIB).await?)
    }

    fn local_path(&self, location: &str, name: &str) -> Result<PathBuf, Cause> {
        require!(!name.contains("://"), RefusedReference::Remote);
        let folder = Path::new(location).parent().ok_or(RefusedReference::NoFolder)?;
        let root = self.ref_root.unwrap_or(folder).canonicalize()?;
        // On Windows, resolving `//host/share` would sign in to that host before the path is checked.
        let first = Path::new(name).components().next();
        require!(!matches!(first, Some(Component::Prefix(_))), RefusedReference::Prefixed);
        let path = folder.join(name).canonicalize()?;
        let below =
            path.strip_prefix(&root).map_err(|_| RefusedReference::Outside(root.clone()))?;
        let is_hidden = |part: Component| part.as_os_str().as_encoded_bytes().starts_with(b".");
        require!(!below.components().any(is_hidden), RefusedReference::Hidden);
        let extension = path.extension().unwrap_or_default().to_ascii_lowercase();
        require!(
            ["json", "yaml", "yml"].iter().any(|known| extension == *known),
            RefusedReference::OtherFormat
        );
        Ok(path)
    }
}

#[async_trait]
impl ReferencedFiles for Source<'_> {
    async fn read(&self, name: &str) -> Result<String, Cause> {
        let bytes = self.read_reference(name).await?;
        String::from_utf8(bytes).map_err(|_| "the file is not UTF-8 text; save it as UTF-8".into())
    }
}
