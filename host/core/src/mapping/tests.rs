//! Tests of reading amounts and targets from arguments, and of filtering results.

use proptest::prelude::{prop_assert_eq, proptest};
use proptest::test_runner::{Config, RngSeed};
use serde_json::{Value, json};

use super::amount::{AmountError, scaled};
use super::{
    ResultFilter, UPSTREAM_REFUSED, are_current, complete_facts, from_stored_message,
    from_stored_output,
};
use crate::boundary::{Facts, Output};
use crate::catalog::{Capability, DeclarationError};
use crate::{Problem, signature};

fn parse(text: &str) -> Value {
    serde_json::from_str(text).unwrap()
}

/// Declares a write that has these keys.
fn declare(keys: Value) -> Result<Capability, DeclarationError> {
    let mut declared = json!({
        "name": "credit", "summary": "Credits.", "risk": "financial", "scopes": ["write"], "binding": "",
        "args_schema": {"type": "object", "properties": {
            "order": {}, "total": {}, "code": {}, "lines": {"type": "array"}, "price": {"type": "object"},
        }},
    });
    declared.as_object_mut().unwrap().extend(keys.as_object().unwrap().clone());
    Capability::new(&"shop".parse().unwrap(), serde_json::from_value(declared).unwrap())
}

fn credit() -> Capability {
    declare(json!({
        "amount": {"arg": "/price/value", "currency_arg": "/price/code", "unit": "major"},
        "target": {"entity": "order", "arg": "order"},
        "effect": {"fields": ["order", "price"]},
    }))
    .unwrap()
}

fn facts(order: Value, price: Value) -> Result<Facts, Problem> {
    let capability = credit();
    let args = serde_json::from_value(json!({"order": order, "price": price})).unwrap();
    complete_facts(&capability.declared, &args, Facts::default())
}

fn hiding(pattern: &str) -> ResultFilter {
    ResultFilter { hide: vec![pattern.to_owned()], error_when: None }
}

