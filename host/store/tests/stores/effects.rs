//! Contract rules: the inbox, and the listing of effects.

use purser_core::manifest::Risk;
use purser_core::run::{
    Commit, EffectOutcome, EffectRow, Lease, ListingChange, RequestKind, RequestRow,
};
use purser_core::{RunId, Timestamp};
use purser_ports::{
    AmountFilter, EffectQuery, EffectSum, RequestQuery, RequestSort, Seek, Store, Viewer,
};
use serde_json::{from_value, json};

use crate::database::TestDatabase;
use crate::listings::{REFUND, REPLY};
use crate::samples::{commit, run};

pub(crate) fn auditor() -> Viewer {
    Viewer { tenant: "t".parse().unwrap(), only_user: None, sees_escalated: false }
}

fn at(millis: i64) -> Timestamp {
    Timestamp::from_millis(millis)
}

fn text(text: &str) -> Option<String> {
    Some(text.to_owned())
}

fn between(min: &str, max: &str) -> AmountFilter {
    AmountFilter { min: min.parse().ok(), max: max.parse().ok(), currency: None }
}

/// Returns a refund of `n` dollars. Runs 2 and 3 have the same time, as 4 and 5 do.
pub(crate) fn effect(n: u8) -> EffectRow {
    from_value(json!({
        "run_id": run(n), "step": 1, "at": at(i64::from(n / 2)), "user": "u", "capability": REFUND,
        "target": {"entity": "order", "id": format!("O_{n}")},
        "amount": {"minor_units": i64::from(n) * 100, "currency": "usd", "exponent": 2},
        "outcome": "done", "rules": ["allowed"], "approvals": [], "settled": null,
    }))
    .unwrap()
}

/// Returns a request to refund `n` dollars, which expires sooner the later it was made.
pub(crate) fn request(n: u8) -> RequestRow {
    let EffectRow { target, amount, at: since, .. } = effect(n);
    from_value(json!({
        "kind": "approval", "approval_id": format!("apr_{n}"), "run_id": run(n), "step": 1, "user": "u",
        "calls": null, "capabilities": [REFUND], "risks": ["financial"], "targets": [target],
        "amounts": [amount], "arguments": [], "reason": "Policy\0asks.", "approved_by": [],
        "since": since, "expires_at": at(1_000 - i64::from(n)),
    }))
    .unwrap()
}

fn changing(n: u8, version: u32, change: ListingChange) -> Commit {
    Commit { listings: vec![change], ..commit(n, version, Lease::Leave) }
}

async fn effects(store: &dyn Store, viewer: &Viewer, query: &EffectQuery) -> Vec<RunId> {
    let page = store.effects(viewer, query, &Seek::First, usize::MAX).await.unwrap();
    let totals = store.effect_totals(viewer, query).await.unwrap();
    assert_eq!(totals.happened.count + totals.may_have_happened.count, page.rows.len() as u64);
    page.rows.into_iter().map(|row| row.run_id).collect()
}

fn runs(numbers: &[u8]) -> Vec<RunId> {
    numbers.iter().copied().map(run).collect()
}

