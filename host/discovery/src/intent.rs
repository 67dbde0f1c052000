//! Reads from a query's wording whether it asks for facts or for a change. The word lists are general English.
//!
//! A *phrase* is a part of a sentence, between commas or connectives such as "and".

const CONNECTIVES: [&str; 5] = ["and", "then", "but", "so", "also"];
const COURTESIES: [&str; 4] = ["please", "now", "first", "just"];
const QUESTION_WORDS: &str = "what which who whom whose when where why how is are was were did does \
    has have any";
const READING_VERBS: &str = "list show find search count get fetch read view lookup query describe \
    summarise summarize";
/// With one of these, a question asks how to do something, or asks for it to be done.
const REQUESTS: [&str; 17] = [
    " how to ",
    " how do i ",
    " how do we ",
    " how can ",
    " can i ",
    " can we ",
    " can you ",
    " could ",
    " should ",
    " possible ",
    " way to ",
    " tool ",
    " get rid ",
    " get a ",
    " get me ",
    " get them ",
    " have it ",
];
const REMOVING_VERBS: &str = "delete remove erase destroy purge wipe";
const CHANGING_VERBS: &str = "create update modify edit rename cancel send assign upload restart";
/// These are verbs only if a determiner follows.
const AMBIGUOUS_VERBS: &str = "order book schedule post close change move set";
const DETERMINERS: &str = "a an the this that these those my our their his her its all every";

fn is_in(list: &str, word: &str) -> bool {
    list.split(' ').any(|listed| listed == word)
}

pub(crate) fn is_reading_verb(word: &str) -> bool {
    is_in(READING_VERBS, word)
}

pub(crate) fn is_removing_verb(word: &str) -> bool {
    is_in(REMOVING_VERBS, word)
}

#[derive(Debug, Default)]
pub(crate) struct Intent {
    /// Some phrase is a question.
    pub(crate) has_question: bool,
    /// Some phrase starts with a verb such as "list".
    pub(crate) has_reading_verb: bool,
    /// Some phrase starts with a verb such as "delete".
    pub(crate) has_changing_verb: bool,
    /// The words of each phrase that does not ask for facts, and so may ask for a change.
    pub(crate) other_phrases: Vec<Vec<String>>,
}

impl Intent {
    pub(crate) fn of(query: &str) -> Self {
        let mut intent = Self::default();
        for part in query.split(['.', ',', ';', ':', '?', '!', '\n']) {
            let words = crate::words::words(part);
            for phrase in words.split(|word| CONNECTIVES.contains(&word.as_str())) {
                let start = phrase.iter().take_while(|word| COURTESIES.contains(&word.as_str()));
                intent.add(&phrase[start.count()..]);
            }
        }
        intent
    }

    fn add(&mut self, phrase: &[String]) {
        let Some(first) = phrase.first() else { return };
        let text = format!(" {} ", phrase.join(" "));
        let is_request = REQUESTS.iter().any(|request| text.contains(*request));
        if is_in(QUESTION_WORDS, first) && !is_request {
            self.has_question = true;
        } else if is_reading_verb(first) && !is_request {
            self.has_reading_verb = true;
        } else {
            let has_object = phrase.get(1).is_some_and(|second| is_in(DETERMINERS, second));
            self.has_changing_verb |= is_removing_verb(first)
                || is_in(CHANGING_VERBS, first)
                || (has_object && is_in(AMBIGUOUS_VERBS, first));
            self.other_phrases.push(phrase.to_vec());
            return;
        }
        // The facts may be wanted for a change, as in "find a gate to paint".
        if let Some(position) = phrase.iter().position(|word| word == "to") {
            self.other_phrases.push(phrase[position + 1..].to_vec());
        }
    }

    /// Whether the query asks for this action by name, as "water" is in "water it", "I want to water it" and
    /// "give it a water".
    pub(crate) fn commands(&self, verb: &str) -> bool {
        self.other_phrases.iter().any(|phrase| {
            let mut pairs = phrase.array_windows();
            phrase.first().is_some_and(|first| first == verb)
                || pairs.any(|[before, word]| word == verb && is_in("to a an you i", before))
        })
    }
}
