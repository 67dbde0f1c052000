//! Opens a home's store. A home never changes from one database to the other unasked, since in an empty
//! journal every past effect could be made again.

use std::sync::Arc;

use anyhow::{Context, Error, Result, ensure};
use purser_egress::Vault;
use purser_ports::Store;
use purser_store::{Address, IfEmpty, PostgresStore, SqliteStore, transfer};

use crate::config;
use crate::home::Home;

pub(crate) const URL_VARIABLE: &str = "PURSER_DATABASE_URL";
const CANNOT_OPEN: &str = "cannot open the journal in PostgreSQL";

impl Home {
    /// Of its PostgreSQL, if it is given one.
    pub(crate) fn database(&self) -> Result<Option<Address>> {
        let variable = |name| std::env::var(name).ok().filter(|it| !it.trim().is_empty());
        let setting = config::read_database(self)?;
        let given = variable(URL_VARIABLE).map(|url| (URL_VARIABLE, url));
        let given =
            given.or(setting.url.map(|url| ("database.url", url))).filter(|_| !self.is_scratch);
        let parsed = given.map(|(source, url)| {
            let address =
                Address::parse(&url, variable("PGPASSWORD"), self.root(), setting.connections);
            address.map_err(Error::msg).with_context(|| format!("{source} is wrong"))
        });
        parsed.transpose()
    }

    pub(crate) async fn open_store(&self) -> Result<Arc<dyn Store>> {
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
        self.require()?;
        ensure!(
            !self.postgres_marker().exists(),
            "this home's journal is in PostgreSQL; set {URL_VARIABLE}, or database.url in purser.toml"
        );
        ensure!(
            self.journal().exists() || !self.journal_key().exists(),
            "{} is missing, and its key is not; restore it from a backup, or on a replica set {URL_VARIABLE}. \
             To start with an empty journal, in which past writes could be made again, remove the key",
            self.journal().display()
        );
        self.make_data()?;
        SqliteStore::open(&self.journal(), &self.journal_key())
            .with_context(|| format!("cannot open {}", self.journal().display()))
    }

    pub(crate) async fn open_postgres(&self, address: &Address) -> Result<Arc<PostgresStore>> {
        ensure!(
            !transfer::is_in_use(&self.journal())?,
            "a database is named, and this home's journal is still in {}; run `purser database move`",
            self.journal().display()
        );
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
        store.map(Arc::new).context(CANNOT_OPEN)
    }

    pub(crate) async fn require_common_key(&self, store: &Arc<PostgresStore>) -> Result<()> {
        let vault = Vault::new(Arc::clone(store) as _, self.secrets_key());
        vault.require_common_key().await.map_err(Error::msg).context(CANNOT_OPEN)
    }

    pub(crate) fn mark_as_moved(&self) -> Result<()> {
        let marker = self.postgres_marker();
        if marker.exists() {
            return Ok(());
        }
        std::fs::write(&marker, "This home's journal is in PostgreSQL.\n")
            .with_context(|| format!("cannot write {}", marker.display()))
    }
}