pub(crate) async fn effects_are_filtered_paged_and_added_up_with_the_uncertain_apart(
    database: TestDatabase,
) {
    let store = database.open().await;
    let mut rows = [1, 2, 3, 4, 5, 6].map(effect);
    rows[1].outcome = EffectOutcome::Uncertain;
    rows[2].amount.as_mut().unwrap().currency = "EUR".into();
    rows[3].user = "Vera".parse().unwrap();
    rows[3].rules = vec!["large".into()];
    rows[3].approvals =
        from_value(json!([{"user": "boss", "channel": "operator", "note": "Ärger 100%\0"}]))
            .unwrap();
    rows[4].capability = REPLY.into();
    rows[4].amount = None;
    for (row, n) in rows.iter().zip(1..) {
        let running = EffectRow { outcome: EffectOutcome::Running, ..row.clone() };
        for (version, state) in [(0, running), (1, row.clone())] {
            let mut put = changing(n, version, ListingChange::PutEffect(Box::new(state)));
            put.summary.escalated = n == 4;
            store.commit(put).await.unwrap();
        }
    }
    store.commit(changing(6, 2, ListingChange::RemoveEffect { step: 1 })).await.unwrap();

    let all = EffectQuery::default;
    let in_euros = AmountFilter { currency: text("eur"), ..AmountFilter::default() };
    for (query, expected) in [
        (all(), vec![5, 4, 3, 2, 1]),
        (EffectQuery { since: Some(at(1)), until: Some(at(2)), ..all() }, vec![3, 2]),
        (EffectQuery { user: text("T/vera"), ..all() }, vec![4]),
        (EffectQuery { user: text("other/vera"), ..all() }, vec![]),
        (EffectQuery { capability: text("mail.*"), ..all() }, vec![5]),
        (EffectQuery { capability: text("Refund"), target: text("o_3"), ..all() }, vec![3]),
        (EffectQuery { amount: between("", "2"), ..all() }, vec![2, 1]),
        (EffectQuery { amount: in_euros, ..all() }, vec![3]),
        (EffectQuery { outcome: Some(EffectOutcome::Uncertain), ..all() }, vec![2]),
        (EffectQuery { rule: text("large"), ..all() }, vec![4]),
        (EffectQuery { approver: text("Boss"), note: text("ärger 100%"), ..all() }, vec![4]),
        (EffectQuery { approver: text("bos"), ..all() }, vec![]),
        (EffectQuery { note: text("_\0"), ..all() }, vec![]),
        (EffectQuery { run: Some(run(2)), ..all() }, vec![2]),
    ] {
        assert_eq!(effects(&*store, &auditor(), &query).await, runs(&expected), "{query:?}");
    }
    for (tenant, user, sees_escalated, expected) in [
        ("t", "u", false, vec![5, 3, 2, 1]),
        ("t", "boss", true, vec![4]),
        ("t", "vera", false, vec![]),
        ("other", "u", true, vec![]),
    ] {
        let viewer = Viewer {
            tenant: tenant.parse().unwrap(),
            only_user: user.parse().ok(),
            sees_escalated,
        };
        assert_eq!(effects(&*store, &viewer, &all()).await, runs(&expected), "{viewer:?}");
    }

    let totals = store.effect_totals(&auditor(), &all()).await.unwrap();
    let written = |sum: &EffectSum| Vec::from_iter(sum.amounts.iter().map(ToString::to_string));
    assert_eq!(written(&totals.happened), ["3.00 EUR", "5.00 USD"]);
    assert_eq!(written(&totals.may_have_happened), ["2.00 USD"]);

    let first = store.effects(&auditor(), &all(), &Seek::First, 3).await.unwrap();
    let after = Seek::After(first.next.clone().unwrap());
    let second = store.effects(&auditor(), &all(), &after, 3).await.unwrap();
    assert_eq!((second.rows, second.next), (vec![rows[1].clone(), rows[0].clone()], None));
    let before = Seek::Before(second.previous.unwrap());
    assert_eq!(store.effects(&auditor(), &all(), &before, 3).await.unwrap(), first);

    store.remove_runs(runs(&[1, 2, 4])).await.unwrap();
    assert_eq!(effects(&*store, &auditor(), &all()).await, runs(&[5, 3]));

    // Together, these have more minor units than 64 bits hold.
    let five = json!({"minor_units": 5 * 10_i64.pow(18), "currency": "ETH", "exponent": 18});
    for n in [7, 8] {
        let amount = from_value(five.clone()).unwrap();
        let row = EffectRow { amount, outcome: EffectOutcome::Running, ..effect(n) };
        store.commit(changing(n, 0, ListingChange::PutEffect(Box::new(row)))).await.unwrap();
    }
    let large = EffectQuery { amount: between("5", "5"), ..all() };
    let totals = store.effect_totals(&auditor(), &large).await.unwrap();
    assert_eq!(written(&totals.may_have_happened), ["10.00000000000000000 ETH"]);

    // No outcome will arrive for a run that has been abandoned.
    assert!(store.abandon_run(&auditor().tenant, &run(7)).await.unwrap());
    for (outcome, n) in [(EffectOutcome::Uncertain, 7), (EffectOutcome::Running, 8)] {
        let query = EffectQuery { outcome: Some(outcome), ..all() };
        let rows = store.effects(&auditor(), &query, &Seek::First, 9).await.unwrap().rows;
        let listed = Vec::from_iter(rows.into_iter().map(|row| (row.run_id, row.outcome)));
        assert_eq!(listed, [(run(n), outcome)]);
    }
}

