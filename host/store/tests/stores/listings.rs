//! Contract rules: how listings show and find the writes of a run.

use purser_core::RunId;
use purser_core::run::{Commit, Lease, ListedWrite, Status};
use purser_ports::{RunFilter, RunQuery, Store};

use crate::database::TestDatabase;
use crate::samples::{commit, run};

pub(crate) const REFUND: &str = "pay.refund";
pub(crate) const REPLY: &str = "mail.reply";

pub(crate) fn write(step: usize, capability: &str, status: Status) -> ListedWrite {
    ListedWrite { step, capability: capability.into(), status }
}

pub(crate) fn filter(status: Option<Status>, capability: Option<&str>) -> RunFilter {
    let capability = capability.map(str::to_owned);
    let query = RunQuery { status, capability, limit: 99, ..RunQuery::default() };
    RunFilter { tenant: "t".parse().unwrap(), escalated: false, query }
}

pub(crate) async fn found(store: &dyn Store, filter: RunFilter) -> Vec<RunId> {
    store.runs(filter).await.unwrap().into_iter().map(|summary| summary.run_id).collect()
}

/// Returns the first commit of an escalated run that has made `writes`, and whose `REPLY` step has
/// `status`.
fn plan(n: u8, status: Status, writes: Vec<ListedWrite>) -> Commit {
    let mut plan = commit(n, 0, Lease::Leave);
    plan.summary.status = status;
    plan.summary.capability = REPLY.into();
    plan.summary.writes = writes;
    plan.summary.escalated = true;
    plan
}

pub(crate) async fn a_run_is_found_by_any_write_and_only_with_that_writes_status(
    database: TestDatabase,
) {
    let store = database.open().await;
    let declined = plan(1, Status::Declined, vec![write(1, REFUND, Status::Done)]);
    let waiting = plan(2, Status::AwaitingApproval, vec![write(1, REFUND, Status::Duplicate)]);
    let mut unescalated = plan(3, Status::Failed, vec![write(1, REFUND, Status::Done)]);
    unescalated.summary.escalated = false;
    unescalated.summary.user = "v".parse().unwrap();
    let mut foreign = plan(4, Status::Declined, vec![write(1, REFUND, Status::Done)]);
    foreign.summary.tenant = "other".parse().unwrap();
    for plan in [&declined, &waiting, &unescalated, &foreign] {
        store.commit(plan.clone()).await.unwrap();
    }

    for (status, capability, expected) in [
        (None, None, vec![3, 2, 1]),
        (None, Some(REFUND), vec![3, 2, 1]),
        (Some(Status::Done), None, vec![3, 1]),
        (Some(Status::Done), Some(REFUND), vec![3, 1]),
        (Some(Status::Duplicate), None, vec![2]),
        (Some(Status::Duplicate), Some(REFUND), vec![2]),
        (Some(Status::Declined), Some(REPLY), vec![1]),
        (Some(Status::Declined), Some(REFUND), vec![]),
        (Some(Status::Done), Some(REPLY), vec![]),
    ] {
        // Run 3 is the only one that is another user's, and the only one that is not escalated.
        for (user, escalated) in
            [(None, false), (Some("u"), false), (None, true), (Some("u"), true)]
        {
            let mut asked = filter(status, capability);
            asked.query.user = user.map(|name| name.parse().unwrap());
            asked.escalated = escalated;
            let is_narrowed = escalated || user.is_some();
            let expected = expected.iter().copied().filter(|n| !is_narrowed || *n != 3);
            let expected: Vec<RunId> = expected.map(run).collect();
            assert_eq!(found(&*store, asked.clone()).await, expected, "{asked:?}");
        }
    }
    let listed = store.runs(filter(Some(Status::Duplicate), None)).await.unwrap();
    assert_eq!(listed, [waiting.summary]);
}

pub(crate) async fn a_page_holds_each_run_once_however_many_of_its_writes_match(
    database: TestDatabase,
) {
    let store = database.open().await;
    for n in 1..=5 {
        let refunds = (1..=3).map(|step| write(step, REFUND, Status::Done)).collect();
        let mut plan = plan(n, Status::Declined, refunds);
        // Run 4 matches only by its row, run 5 by its row and its writes, and the rest by writes.
        if n >= 4 {
            plan.summary.capability = REFUND.into();
        }
        if n == 4 {
            plan.summary.writes.clear();
        }
        store.commit(plan).await.unwrap();
    }
    for (before, expected) in [(None, vec![5, 4]), (Some(4), vec![3, 2]), (Some(2), vec![1])] {
        let mut asked = filter(None, Some(REFUND));
        asked.query.before = before.map(run);
        asked.query.limit = 2;
        assert_eq!(found(&*store, asked).await, Vec::from_iter(expected.into_iter().map(run)));
    }
}

pub(crate) async fn a_runs_writes_are_stored_only_with_its_commit_and_are_removed_with_it(
    database: TestDatabase,
) {
    let store = database.open().await;
    let writes = vec![write(1, REFUND, Status::Done), write(2, REPLY, Status::Uncertain)];
    let first = plan(1, Status::Running, writes[..1].to_vec());
    store.commit(first.clone()).await.unwrap();
    let mut second = plan(1, Status::Uncertain, writes);
    second.summary.finished_at = Some(second.summary.started_at);
    store.commit(second.clone()).await.unwrap_err();
    assert_eq!(store.all_runs(None, 9).await.unwrap(), [first.summary]);

    second.expected_version = 1;
    store.commit(second.clone()).await.unwrap();
    assert_eq!(store.all_runs(None, 9).await.unwrap(), [second.summary]);
    let mut uncertain = filter(Some(Status::Uncertain), None);
    assert_eq!(found(&*store, uncertain.clone()).await, [run(1)]);
    uncertain.query.unfinished = true;
    assert!(found(&*store, uncertain).await.is_empty());

    database.edit("UPDATE run_writes SET tenant = 'other' WHERE step = 1");
    assert!(store.verify().await.unwrap().faults[0].contains("run_writes"));

    // A run that is stored under the same id would inherit any row that was left behind.
    store.remove_runs(vec![run(1)]).await.unwrap();
    store.commit(commit(1, 0, Lease::Leave)).await.unwrap();
    assert!(store.all_runs(None, 9).await.unwrap()[0].writes.is_empty());
}
