//! The values that a person types to narrow a listing: a pattern for capabilities, and a bound on amounts.

use std::fmt;
use std::str::FromStr;

use wildmatch::WildMatch;

use crate::boundary::Money;

/// Matches the names of capabilities, whatever their case.
///
/// A text with `*` or `?` is a glob. Any other with a dot is a whole name. The rest match the start of a word
/// in the name, so `page` finds `wiki.delete_pages` and not `wiki.homepage`.
#[derive(Debug, Clone)]
pub struct CapabilityPattern(Vec<WildMatch>);

impl CapabilityPattern {
    pub fn new(text: &str) -> Self {
        let text = text.trim().to_lowercase();
        if text.is_empty() || text.contains(['*', '?', '.']) {
            return Self(vec![WildMatch::new(&text)]);
        }
        let globs = ["", "*.", "*_", "*-"].map(|start| WildMatch::new(&format!("{start}{text}*")));
        Self(globs.into())
    }

    pub fn matches(&self, capability: &str) -> bool {
        let name = capability.to_lowercase();
        self.0.iter().any(|glob| glob.matches(&name))
    }
}

/// The size of an amount, in millionths of its currency's main unit. It has no sign and no currency, so
/// amounts with different numbers of decimal places can be compared. It is written as `1250.5`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Magnitude(i64);

impl Magnitude {
    const PLACES: usize = 6;
    const UNIT: i64 = 1_000_000;

    pub fn of(money: &Money) -> Self {
        let scaled = i128::from(money.minor_units.unsigned_abs()) * i128::from(Self::UNIT);
        let divisor = 10_i128.saturating_pow(money.exponent.into());
        Self(i64::try_from(scaled / divisor).unwrap_or(i64::MAX))
    }

    pub fn millionths(self) -> i64 {
        self.0
    }
}

#[derive(Debug, thiserror::Error)]
#[error(
    "an amount is a number such as 250 or 99.50, with no sign, symbol or comma, and at most 6 decimal places"
)]
pub struct BadMagnitude;

impl FromStr for Magnitude {
    type Err = BadMagnitude;

    fn from_str(text: &str) -> Result<Self, BadMagnitude> {
        let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
        let digits = format!("{whole}{fraction:0<width$}", width = Self::PLACES);
        let is_number = !whole.is_empty() && digits.bytes().all(|byte| byte.is_ascii_digit());
        if !is_number || fraction.len() > Self::PLACES {
            return Err(BadMagnitude);
        }
        Ok(Self(digits.parse().unwrap_or(i64::MAX)))
    }
}

impl fmt::Display for Magnitude {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let text = format!("{}.{:06}", self.0 / Self::UNIT, self.0 % Self::UNIT);
        f.pad(text.trim_end_matches('0').trim_end_matches('.'))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_word_matches_the_start_of_a_word_and_a_whole_name_only_itself() {
        let names = ["wiki.delete_page", "wiki.delete_pages", "wiki.homepage", "pages.list"];
        let found = |text: &str| names.map(|name| CapabilityPattern::new(text).matches(name));
        assert_eq!(found("Page"), [true, true, false, true]);
        assert_eq!(found("wiki.delete_page"), [true, false, false, false]);
        assert_eq!(found("wiki.*page"), [true, false, true, false]);
    }

    #[test]
    fn amounts_compare_by_size_whatever_their_decimal_places() {
        let of = |minor_units, exponent| {
            Magnitude::of(&Money { minor_units, currency: "X".into(), exponent })
        };
        assert_eq!(of(-12_050, 2), "120.5".parse().unwrap());
        assert_eq!(of(120, 0).to_string(), "120");
        assert_eq!(of(5 * 10_i64.pow(18), 18).to_string(), "5");
        assert_eq!(of(i64::MAX, 0).millionths(), i64::MAX);
        assert_eq!(of(5, 255).to_string(), "0");
        for bad in ["", "-1", "1,000", "1e3", ".5", "1.0000001", "1.2.3"] {
            assert!(bad.parse::<Magnitude>().is_err(), "{bad}");
        }
    }
}
