//! The `sql` import: one transaction per call, begun by its first statement.

use std::sync::Arc;
use std::time::Instant;

use super::Guest;
use crate::bindings::purser::connector::sql::{Error, Host, Table, Value};
use crate::database::{Access, Database, Transaction};

pub(crate) enum Sql {
    Denied(&'static str),
    Idle(Arc<Database>, Access),
    Open(Transaction),
    /// A statement was abandoned half-way, and its transaction with it.
    Lost,
}

impl Sql {
    /// Commits what a write has written. Dropping rolls back.
    pub(crate) async fn commit(self) -> Result<(), String> {
        match self {
            Self::Open(transaction) => transaction.commit().await.map_err(describe),
            Self::Lost => Err("its transaction was abandoned".into()),
            _ => Ok(()),
        }
    }

    /// Rolls back. A call can see a write whose flush is under way, or whose process died before it.
    pub(crate) async fn flush_what_was_seen(self) -> Result<(), String> {
        let Self::Open(transaction) = self else { return Ok(()) };
        transaction.roll_back().await.map_err(describe)
    }

    /// One statement is tried on the caller's thread, if it can be, and else runs on the blocking pool.
    async fn run<T: Send + 'static>(
        &mut self,
        deadline: Instant,
        (text, is_script): (String, bool),
        statement: impl Fn(&Transaction, &str) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        let mut transaction = match std::mem::replace(self, Self::Lost) {
            Self::Open(transaction) => transaction,
            Self::Denied(why) => {
                *self = Self::Denied(why);
                return Err(Error::Denied(why.into()));
            }
            _ => return Err(Error::Unavailable("the transaction was abandoned".into())),
        };
        let is_tried = !is_script && transaction.may_try_briefly(&text);
        if is_tried && let Some(result) = transaction.briefly(|open| statement(open, &text)) {
            *self = Self::Open(transaction);
            return result;
        }
        let turn = transaction.turn_to_be_slow().await;
        let slowly = move || {
            let (began, again) =
                (Instant::now(), if is_tried { transaction.begin_again() } else { Ok(()) });
            let result =
                again.and_then(|()| transaction.until(deadline, |open| statement(open, &text)));
            transaction.time_apart += began.elapsed();
            (result, transaction, turn)
        };
        let (result, transaction, _) = blocking(slowly).await?;
        *self = Self::Open(transaction);
        result
    }
}

async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T, Error> {
    tokio::task::spawn_blocking(work).await.map_err(|error| Error::Unavailable(error.to_string()))
}

fn describe(error: Error) -> String {
    let (Error::Denied(why)
    | Error::Constraint(why)
    | Error::Limit(why)
    | Error::Unavailable(why)
    | Error::Invalid(why)) = error;
    why
}

impl Guest {
    async fn run_sql<T: Send + 'static>(
        &mut self,
        text: (String, bool),
        statement: impl Fn(&Transaction, &str) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        if let Sql::Idle(database, access) = &self.sql {
            let transaction = database.begin(*access).await?;
            self.has_new_turn = *access == Access::Write;
            self.sql = Sql::Open(transaction);
        }
        self.sql.run(self.deadline, text, statement).await
    }
}

impl Host for Guest {
    async fn query(&mut self, statement: String, params: Vec<Value>) -> Result<Table, Error> {
        self.run_sql((statement, false), move |open, text| open.query(text, &params)).await
    }

    async fn execute(&mut self, statement: String, params: Vec<Value>) -> Result<u64, Error> {
        self.run_sql((statement, false), move |open, text| open.execute(text, &params)).await
    }

    async fn execute_script(&mut self, script: String) -> Result<(), Error> {
        self.run_sql((script, true), Transaction::execute_script).await
    }
}
