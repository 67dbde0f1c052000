//! Reads the money that a write moves from its arguments. The conversion to minor units, such as cents,
//! works on decimal digits, so it is exact or it fails.

use serde::{Deserialize, Serialize};
use serde_json::{Number, Value};

use super::{MappingError, argument, currency};
use crate::Problem;
use crate::args::canonical;
use crate::boundary::Money;

/// Says which arguments hold the money that a write moves.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct AmountMapping {
    /// The argument's name, or a JSON pointer into the arguments.
    pub arg: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub currency: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub currency_arg: Option<String>,
    /// A valid mapping has one. There is no default, because a wrong guess is wrong a hundredfold.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unit: Option<Unit>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Unit {
    /// Such as dollars.
    Major,
    /// Such as cents.
    Minor,
}

/// Why a value is not an amount. Each message follows the argument's name.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub(super) enum AmountError {
    #[error("must be a number, or text with only digits and a decimal point")]
    NotANumber,
    #[error("must not be negative")]
    Negative,
    #[error("has too many decimal places; it may have {0}")]
    TooPrecise(u8),
    #[error("is too large to be an amount of money")]
    TooLarge,
}

impl AmountMapping {
    pub(super) fn validate(&self, schema: &Value) -> Result<(), MappingError> {
        argument::validate("amount.arg", &self.arg, schema)?;
        match (&self.currency, &self.currency_arg) {
            (Some(code), None) if currency::exponent(code).is_none() => {
                return Err(MappingError::UnknownCurrency(code.clone()));
            }
            (Some(_), None) => {}
            (None, Some(name)) => argument::validate("amount.currency_arg", name, schema)?,
            _ => return Err(MappingError::CurrencySource),
        }
        self.unit.map(drop).ok_or(MappingError::NoUnit)
    }

    /// Returns `None` if the amount is left out or is zero. An upstream may take either to mean the full
    /// amount, so neither may pass a threshold as a small amount would.
    pub(super) fn read(&self, args: &Value) -> Result<Option<Money>, Problem> {
        let Some(given) = argument::find(&self.arg, args)? else { return Ok(None) };
        let code = match &self.currency_arg {
            Some(name) => argument::find(name, args)?.and_then(Value::as_str),
            None => self.currency.as_deref(),
        };
        let code = code.unwrap_or_default();
        let exponent = currency::exponent(code).ok_or_else(|| {
            let name = self.currency_arg.as_deref().unwrap_or("The currency");
            argument::refusal(name, "must be an ISO 4217 currency code, such as USD")
        })?;
        let minor_units = scaled(given, self.decimal_places(exponent))
            .map_err(|why| argument::refusal(&self.arg, why))?;
        let money = Money { minor_units, currency: code.to_ascii_uppercase(), exponent };
        Ok((minor_units > 0).then_some(money))
    }

    fn decimal_places(&self, exponent: u8) -> u8 {
        if self.unit == Some(Unit::Minor) { 0 } else { exponent }
    }

    /// Returns the arguments that `money` was read from, each with the one spelling that deduplication uses.
    pub(super) fn canonical_values(&self, money: &Money) -> Vec<(&str, Value)> {
        let digits = format!("{}e-{}", money.minor_units, self.decimal_places(money.exponent));
        let number = digits.parse::<Number>().ok();
        let amount = number.map(|number| (self.arg.as_str(), canonical(&Value::Number(number))));
        let code = Value::from(money.currency.as_str());
        amount.into_iter().chain(self.currency_arg.as_deref().map(|name| (name, code))).collect()
    }
}

/// Returns `value` × 10^`places`, if that is a whole number and not negative.
pub(super) fn scaled(value: &Value, places: u8) -> Result<i64, AmountError> {
    // Text may not have an exponent, since an upstream may read "1000e-3" as 1000.
    let (mantissa, exponent) = match value {
        Value::Number(number) => {
            number.as_str().split_once(['e', 'E']).unwrap_or((number.as_str(), "0"))
        }
        Value::String(text) => (text.as_str(), "0"),
        _ => return Err(AmountError::NotANumber),
    };
    let unsigned = mantissa.strip_prefix('-').unwrap_or(mantissa);
    let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, "0"));
    let is_digits = |part: &str| !part.is_empty() && part.bytes().all(|byte| byte.is_ascii_digit());
    if !is_digits(whole) || !is_digits(fraction) {
        return Err(AmountError::NotANumber);
    }
    let digits = format!("{whole}{fraction}");
    let significant = digits.trim_end_matches('0');
    if significant.is_empty() {
        return Ok(0);
    }
    if mantissa.starts_with('-') {
        return Err(AmountError::Negative);
    }
    let extreme = if exponent.starts_with('-') { i32::MIN } else { i32::MAX };
    let exponent = i64::from(exponent.parse::<i32>().unwrap_or(extreme));
    let shift = exponent + i64::from(places) + whole.len() as i64 - significant.len() as i64;
    if shift < 0 {
        return Err(AmountError::TooPrecise(places));
    }
    let factor = u32::try_from(shift).ok().and_then(|shift| 10_i64.checked_pow(shift));
    let product = factor.and_then(|factor| significant.parse::<i64>().ok()?.checked_mul(factor));
    product.ok_or(AmountError::TooLarge)
}
