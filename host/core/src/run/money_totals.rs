//! Adds up amounts of money by currency, for the totals that approvers and auditors are shown.
//!
//! An amount counts by its size, so that a negative one cannot hide another. [`Money::size`] is not used, because
//! its cap suits counters and is only about 2.3 units of a currency that has 18 decimal places.

use std::collections::BTreeMap;

use crate::boundary::Money;

/// The sum of minor units for each currency and number of decimal places.
#[derive(Debug, Default)]
pub struct MoneyTotals(BTreeMap<(String, u8), u128>);

impl MoneyTotals {
    /// Adds minor units of the currency that `like` is in.
    pub fn add_units(&mut self, like: &Money, minor_units: u128) {
        let total = self.0.entry((like.currency.to_uppercase(), like.exponent)).or_default();
        *total = total.saturating_add(minor_units);
    }

    /// Returns the totals in order of currency. One with too many digits is rounded up to fewer decimal places.
    pub fn into_amounts(self) -> Vec<Money> {
        let mut amounts = Vec::new();
        for ((currency, mut exponent), mut total) in self.0 {
            while exponent > 0 && i64::try_from(total).is_err() {
                total = total.div_ceil(10);
                exponent -= 1;
            }
            let minor_units = i64::try_from(total).unwrap_or(i64::MAX);
            amounts.push(Money { minor_units, currency, exponent });
        }
        amounts
    }
}

pub fn totals_by_currency<'a>(amounts: impl IntoIterator<Item = &'a Money>) -> Vec<Money> {
    let mut totals = MoneyTotals::default();
    for amount in amounts {
        totals.add_units(amount, amount.minor_units.unsigned_abs().into());
    }
    totals.into_amounts()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn money(minor_units: i64, currency: &str, exponent: u8) -> Money {
        Money { minor_units, currency: currency.into(), exponent }
    }

    #[test]
    fn currencies_are_added_up_apart_and_a_negative_amount_hides_nothing() {
        let amounts = [money(150, "USD", 2), money(-100, "usd", 2), money(7, "JPY", 0)];
        assert_eq!(totals_by_currency(&amounts), [money(7, "JPY", 0), money(250, "USD", 2)]);
    }

    #[test]
    fn a_total_with_many_decimal_places_is_not_capped() {
        let five = money(5 * 10_i64.pow(18), "ETH", 18);
        assert_eq!(totals_by_currency([&five, &five]), [money(10_i64.pow(18), "ETH", 17)]);
        assert_eq!(totals_by_currency([&five]), [five]);
    }
}
