//! Splits a search query into clauses, each of which may ask for a different operation.

use crate::words::{is_content_word, words};

const MAX_QUERY_CHARS: usize = 2_000;
/// The last clause takes all the remaining text.
const MAX_CLAUSES: usize = 8;
/// A new clause begins after each of these.
const CONNECTIVES: [&str; 6] = ["then", "and also", "after that", "as well as", ", and", ", plus"];

/// A query in plain words. No character has a special meaning.
#[derive(Debug, Clone)]
pub struct Query {
    pub(crate) whole: String,
    /// Either empty, or at least two clauses.
    pub(crate) clauses: Vec<String>,
}

impl Query {
    pub fn new(text: &str) -> Self {
        let whole: String = text.trim().chars().take(MAX_QUERY_CHARS).collect();
        let mut clauses: Vec<_> =
            split(&whole).iter().flat_map(|sentence| split_at_and(sentence)).collect();
        clauses.retain(|clause| content_words(clause) > 0);
        if clauses.len() > MAX_CLAUSES {
            let rest = clauses.split_off(MAX_CLAUSES - 1).join(" ");
            clauses.push(rest);
        } else if clauses.len() == 1 {
            clauses.clear();
        }
        Self { whole, clauses }
    }

    /// The query's parts: its whole text, and then each clause.
    pub(crate) fn parts(&self) -> impl Iterator<Item = &String> {
        std::iter::once(&self.whole).chain(&self.clauses)
    }
}

fn content_words(text: &str) -> usize {
    words(text).iter().filter(|word| is_content_word(word)).count()
}

/// Splits text at the ends of lines and sentences, and at connectives.
fn split(text: &str) -> Vec<String> {
    let mut clauses = Vec::new();
    for line in text.lines() {
        let mut clause = String::new();
        for word in line.split_whitespace() {
            clause += word;
            let connective = CONNECTIVES.iter().find_map(|connective| {
                let start = clause.len().checked_sub(connective.len())?;
                let (before, end) = clause.split_at_checked(start)?;
                let is_whole_word =
                    connective.starts_with(',') || !before.ends_with(char::is_alphanumeric);
                (is_whole_word && end.eq_ignore_ascii_case(connective)).then_some(start)
            });
            match connective.or(word.ends_with(['.', '?', '!', ';']).then(|| clause.len() - 1)) {
                Some(end) => clauses.push(std::mem::take(&mut clause)[..end].to_owned()),
                None => clause.push(' '),
            }
        }
        clauses.push(clause);
    }
    clauses
}

/// Splits text at "and". That word also joins nouns, so each side must have enough content words to
/// be a request.
fn split_at_and(text: &str) -> Vec<String> {
    let mut clauses = Vec::<String>::new();
    for piece in text.split(" and ").map(|piece| piece.trim_matches([' ', ','])) {
        match clauses.last_mut() {
            Some(last) if content_words(last) < 2 || content_words(piece) < 2 => {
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