pub(crate) async fn the_inbox_is_searched_sorted_and_paged_and_holds_only_what_waits(
    database: TestDatabase,
) {
    let store = database.open().await;
    let mut rows = [1, 2, 3, 4, 5].map(request);
    rows[0].user = "Vera".parse().unwrap();
    rows[1].capabilities.push(REPLY.into());
    rows[1].risks.insert(0, Risk::Send);
    rows[2].amounts.clear();
    rows[4].kind = RequestKind::Uncertain;
    rows[4].expires_at = None;
    for (row, n) in rows.iter().zip(1..) {
        let put = changing(n, 0, ListingChange::PutRequest(Box::new(row.clone())));
        store.commit(put).await.unwrap();
    }
    let found = async |viewer: &Viewer, query: &RequestQuery, now: i64| {
        let page = store.requests(viewer, query, &Seek::First, 9, at(now)).await.unwrap();
        let counts = store.request_counts(viewer, query, at(now)).await.unwrap();
        assert_eq!(counts.approvals + counts.uncertain, page.rows.len() as u64);
        Vec::from_iter(page.rows.into_iter().map(|row| row.run_id))
    };
    let all = RequestQuery::default;
    for (query, expected) in [
        (all(), vec![1, 2, 3, 4, 5]),
        (RequestQuery { sort: RequestSort::Newest, ..all() }, vec![5, 4, 3, 2, 1]),
        (RequestQuery { sort: RequestSort::Expiry, ..all() }, vec![4, 3, 2, 1, 5]),
        (RequestQuery { sort: RequestSort::Amount, ..all() }, vec![5, 4, 2, 1, 3]),
        (RequestQuery { kind: Some(RequestKind::Uncertain), ..all() }, vec![5]),
        (RequestQuery { search: text("REFUND vera 1.00"), ..all() }, vec![1]),
        (RequestQuery { search: text("%"), ..all() }, vec![]),
        (RequestQuery { user: text("t/vera"), ..all() }, vec![1]),
        (RequestQuery { connector: text("mail"), risk: Some(Risk::Send), ..all() }, vec![2]),
        (RequestQuery { capability: text("reply"), ..all() }, vec![2]),
        (RequestQuery { capability: text("pay.*reply"), ..all() }, vec![]),
        (RequestQuery { target: text("o_4"), ..all() }, vec![4]),
        (RequestQuery { amount: between("2", "4"), ..all() }, vec![2, 4]),
    ] {
        assert_eq!(found(&auditor(), &query, 0).await, runs(&expected), "{query:?}");
    }
    assert_eq!(found(&auditor(), &all(), 997).await, runs(&[1, 2, 5]));
    let requester = Viewer { only_user: "Vera".parse().ok(), ..auditor() };
    assert_eq!(found(&requester, &all(), 0).await, [run(1)]);

    let page =
        async |seek: Seek| store.requests(&auditor(), &all(), &seek, 2, at(0)).await.unwrap();
    let first = page(Seek::First).await;
    let after = Seek::After(first.next.clone().unwrap());
    let second = page(after.clone()).await;
    assert_eq!(second.rows, rows[2..4]);
    assert_eq!(page(Seek::Before(second.previous.unwrap())).await, first);

    // A page keeps its place when the rows before it go.
    store.commit(changing(1, 1, ListingChange::RemoveRequest)).await.unwrap();
    assert!(store.abandon_run(&auditor().tenant, &run(2)).await.unwrap());
    store.remove_runs(vec![run(5)]).await.unwrap();
    let only = page(after).await;
    assert_eq!((only.rows, only.previous, only.next), (second.rows, None, None));
}
