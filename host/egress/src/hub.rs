//! Fetches the embedding model from Hugging Face, or from a mirror of it. Each file is pinned by its
//! digest, so the source need not be trusted.

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use data_encoding::HEXLOWER;
use purser_core::Digest;
use purser_files::AtomicFile;
use sha2::{Digest as _, Sha256};
use url::Url;

use crate::client::ClientError;
use crate::download;

pub const DEFAULT_HUB: &str = "https://huggingface.co";
pub const MODEL_NAME: &str = "all-MiniLM-L6-v2";
const REVISION: &str = "1110a243fdf4706b3f48f1d95db1a4f5529b4d41";

#[derive(Debug, thiserror::Error)]
pub enum FetchError {
    #[error("the hub's address is not a URL: {0}")]
    NotUrl(url::ParseError),
    #[error(transparent)]
    Http(#[from] ClientError),
    #[error("cannot write in {}: {cause}", folder.display())]
    Unwritable { folder: PathBuf, cause: io::Error },
    #[error("the download is not the file with the SHA-256 {0}")]
    WrongDigest(&'static str),
}

#[derive(Debug, Clone, Copy)]
pub struct ModelFile {
    pub name: &'static str,
    pub bytes: usize,
    sha256: &'static str,
}

pub const MODEL: [ModelFile; 3] = [
    ModelFile {
        name: "config.json",
        bytes: 612,
        sha256: "953f9c0d463486b10a6871cc2fd59f223b2c70184f49815e7efbcab5d8908b41",
    },
    ModelFile {
        name: "tokenizer.json",
        bytes: 466_247,
        sha256: "be50c3628f2bf5bb5e3a7f17b1f74611b2561a3a27eeab05e5aa30f411572037",
    },
    ModelFile {
        name: "model.safetensors",
        bytes: 90_868_376,
        sha256: "53aa51172d142c89d9012cce15ae4d6cc0ca6895895114379cacb4fab128d9db",
    },
];

impl ModelFile {
    pub fn is_in(&self, folder: &Path) -> bool {
        fs::read(folder.join(self.name))
            .is_ok_and(|bytes| Digest::of_bytes(&bytes).to_string() == self.sha256)
    }

    /// The file is saved only if its digest is right. `progress` receives the count of bytes so far.
    pub async fn fetch(
        &self,
        hub: &str,
        folder: &Path,
        progress: impl Fn(usize),
    ) -> Result<(), FetchError> {
        let path = format!("sentence-transformers/{MODEL_NAME}/resolve/{REVISION}/{}", self.name);
        let url = Url::parse(&format!("{}/{path}", hub.trim_end_matches('/')));
        let mut response = download::open(url.map_err(FetchError::NotUrl)?).await?;

        let unwritable = |cause| FetchError::Unwritable { folder: folder.to_owned(), cause };
        let new = AtomicFile::begin(&folder.join(self.name)).map_err(unwritable)?;
        let mut hasher = Sha256::new();
        let mut received = 0;
        while received <= self.bytes
            && let Some(piece) = response.chunk().await.map_err(ClientError::from)?
        {
            new.file().write_all(&piece).map_err(unwritable)?;
            hasher.update(&piece);
            received += piece.len();
            progress(received);
        }
        if HEXLOWER.encode(&hasher.finalize()) != self.sha256 {
            return Err(FetchError::WrongDigest(self.sha256));
        }
        new.replace().map_err(unwritable)
    }
}
