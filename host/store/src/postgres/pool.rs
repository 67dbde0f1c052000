//! Connections, and statements with a time limit.

use std::borrow::Cow;
use std::error::Error as _;
use std::fmt::Display;
use std::str::FromStr;
use std::time::Duration;

use deadpool_postgres::{Hook, HookError, Manager, Object, PoolError};
use futures_util::future::try_join_all;
use purser_core::Timestamp;
use purser_ports::StoreError;
use tokio::time::timeout;
use tokio_postgres::error::SqlState;
use tokio_postgres::types::{FromSql, ToSql};
use tokio_postgres::{Client, Row};

use super::Address;

pub(super) const TIMEOUT: Duration = Duration::from_secs(5);
/// For a migration, a copy or a walk through the journal.
const LONG_TIMEOUT: Duration = Duration::from_hours(24);

/// A replica that is frozen or cut off in a transaction holds the head's lock, so the server ends it.
/// A flush includes any synchronous standby, whatever the server's default is or becomes.
/// Tables start empty and grow fast, and a plan made then must not go on scanning them.
const SESSION: &str = "
    SET idle_in_transaction_session_timeout = '2s';
    SET lock_timeout = '4s';
    SET tcp_keepalives_idle = 5;
    SET tcp_keepalives_interval = 2;
    SET tcp_keepalives_count = 3;
    SET tcp_user_timeout = '15s';
    SET default_transaction_isolation = 'read committed';
    SET enable_seqscan = off;
    SET jit = off;
    SELECT set_config('synchronous_commit',
        CASE current_setting('synchronous_commit') WHEN 'remote_apply' THEN 'remote_apply' ELSE 'on' END, false)";

pub(crate) struct Query {
    pub(crate) sql: Cow<'static, str>,
    pub(crate) params: Vec<Box<dyn ToSql + Send + Sync>>,
}

macro_rules! query {
    ($sql:expr $(, $param:expr)* $(,)?) => {
        $crate::postgres::pool::Query { sql: $sql.into(), params: vec![$(Box::new($param)),*] }
    };
}
pub(crate) use query;

/// One field of each item, for `unnest`.
pub(super) fn each<I: IntoIterator, T>(items: I, field: impl FnMut(I::Item) -> T) -> Vec<T> {
    items.into_iter().map(field).collect()
}

/// Without the server's detail, which can quote a row.
pub(super) fn describe(error: &tokio_postgres::Error) -> String {
    match (error.as_db_error(), error.source()) {
        (Some(error), _) => error.message().to_owned(),
        (None, Some(cause)) => format!("{error}: {cause}"),
        (None, None) => error.to_string(),
    }
}

pub(crate) fn unavailable(error: tokio_postgres::Error) -> StoreError {
    StoreError::Unavailable(format!("PostgreSQL: {}", describe(&error)))
}

pub(super) fn too_slow<T>(_: T) -> StoreError {
    StoreError::Unavailable("PostgreSQL did not answer in time".into())
}

pub(super) fn damaged(why: impl Display) -> StoreError {
    StoreError::Damaged(format!("the journal is damaged: {why}"))
}

/// Typed columns of a row.
pub(crate) trait Columns {
    fn value<'a, T: FromSql<'a>>(&'a self, column: usize) -> Result<T, StoreError>;

    fn number<T: TryFrom<i64, Error: Display>>(&self, column: usize) -> Result<T, StoreError> {
        self.value::<i64>(column)?.try_into().map_err(damaged)
    }

    fn parsed<T: FromStr<Err: Display>>(&self, column: usize) -> Result<T, StoreError> {
        self.value::<&str>(column)?.parse().map_err(damaged)
    }

    fn instant(&self, column: usize) -> Result<Option<Timestamp>, StoreError> {
        Ok(self.value::<Option<i64>>(column)?.map(Timestamp::from_millis))
    }
}

impl Columns for Row {
    fn value<'a, T: FromSql<'a>>(&'a self, column: usize) -> Result<T, StoreError> {
        self.try_get(column).map_err(|error| damaged(describe(&error)))
    }
}

#[derive(Clone)]
pub(crate) struct Pool(deadpool_postgres::Pool);

impl Pool {
    pub(super) fn new(address: &Address, size: usize) -> Result<Self, StoreError> {
        let manager =
            Manager::new(address.config.clone(), address.tls().map_err(StoreError::Damaged)?);
        let set_up = Hook::async_fn(|client: &mut deadpool_postgres::ClientWrapper, _| {
            Box::pin(async { client.batch_execute(SESSION).await.map_err(HookError::Backend) })
        });
        let pool =
            deadpool_postgres::Pool::builder(manager).max_size(size).post_create(set_up).build();
        pool.map(Self).map_err(|error| StoreError::Unavailable(error.to_string()))
    }

    pub(crate) async fn lend(&self) -> Result<Lent, StoreError> {
        let client =
            timeout(TIMEOUT, self.0.get()).await.map_err(too_slow)?.map_err(
                |error| match error {
                    PoolError::Backend(error)
                    | PoolError::PostCreateHook(HookError::Backend(error)) => unavailable(error),
                    other => StoreError::Unavailable(other.to_string()),
                },
            )?;
        Ok(Lent {
            client: Some(client),
            is_reusable: true,
            was_locked_out: false,
            time_limit: TIMEOUT,
        })
    }

