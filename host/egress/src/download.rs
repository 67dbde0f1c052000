//! Fetches a file that an operator has named by its URL.

use std::time::Duration;

use reqwest::{Client, Response};
use url::Url;

use crate::client::{ClientError, is_loopback};

/// A caching proxy may fetch a whole file before it sends the first byte.
const READ_TIMEOUT: Duration = Duration::from_mins(5);

#[derive(Debug, thiserror::Error)]
pub enum DownloadError {
    #[error("the address is not a URL: {0}")]
    NotUrl(url::ParseError),
    #[error(transparent)]
    Http(#[from] ClientError),
    #[error("the file is longer than {0} MiB")]
    TooLarge(usize),
}

/// Begins a download. Redirects are followed, and no credential is sent.
pub(crate) async fn open(url: Url) -> Result<Response, ClientError> {
    let client = Client::builder()
        .user_agent(concat!("purser/", env!("CARGO_PKG_VERSION")))
        .no_gzip()
        .connect_timeout(Duration::from_secs(15))
        .read_timeout(READ_TIMEOUT);
    let client = if is_loopback(&url) { client.no_proxy() } else { client };
    Ok(client.build()?.get(url).send().await?.error_for_status()?)
}

pub async fn download(url: &str, max_mib: usize) -> Result<Vec<u8>, DownloadError> {
    let mut response = open(Url::parse(url).map_err(DownloadError::NotUrl)?).await?;
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(ClientError::from)? {
        if body.len() + chunk.len() > max_mib << 20 {
            return Err(DownloadError::TooLarge(max_mib));
        }
        body.extend_from_slice(&chunk);
    }
    Ok(body)
}
