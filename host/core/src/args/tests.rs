//! Tests of argument normalisation: what is coerced, what is refused, and what stays unchanged.

use proptest::prelude::{Just, Strategy, any, prop, prop_oneof, proptest};
use proptest::test_runner::{Config, RngSeed};
use serde_json::{Value, json};

use super::{ArgsError, ArgsSchema, canonical, flatten};

fn schema() -> ArgsSchema {
    ArgsSchema::new(json!({
        "type": "object",
        "properties": {
            "cents": {"type": "integer", "minimum": 1, "description": "In cents."},
            "text": {"type": ["string", "null"]},
            "flag": {"type": "boolean"},
            "stage": {"anyOf": [{"$ref": "#/$defs/stage"}, {"type": "null"}]},
            "limit": {"type": "integer", "default": 20},
            "tags": {"type": "array", "items": {"type": "string"}},
            "extra": {},
        },
        "required": ["cents"],
        "$defs": {"stage": {"enum": ["closed_won", "closed_lost"]}},
    }))
    .unwrap()
}

/// Normalises arguments in which `name` is `given`, and returns that field.
fn field(name: &str, given: Value) -> Result<Value, ArgsError> {
    let mut args = json!({"cents": 1});
    args[name] = given;
    schema().normalise(&args).map(|args| args.as_value()[name].clone())
}

#[test]
fn a_value_with_one_lossless_reading_is_coerced() {
    for (name, given, meant) in [
        ("cents", json!("1250"), json!(1250)),
        ("cents", json!(1250.0), json!(1250)),
        ("text", json!(42), json!("42")),
        ("text", json!("01234"), json!("01234")),
        ("text", json!("{\"a\": 1}"), json!("{\"a\": 1}")),
        ("text", json!(null), Value::Null),
        ("flag", json!("false"), json!(false)),
        ("stage", json!("Closed Won"), json!("closed_won")),
        ("stage", json!(""), Value::Null),
        ("limit", json!(null), json!(20)),
        ("tags", json!("[\"a\", 1]"), json!(["a", "1"])),
    ] {
        assert_eq!(field(name, given.clone()), Ok(meant), "{name} = {given}");
    }
}

#[test]
fn an_ambiguous_or_invalid_amount_is_refused_with_its_field_and_unit() {
    let invalid = json!([
        12.5,
        "12.50",
        "12.00",
        "$12",
        "1,250",
        "012",
        "1e3",
        true,
        -5,
        1u64 << 63,
        1e18,
        null,
        [1]
    ]);
    for given in invalid.as_array().unwrap() {
        let error = field("cents", given.clone()).unwrap_err().to_string();
        assert!(error.starts_with("cents ") && error.ends_with("(In cents)"), "{given}: {error}");
    }
}

#[test]
fn a_misspelt_argument_is_refused_and_not_dropped() {
    let error = field("limmit", json!(5)).unwrap_err().to_string();
    assert_eq!(error, "\"limmit\" is not an argument (did you mean limit?)");
    let none = ArgsSchema::new(json!({"type": "object"})).unwrap();
    assert!(none.normalise(&json!({"anything": 1})).is_err());
}

#[test]
fn keys_keep_their_order_and_numbers_their_digits() {
    let given = r#"{"extra":{"b":2.50,"a":12345678901234567890123},"cents":5000,"limit":1}"#;
    let args = schema().normalise(&serde_json::from_str(given).unwrap()).unwrap();
    assert_eq!(args.as_value().to_string(), given);
}

#[test]
fn the_canonical_form_ignores_how_a_number_is_written() {
    let of = |text| canonical(&serde_json::from_str(text).unwrap());
    assert_eq!(of("[2.0, 5e3, 0.10]"), of("[2, 5000, 0.1]"));
    assert_ne!(of("0.1"), of("0.10000000000000000001"));
}

#[test]
fn an_enum_value_is_coerced_only_if_its_meaning_is_unchanged() {
    let choices = json!(["UTC+1", "C", "Mb", "1.0", "in_progress", "a-b-c", "a_b_c"]);
    let schema = json!({"type": "object", "properties": {"choice": {"enum": choices}}});
    let schema = ArgsSchema::imported(schema, false).unwrap();
    let chosen = |given| {
        schema.normalise(&json!({"choice": given})).map(|args| args.as_value()["choice"].clone())
    };
    assert_eq!(chosen("In Progress"), Ok(json!("in_progress")));
    for given in ["UTC-1", "UTC 1", "C++", "C#", "MB", "10", "A B C"] {
        assert!(chosen(given).is_err(), "{given}");
    }
}

