//! Opens the store and connectors of a home (Purser's data directory). A home never switches between SQLite and
//! PostgreSQL by itself, because with an empty journal (the event log) every past write could be made again.

use std::sync::Arc;

use purser_connectors::ConnectorHost;
use purser_egress::Vault;
use purser_ports::Store;
use purser_store::{Address, IfEmpty, PostgresStore, SqliteStore, transfer};

use crate::config::{self, Config};
use crate::disk;
use crate::error::{ConfigError, Damage, Refusal, Result, SystemError, cannot, require};
use crate::home::Home;

pub(crate) const URL_VARIABLE: &str = "PURSER_DATABASE_URL";

impl Home {
    /// Returns the address of the home's PostgreSQL database, if one is configured.
    pub fn database(&self) -> Result<Option<Address>> {
        let variable = |name| std::env::var(name).ok().filter(|value| !value.trim().is_empty());
        let given = variable(URL_VARIABLE).map(|url| (URL_VARIABLE, url));
        let section = config::read_database(self, given.is_some())?;
        let given = given.or(section.url.map(|url| ("database.url", url)));
        let Some((setting, url)) = given.filter(|_| !self.is_scratch) else { return Ok(None) };
        Address::parse(&url, variable("PGPASSWORD"), self.root(), section.connections)
            .map(Some)
            .map_err(|cause| ConfigError::DatabaseUrl { setting, cause: cause.into() }.into())
    }

    pub async fn open_store(&self) -> Result<Arc<dyn Store>> {
        if let Some(address) = self.database()? {
            let store = self.open_postgres(&address).await?;
            store.enable_rollback_detection(&self.data()).await?;
            return Ok(store);
        }
        let store = self.open_sqlite()?;
        store.enable_rollback_detection(&self.data()).await?;
        Ok(Arc::new(store))
    }

    pub(crate) fn open_sqlite(&self) -> Result<SqliteStore> {
        self.require_exists()?;
        require!(!self.postgres_marker().exists(), ConfigError::JournalInPostgres);
        let journal = self.journal();
        require!(journal.exists() || !self.journal_key().exists(), Damage::JournalMissing(journal));
        self.make_data()?;
        SqliteStore::open(&journal, &self.journal_key()).map_err(cannot("open", &journal))
    }

    /// Returns `None` if no PostgreSQL database is configured, or the journal is not moved there yet.
    pub(crate) async fn open_postgres_if_moved(&self) -> Result<Option<Arc<PostgresStore>>> {
        match self.database()? {
            Some(address) if !transfer::is_in_use(&self.journal())? => {
                self.open_postgres(&address).await.map(Some)
            }
            _ => Ok(None),
        }
    }

    pub(crate) async fn open_postgres(&self, address: &Address) -> Result<Arc<PostgresStore>> {
        require!(!transfer::is_in_use(&self.journal())?, Refusal::JournalNotMoved(self.journal()));
        let store = self
            .connect(address, if self.is_new { IfEmpty::Create } else { IfEmpty::Refuse })
            .await?;
        self.require_common_key(&store).await?;
        self.mark_as_moved()?;
        Ok(store)
    }

    pub(crate) async fn connect(
        &self,
        address: &Address,
        if_empty: IfEmpty,
    ) -> Result<Arc<PostgresStore>> {
        self.make_data()?;
        let store = PostgresStore::open(address, &self.journal_key(), if_empty).await;
        store.map(Arc::new).map_err(|cause| SystemError::Postgres(cause.into()).into())
    }

    pub(crate) async fn require_common_key(&self, store: &Arc<PostgresStore>) -> Result<()> {
        let vault = Vault::new(Arc::clone(store) as _, self.secrets_key());
        vault.require_common_key().await.map_err(|cause| SystemError::Postgres(cause.into()).into())
    }

    pub(crate) fn mark_as_moved(&self) -> Result<()> {
        let marker = self.postgres_marker();
        if marker.exists() {
            return Ok(());
        }
        disk::write(&marker, "This home's journal is in PostgreSQL.\n")
    }

    /// Opens the connectors without an engine, so that a broken policy does not stand in the way.
    pub async fn open_connectors(&self) -> Result<(Config, ConnectorHost)> {
        let config = Config::read(self)?;
        let connectors = self.open_connector_host(&config, self.open_store().await?)?;
        Ok((config, connectors))
    }

    pub(crate) fn open_connector_host(
        &self,
        config: &Config,
        store: Arc<dyn Store>,
    ) -> Result<ConnectorHost> {
        ensure_tls_provider();
        let vault = Vault::new(Arc::clone(&store), self.secrets_key());
        ConnectorHost::new(self.folders(), config.setup(), store, vault)
            .map_err(|cause| SystemError::Sandbox(cause.into()).into())
    }
}

/// reqwest panics unless rustls has a default provider. One that the program has chosen is kept.
pub(crate) fn ensure_tls_provider() {
    // The ring provider is deprecated for lacking post-quantum key exchange.
    #[allow(deprecated)]
    rustls::crypto::ring::default_provider().install_default().ok();
}
