//! Operations on *effects*, which are the writes that have happened or may have.

use purser_core::TimeBound;
use purser_core::run::{EffectOutcome, EffectRow};
use purser_engine::{EffectPage, Error};
use purser_ports::{Cursor, EffectQuery, EffectTotals, Page, Seek, clock};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::input::{
    AMOUNT_PATTERN, MAX_FILTER_CHARS, MAX_PAGE_ROWS, TIME_PATTERN, amount_filter, page_size, parsed,
};
use crate::operation::{Caller, Operation, Route};

/// Export every effect that matches as CSV. Text that a spreadsheet would run has a leading apostrophe.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct EffectFilters {
    /// The start of the period: a time ago such as 7d, a day in UTC such as 2026-10-01, or an RFC 3339 instant.
    #[schemars(regex(pattern = TIME_PATTERN))]
    pub since: Option<String>,
    /// The end of the period: a time ago such as 7d, a day in UTC, which is included, or an RFC 3339 instant.
    #[schemars(regex(pattern = TIME_PATTERN))]
    pub until: Option<String>,
    /// Only this user's writes.
    #[schemars(length(max = MAX_FILTER_CHARS))]
    pub user: Option<String>,
    /// Only capabilities that match this name, word or glob.
    #[schemars(length(max = MAX_FILTER_CHARS))]
    pub capability: Option<String>,
    /// Only writes on the target with this id.
    #[schemars(length(max = MAX_FILTER_CHARS))]
    pub target: Option<String>,
    /// Only amounts of at least this size, such as 250 or 99.50.
    #[schemars(regex(pattern = AMOUNT_PATTERN))]
    pub min_amount: Option<String>,
    /// Only amounts of at most this size, such as 250 or 99.50.
    #[schemars(regex(pattern = AMOUNT_PATTERN))]
    pub max_amount: Option<String>,
    /// Only amounts in this currency.
    #[schemars(length(max = MAX_FILTER_CHARS))]
    pub currency: Option<String>,
    /// Only writes with this outcome.
    pub outcome: Option<EffectOutcome>,
    /// Only writes that this rule allowed, or sent to an approver.
    #[schemars(length(max = MAX_FILTER_CHARS))]
    pub rule: Option<String>,
    /// Only writes that this user approved.
    #[schemars(length(max = MAX_FILTER_CHARS))]
    pub approver: Option<String>,
    /// Only writes with a note that contains this text.
    #[schemars(length(max = MAX_FILTER_CHARS))]
    pub note: Option<String>,
}

impl EffectFilters {
    pub(crate) fn into_query(self) -> Result<EffectQuery, Error> {
        let now = clock::now();
        Ok(EffectQuery {
            since: parsed::<TimeBound>("since", self.since)?.map(|bound| bound.start(now)),
            until: parsed::<TimeBound>("until", self.until)?.map(|bound| bound.end(now)),
            user: self.user,
            capability: self.capability,
            target: self.target,
            amount: amount_filter(self.min_amount, self.max_amount, self.currency)?,
            outcome: self.outcome,
            rule: self.rule,
            approver: self.approver,
            note: self.note,
            run: None,
        })
    }
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct EffectListing {
    #[serde(flatten)]
    pub page: Page<EffectRow>,
    /// The totals of all the effects that match, and not only of this page.
    pub totals: Option<EffectTotals>,
}

/// List the writes that happened or may have, newest first, with who allowed each.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct ListEffects {
    #[serde(flatten)]
    pub filters: EffectFilters,
    /// The `next` of an earlier page.
    pub after: Option<Cursor>,
    /// The `previous` of an earlier page.
    pub before: Option<Cursor>,
    /// How many rows the page has at most. The default is 100.
    #[schemars(range(min = 1, max = MAX_PAGE_ROWS))]
    pub limit: Option<u32>,
    /// With false, the totals are left out, which makes reading many pages faster.
    pub totals: Option<bool>,
}

impl Operation for ListEffects {
    const ROUTE: Route = Route::get("list_effects", "/effects");

    type Output = EffectListing;

    async fn run(self, caller: &Caller) -> Result<Self::Output, Error> {
        let query = self.filters.into_query()?;
        let seek = Seek::new(self.after, self.before);
        let limit = page_size(self.limit);
        if self.totals == Some(false) {
            let page = caller.operator.effect_rows(&query, &seek, limit).await?;
            return Ok(EffectListing { page, totals: None });
        }
        let EffectPage { page, totals } = caller.operator.effects(&query, &seek, limit).await?;
        Ok(EffectListing { page, totals: Some(totals) })
    }
}