    /// Ends a session that stopped partway through a statement while it held the head's lock. The server has
    /// no time limit for that.
    pub(super) async fn end_stalled(&self) -> Result<(), StoreError> {
        let end = query!(
            "SELECT pg_terminate_backend(pid) FROM pg_stat_activity
             WHERE usename = current_user AND datname = current_database() AND application_name <> 'purser, at length'
               AND state = 'active' AND wait_event = 'ClientRead' AND query_start < now() - interval '2s'
               AND pid IN (SELECT pid FROM pg_locks WHERE relation = 'journal_head'::regclass)"
        );
        self.rows(end).await.map(drop)
    }

    /// One statement that does no harm if it is made twice, as it is if its connection breaks.
    pub(super) async fn rows(&self, query: Query) -> Result<Vec<Row>, StoreError> {
        let mut lent = self.lend().await?;
        match lent.rows(&query).await {
            Err(_) if lent.client().is_closed() => {
                drop(lent);
                self.lend().await?.rows(&query).await
            }
            rows => rows,
        }
    }

    pub(super) async fn read<T>(
        &self,
        query: Query,
        read: impl Fn(&Row) -> Result<T, StoreError>,
    ) -> Result<Vec<T>, StoreError> {
        self.rows(query).await?.iter().map(read).collect()
    }
}

/// A connection. One that is dropped after an error, or in a transaction, is closed, which rolls that back.
pub(crate) struct Lent {
    client: Option<Object>,
    is_reusable: bool,
    was_locked_out: bool,
    time_limit: Duration,
}

impl Lent {
    fn object(&self) -> &Object {
        self.client.as_ref().expect("it is taken only on drop")
    }

    pub(crate) fn client(&self) -> &Client {
        self.object()
    }

    pub(super) fn was_locked_out(&self) -> bool {
        self.was_locked_out
    }

    pub(super) fn allow(&mut self, time_limit: Duration) {
        self.time_limit = time_limit;
    }

    pub(crate) async fn rows(&mut self, query: &Query) -> Result<Vec<Row>, StoreError> {
        Ok(self.send(None, std::slice::from_ref(query), None).await?.pop().unwrap_or_default())
    }

    /// Begins a transaction with these statements, in one round trip.
    pub(super) async fn begin(
        &mut self,
        how: &str,
        queries: &[Query],
    ) -> Result<Vec<Vec<Row>>, StoreError> {
        self.is_reusable = false;
        self.send(Some(how), queries, None).await
    }

    /// Begins one that may take long, and may wait for its client.
    pub(crate) async fn begin_long(&mut self, how: &str) -> Result<(), StoreError> {
        self.time_limit = LONG_TIMEOUT;
        let unhurried =
            "SET LOCAL idle_in_transaction_session_timeout = '5min'; SET LOCAL lock_timeout = 0;
            SET LOCAL statement_timeout = 0; SET LOCAL enable_seqscan = on;
            SET LOCAL application_name = 'purser, at length'";
        self.begin(&format!("{how}; {unhurried}"), &[]).await.map(drop)
    }

    /// Ends the transaction with these statements, in one round trip. If one fails, `COMMIT` rolls back.
    pub(crate) async fn commit(&mut self, queries: &[Query]) -> Result<(), StoreError> {
        self.send(None, queries, Some("COMMIT")).await?;
        self.is_reusable = true;
        Ok(())
    }

    /// The driver sends a request when it is first polled, so all leave together and in order.
    async fn send(
        &mut self,
        before: Option<&str>,
        queries: &[Query],
        after: Option<&str>,
    ) -> Result<Vec<Vec<Row>>, StoreError> {
        let client = self.object();
        let plain = async |script: Option<&str>| match script {
            Some(script) => client.batch_execute(script).await,
            None => Ok(()),
        };
        let sent = async {
            let statements =
                try_join_all(queries.iter().map(|it| client.prepare_cached(&it.sql))).await?;
            let answers = statements.iter().zip(queries).map(|(statement, query)| async move {
                client
                    .query(statement, &each(&query.params, |it| it.as_ref() as &(dyn ToSql + Sync)))
                    .await
            });
            let answers = try_join_all(Vec::from_iter(answers));
            let ((), rows, ()) = tokio::try_join!(biased; plain(before), answers, plain(after))?;
            Ok(rows)
        };
        let rows: Result<Result<_, tokio_postgres::Error>, _> =
            timeout(self.time_limit, sent).await;
        self.was_locked_out =
            matches!(&rows, Ok(Err(error)) if error.code() == Some(&SqlState::LOCK_NOT_AVAILABLE));
        let rows = rows.map_err(too_slow).and_then(|it| it.map_err(unavailable));
        self.is_reusable &= rows.is_ok();
        rows
    }
}

impl Drop for Lent {
    fn drop(&mut self) {
        if !self.is_reusable {
            drop(self.client.take().map(Object::take));
        }
    }
}
