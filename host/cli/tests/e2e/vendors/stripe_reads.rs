//! Tests what the Stripe connector reports about customers, subscriptions and invoices.

use serde_json::{Value, json};

use super::stripe_mock::{Stripe, error};
use super::stripe_objects::{PERIOD_END, item, plan, with};
use super::vendor::{Vendor, all_pages, answer};
use crate::demo_home::{Agent, outcome};

const SEARCH: &str = "billing.customers.search";
const OVERDUE: &str = "billing.overdue_invoices";
/// 2096-10-02.
const FAR_FUTURE: i64 = 4_000_000_000;

#[test]
fn a_whole_address_finds_only_customers_who_have_that_address() {
    let (stripe, _demo, _server, mut admin) = Vendor::<Stripe>::served();
    for customer in [
        json!({"id": "cus_prefix", "email": "nada@example.com"}),
        json!({"id": "cus_word", "email": "not.ada@example.com"}),
        json!({"id": "cus_suffix", "email": "ada@example.com.test"}),
        json!({"id": "cus_name", "email": "eve@example.com", "name": "ada@example.com"}),
        json!({"id": "cus_case", "email": "Ada@Example.com"}),
    ] {
        stripe.model().objects.add("customers", customer);
    }
    let mut found =
        |query: &str| all_pages(&mut admin, SEARCH, json!({"query": query, "limit": 1}), "items");
    assert_eq!(found("ada@example.com"), ["cus_1", "cus_case"]);
    assert!(found("da@example.com").is_empty());
    assert_eq!(found("ada@"), ["cus_1", "cus_suffix", "cus_case"]);
    assert_eq!(found("@example.com").len(), 6);
}

#[test]
fn a_search_that_fails_partway_returns_no_partial_match() {
    let (stripe, _demo, _server, mut admin) = Vendor::<Stripe>::served();
    let listed = json!({"data": [stripe.model().objects.get("cus_1")], "has_more": false});
    stripe.on_read(answer(200, listed));
    stripe.on_read(error(500, "api_error", "broken").with("stripe-should-retry", false));
    let reply = admin.run(SEARCH, &json!({"query": "ada@example.com"}));
    assert_eq!(outcome(&reply), ("failed", "vendor_unavailable"));
}

/// Sets fields of `sub_1`, and returns the named fields of what the connector then reports.
fn report(stripe: &Vendor<Stripe>, agent: &mut Agent, fields: Value, names: &[&str]) -> Value {
    stripe.model().objects.update("sub_1", fields);
    let current = agent.result("billing.subscription.get", &json!({"account_id": "cus_1"}));
    names.iter().map(|name| current[*name].clone()).collect()
}

#[test]
fn a_scheduled_cancellation_is_shown_in_both_billing_modes() {
    let (stripe, _demo, _server, mut admin) = Vendor::<Stripe>::served();
    let mut shown = |fields: Value| {
        report(&stripe, &mut admin, fields, &["cancels_at_period_end", "cancels_on"])
    };
    assert_eq!(shown(json!({})), json!([false, null]));
    assert_eq!(shown(json!({"cancel_at": PERIOD_END})), json!([true, "2027-05-22"]));
    assert_eq!(shown(json!({"cancel_at": FAR_FUTURE})), json!([false, "2096-10-02"]));
    let later_item = with(item("si_2"), &json!({"current_period_end": FAR_FUTURE}));
    let mixed = json!({"items": {"data": [item("si_1"), later_item]}});
    assert_eq!(shown(mixed), json!([true, "2096-10-02"]));
    let classic = json!({"cancel_at": null, "cancel_at_period_end": true});
    assert_eq!(shown(classic), json!([true, "2027-05-22"]));
}

#[test]
fn a_subscription_with_paused_collection_has_no_mrr() {
    let (stripe, _demo, _server, mut admin) = Vendor::<Stripe>::served();
    let paused = json!({"pause_collection": {"behavior": "void", "resumes_at": FAR_FUTURE}});
    let names = ["mrr_cents", "list_price_cents", "collection_paused", "collection_resumes_on"];
    assert_eq!(report(&stripe, &mut admin, paused, &names), json!([0, 30_000, true, "2096-10-02"]));
}

