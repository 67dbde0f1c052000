//! The interface that fetches client ID metadata documents, in which OAuth clients describe themselves.

use async_trait::async_trait;
use purser_core::Problem;

#[async_trait]
pub trait ClientDocuments: Send + Sync {
    /// Returns the body at an HTTPS URL. A stranger chose the URL, so it must not reach a private address.
    async fn fetch(&self, url: &str) -> Result<Vec<u8>, Problem>;
}
