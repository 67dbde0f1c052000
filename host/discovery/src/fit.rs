//! Judges the matches of a search against what the query asks for: it leaves writes out of the answer to a
//! question, puts an action that is asked for by name first, and notices when nothing fits.

use std::collections::BTreeSet;
use std::sync::Arc;

use purser_core::catalog::Capability;

use crate::intent::{Intent, is_reading_verb, is_removing_verb};
use crate::lookups::ScoredCatalog;
use crate::words::{is_content_word, is_vague, words};
use crate::{Query, Similarity};

/// A question is answered with a write only if no read has this share of the write's score. A tool that nobody
/// has classed counts as a write, and may be the only one that has the answer.
const SHARE_FOR_READ: f32 = 0.6;
/// An action that is asked for by name is put first if it is among this many of the best matches.
pub(crate) const CONTENDERS: usize = 3;
/// A match fits if it has this many of the query's words, or all of them.
const FITTING_WORDS: usize = 2;
/// In hybrid search, a match also fits if its meaning is this close to a part of the query.
const FITTING_COSINE: f32 = 0.4;

fn is_write(capability: &Capability) -> bool {
    capability.declared.risk.is_write()
}

/// The words of the last part of a capability's name.
fn action_words(capability: &Capability) -> Vec<String> {
    words(capability.name.rsplit(['.', '/']).next().unwrap_or_default())
}

/// Returns the writes that only share a subject with a query that asks for facts.
pub(crate) fn needless_writes(view: &ScoredCatalog, intent: &Intent) -> Vec<usize> {
    if !intent.has_question && !intent.has_reading_verb {
        return Vec::new();
    }
    let matches = (0..view.scores.len()).filter(|number| view.scores[*number] > 0.0);
    let (writes, reads): (Vec<_>, Vec<_>) =
        matches.partition(|number| is_write(&view.capabilities[*number]));
    let best_read = reads.iter().map(|number| view.scores[*number]).fold(0.0, f32::max);
    // "Get" and its like can ask for a change too, so there a write stays if it beats every read.
    let share = if intent.has_question { SHARE_FOR_READ } else { 1.0 };
    let is_needless = |number: &usize| {
        let action = action_words(&view.capabilities[*number]);
        let removes = action.iter().any(|word| is_removing_verb(word));
        let may_be_read = !removes && action.iter().any(|word| is_reading_verb(word));
        (removes && intent.has_question)
            || (!may_be_read && best_read >= share * view.scores[*number])
    };
    writes.into_iter().filter(is_needless).collect()
}

/// If the best match is a read, puts before it a write that the query asks for by name. The read has often won
/// because it has the same nouns, and is only the look-up for that write.
pub(crate) fn put_action_first(
    capabilities: &[Arc<Capability>],
    ranked: &mut [usize],
    intent: &Intent,
) {
    let is_commanded = |number: &usize| {
        let capability = &capabilities[*number];
        let verb = action_words(capability).into_iter().next();
        is_write(capability)
            && verb.is_some_and(|verb| !verb.ends_with('s') && intent.commands(&verb))
    };
    if ranked.first().is_some_and(|first| !is_write(&capabilities[*first]))
        && let Some(position) = ranked.iter().take(CONTENDERS).position(is_commanded)
    {
        ranked[..=position].rotate_right(1);
    }
}

/// The number of different words that say what a query is about. Names and numbers are values for arguments,
/// which no capability is expected to mention.
fn subject_words(query: &str) -> usize {
    let tokens = query.split(|c: char| !c.is_alphanumeric() && c != '_');
    let tokens = tokens.filter(|token| !token.is_empty()).enumerate();
    let plain = tokens.filter(|(position, token)| {
        token.chars().all(char::is_alphabetic)
            && (*position == 0 || !token.contains(char::is_uppercase))
    });
    let plain: BTreeSet<_> = plain.map(|(_, token)| token.to_lowercase()).collect();
    plain.iter().filter(|word| is_content_word(word) && !is_vague(word)).count()
}

/// What is known of how well each capability fits one query.
pub(crate) struct Evidence<'a> {
    pub(crate) capabilities: &'a [Arc<Capability>],
    /// For each capability, how many of the query's words it has.
    pub(crate) matched_words: &'a [usize],
    pub(crate) similarity: Option<&'a Similarity>,
}

impl Evidence<'_> {
    /// Whether any of the matches is likely to do what the query asks. A change needs a write.
    pub(crate) fn has_fit(&self, found: &[usize], query: &Query, intent: &Intent) -> bool {
        let needed = subject_words(&query.whole).min(FITTING_WORDS);
        let is_near = |number: usize| {
            self.similarity.is_some_and(|Similarity(cosines)| {
                cosines.iter().any(|part| part[number] >= FITTING_COSINE)
            })
        };
        found.iter().any(|&number| {
            (!intent.has_changing_verb || is_write(&self.capabilities[number]))
                && (self.matched_words[number] >= needed || is_near(number))
        })
    }
}
