//! Counts model tokens, with the same tokenizer for every tool set and agent.
//!
//! Each turn's input is the tool list and the whole conversation so far, as a provider bills it. A
//! provider's own framing is left out.

use std::collections::BTreeMap;

use parking_lot::Mutex;
use purser_core::Digest;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

pub(super) const TOKENIZER: &str = "o200k_base";

pub(super) fn count(text: &str) -> u64 {
    tiktoken_rs::o200k_base_singleton().encode_ordinary(text).len() as u64
}

/// Counts the tokens of a tool list. The count is cached, since trials repeat the same few lists.
pub(super) fn count_tools<'a>(tools: impl Iterator<Item = &'a Value>) -> u64 {
    static COUNTED: Mutex<BTreeMap<Digest, u64>> = Mutex::new(BTreeMap::new());
    let shown = tools.map(|tool| json!({"name": tool["name"], "description": tool["description"], "input_schema": tool["inputSchema"]}));
    let text = Value::from_iter(shown).to_string();
    *COUNTED.lock().entry(Digest::of_bytes(text.as_bytes())).or_insert_with(|| count(&text))
}

#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub(super) struct Tokens {
    /// The size of the tool list, which is sent on every turn and is included in `input`.
    pub(super) tool_list: u64,
    pub(super) turns: u64,
    pub(super) input: u64,
    pub(super) output: u64,
    #[serde(skip)]
    conversation: u64,
}

impl Tokens {
    pub(super) fn new(tool_list: u64) -> Self {
        Self { tool_list, ..Self::default() }
    }

    pub(super) fn add_input(&mut self, tokens: u64) {
        self.conversation += tokens;
    }

    /// Counts a turn in which the agent writes this many tokens.
    pub(super) fn add_turn(&mut self, tokens: u64) {
        self.turns += 1;
        self.input += self.tool_list + self.conversation;
        self.output += tokens;
        self.conversation += tokens;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_turn_pays_for_the_tools_and_for_all_before_it() {
        let mut tokens = Tokens::new(1_000);
        for (received, written) in [(count("hello world"), 10), (100, 5)] {
            tokens.add_input(received);
            tokens.add_turn(written);
        }
        assert_eq!((tokens.input, tokens.output), (1_002 + 1_112, 15));
    }
}
