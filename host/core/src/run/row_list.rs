//! A list of row numbers as people write it, such as `2,5-7`. A row is one call in an approval request that
//! covers several calls of a script.

use std::collections::BTreeSet;
use std::fmt;
use std::str::FromStr;

/// A range is expanded, so its end is bounded. No script can make this many calls.
const MAX_ROW: usize = 100_000;

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct RowList(pub BTreeSet<usize>);

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0:?} is not a row's number or a range of them; rows count from 1, as in 2,5-7")]
pub struct BadRowList(String);

impl FromStr for RowList {
    type Err = BadRowList;

    fn from_str(text: &str) -> Result<Self, BadRowList> {
        let mut ranges = Vec::new();
        for part in text.split(',') {
            let (first, last) = part.split_once('-').unwrap_or((part, part));
            match (first.trim().parse::<usize>(), last.trim().parse::<usize>()) {
                (Ok(first), Ok(last)) if 1 <= first && first <= last && last <= MAX_ROW => {
                    ranges.push((first, last))
                }
                _ => return Err(BadRowList(part.chars().take(40).collect())),
            }
        }
        // Each row is added once, however many ranges hold it.
        ranges.sort_unstable();
        let mut rows = BTreeSet::new();
        for (first, last) in ranges {
            let next = rows.last().map_or(first, |highest: &usize| first.max(highest + 1));
            rows.extend(next..=last);
        }
        Ok(Self(rows))
    }
}

impl fmt::Display for RowList {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let rows = Vec::from_iter(self.0.iter().copied());
        let ranges = rows.chunk_by(|row, next| row + 1 == *next).map(|range| match range {
            [first, .., last] => format!("{first}-{last}"),
            _ => range[0].to_string(),
        });
        f.write_str(&Vec::from_iter(ranges).join(","))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_and_ranges_are_read_in_any_order_and_anything_else_is_refused() {
        let rows: RowList = "9, 5-7,2,6-6".parse().unwrap();
        assert_eq!(rows.0, BTreeSet::from([2, 5, 6, 7, 9]));
        assert_eq!(rows.to_string(), "2,5-7,9");
        for text in ["", "0", "3-2", "1,,2", "-1", "1-", "two", "1 2", "1-99999999999"] {
            assert!(text.parse::<RowList>().is_err(), "{text:?}");
        }
    }
}
