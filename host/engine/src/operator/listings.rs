//! The listings that an operator searches and pages through: the inbox (what waits for a person), and effects
//! (writes that have happened, or may have). Each is read from a table, and loads no run.

use std::sync::Arc;

use futures_util::Stream;
use futures_util::future::try_join;
use futures_util::stream::try_unfold;
use purser_core::run::{EffectRow, RequestRow};
use purser_ports::{EffectQuery, EffectTotals, Page, RequestCounts, RequestQuery, Seek, Viewer};
use serde::{Deserialize, Serialize};

use super::Operator;
use crate::error::Error;

/// How many effects an export reads at a time.
const EXPORT_CHUNK_ROWS: usize = 2_000;

/// A page of effects, with the totals of all that match and not just of the page.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct EffectPage {
    pub page: Page<EffectRow>,
    pub totals: EffectTotals,
}

impl Operator {
    pub(super) fn viewer(&self) -> Viewer {
        let me = &self.authority.principal;
        Viewer {
            tenant: me.tenant.clone(),
            only_user: (!self.sees_all()).then(|| me.user.clone()),
            sees_escalated: self.sees_escalated(),
        }
    }

    /// Returns a page of the inbox. Requests that have expired are left out.
    pub async fn requests(
        &self,
        query: &RequestQuery,
        seek: &Seek,
        limit: usize,
    ) -> Result<Page<RequestRow>, Error> {
        let now = self.context.clock.now();
        Ok(self.context.store.requests(&self.viewer(), query, seek, limit, now).await?)
    }

    /// Counts the rows of the inbox that match.
    pub async fn request_counts(&self, query: &RequestQuery) -> Result<RequestCounts, Error> {
        let now = self.context.clock.now();
        Ok(self.context.store.request_counts(&self.viewer(), query, now).await?)
    }

    /// Returns a page of effects, newest first.
    pub async fn effects(
        &self,
        query: &EffectQuery,
        seek: &Seek,
        limit: usize,
    ) -> Result<EffectPage, Error> {
        let viewer = self.viewer();
        let store = &self.context.store;
        let page = store.effects(&viewer, query, seek, limit);
        let (page, totals) = try_join(page, store.effect_totals(&viewer, query)).await?;
        Ok(EffectPage { page, totals })
    }

    /// Like [`Self::effects`], without the totals, which cost more than a page does.
    pub async fn effect_rows(
        &self,
        query: &EffectQuery,
        seek: &Seek,
        limit: usize,
    ) -> Result<Page<EffectRow>, Error> {
        Ok(self.context.store.effects(&self.viewer(), query, seek, limit).await?)
    }

    pub async fn effect_totals(&self, query: &EffectQuery) -> Result<EffectTotals, Error> {
        Ok(self.context.store.effect_totals(&self.viewer(), query).await?)
    }

    /// Streams every effect that matches, newest first, a chunk at a time. The stream borrows nothing, so it
    /// can be a response's body. Pin it before polling it.
    pub fn export_effects(
        &self,
        query: EffectQuery,
    ) -> impl Stream<Item = Result<Vec<EffectRow>, Error>> + Send + use<> {
        let context = Arc::clone(&self.context);
        let start = (context, self.viewer(), query, Some(Seek::First));
        try_unfold(start, |(context, viewer, query, seek)| async move {
            let Some(seek) = seek else { return Ok::<_, Error>(None) };
            let page = context.store.effects(&viewer, &query, &seek, EXPORT_CHUNK_ROWS).await?;
            Ok(Some((page.rows, (context, viewer, query, page.next.map(Seek::After)))))
        })
    }
}