#[test]
fn an_amount_converts_exactly_or_not_at_all() {
    for (given, places, expected) in [
        ("19.99", 2, Ok(1999)),
        ("1.2500e1", 2, Ok(1250)),
        ("1E+2", 0, Ok(100)),
        (r#""012.50""#, 3, Ok(12_500)),
        ("92233720368547758.07", 2, Ok(i64::MAX)),
        ("92233720368547758.08", 2, Err(AmountError::TooLarge)),
        ("1e99999999999", 2, Err(AmountError::TooLarge)),
        ("1e-99999999999", 2, Err(AmountError::TooPrecise(2))),
        ("0.30000000000000004", 2, Err(AmountError::TooPrecise(2))),
        ("1.5", 0, Err(AmountError::TooPrecise(0))),
        ("-1", 2, Err(AmountError::Negative)),
        (r#""1,000""#, 2, Err(AmountError::NotANumber)),
        (r#""1000e-3""#, 2, Err(AmountError::NotANumber)),
        (r#""""#, 2, Err(AmountError::NotANumber)),
        ("[1]", 2, Err(AmountError::NotANumber)),
    ] {
        assert_eq!(scaled(&parse(given), places), expected, "{given}");
    }
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn every_spelling_of_an_amount_gives_its_minor_units(
        minor_units in 1..=i64::MAX,
        places in 0_u8..=4,
        padding in "0{1,5}",
    ) {
        let digits = format!("{minor_units:0width$}", width = usize::from(places) + 1);
        let (whole, fraction) = digits.split_at(digits.len() - usize::from(places));
        let plain = format!("{whole}.{fraction}{padding}");
        for spelling in [parse(&plain), json!(plain), parse(&format!("{minor_units}e-{places}"))] {
            prop_assert_eq!(scaled(&spelling, places), Ok(minor_units));
        }
        let too_precise = parse(&format!("{plain}1"));
        prop_assert_eq!(scaled(&too_precise, places), Err(AmountError::TooPrecise(places)));
    }
}

#[test]
fn the_currency_sets_the_exponent() {
    for (code, shown) in [("usd", "12.00 USD"), ("Jpy", "12 JPY"), ("KWD", "12.000 KWD")] {
        let amount = facts(json!(7), json!({"value": 12, "code": code})).unwrap().amount;
        assert_eq!(amount.unwrap().to_string(), shown);
    }
}

#[test]
fn an_amount_that_is_left_out_or_zero_is_no_amount() {
    for price in [json!({}), json!({"value": null}), json!({"value": "0.00", "code": "USD"})] {
        assert_eq!(facts(json!(7), price).unwrap().amount, None);
    }
}

#[test]
fn a_call_whose_money_cannot_be_counted_is_refused() {
    for (order, price, cause) in [
        (json!(7), json!({"value": 1}), "ISO 4217"),
        (json!(7), json!({"value": 1, "code": "XYZ"}), "ISO 4217"),
        (json!(7), json!({"value": 1, "Value": 900, "code": "USD"}), "also given"),
        (json!(" "), json!({"value": 1, "code": "USD"}), "which order"),
        (json!([7]), json!({"value": 1, "code": "USD"}), "text or a number"),
    ] {
        let message = facts(order, price).unwrap_err().message;
        assert!(message.contains(cause), "{message}");
    }
}

#[test]
fn spelling_changes_neither_a_targets_total_nor_a_deduplication_key() {
    let key = |id: &str| facts(parse(id), json!({})).unwrap().target_key().unwrap();
    for id in ["7.0", r#""7""#, r#"" 007 ""#, r#""7.0""#] {
        assert_eq!(key(id), key("7"), "{id}");
    }
    assert_eq!(key(r#""Ab 1""#), key(r#""aB1""#));
    assert_ne!(key("7"), key("70"));
    let [first, second] = [
        facts(json!(7), json!({"value": 12.5, "code": "USD"})),
        facts(json!("7"), json!({"value": "12.50", "code": "usd"})),
    ];
    assert_eq!(first.unwrap().effect, second.unwrap().effect);
}

#[test]
fn facts_are_stale_once_the_mappings_change() {
    let decided = facts(json!(7), json!({})).unwrap();
    assert!(are_current(&credit().declared, &decided));
    assert!(!are_current(&credit().declared, &Facts::default()));
    assert!(!are_current(&declare(json!({"destinations": ["code"]})).unwrap().declared, &decided));
}

#[test]
fn an_invalid_mapping_is_refused_with_its_cause() {
    let amount = |arg: &str| json!({"arg": arg, "currency": "USD", "unit": "major"});
    for (keys, cause) in [
        (json!({"amount": amount("totl")}), "not an argument"),
        (json!({"amount": amount("/lines/0/total")}), "name one value"),
        (json!({"amount": amount("total"), "risk": "read"}), "a read has no amount"),
        (json!({"amount": {"arg": "total", "unit": "major"}}), "either currency or"),
        (json!({"amount": {"arg": "total", "currency": "US", "unit": "major"}}), "ISO 4217"),
        (json!({"amount": {"arg": "total", "currency": "USD"}}), "needs a unit"),
        (json!({"target": {"entity": "", "arg": "order"}}), "entity is empty"),
        (json!({"hide": ["ssn"]}), "not a JSON pointer"),
        (json!({"error_when": {"path": "/a~2", "equals": 1}}), "not a JSON pointer"),
    ] {
        let message = declare(keys).unwrap_err().to_string();
        assert!(message.contains(cause), "{message}");
    }
}

#[test]
fn a_hidden_field_is_removed_from_every_form_of_a_result() {
    let person = json!({"name": "Ann", "ssn": "078-05"});
    let page = json!({"items": [person]});
    for result in [
        page.clone(),
        json!({"value": page, "_headers": {}}),
        json!({"result": [person], "_text": "It is 078-05.", "_content": [person]}),
        json!({"result": page.to_string()}),
        json!({"text": json!([person]).to_string()}),
        json!({"text": format!("{person}\n{person}")}),
    ] {
        let shown = hiding("/items/*/ssn").result(result.to_string()).unwrap();
        assert!(shown.contains("Ann") && !shown.contains("078"), "{shown}");
    }
    let blocks = json!({"text": format!("{person}\n{person}")}).to_string();
    for pattern in ["/text/*/ssn", "/*/ssn"] {
        let shown = hiding(pattern).result(blocks.clone()).unwrap();
        assert!(shown.contains("Ann") && !shown.contains("078"), "{shown}");
    }
    let prose = hiding("/ssn").result(json!({"text": "It is 078-05."}).to_string()).unwrap();
    assert!(prose.contains("withheld") && !prose.contains("078"));
}

#[test]
fn an_error_quotes_no_hidden_field() {
    for (message, kept) in [
        (r#"It answered 409: {"why": "taken", "by": {"ssn": "078-05"}} Try later."#, "taken"),
        (r#"It answered 409: {"by": {"ssn": "078-0"#, "409"),
        ("It answered 409: the SSN 078-05 is taken", "409"),
        ("It answered 404: no such person", "no such person"),
    ] {
        let shown = hiding("/items/*/ssn").message(message.to_owned());
        assert!(shown.contains(kept) && !shown.contains("078"), "{shown}");
    }
}

#[test]
fn a_result_that_matches_error_when_is_a_refusal_even_if_that_field_is_hidden() {
    let error_when = serde_json::from_value(json!({"path": "/ok", "equals": false})).unwrap();
    let filter = ResultFilter { error_when, ..hiding("/ok") };
    let refused = json!({"ok": false, "error": "closed"});
    for result in [json!({"text": refused.to_string()}), refused] {
        let problem = filter.result(result.to_string()).unwrap_err();
        assert!(problem.code == UPSTREAM_REFUSED && problem.message.contains("closed"));
    }
    assert_eq!(filter.result(r#"{"ok":true,"id":1}"#.into()).unwrap(), r#"{"id":1}"#);
}

#[test]
fn a_signature_leaves_out_hidden_fields_and_a_pointer_to_nothing_is_reported() {
    let person = json!({"$ref": "#/$defs/person"});
    let capability = declare(json!({
        "hide": ["/items/*/ssn", "/items/*/snn"],
        "result_schema": {
            "type": "object",
            "properties": {"items": {"type": "array", "items": person}, "owner": person},
            "$defs": {"person": {"type": "object", "properties": {"name": {}, "ssn": {}}}},
        },
    }))
    .unwrap();
    let shown = signature::outcome(&capability, false);
    assert_eq!(shown, "{items: [{name}], owner: {name, ssn}} [financial]");
    assert_eq!(Vec::from_iter(capability.unmatched_hide_patterns()), ["/items/*/snn"]);
}

#[test]
fn a_stored_result_loses_only_the_fields_that_were_hidden_since() {
    let patterns = ["/ssn".to_owned()];
    let stored = Output::from(json!({"text": "Hello", "ssn": "078"}));
    let visible = from_stored_output(&patterns, &stored).unwrap();
    assert_eq!(*visible.result, json!({"text": "Hello"}));
    assert_eq!(from_stored_output(&patterns, &visible), None);

    let message = from_stored_message(&patterns, r#"Refused: {"ssn":"078","name":"Ann"}"#);
    assert_eq!(message.as_deref(), Some(r#"Refused: {"name":"Ann"}"#));
    assert_eq!(from_stored_message(&patterns, "The ssn service did not answer."), None);
}
