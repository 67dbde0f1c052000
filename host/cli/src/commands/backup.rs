//! `purser backup` and `purser restore`: save a home (Purser's data directory) as one tar file, and restore it.

use std::path::Path;

use anyhow::Result;
use purser_host::backup::{self, Restored};
use serde_json::json;

use super::serve::raise_open_file_limit;
use crate::context::Context;
use crate::output;

pub(super) async fn backup(context: &Context, file: &Path, may_be_partial: bool) -> Result<()> {
    raise_open_file_limit();
    let files = backup::create(&context.home, file, may_be_partial).await?;
    eprintln!(
        "The backup holds the home's keys, its secrets and customers' data. Keep it as safe as the home."
    );
    let result = json!({ "file": file.to_string_lossy(), "files": files });
    output::result(context.json, &result, format_args!("Wrote {files} files to {}", file.display()))
}

pub(super) async fn restore(context: &Context, file: &Path) -> Result<()> {
    let Restored { made_at, has_revocations } = backup::restore(&context.home, file).await?;
    eprintln!(
        "The journal has no record of anything after {made_at:.0}, so a write made since could be made again. Check the \
         unfinished runs against the upstreams, settle any that went through as --happened, and then run \
         `purser resume`."
    );
    if !has_revocations {
        eprintln!(
            "No list of revoked tokens was found in the old home. If a token was revoked since, revoke it \
             again before you serve the restored home."
        );
    }
    if context.home.database().is_ok_and(|address| address.is_some()) {
        eprintln!(
            "The journal is a SQLite file. `purser database move` puts it in an empty PostgreSQL database."
        );
    }
    let result = json!({ "home": context.home.root().to_string_lossy(), "made_at": made_at, "paused": true });
    let text = format!("Restored {}, with writes paused.", context.home.root().display());
    output::result(context.json, &result, text)
}
