//! A request, and the clauses in it that may each ask for something.

use crate::words::{is_telling, words};

const MAX_QUERY: usize = 2_000;
/// The last takes all that is left.
const MAX_CLAUSES: usize = 8;
/// After these, a new clause begins.
const JOINTS: [&str; 6] = ["then", "and also", "after that", "as well as", ", and", ", plus"];

/// It is words, never syntax.
#[derive(Debug, Clone)]
pub struct Query {
    pub(crate) whole: String,
    /// None, or at least two.
    pub(crate) clauses: Vec<String>,
}

impl Query {
    pub fn new(text: &str) -> Self {
        let whole: String = text.trim().chars().take(MAX_QUERY).collect();
        let mut clauses: Vec<_> = split(&whole).iter().flat_map(|it| split_at_and(it)).collect();
        clauses.retain(|clause| weight(clause) > 0);
        if clauses.len() > MAX_CLAUSES {
            let rest = clauses.split_off(MAX_CLAUSES - 1).join(" ");
            clauses.push(rest);
        } else if clauses.len() == 1 {
            clauses.clear();
        }
        Self { whole, clauses }
    }

    /// The whole, and then each clause.
    pub(crate) fn parts(&self) -> impl Iterator<Item = &String> {
        std::iter::once(&self.whole).chain(&self.clauses)
    }
}

fn weight(text: &str) -> usize {
    words(text).iter().filter(|word| is_telling(word)).count()
}

/// At the ends of lines and sentences, and at joints.
fn split(text: &str) -> Vec<String> {
    let mut clauses = Vec::new();
    for line in text.lines() {
        let mut clause = String::new();
        for word in line.split_whitespace() {
            clause += word;
            let joint = JOINTS.iter().find_map(|joint| {
                let start = clause.len().checked_sub(joint.len())?;
                let (before, end) = clause.split_at_checked(start)?;
                let is_apart = joint.starts_with(',') || !before.ends_with(char::is_alphanumeric);
                (is_apart && end.eq_ignore_ascii_case(joint)).then_some(start)
            });
            match joint.or(word.ends_with(['.', '?', '!', ';']).then(|| clause.len() - 1)) {
                Some(end) => clauses.push(std::mem::take(&mut clause)[..end].to_owned()),
                None => clause.push(' '),
            }
        }
        clauses.push(clause);
    }
    clauses
}

/// "And" also joins nouns, so it splits only where each side has enough to be a request.
fn split_at_and(text: &str) -> Vec<String> {
    let mut clauses = Vec::<String>::new();
    for piece in text.split(" and ").map(|piece| piece.trim_matches([' ', ','])) {
        match clauses.last_mut() {
            Some(last) if weight(last) < 2 || weight(piece) < 2 => {
                *last += &format!(" and {piece}")
            }
            _ => clauses.push(piece.to_owned()),
        }
    }
    clauses
}

#[cfg(test)]
mod tests {
    use super::Query;

    #[test]
    fn a_request_is_split_where_another_begins() {
        let query = Query::new(
            "Hello! Water the roses and tulips, then strengthen the 1.5 m fence and lock the shed. Thanks",
        );
        let clauses = ["Water the roses and tulips", "strengthen the 1.5 m fence", "lock the shed"];
        assert_eq!(query.clauses, clauses);
        assert!(Query::new("Please water the roses.").clauses.is_empty());
        assert_eq!(Query::new(&"Gießen é. ".repeat(999)).clauses.len(), 8);
    }
}
