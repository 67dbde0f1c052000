//! The inbox as an approver works through it: its rows with what each still needs, and the request that comes next.

use futures_util::future::join_all;
use purser_core::authority::Right;
use purser_core::run::{Needs, RequestKind, RequestRow};
use purser_core::{ApprovalId, Problem};
use purser_ports::{Page, RequestQuery, Seek};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Operator;
use crate::error::Error;
use crate::needs::{self, Outstanding};

const CONCURRENT_LOADS: usize = 8;
/// How many rows the search for the next request reads at a time.
const ROWS_PER_READ: usize = 100;

/// A row of the inbox, as its reader sees it.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct InboxRow {
    #[serde(flatten)]
    pub row: RequestRow,
    /// What an imported tool says that it does.
    pub purpose: Option<String>,
    /// Whose approval is still needed. It is absent if nobody has approved and any one approver would do. Of a
    /// script's request, it is what the first waiting row needs.
    pub needs: Option<Needs>,
    /// Why an approval would send nothing, as when the requester's token has been revoked.
    pub requester_problem: Option<Problem>,
}

impl Operator {
    /// Returns a page of the inbox. It loads the run of each request on the page, and calls no connector.
    pub async fn inbox_rows(
        &self,
        query: &RequestQuery,
        seek: &Seek,
        limit: usize,
    ) -> Result<Page<InboxRow>, Error> {
        let Page { rows: listed, previous, next } = self.requests(query, seek, limit).await?;
        let mut rows = Vec::new();
        for chunk in listed.chunks(CONCURRENT_LOADS) {
            let loads = Vec::from_iter(chunk.iter().map(|row| self.inbox_row(row)));
            for row in join_all(loads).await {
                rows.push(row?);
            }
        }
        Ok(Page { rows, previous, next })
    }

    async fn inbox_row(&self, row: &RequestRow) -> Result<InboxRow, Error> {
        let purpose = match &row.capabilities[..] {
            [only] => self.purpose_of(only),
            _ => None,
        };
        let mut outstanding = Outstanding::default();
        if row.kind == RequestKind::Approval
            && let Some(run) = self.load_unless_damaged(&row.run_id).await?
        {
            match needs::outstanding(&self.context, &run).await {
                // A script's damaged call must not hide the other requests.
                Err(error) if error.is_unreadable_run() => tracing::error!("{error}"),
                found => outstanding = found?,
            }
        }
        let Outstanding { needs, requester_problem } = outstanding;
        Ok(InboxRow { row: row.clone(), purpose, needs, requester_problem })
    }

    /// Returns the first request after `current` that this operator can approve, among those that match. At the end
    /// of the list, or if `current` no longer waits, it starts from the top.
    pub async fn next_request(
        &self,
        query: &RequestQuery,
        current: &ApprovalId,
    ) -> Result<Option<ApprovalId>, Error> {
        if !self.authority.has_right(Right::Approve) {
            return Ok(None);
        }
        let query = RequestQuery { kind: Some(RequestKind::Approval), ..query.clone() };
        let row = self.run_of(current).await?.request_row();
        if let Some(row) = row.filter(|row| row.approval_id.as_ref() == Some(current)) {
            let after = Seek::After(query.sort.cursor(&row));
            if let Some(id) = self.first_to_approve(&query, after, current).await? {
                return Ok(Some(id));
            }
        }
        self.first_to_approve(&query, Seek::First, current).await
    }

    async fn first_to_approve(
        &self,
        query: &RequestQuery,
        mut seek: Seek,
        except: &ApprovalId,
    ) -> Result<Option<ApprovalId>, Error> {
        let me = &self.authority.principal.user;
        loop {
            let Page { rows, next, .. } = self.requests(query, &seek, ROWS_PER_READ).await?;
            let found = rows.into_iter().find_map(|row| {
                let is_open_to_me = row.user != *me && !row.approved_by.contains(me);
                row.approval_id.filter(|id| is_open_to_me && id != except)
            });
            match (found, next) {
                (None, Some(cursor)) => seek = Seek::After(cursor),
                (found, _) => return Ok(found),
            }
        }
    }
}
