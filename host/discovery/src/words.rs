//! From text to the terms that are indexed and searched for. It knows English, and no business.

use std::collections::HashSet;
use std::sync::LazyLock;

use tantivy::tokenizer::{Language, RawTokenizer, Stemmer, TextAnalyzer};

const MAX_WORD: usize = 40;

/// Words of grammar.
const STOP_WORDS: &str = "a about above after again against all also am an and any are as at be \
    because been before being below between both but by can could d did do does doing down during \
    each either few for from further had has have having he her here hers him his how i if in into \
    is it its itself just ll m may me might more most much must my myself no nor not of off on once \
    only or other our ours out over own per re s same shall she should so some such t than that the \
    their theirs them then there these they this those through to too under until up upon us ve \
    very via was we were what when where whether which while who whom whose why will with within \
    without would you your yours yourself";

/// Words of asking. In a capability's text they may mean something.
const COURTESIES: &str = "able additionally afterwards currently finally firstly furthermore hello \
    help hey hi kindly lastly let lets like moreover need needs please possible really secondly \
    thank thanks want wanted wants";

/// Words that could stand in a request for anything.
const VAGUE: &str = "assist available based best detail find get give go good great info information \
    interested know look make one provide regarding related see something specific suggest \
    thing try way";

/// The verbs that APIs use for one another.
const SYNONYMS: [&str; 6] = [
    "get show fetch retrieve give display view obtain",
    "list show enumerate",
    "search find lookup",
    "create add new make",
    "update change modify edit",
    "delete remove erase",
];

#[derive(Clone)]
pub(crate) struct Analyser(TextAnalyzer);

impl Default for Analyser {
    fn default() -> Self {
        Self(
            TextAnalyzer::builder(RawTokenizer::default())
                .filter(Stemmer::new(Language::English))
                .build(),
        )
    }
}

impl Analyser {
    pub(crate) fn stem(&mut self, word: &str) -> String {
        self.0.token_stream(word).next().map(|token| token.text.clone()).unwrap_or_default()
    }

    /// In order, without stop words.
    pub(crate) fn stems(&mut self, words: impl IntoIterator<Item = String>) -> Vec<String> {
        let words = words.into_iter().filter(|word| !is_stop_word(word));
        words.map(|word| if word.ends_with('#') { word } else { self.stem(&word) }).collect()
    }

    pub(crate) fn vague(&mut self) -> Vec<String> {
        VAGUE.split(' ').map(|word| self.stem(word)).collect()
    }

    /// Each stem of a verb, with that of another for the same.
    pub(crate) fn synonyms(&mut self) -> Vec<(String, String)> {
        let mut pairs = Vec::new();
        for group in SYNONYMS {
            let stems: Vec<_> = group.split(' ').map(|verb| self.stem(verb)).collect();
            let all = stems.iter().flat_map(|a| stems.iter().map(move |b| (a.clone(), b.clone())));
            pairs.extend(all.filter(|(a, b)| a != b));
        }
        pairs
    }
}

fn is_stop_word(word: &str) -> bool {
    static SET: LazyLock<HashSet<&str>> = LazyLock::new(|| STOP_WORDS.split(' ').collect());
    SET.contains(word)
}

pub(crate) fn is_courtesy(word: &str) -> bool {
    static SET: LazyLock<HashSet<&str>> = LazyLock::new(|| COURTESIES.split(' ').collect());
    SET.contains(word)
}

/// Whether a word says anything of what is asked for.
pub(crate) fn is_telling(word: &str) -> bool {
    !is_stop_word(word) && !is_courtesy(word)
}

/// The words of a text in lower case. An id such as `ab_0042` becomes `ab#`, as do all of its kind.
pub(crate) fn words(text: &str) -> Vec<String> {
    let mut words = Vec::new();
    for token in text.split(|c: char| !c.is_alphanumeric() && c != '_') {
        match kind_of_id(token) {
            Some(kind) => words.push(format!("{kind}#")),
            None => words.extend(token.split('_').flat_map(humps).map(str::to_lowercase)),
        }
    }
    words.retain(|word| word.len() <= MAX_WORD);
    words
}

/// `greenhouse` as "green house", if only its halves are `known` words.
pub(crate) fn unjoined(word: &str, known: &HashSet<String>) -> Option<String> {
    const SHORTEST: usize = 3;
    let is_word = |half: &str| known.contains(half) && !is_stop_word(half);
    let ends = (SHORTEST..=word.len().saturating_sub(SHORTEST)).filter(|_| !known.contains(word));
    let mut halves = ends.filter_map(|end| word.split_at_checked(end));
    halves.find(|(a, b)| is_word(a) && is_word(b)).map(|(a, b)| format!("{a} {b}"))
}

/// A name as words.
pub(crate) fn spaced(name: &str) -> String {
    let parts = name.split(|c: char| !c.is_alphanumeric()).flat_map(humps);
    parts.collect::<Vec<_>>().join(" ").to_lowercase()
}

fn kind_of_id(token: &str) -> Option<&str> {
    let (kind, rest) = token.split_once('_')?;
    let is_kind = (2..=8).contains(&kind.len()) && kind.bytes().all(|it| it.is_ascii_lowercase());
    (is_kind && !rest.contains('_') && rest.contains(|c: char| c.is_ascii_digit())).then_some(kind)
}

/// `readHTMLPage` as `read`, `HTML` and `Page`. `URLs` stays whole.
fn humps(token: &str) -> Vec<&str> {
    let chars: Vec<_> = token.char_indices().collect();
    let is_lower = |index: usize| chars.get(index).is_some_and(|(_, c)| c.is_lowercase());
    let is_upper = |index: usize| chars[index].1.is_uppercase();
    let begins = |&index: &usize| {
        index == 0
            || (is_upper(index) && is_lower(index - 1))
            || (is_upper(index)
                && is_upper(index - 1)
                && is_lower(index + 1)
                && is_lower(index + 2))
    };
    let starts: Vec<_> = (0..chars.len()).filter(begins).map(|index| chars[index].0).collect();
    let ends = starts.iter().skip(1).copied().chain([token.len()]);
    starts.iter().zip(ends).map(|(start, end)| &token[*start..end]).collect()
}

/// A term for each two neighbours, in either order.
pub(crate) fn pairs(stems: &[String]) -> impl Iterator<Item = String> {
    stems.array_windows().map(|[a, b]| format!("{}+{}", a.min(b), a.max(b)))
}

#[cfg(test)]
mod tests {
    #[test]
    fn names_are_split_and_ids_keep_only_their_kind() {
        let words = super::words("readHTMLPage, list_URLs of Été for ab_0042.");
        assert_eq!(words, ["read", "html", "page", "list", "urls", "of", "été", "for", "ab#"]);
    }
}
