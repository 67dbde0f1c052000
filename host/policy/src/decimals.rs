//! Presents a call's numbers to Cedar, whose decimals have four places and a limited range.
//!
//! A number between two neighbouring decimals is presented as whichever of them no rule has as a literal.
//! Every comparison with a literal then has the result that it has for the number itself.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::context_reads;

const PLACES: i64 = 4;
/// A decimal is a 64-bit count of ten-thousandths, which this file calls units.
const UNITS_PER_ONE: u64 = 10_000;
/// A count of units with this many digits is beyond the range of a decimal.
const TOO_MANY_DIGITS: usize = 20;
const ORDERINGS: [&str; 4] = ["lessThan", "lessThanOrEqual", "greaterThan", "greaterThanOrEqual"];
const EQUALITIES: [&str; 5] = ["==", "!=", "contains", "containsAny", "containsAll"];

/// What a set of rules compares numbers with.
#[derive(Debug, Default)]
pub(crate) struct Comparisons {
    /// The `decimal("…")` literals, in units.
    literals: BTreeSet<i64>,
    /// The JSON pointers of the arguments that are compared with other arguments. Two numbers could have
    /// the same neighbour, so these are presented exactly or not at all.
    exact_paths: Vec<String>,
}

impl Comparisons {
    /// Adds the comparisons of an expression in Cedar's JSON form.
    pub(crate) fn collect(&mut self, node: &Value) {
        match node {
            Value::Array(items) => items.iter().for_each(|item| self.collect(item)),
            Value::Object(fields) => {
                let literal = node["decimal"][0]["Value"].as_str().and_then(Units::parse);
                self.literals.extend(literal.and_then(Units::exact));
                let orderings = ORDERINGS.map(|name| [&node[name][0], &node[name][1]]);
                let equalities = EQUALITIES.map(|name| [&node[name]["left"], &node[name]["right"]]);
                for sides in orderings.into_iter().chain(equalities) {
                    let [left, right] = sides.map(argument_paths);
                    if !left.is_empty() && !right.is_empty() {
                        self.exact_paths.extend(left.into_iter().chain(right));
                    }
                }
                fields.values().for_each(|field| self.collect(field));
            }
            _ => {}
        }
    }

    /// Returns the text of the decimal that stands for the JSON number at `path` in the arguments, or
    /// `None` if no decimal compares as the number does.
    pub(crate) fn decimal(&self, number: &str, path: &str) -> Option<String> {
        let units = self.units(number, path)?;
        let sign = if units < 0 { "-" } else { "" };
        let size = units.unsigned_abs();
        Some(format!("{sign}{}.{:04}", size / UNITS_PER_ONE, size % UNITS_PER_ONE))
    }

    fn units(&self, number: &str, path: &str) -> Option<i64> {
        let units = Units::parse(number)?;
        let must_be_exact = self.exact_paths.iter().any(|exact| {
            path.strip_prefix(exact.as_str())
                .is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
        });
        if units.exact().is_some() || must_be_exact {
            return units.exact();
        }
        units.neighbours().into_iter().find(|neighbour| !self.literals.contains(neighbour))
    }
}

/// The JSON pointers of the arguments that an expression reads.
fn argument_paths(node: &Value) -> Vec<String> {
    let reads = context_reads::in_expression(node);
    let of_arguments =
        reads.iter().filter(|read| read.path.first().is_none_or(|first| first == "args"));
    of_arguments
        .map(|read| read.path.iter().skip(1).flat_map(|name| ["/", name.as_str()]).collect())
        .collect()
}

/// A number as a count of units, rounded towards zero.
#[derive(Clone, Copy)]
struct Units {
    sign: i128,
    size: i128,
    has_remainder: bool,
}

