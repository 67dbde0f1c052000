//! Secrets at rest: encrypted in the store, under a key that is kept outside it.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use data_encoding::BASE64;
use purser_core::run::{Key, KeyWrite};
use purser_core::{ConnectorName, Digest, SecretName, TenantId, Timestamp};
use purser_ports::{Cluster, KeyReplacement, Store, clock};
use ring::aead::{Aad, CHACHA20_POLY1305, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use ring::hmac;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::Missing;

/// No error of a vault quotes a secret.
pub struct Vault {
    store: Arc<dyn Store>,
    key_file: PathBuf,
    keys: OnceLock<Keys>,
}

/// Both come from the one key file.
struct Keys {
    sealing: LessSafeKey,
    fingerprints: hmac::Key,
}

#[derive(Debug, Clone)]
pub struct StoredSecret {
    pub connector: ConnectorName,
    pub name: SecretName,
    pub set_at: Timestamp,
}

/// One tenant's secrets. It is a stored format.
type Shelf = BTreeMap<ConnectorName, BTreeMap<SecretName, Entry>>;

#[derive(Serialize, Deserialize)]
struct Entry {
    sealed: String,
    set_at: Timestamp,
}

fn shelf_key(tenant: &TenantId) -> Key {
    Digest::of_json(json!(["secrets", tenant]))
}

fn parse(stored: Option<&str>) -> Result<Shelf, String> {
    let shelf = stored.map(serde_json::from_str).transpose();
    Ok(shelf.map_err(|_| "the stored secrets are damaged")?.unwrap_or_default())
}

impl Vault {
    /// The key is made when the first secret is stored.
    pub fn new(store: Arc<dyn Store>, key_file: PathBuf) -> Self {
        Self { store, key_file, keys: OnceLock::new() }
    }

    pub(crate) fn cluster(&self) -> Option<&dyn Cluster> {
        self.store.cluster()
    }

    /// Fails unless this replica has the same key as the others. The first to ask makes the key.
    pub async fn require_common_key(&self) -> Result<(), String> {
        const PLACE: &str = "secrets.key";
        let Some(cluster) = self.cluster() else { return Ok(()) };
        let agree = async |proof| {
            cluster.get_or_insert(PLACE, proof).await.map_err(|error| error.to_string())
        };
        let proof = match agree(None).await? {
            None => agree(Some(self.seal(PLACE, "")?)).await?,
            known => known,
        };
        let remedy = "every replica needs a copy of the same data/keys";
        self.keys(false).map_err(|why| format!("{why}; {remedy}"))?;
        let opened = self.open(PLACE, &proof.unwrap_or_default());
        opened.map(drop).map_err(|_| {
            format!("secrets.key is not the one that this database was first used with; {remedy}")
        })
    }

    /// The time by which leases are set and judged.
    pub(crate) async fn now(&self) -> Result<Timestamp, String> {
        match self.cluster() {
            Some(cluster) => cluster.now().await.map_err(|error| error.to_string()),
            None => Ok(clock::now()),
        }
    }

    pub async fn set(
        &self,
        tenant: &TenantId,
        connector: &ConnectorName,
        name: &SecretName,
        value: &str,
    ) -> Result<(), String> {
        let sealed = self.seal(&format!("{tenant}/{connector}/{name}"), value)?;
        self.change(tenant, |shelf| {
            let entry = Entry { sealed: sealed.clone(), set_at: clock::now() };
            shelf.entry(connector.clone()).or_default().insert(name.clone(), entry);
        })
        .await
    }

    /// Says whether it was there.
    pub async fn remove(
        &self,
        tenant: &TenantId,
        connector: &ConnectorName,
        name: &SecretName,
    ) -> Result<bool, String> {
        self.change(tenant, |shelf| {
            shelf.get_mut(connector).and_then(|it| it.remove(name)).is_some()
        })
        .await
    }

    pub async fn list(&self, tenant: &TenantId) -> Result<Vec<StoredSecret>, String> {
        let secrets = self.shelf(tenant).await?.1.into_iter().flat_map(|(connector, entries)| {
            let secret = move |(name, it): (_, Entry)| StoredSecret {
                connector: connector.clone(),
                name,
                set_at: it.set_at,
            };
            entries.into_iter().map(secret)
        });
        Ok(secrets.collect())
    }

    pub(crate) async fn get(
        &self,
        tenant: &TenantId,
        connector: &ConnectorName,
        name: &str,
    ) -> Result<Option<String>, Missing> {
        let stored = self.read(shelf_key(tenant)).await.map_err(Missing::ForNow)?;
        let shelf = parse(stored.as_deref()).map_err(Missing::ForGood)?;
        let entry = shelf.get(connector).and_then(|entries| entries.get(name));
        entry
            .map(|it| self.open(&format!("{tenant}/{connector}/{name}"), &it.sealed))
            .transpose()
            .map_err(Missing::ForGood)
    }

    async fn shelf(&self, tenant: &TenantId) -> Result<(Option<String>, Shelf), String> {
        let stored = self.read(shelf_key(tenant)).await?;
        parse(stored.as_deref()).map(|shelf| (stored, shelf))
    }

    async fn change<T>(
        &self,
        tenant: &TenantId,
        change: impl Fn(&mut Shelf) -> T,
    ) -> Result<T, String> {
        loop {
            let (stored, mut shelf) = self.shelf(tenant).await?;
            let value = change(&mut shelf);
            if self.swap(tenant, shelf_key(tenant), stored, json!(shelf).to_string()).await? {
                return Ok(value);
            }
        }
    }

    pub(crate) async fn read(&self, key: Key) -> Result<Option<String>, String> {
        self.store.key(key).await.map_err(|error| error.to_string())
    }

    pub(crate) async fn swap(
        &self,
        tenant: &TenantId,
        key: Key,
        expected: Option<String>,
        value: String,
    ) -> Result<bool, String> {
        let write = KeyWrite { key, value, idle_from: None };
        self.store
            .swap_key(Some(tenant.clone()), expected, write)
            .await
            .map_err(|error| error.to_string())
    }

    pub(crate) async fn replace(&self, replacement: KeyReplacement) -> Result<(), String> {
        self.store.replace_keys(vec![replacement]).await.map_err(|error| error.to_string())
    }

    /// The result opens only for the same `place`, so it cannot be moved to another tenant.
    pub fn seal(&self, place: &str, text: &str) -> Result<String, String> {
        let (nonce, mut bytes) = (rand::random::<[u8; NONCE_LEN]>(), text.as_bytes().to_vec());
        let sealed = self.keys(true)?.sealing.seal_in_place_append_tag(
            Nonce::assume_unique_for_key(nonce),
            Aad::from(place),
            &mut bytes,
        );
        sealed.map_err(|_| "the secret is too long")?;
        Ok(BASE64.encode(&[&nonce[..], &bytes].concat()))
    }

    pub fn open(&self, place: &str, sealed: &str) -> Result<String, String> {
        let (key, mut bytes) =
            (&self.keys(false)?.sealing, BASE64.decode(sealed.as_bytes()).unwrap_or_default());
        let opened = bytes.split_first_chunk_mut().and_then(|(nonce, rest)| {
            let text = key
                .open_in_place(Nonce::assume_unique_for_key(*nonce), Aad::from(place), rest)
                .ok()?;
            String::from_utf8(text.to_vec()).ok()
        });
        opened.ok_or_else(|| "it does not open with this home's secrets.key".into())
    }

    /// A digest of secret text that may be stored: without the key, no guess can be tested against it.
    pub(crate) fn fingerprint(&self, text: &str) -> Result<Digest, String> {
        Ok(Digest::of_bytes(hmac::sign(&self.keys(true)?.fingerprints, text.as_bytes()).as_ref()))
    }

    fn keys(&self, may_create: bool) -> Result<&Keys, String> {
        if let Some(keys) = self.keys.get() {
            return Ok(keys);
        }
        let text = match std::fs::read_to_string(&self.key_file) {
            Err(error) if error.kind() == ErrorKind::NotFound && may_create => {
                create_key(&self.key_file)
            }
            read => read,
        };
        let text = text.map_err(|error| format!("secrets.key cannot be read: {error}"))?;
        let bytes = text.trim_start_matches('\u{feff}').trim().parse::<Digest>().ok();
        let key = bytes.and_then(|bytes| UnboundKey::new(&CHACHA20_POLY1305, &bytes.0).ok());
        let (bytes, key) = bytes.zip(key).ok_or("secrets.key is not 64 hexadecimal digits")?;
        let derived = Digest::of_bytes(&[b"fingerprints", &bytes.0[..]].concat());
        let fingerprints = hmac::Key::new(hmac::HMAC_SHA256, &derived.0);
        Ok(self.keys.get_or_init(|| Keys { sealing: LessSafeKey::new(key), fingerprints }))
    }
}

/// Makes a key that only its owner can read, unless another process just has, and gives its text.
fn create_key(path: &Path) -> io::Result<String> {
    let folder = path.parent().unwrap_or(Path::new("."));
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    writeln!(file, "{}", Digest(rand::random()))?;
    file.as_file().sync_all()?;
    match file.persist_noclobber(path) {
        Err(lost) if lost.error.kind() != ErrorKind::AlreadyExists => return Err(lost.error),
        _ if cfg!(unix) => std::fs::File::open(folder)?.sync_all()?,
        _ => {}
    }
    std::fs::read_to_string(path)
}
