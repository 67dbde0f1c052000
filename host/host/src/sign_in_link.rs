//! The one-time link that signs a person in to the web console, and the file through which a browser is given it.
//!
//! Any process can read a browser's command line, so the link must not be there. The browser is given a *redirect
//! file* instead: a page in the home (Purser's data directory), which no other user or local MCP server can read.

use std::fs;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use purser_core::token::Token;
use purser_core::{Digest, Principal};
use purser_ports::{Store, clock};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use url::Url;

use crate::error::{Refusal, Result, cannot};
use crate::home::Home;
use crate::host::Host;

const SWEEP_INTERVAL: Duration = Duration::from_secs(1);

pub struct SignInLink {
    pub url: String,
    /// The digest under which the store has the link's code. It names the redirect file.
    digest: Digest,
}

fn folder(home: &Home) -> PathBuf {
    home.data().join("sign-in")
}

/// Removes the redirect files whose links have been used or have expired. What fails is left for the next sweep.
async fn sweep(home: &Home, store: &dyn Store) {
    let entries = fs::read_dir(folder(home)).into_iter().flatten().flatten();
    let paths = Vec::from_iter(entries.map(|entry| entry.path()));
    let works = |code: Token| {
        !code.is_replaced && code.revoked_at.is_none() && !code.has_expired(clock::now())
    };
    for path in paths {
        let digest = path.file_stem().and_then(|stem| stem.to_str()?.parse::<Digest>().ok());
        let Some(digest) = digest else { continue };
        if store.token_by_digest(digest).await.is_ok_and(|code| !code.is_some_and(works)) {
            fs::remove_file(path).ok();
        }
    }
}

pub(crate) async fn sweep_until(stop: CancellationToken, home: Home, store: Arc<dyn Store>) {
    while timeout(SWEEP_INTERVAL, stop.cancelled()).await.is_err() {
        sweep(&home, &*store).await;
    }
}

impl Host {
    /// Returns a link that signs `user` in to the console, once and within a few minutes. Call
    /// [`Host::share_console`] or [`Host::serve`] first.
    pub async fn sign_in_link(&self, user: Principal) -> Result<SignInLink> {
        let base = self.engine.public_url().ok_or(Refusal::ConsoleNotServed)?;
        let code = self.engine.issue_sign_in_code(user).await?;
        let url = format!("{base}/console/sign-in/link?code={}", code.reveal());
        Ok(SignInLink { url, digest: code.digest() })
    }

    /// Writes a page that leads to `link`, and returns its `file:` URL. A process that serves the home removes
    /// the page once the link has been used or has expired.
    pub async fn redirect_file(&self, link: &SignInLink) -> Result<String> {
        sweep(&self.home, &*self.store).await;
        let path = folder(&self.home).join(format!("{}.html", link.digest));
        let url = link.url.replace('&', "&amp;").replace('"', "&quot;");
        let page = format!(
            "<!doctype html>\n<meta charset=\"utf-8\">\n<title>Purser</title>\n\
             <meta http-equiv=\"refresh\" content=\"0;url={url}\">\n<a href=\"{url}\">Sign in to Purser</a>\n"
        );
        purser_files::write_atomically(&path, page.as_bytes()).map_err(cannot("write", &path))?;
        Ok(Url::from_file_path(&path).map_or_else(|()| path.display().to_string(), String::from))
    }
}
