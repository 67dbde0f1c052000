//! Pages through and counts the inbox, which lists what waits for a person. Its table holds only what waits
//! now, so a filter may read all of a tenant's rows.

use purser_core::Timestamp;
use purser_core::filter::CapabilityPattern;
use purser_core::run::{RequestKind, RequestRow};
use purser_ports::{
    Cursor, Page, RequestCounts, RequestQuery, RequestSort, Seek, Viewer, user_name,
};

use super::columns::{folded, list, target_key};
use super::sql::{Builder, Value};
use super::{Database, FromRow, Result, given};
use crate::rows::Columns;

/// Turns `$5,341.00` into `5,341.00`, because amounts are stored with a currency's code and no symbol.
fn without_currency_symbol(word: &str) -> &str {
    let bare = word.trim_matches(|symbol: char| "$€£¥₹₩".contains(symbol));
    if bare.starts_with(|first: char| first.is_ascii_digit()) { bare } else { word }
}

async fn filter<D: Database>(
    database: &D,
    viewer: &Viewer,
    query: &RequestQuery,
    now: Timestamp,
) -> Result<Builder> {
    let mut sql = Builder::new(D::DIALECT);
    sql.compare("tenant =", viewer.tenant.as_str());
    if let Some(pattern) = given(&query.capability) {
        let select =
            format!("SELECT DISTINCT capabilities FROM requests WHERE {}", sql.conditions());
        let mut lists: Vec<String> = database.select(sql.clone().finish(select)).await?;
        let pattern = CapabilityPattern::new(pattern);
        lists.retain(|names| names.lines().any(|name| !name.is_empty() && pattern.matches(name)));
        sql.one_of("capabilities", Value::Texts(lists));
    }
    match query.kind {
        Some(kind) => sql.compare("kind =", kind.as_str()),
        // Naming the kinds lets the index give each in order.
        None => sql.require("kind IN ('approval', 'uncertain')"),
    }
    sql.compare("expires_at >", now.millis());
    // Every run in the inbox has needed a person.
    if let Some(user) = viewer.only_user.as_ref().filter(|_| !viewer.sees_escalated) {
        sql.compare(r#""user" ="#, user.as_str());
    }
    if let Some(user) = given(&query.user) {
        sql.user_is(folded(user_name(&viewer.tenant, user)));
    }
    if let Some(connector) = given(&query.connector) {
        sql.contains("capabilities", format!("\n{}.", folded(connector)));
    }
    if let Some(risk) = query.risk {
        sql.contains("risks", list([risk.as_str()]));
    }
    if let Some(target) = given(&query.target) {
        sql.contains("targets", list([target_key(target)]));
    }
    if let Some(currency) = given(&query.amount.currency) {
        sql.contains("currencies", list([currency]));
    }
    super::filter_by_magnitude(&mut sql, &query.amount);
    let search = folded(query.search.as_deref().unwrap_or_default());
    let mut words = search.split_whitespace().map(without_currency_symbol).map(str::to_owned);
    if let Some(first) = words.next() {
        sql.contains("words", first);
    }
    let others = Vec::from_iter(words);
    if !others.is_empty() {
        sql.contains_all("words", others);
    }
    Ok(sql)
}

/// Selects the bodies of the rows that are nearest to the cursor, on the side that `seek` names.
async fn nearest<D: Database>(
    database: &D,
    mut sql: Builder,
    sort: RequestSort,
    seek: &Seek,
    limit: usize,
) -> Result<Vec<String>> {
    let (column, is_descending) = match sort {
        RequestSort::Oldest => ("since", false),
        RequestSort::Newest => ("since", true),
        RequestSort::Expiry => ("expires_at", false),
        RequestSort::Amount => ("magnitude", true),
    };
    let is_backwards = matches!(seek, Seek::Before(_));
    let (beyond, order) = if is_descending == is_backwards { (">", "ASC") } else { ("<", "DESC") };
    if let Seek::After(cursor) | Seek::Before(cursor) = seek {
        let key = sql.param(cursor.key);
        let run = sql.param(cursor.run.as_str());
        sql.require(format!("({column}, run_id) {beyond} ({key}, {run})"));
    }
    let limit = sql.limit(limit);
    let select = format!(
        "SELECT body FROM {} WHERE {} ORDER BY {column} {order}, run_id {order} {limit}",
        sql.table("requests", "requests_by_kind"),
        sql.conditions()
    );
    database.select(sql.finish(select)).await
}

pub(crate) async fn page<D: Database>(
    database: &D,
    viewer: &Viewer,
    query: &RequestQuery,
    seek: &Seek,
    limit: usize,
    now: Timestamp,
) -> Result<Page<RequestRow>> {
    let sql = filter(database, viewer, query, now).await?;
    let sort = query.sort;
    let bodies = nearest(database, sql.clone(), sort, seek, limit.saturating_add(1)).await?;
    let mut page = super::page(&bodies, seek, limit, |row: &RequestRow| sort.cursor(row))?;
    // The rows on the cursor's other side may all have been decided since.
    let (link, other_side) = match seek {
        Seek::First => return Ok(page),
        Seek::After(_) => (&mut page.previous, Seek::Before as fn(Cursor) -> Seek),
        Seek::Before(_) => (&mut page.next, Seek::After as fn(Cursor) -> Seek),
    };
    if let Some(cursor) = link.clone().filter(|_| !bodies.is_empty())
        && nearest(database, sql, sort, &other_side(cursor), 1).await?.is_empty()
    {
        *link = None;
    }
    Ok(page)
}

struct KindCount {
    is_approval: bool,
    count: u64,
}

impl FromRow for KindCount {
    fn read(row: &impl Columns) -> Result<Self> {
        let is_approval = row.text(0)? == RequestKind::Approval.as_str();
        Ok(Self { is_approval, count: row.number(1)? })
    }
}

pub(crate) async fn counts<D: Database>(
    database: &D,
    viewer: &Viewer,
    query: &RequestQuery,
    now: Timestamp,
) -> Result<RequestCounts> {
    let sql = filter(database, viewer, query, now).await?;
    let select =
        format!("SELECT kind, count(*) FROM requests WHERE {} GROUP BY kind", sql.conditions());
    let kinds: Vec<KindCount> = database.select(sql.finish(select)).await?;
    let mut counts = RequestCounts::default();
    for KindCount { is_approval, count } in kinds {
        if is_approval {
            counts.approvals = count;
        } else {
            counts.uncertain = count;
        }
    }
    Ok(counts)
}

#[cfg(test)]
mod tests {
    use super::without_currency_symbol;

    #[test]
    fn a_search_ignores_a_currency_symbol_only_beside_a_number() {
        let words = ["$5,341.00", "12.50€", "$home", "$"].map(without_currency_symbol);
        assert_eq!(words, ["5,341.00", "12.50", "$home", "$"]);
    }
}