impl Units {
    fn parse(number: &str) -> Option<Self> {
        let (mantissa, exponent) = number.split_once(['e', 'E']).unwrap_or((number, "0"));
        let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
        let extreme = if exponent.starts_with('-') { i64::MIN } else { i64::MAX };
        let exponent = exponent.parse::<i64>().unwrap_or(extreme);
        let all_digits = format!("{}{fraction}", whole.trim_start_matches('-'));
        let digits = all_digits.trim_start_matches('0');
        let length = exponent.saturating_add(digits.len() as i64 - fraction.len() as i64 + PLACES);
        let length = length.clamp(0, TOO_MANY_DIGITS as i64) as usize;
        let (kept, dropped) = digits.split_at_checked(length.min(digits.len()))?;
        Some(Self {
            sign: if number.starts_with('-') { -1 } else { 1 },
            size: format!("0{kept:0<length$}").parse().ok()?,
            has_remainder: dropped.contains(|digit: char| digit != '0'),
        })
    }

    fn exact(self) -> Option<i64> {
        i64::try_from(self.sign * self.size).ok().filter(|_| !self.has_remainder)
    }

    /// The decimals on either side. Beyond the range, both are the last decimal.
    fn neighbours(self) -> [i64; 2] {
        [self.size, self.size + 1]
            .map(|size| (self.sign * size).clamp(i64::MIN.into(), i64::MAX.into()) as i64)
    }
}

#[cfg(test)]
mod tests {
    use purser_core::Digest;

    use super::Comparisons;

    /// Returns a number below `limit` that depends only on the seed and the label.
    fn draw(seed: u32, label: &str, limit: i128) -> i128 {
        let digest = Digest::of_bytes(format!("{seed}/{label}").as_bytes());
        i128::from(u64::from_le_bytes(digest.0[..8].try_into().unwrap())) % limit
    }

    #[test]
    fn a_presented_number_compares_with_every_literal_as_the_number_itself_does() {
        // The exact values are counts of 10^-12, so a unit is 10^8 of them.
        const UNIT: i128 = 100_000_000;
        let mut refused = 0;
        for seed in 0..5_000 {
            let digits = draw(seed, "digits", 10_i128.pow(1 + draw(seed, "length", 12) as u32));
            let mantissa = if draw(seed, "sign", 2) == 0 { digits } else { -digits };
            let scale = draw(seed, "scale", 25) as u32;
            let exact = mantissa * 10_i128.pow(scale);
            let text = if draw(seed, "notation", 2) == 0 {
                format!("{mantissa}e{}", i64::from(scale) - 12)
            } else {
                let sign = if exact < 0 { "-" } else { "" };
                let one = UNIT * 10_000;
                format!("{sign}{}.{:012}", exact.abs() / one, exact.abs() % one)
            };
            let clamp = |units: i128| units.clamp(i64::MIN.into(), i64::MAX.into()) as i64;
            let below = exact.div_euclid(UNIT);
            let near = (-2..=3).filter(|offset| draw(seed, &format!("literal {offset}"), 2) == 0);
            let literals = near.map(|offset| clamp(below + offset)).collect();
            let comparisons = Comparisons { literals, exact_paths: Vec::new() };
            let literals = &comparisons.literals;
            let Some(presented) = comparisons.units(&text, "/n") else {
                assert!(literals.contains(&clamp(below)), "{text}");
                assert!(literals.contains(&clamp(below + 1)), "{text}");
                assert_ne!(i128::from(clamp(below)) * UNIT, exact, "{text}");
                refused += 1;
                continue;
            };
            for literal in literals {
                let wanted = exact.cmp(&(i128::from(*literal) * UNIT));
                assert_eq!(presented.cmp(literal), wanted, "{text} and {literal}");
            }
        }
        assert!((1..2_500).contains(&refused), "{refused}");
    }

    #[test]
    fn an_extreme_exponent_gives_the_nearest_decimal() {
        for (number, decimal) in [
            ("1e99999999999999999999", "922337203685477.5807"),
            ("-1E+20", "-922337203685477.5808"),
            ("1e-99999999999999999999", "0.0000"),
            ("0e99", "0.0000"),
            ("-0.5", "-0.5000"),
        ] {
            assert_eq!(Comparisons::default().decimal(number, "/n").unwrap(), decimal);
        }
    }
}
