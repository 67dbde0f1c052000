//! Exact comparison of numbers. A number is kept as its digits, and never goes through a float.

use serde_json::{Number, Value};

/// Any integer of this size or less is exact in a 64-bit float. A larger one that is written with a
/// fraction or an exponent has most likely been rounded by the client already.
const MAX_EXACT_FLOAT: u64 = (1 << 53) - 1;

/// The number `digits` × 10^`exponent`. `digits` has no leading or trailing zero.
#[derive(Debug, PartialEq, Eq)]
struct Decimal {
    is_negative: bool,
    digits: String,
    exponent: i64,
}

impl Decimal {
    fn parse(number: &Number) -> Option<Self> {
        let text = number.as_str();
        let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
        let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
        let all = format!("{}{fraction}", whole.trim_start_matches('-'));
        let trailing_zeros = all.len() - all.trim_end_matches('0').len();
        let digits = all.trim_matches('0').to_owned();
        if digits.is_empty() {
            return Some(Self { is_negative: false, digits, exponent: 0 });
        }
        let shift = trailing_zeros as i64 - fraction.len() as i64;
        let exponent = exponent.parse::<i64>().ok()?.checked_add(shift)?;
        Some(Self { is_negative: text.starts_with('-'), digits, exponent })
    }
}

/// Returns true if the number is written with neither a fraction nor an exponent.
pub(super) fn is_plain_integer(number: &Number) -> bool {
    !number.as_str().contains(['.', 'e', 'E'])
}

/// Returns the integer that the number equals, such as 1250 for `1250.0`.
pub(super) fn exact_integer(number: &Number) -> Option<i64> {
    number.as_i64().or_else(|| {
        let float = number.as_f64().filter(|float| float.abs() <= MAX_EXACT_FLOAT as f64)?;
        let integer = float as i64;
        (Decimal::parse(number)? == Decimal::parse(&integer.into())?).then_some(integer)
    })
}

/// Gives each number a single spelling. Deduplication keys are hashed from it, so it is a stored
/// format.
fn canonical_number(number: &Number) -> Option<Number> {
    if let Some(integer) =
        exact_integer(number).map(Number::from).or(number.as_u64().map(Number::from))
    {
        return Some(integer);
    }
    let exact = Decimal::parse(number)?;
    let shortest = number.as_f64().and_then(Number::from_f64);
    shortest.filter(|float| Decimal::parse(float).as_ref() == Some(&exact)).or_else(|| {
        let sign = if exact.is_negative { "-" } else { "" };
        format!("{sign}{}e{}", exact.digits, exact.exponent).parse().ok()
    })
}

/// Returns a form in which equal values are identical, such as `5000.0` and `5000`. The form is
/// only for comparing, and is never passed to a connector.
pub fn canonical(value: &Value) -> Value {
    match value {
        Value::Number(number) => canonical_number(number).unwrap_or_else(|| number.clone()).into(),
        Value::Array(items) => items.iter().map(canonical).collect(),
        Value::Object(fields) => {
            fields.iter().map(|(key, field)| (key, canonical(field))).collect()
        }
        _ => value.clone(),
    }
}

/// Finds a number in `value` that is too large for the schema validator, which compares floats.
pub(super) fn find_infinite(value: &Value) -> Option<&Number> {
    match value {
        Value::Number(number) => number.as_f64().is_none().then_some(number),
        Value::Array(items) => items.iter().find_map(find_infinite),
        Value::Object(fields) => fields.values().find_map(find_infinite),
        _ => None,
    }
}
