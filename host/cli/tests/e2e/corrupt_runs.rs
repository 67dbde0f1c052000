//! A run whose journal records are corrupt.

use serde_json::Value;

use crate::demo_home::{
    Demo, REFUND, approval_id, assert_refused, outcome, text, wait_for_log, wait_until,
};

#[test]
fn a_corrupt_run_is_postponed_and_can_be_cancelled_without_freeing_its_deduplication_key() {
    let (demo, server, mut finance) = Demo::served_as("acme/finance");
    let waiting = finance.run(REFUND, &demo.refund_args(600_000));
    let (id, journal) = (text(&waiting["run_id"]), demo.journal());
    let count = |rows: &str| -> u32 {
        journal.query_row(&format!("SELECT count(*) FROM {rows}"), [], |row| row.get(0)).unwrap()
    };
    let (records, own_shares) = (count("journal"), format!("shares WHERE run_id = '{id}'"));
    assert_eq!(count(&own_shares), 1);
    journal
        .execute_batch(
            "UPDATE journal SET record = replace(record, ':600000', ':900000');
             UPDATE runs SET wake_at = 0, started_at = started_at - 3600000",
        )
        .unwrap();
    wait_for_log(&server, &format!("purser runs cancel {id}"));
    let postponed = "runs WHERE worker IS NULL AND wake_at > (unixepoch() + 300) * 1000";
    wait_until("the run is postponed", || count(postponed) == 1);

    let cancel = ["runs", "cancel", id];
    for user in ["acme/approver", "globex/admin"] {
        assert_refused(&demo.operate(user, &cancel), "has been changed");
    }
    let mut remote = demo.command(Some(&demo.operator_token("acme/admin")), &["runs", "show", id]);
    remote.env("PURSER_URL", format!("http://{}", server.address));
    assert_refused(&demo.output_of(&mut remote).unwrap(), "are damaged or have been changed");
    let cancelled: Value = demo.operate_json("acme/admin", &cancel);
    assert_eq!(outcome(&cancelled), ("uncertain", "outcome_unknown"));
    assert_eq!((count("journal"), count(&own_shares)), (records, 0));
    assert_eq!(count("runs WHERE finished_at IS NULL OR wake_at IS NOT NULL"), 0);

    journal
        .execute_batch("UPDATE journal SET record = replace(record, ':900000', ':600000')")
        .unwrap();
    let approve = ["approvals", "approve", approval_id(&waiting)];
    assert_refused(&demo.operate("acme/approver", &approve), "what it had done is unknown");
    let again = finance.run(REFUND, &demo.refund_args(600_000));
    assert_eq!(outcome(&again), ("uncertain", "outcome_unknown"));
    assert!(demo.refunds().is_empty());
}