#[test]
fn mrr_is_net_of_the_recurring_discounts_that_are_in_force() {
    let (stripe, _demo, _server, mut admin) = Vendor::<Stripe>::served();
    for (name, end, coupon) in [
        ("half", None, json!({"duration": "forever", "percent_off": 50.0})),
        ("once", None, json!({"duration": "once", "percent_off": 50.0})),
        ("running", Some(FAR_FUTURE), json!({"duration": "repeating", "percent_off": 10.0})),
        ("ended", Some(1_780_000_000), json!({"duration": "repeating", "percent_off": 10.0})),
        ("fixed", None, json!({"duration": "forever", "amount_off": 12_000, "currency": "usd"})),
        ("huge", None, json!({"duration": "forever", "amount_off": 999_999, "currency": "usd"})),
        ("euros", None, json!({"duration": "forever", "amount_off": 12_000, "currency": "eur"})),
        (
            "addon",
            None,
            json!({"duration": "forever", "percent_off": 50.0, "applies_to": {"products": ["prod_2"]}}),
        ),
    ] {
        let coupon_id = format!("co_{name}");
        let discount =
            json!({"id": name, "end": end, "source": {"type": "coupon", "coupon": coupon_id}});
        stripe.model().objects.add("coupons", with(coupon, &json!({"id": coupon_id})));
        stripe.model().objects.add("discounts", discount);
    }
    let mut mrr = |fields: Value| report(&stripe, &mut admin, fields, &["mrr_cents"])[0].as_i64();
    // The list price is 300.00 USD a month, invoiced once a year.
    for (discounts, expected) in [
        (json!(["half"]), Some(15_000)),
        (json!(["once", "ended"]), Some(30_000)),
        (json!(["running"]), Some(27_000)),
        (json!(["fixed"]), Some(29_000)),
        (json!(["half", "fixed"]), Some(14_000)),
        (json!(["huge"]), Some(0)),
        (json!(["euros"]), None),
    ] {
        assert_eq!(mrr(json!({"discounts": discounts})), expected, "{discounts}");
    }

    // The customer's discount applies only to a subscription that has none of its own.
    let inherited = stripe.model().objects.get("half");
    stripe.model().objects.update("cus_1", json!({"discount": inherited}));
    assert_eq!(mrr(json!({"discounts": []})), Some(15_000));
    assert_eq!(mrr(json!({"discounts": ["running"]})), Some(27_000));

    // An item's discount comes first, and a coupon for one product leaves the others alone.
    let addon_plan = with(plan(), &json!({"product": "prod_2"}));
    let addon = with(item("si_addon"), &json!({"plan": addon_plan, "discounts": ["fixed"]}));
    let both = json!({"discounts": ["addon"], "items": {"data": [item("si_1"), addon]}});
    assert_eq!(mrr(both), Some(30_000 + 14_500));
}

#[test]
fn an_invoice_whose_automatic_charge_failed_is_overdue() {
    let (stripe, _demo, _server, mut admin) = Vendor::<Stripe>::served();
    let attempted = json!({"due_date": null, "attempted": true, "attempt_count": 1});
    for invoice in [
        json!({"id": "in_not_due", "due_date": FAR_FUTURE}),
        json!({"id": "in_not_tried", "due_date": null, "next_payment_attempt": FAR_FUTURE}),
        with(attempted.clone(), &json!({"id": "in_retrying", "next_payment_attempt": FAR_FUTURE})),
        with(attempted.clone(), &json!({"id": "in_exhausted", "attempt_count": 4})),
        with(attempted.clone(), &json!({"id": "in_declined"})),
        with(attempted, &json!({"id": "in_settling"})),
    ] {
        stripe.model().objects.add("invoices", invoice);
    }
    for (invoice, intent, status) in [
        ("in_declined", "pi_declined", "requires_payment_method"),
        ("in_settling", "pi_settling", "processing"),
    ] {
        stripe.model().objects.add("payment_intents", json!({"id": intent, "status": status}));
        stripe.model().objects.add_invoice_payment(invoice, intent, None);
    }
    for limit in [1, 50] {
        assert_eq!(
            all_pages(&mut admin, OVERDUE, json!({"limit": limit}), "items"),
            ["in_declined", "in_exhausted", "in_retrying", "in_2"]
        );
    }
}

#[test]
fn an_overdue_invoice_is_found_behind_hundreds_that_are_not_due() {
    let (stripe, _demo, _server, mut admin) = Vendor::<Stripe>::served();
    for number in 0..350 {
        let invoice = json!({"id": format!("in_new_{number}"), "due_date": FAR_FUTURE});
        stripe.model().objects.add("invoices", invoice);
    }
    assert_eq!(all_pages(&mut admin, OVERDUE, json!({}), "items"), ["in_2"]);
}

#[test]
fn an_invoice_shows_only_its_own_part_of_a_shared_payment() {
    let (stripe, _demo, _server, mut admin) = Vendor::<Stripe>::served();
    stripe.model().objects.add("charges", json!({"id": "ch_2", "amount": 900_000}));
    stripe.model().objects.add("payment_intents", json!({"id": "pi_2", "latest_charge": "ch_2"}));
    stripe.model().objects.add_invoice_payment("in_2", "pi_2", Some(300_000));
    let partly_paid = json!({"amount_paid": 300_000, "amount_remaining": 1_700_000});
    stripe.model().objects.update("in_2", partly_paid);
    let invoice = admin.result("billing.invoice.get", &json!({"invoice_id": "in_2"}));
    let payment = &invoice["payments"][0];
    assert_eq!(
        json!([invoice["paid_cents"], payment["amount_cents"], payment["payment_total_cents"]]),
        json!([300_000, 300_000, 900_000])
    );
}
