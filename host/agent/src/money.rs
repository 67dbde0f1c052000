//! Dollars, as a whole number of billionths.

use std::fmt;
use std::iter::Sum;
use std::ops::Add;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

const PLACES: usize = 9;
const DOLLAR: u64 = 1_000_000_000;

/// An amount in nanodollars, which is also its JSON form. Addition saturates.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Usd(pub u64);

impl Usd {
    /// Returns the cost of `tokens`, rounded up, if `self` is the price of a million.
    pub(crate) fn for_tokens(self, tokens: u64) -> Self {
        let cost = (u128::from(self.0) * u128::from(tokens)).div_ceil(1_000_000);
        Self(cost.try_into().unwrap_or(u64::MAX))
    }
}

impl Add for Usd {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }
}

impl Sum for Usd {
    fn sum<I: Iterator<Item = Self>>(amounts: I) -> Self {
        amounts.fold(Self(0), Add::add)
    }
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0:?} is not an amount of dollars, such as 0.50")]
pub struct BadAmount(String);

impl FromStr for Usd {
    type Err = BadAmount;

    fn from_str(text: &str) -> Result<Self, BadAmount> {
        let number = text.trim().trim_start_matches('$');
        let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
        let is_valid = number.contains(|c: char| c.is_ascii_digit())
            && whole.chars().chain(fraction.chars()).all(|c| c.is_ascii_digit())
            && fraction.len() <= PLACES;
        let nanodollars = format!("{whole}{fraction:0<PLACES$}").parse().ok().filter(|_| is_valid);
        nanodollars.map(Self).ok_or_else(|| BadAmount(text.to_owned()))
    }
}

/// Prints the exact amount, with at least two decimal places.
impl fmt::Display for Usd {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let fraction = format!("{:0PLACES$}", self.0 % DOLLAR);
        f.pad(&format!("${}.{:0<2}", self.0 / DOLLAR, fraction.trim_end_matches('0')))
    }
}

#[cfg(test)]
mod tests {
    use super::Usd;

    #[test]
    fn an_amount_is_read_and_shown_exactly() {
        for (text, nanodollars, shown) in [
            ("0.5", 500_000_000, "$0.50"),
            ("$3", 3_000_000_000, "$3.00"),
            (".000000001", 1, "$0.000000001"),
        ] {
            assert_eq!(text.parse(), Ok(Usd(nanodollars)));
            assert_eq!(Usd(nanodollars).to_string(), shown);
        }
        for text in ["", ".", "-1", "+1", "1e3", "NaN", "0,5", "0.0000000001", "99999999999999"] {
            assert!(text.parse::<Usd>().is_err(), "{text}");
        }
    }

    #[test]
    fn a_fraction_of_a_nanodollar_is_rounded_up() {
        assert_eq!([0, 1, 1_000_001].map(|tokens| Usd(1).for_tokens(tokens).0), [0, 1, 2]);
    }
}
