//! Creates a home (Purser's data directory) in a staging folder and moves it into place, so that a failure leaves
//! no partial home.

use std::fs;

use crate::error::{Cause, Error, Refusal, Result};
use crate::home::Home;

const TLS_MARKER: &str =
    "Beyond loopback, this home is served only with server.tls or behind a TLS proxy.\n";

/// Makes a home with the default roles and policy, and an empty journal.
pub async fn create(home: &Home) -> Result<()> {
    create_with(home, async |new| {
        fs::write(new.config_file(), include_str!("../templates/purser.toml"))?;
        fs::write(
            new.policies().join("default.cedar"),
            concat!(
                include_str!("../templates/default.cedar"),
                include_str!("../templates/destinations.cedar")
            ),
        )?;
        new.open_store().await.map(drop)
    })
    .await
}

/// Makes a new home from the files that `populate` writes into the temporary home that it is given.
pub async fn create_with<T, E: Into<Cause>>(
    home: &Home,
    populate: impl AsyncFnOnce(&Home) -> Result<T, E>,
) -> Result<T> {
    assemble(home, async move |new| -> Result<T, Cause> {
        let value = populate(new).await.map_err(Into::<Cause>::into)?;
        new.make_data()?;
        purser_files::write_atomically(&new.tls_marker(), TLS_MARKER.as_bytes())?;
        Ok(value)
    })
    .await
}

/// Like [`create_with`], but adds no file of its own, so that a restored home is what it was.
pub(crate) async fn assemble<T, E: Into<Cause>>(
    home: &Home,
    populate: impl AsyncFnOnce(&Home) -> Result<T, E>,
) -> Result<T> {
    // purser.toml is what makes a folder a home, so it moves last.
    let parts = [Home::data, Home::connectors, Home::policies, Home::prices, Home::config_file];
    if let Some(taken) =
        parts.iter().rev().map(|part| part(home)).find(|path| path.symlink_metadata().is_ok())
    {
        return Err(Refusal::HomeExists(taken).into());
    }
    let make = async {
        fs::create_dir_all(home.root())?;
        let staging = tempfile::Builder::new().prefix(".init-").tempdir_in(home.root())?;
        let mut new = Home::at(staging.path())?;
        new.is_new = true;
        fs::create_dir(new.policies())?;
        fs::create_dir(new.connectors())?;
        let value = populate(&new).await.map_err(Into::<Cause>::into)?;
        parts
            .iter()
            .filter(|part| part(&new).exists())
            .try_for_each(|part| fs::rename(part(&new), part(home)))?;
        Ok(value)
    };
    make.await.map_err(|cause| Error::NotCreated { root: home.root().into(), cause })
}