#[test]
fn literals_are_checked_and_references_are_left_in_place() {
    let reference = json!({"from_step": 1, "path": "/n"});
    let loose = json!({"path": "/n", "from_step": "1"});
    let checked = schema().normalise_literals(&json!({"cents": loose, "flag": "true"}));
    assert_eq!(checked.unwrap().value, json!({"cents": reference, "flag": true, "limit": 20}));
    assert!(schema().normalise_literals(&json!({"cents": 0, "text": reference})).is_err());
    assert!(schema().normalise(&json!({"cents": reference})).is_err());
}

#[test]
fn a_null_from_an_earlier_result_is_refused_and_not_dropped() {
    let refusal = schema().normalise_resolved(&json!({"cents": 1, "limit": null}), false);
    assert!(
        refusal.unwrap_err().to_string().starts_with("limit takes its value from an earlier step")
    );
    assert!(schema().normalise_resolved(&json!({"cents": 1, "text": null}), false).is_ok());
}

#[test]
fn a_schema_that_points_at_the_network_is_refused() {
    let remote =
        json!({"type": "object", "properties": {"a": {"$ref": "https://schemas.example/a"}}});
    assert!(ArgsSchema::new(remote).unwrap_err().to_string().contains("schemas.example"));
}

#[test]
fn a_flat_schema_has_no_reference_and_no_union() {
    let flat = Value::from(flatten(&schema().schema));
    assert_eq!(flat["properties"]["text"], json!({"type": "string"}));
    let stage = json!({"type": "string", "enum": ["closed_won", "closed_lost"]});
    assert_eq!((&flat["properties"]["stage"], &flat["required"]), (&stage, &json!(["cents"])));

    let branches: Value = ('a'..='z').map(|name| (name, json!({"$ref": "#"}))).collect();
    let endless = Value::from(flatten(&json!({"type": "object", "properties": branches})));
    assert!(endless.to_string().len() < 100_000 && !endless.to_string().contains("$ref"));
}

fn any_json() -> impl Strategy<Value = Value> {
    let leaf = prop_oneof![
        Just(Value::Null),
        any::<bool>().prop_map(Value::from),
        any::<i64>().prop_map(Value::from),
        any::<f64>().prop_map(Value::from),
        "[-0-9.e]{0,6}|true|closed.won".prop_map(Value::from),
    ];
    leaf.prop_recursive(3, 12, 3, |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..3).prop_map(Value::from),
            prop::collection::vec(("[a-c]", inner), 0..3).prop_map(Value::from_iter),
        ]
    })
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn normalising_twice_changes_nothing(
        name in "cents|text|flag|stage|limit|tags|extra",
        given in any_json(),
    ) {
        if let Ok(once) = field(&name, given) {
            assert_eq!(field(&name, once.clone()), Ok(once));
        }
    }

    #[test]
    fn what_is_accepted_fits_the_schema(
        given in prop::collection::vec(("cents|text|flag|stage|limit|tags|extra", any_json()), 0..3),
    ) {
        let args = Value::from_iter([("cents".to_owned(), json!(1))].into_iter().chain(given));
        if let Ok(args) = schema().normalise(&args) {
            assert!(jsonschema::is_valid(&schema().schema, args.as_value()));
        }
    }

    #[test]
    fn every_spelling_of_an_amount_is_that_amount(cents in 1..1_i64 << 53) {
        for given in [json!(cents), json!(cents as f64), json!(cents.to_string())] {
            assert_eq!(field("cents", given), Ok(json!(cents)));
        }
    }

    #[test]
    fn an_amount_is_never_rounded_or_guessed(text in "[-+$ ]?[0-9]{1,20}([.,e][0-9]{1,3})?", float: f64) {
        if let Ok(cents) = field("cents", json!(text)) {
            assert_eq!(cents.to_string(), text.trim());
        }
        if let Ok(cents) = field("cents", json!(float)) {
            assert_eq!(cents.as_f64(), Some(float));
        }
    }

    #[test]
    fn a_string_argument_is_never_altered(text in ".*", json in any_json()) {
        for text in [text, json.to_string()] {
            assert_eq!(field("text", json!(text)), Ok(json!(text)));
        }
    }

    #[test]
    fn arguments_sent_as_json_text_normalise_to_the_same_value(cents in any_json(), extra in any_json()) {
        let args = json!({"cents": cents, "extra": extra});
        // Parsing may move a float by its last bit, so both sides go through it.
        let parsed: Value = serde_json::from_str(&args.to_string()).unwrap();
        assert_eq!(schema().normalise(&json!(args.to_string())), schema().normalise(&parsed));
    }
}
