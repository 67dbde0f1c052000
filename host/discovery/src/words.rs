//! Turns text into the terms that are indexed and searched for. The word lists are general English,
//! with no business terms.

use std::collections::HashSet;
use std::sync::LazyLock;

use tantivy::tokenizer::{Language, RawTokenizer, Stemmer, TextAnalyzer};

const MAX_WORD_BYTES: usize = 40;

/// Function words, which are never indexed or searched for.
const STOP_WORDS: &str = "a about above after again against all also am an and any are as at be \
    because been before being below between both but by can could d did do does doing down during \
    each either few for from further had has have having he her here hers him his how i if in into \
    is it its itself just ll m may me might more most much must my myself no nor not of off on once \
    only or other our ours out over own per re s same shall she should so some such t than that the \
    their theirs them then there these they this those through to too under until up upon us ve \
    very via was we were what when where whether which while who whom whose why will with within \
    without would you your yours yourself";

/// Polite and filler words. Only a query drops them: in an indexed text they may mean something.
const FILLER_WORDS: &str = "able additionally afterwards currently finally firstly furthermore hello \
    help hey hi kindly lastly let lets like moreover need needs please possible really secondly \
    thank thanks want wanted wants";

/// Words that could occur in any request, and so get a low weight.
const VAGUE_WORDS: &str = "assist available based best detail find get give go good great info information \
    interested know look make one provide regarding related see something specific suggest \
    thing try way";

/// Groups of verbs that APIs use interchangeably.
const SYNONYMS: [&str; 6] = [
    "get show fetch retrieve give display view obtain",
    "list show enumerate",
    "search find lookup",
    "create add new make",
    "update change modify edit",
    "delete remove erase",
];

/// An English stemmer.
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

    /// The stems of `words` in order, without stop words.
    pub(crate) fn stems(&mut self, words: impl IntoIterator<Item = String>) -> Vec<String> {
        let words = words.into_iter().filter(|word| !is_stop_word(word));
        words.map(|word| if word.ends_with('#') { word } else { self.stem(&word) }).collect()
    }

    pub(crate) fn vague(&mut self) -> Vec<String> {
        VAGUE_WORDS.split(' ').map(|word| self.stem(word)).collect()
    }

    /// Every ordered pair of the stems of two synonymous verbs.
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

pub(crate) fn is_filler(word: &str) -> bool {
    static SET: LazyLock<HashSet<&str>> = LazyLock::new(|| FILLER_WORDS.split(' ').collect());
    SET.contains(word)
}

pub(crate) fn is_vague(word: &str) -> bool {
    VAGUE_WORDS.split(' ').any(|vague| vague == word)
}

/// Returns true if a word says anything about what is asked for.
pub(crate) fn is_content_word(word: &str) -> bool {
    !is_stop_word(word) && !is_filler(word)
}

/// The words of a text in lower case. An id such as `ab_0042` becomes `ab#`, so that it matches any
/// id with that prefix.
pub(crate) fn words(text: &str) -> Vec<String> {
    let mut words = Vec::new();
    for token in text.split(|c: char| !c.is_alphanumeric() && c != '_') {
        match id_prefix(token) {
            Some(kind) => words.push(format!("{kind}#")),
            None => {
                words.extend(token.split('_').flat_map(split_camel_case).map(str::to_lowercase))
            }
        }
    }
    words.retain(|word| word.len() <= MAX_WORD_BYTES);
    words
}

/// Splits `greenhouse` into "green house", if both halves are `known` words and the whole is not.
pub(crate) fn split_compound(word: &str, known: &HashSet<String>) -> Option<String> {
    const MIN_HALF_BYTES: usize = 3;
    let is_word = |half: &str| known.contains(half) && !is_stop_word(half);
    let ends = (MIN_HALF_BYTES..=word.len().saturating_sub(MIN_HALF_BYTES))
        .filter(|_| !known.contains(word));
    let mut halves = ends.filter_map(|end| word.split_at_checked(end));
    halves.find(|(a, b)| is_word(a) && is_word(b)).map(|(a, b)| format!("{a} {b}"))
}

/// Writes a name such as `shed.lockDoor` as words: "shed lock door".
pub(crate) fn name_as_words(name: &str) -> String {
    let parts = name.split(|c: char| !c.is_alphanumeric()).flat_map(split_camel_case);
    parts.collect::<Vec<_>>().join(" ").to_lowercase()
}

fn id_prefix(token: &str) -> Option<&str> {
    let (kind, rest) = token.split_once('_')?;
    let is_kind =
        (2..=8).contains(&kind.len()) && kind.bytes().all(|byte| byte.is_ascii_lowercase());
    (is_kind && !rest.contains('_') && rest.contains(|c: char| c.is_ascii_digit())).then_some(kind)
}

/// Splits `readHTMLPage` into `read`, `HTML` and `Page`. `URLs` stays whole.
fn split_camel_case(token: &str) -> Vec<&str> {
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

/// One term for each two adjacent stems, which is the same in either order.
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
