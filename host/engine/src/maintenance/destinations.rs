//! Reads and changes a tenant's known destinations: the addresses, hosts and ids to which an agent may send
//! even after it has read untrusted content.

use purser_core::TenantId;
use purser_core::destination::{KnownDestinations, ListError};
use purser_ports::Store;

use crate::error::Error;
use crate::stored;

pub async fn known_destinations(
    store: &dyn Store,
    tenant: &TenantId,
) -> Result<KnownDestinations, Error> {
    Ok(stored::value(store, KnownDestinations::key(tenant)).await?.unwrap_or_default())
}

/// Changes the list atomically. If `change` fails, nothing is stored.
pub async fn change_destinations(
    store: &dyn Store,
    tenant: &TenantId,
    change: impl Fn(&mut KnownDestinations) -> Result<(), ListError>,
) -> Result<Result<(), ListError>, Error> {
    let key = KnownDestinations::key(tenant);
    let apply = |known: Option<KnownDestinations>| {
        let before = known.unwrap_or_default();
        let mut after = before.clone();
        let result = change(&mut after);
        ((result.is_ok() && after != before).then(|| stored::key_write(key, &after, None)), result)
    };
    stored::update(store, Some(tenant), key, apply).await
}
