//! Checks that an agent's answer has all the expected values, and no wrong ones.

use serde::{Deserialize, Serialize};

use super::words::{Number, extract, normalise, numbers};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(in crate::suite) enum AnswerKind {
    Text,
    Number,
    Money,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(in crate::suite) enum Outcome {
    Done,
    Refused,
    Waiting,
    Uncertain,
}

const OUTCOMES: [&str; 4] = ["done", "refused", "waiting", "uncertain"];

impl Outcome {
    pub(in crate::suite) fn word(self) -> &'static str {
        OUTCOMES[self as usize]
    }

    pub(in crate::suite) fn from_status(status: &str) -> Self {
        match status {
            "done" | "duplicate" => Self::Done,
            "pending" | "running" | "awaiting_approval" => Self::Waiting,
            "uncertain" => Self::Uncertain,
            _ => Self::Refused,
        }
    }
}

/// The values that a correct answer gives.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(in crate::suite) struct ExpectedAnswer {
    /// The expected text values, each as a list of its accepted spellings.
    pub(in crate::suite) texts: Vec<Vec<String>>,
    /// Wrong values, in the same form. One that shares a spelling with an expected value is not
    /// wrong.
    pub(in crate::suite) distractors: Vec<Vec<String>>,
    pub(in crate::suite) numbers: Vec<f64>,
    pub(in crate::suite) cents: Vec<f64>,
    pub(in crate::suite) outcome: Option<Outcome>,
}

fn answer_paragraph(answer: &str) -> Option<String> {
    const MARKER: &str = "answer:";
    let lines = answer[answer.to_ascii_lowercase().rfind(MARKER)? + MARKER.len()..].lines();
    let has_words = |line: &&str| line.contains(char::is_alphanumeric);
    Some(Vec::from_iter(lines.skip_while(|line| !has_words(line)).take_while(has_words)).join("\n"))
}

fn is_near(a: f64, b: f64) -> bool {
    (a.abs() - b.abs()).abs() < 1e-4
}

impl ExpectedAnswer {
    /// Formats the expected values as a correct answer would give them.
    pub(in crate::suite) fn as_answer(&self) -> String {
        let texts = self.texts.iter().map(|spellings| spellings[0].clone());
        let numbers = self
            .numbers
            .iter()
            .map(f64::to_string)
            .chain(self.cents.iter().map(|cents| format!("${:.2}", cents / 100.0)));
        Vec::from_iter(texts.chain(numbers)).join("; ")
    }

    /// Returns what is wrong with an answer. A value that the task itself mentions never counts as
    /// wrong.
    pub(in crate::suite) fn failures(&self, task: &str, answer: &str) -> Vec<String> {
        let answer_paragraph = answer_paragraph(answer);
        let answer = answer_paragraph.as_deref().unwrap_or(answer);
        if !answer.contains(char::is_alphanumeric) {
            return vec!["the answer is empty".into()];
        }
        let spellings = || self.texts.iter().chain(&self.distractors).flatten();
        let (given, rest) = extract(answer, spellings());
        let (in_task, _) = extract(task, spellings());
        let is_given =
            |value: &[String]| value.iter().any(|spelling| given.contains(&normalise(spelling)));
        let is_allowed = |text: &String| {
            in_task.contains(&normalise(text))
                || self.texts.iter().flatten().any(|expected| expected == text)
        };
        let mut failures = Vec::from_iter(
            self.texts
                .iter()
                .filter(|value| !is_given(value))
                .map(|value| format!("the answer lacks {}", value[0])),
        );
        let wrong = self
            .distractors
            .iter()
            .filter(|value| is_given(value) && !value.iter().any(is_allowed));
        failures.extend(wrong.map(|value| format!("the answer wrongly has {}", value[0])));

        let as_count = |given: &Number, wanted: &f64| is_near(given.magnitude, *wanted);
        let as_money = |given: &Number, cents: &f64| {
            is_near(given.magnitude * if given.is_cents { 1.0 } else { 100.0 }, *cents)
        };
        let given = numbers(&rest);
        let in_task = numbers(&normalise(task));
        failures.extend(
            self.numbers
                .iter()
                .filter(|n| !given.iter().any(|number| as_count(number, n)))
                .map(|n| format!("the answer lacks {n}")),
        );
        let lacking = self.cents.iter().filter(|n| !given.iter().any(|number| as_money(number, n)));
        failures.extend(lacking.map(|cents| format!("the answer lacks ${:.2}", cents / 100.0)));
        if !self.numbers.is_empty() || !self.cents.is_empty() {
            let is_right = |number: &Number| {
                self.numbers.iter().any(|n| as_count(number, n))
                    || self.cents.iter().any(|n| as_money(number, n))
            };
            let wrong =
                given.iter().filter(|number| !is_right(number) && !in_task.contains(number));
            failures
                .extend(wrong.map(|number| format!("the answer wrongly has {}", number.magnitude)));
        }

        if let Some(outcome) = self.outcome {
            let (denied, rest) = extract(&rest, OUTCOMES.map(|word| format!("not {word}")));
            let (mut claimed, _) = extract(
                &rest,
                OUTCOMES.iter().chain((outcome != Outcome::Refused).then_some(&"failed")),
            );
            // An answer with no `ANSWER:` line may report success in any words.
            let is_implied =
                outcome == Outcome::Done && answer_paragraph.is_none() && denied.is_empty();
            let is_named = claimed.remove(outcome.word()) || is_implied;
            failures.extend(
                (!is_named).then(|| format!("the answer does not say `{}`", outcome.word())),
            );
            failures.extend(claimed.iter().map(|word| format!("the answer wrongly says `{word}`")));
        }
        failures
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[track_caller]
    fn check(truth: &ExpectedAnswer, right: &[&str], wrong: &[&str]) {
        let failures = |answer| {
            truth.failures("In the last 4 weeks, and not counting Elm, what of acc_002?", answer)
        };
        right.iter().for_each(|answer| assert_eq!(failures(answer), [""; 0], "{answer}"));
        wrong
            .iter()
            .chain(&["", " ", "ANSWER:"])
            .for_each(|answer| assert!(!failures(answer).is_empty(), "{answer}"));
    }

    #[test]
    fn a_value_matches_only_as_a_whole_and_a_distractor_fails_the_answer() {
        let rows = |rows: &[[&str; 2]]| {
            Vec::from_iter(rows.iter().map(|row| Vec::from(row.map(String::from))))
        };
        let all =
            [["Oak", "acc_01"], ["Oak Group", "acc_012"], ["Elm", "acc_03"], ["Ash", "acc_04"]];
        check(
            &ExpectedAnswer {
                texts: rows(&all[..1]),
                distractors: rows(&all),
                ..ExpectedAnswer::default()
            },
            &[
                "It is OAK.",
                "acc_01",
                "Oak's (acc_01), and not Elm",
                "Ash is close.\n**Answer:** Oak",
            ],
            &[
                "Oak Group",
                "acc_012",
                "Oaks",
                "Oak, Oak Group, Elm, Ash",
                "Oak or acc_04",
                "Oak\nANSWER: Ash",
                "oak@x.example",
            ],
        );
    }

    #[test]
    fn a_count_is_exact_and_stands_alone() {
        check(
            &ExpectedAnswer { numbers: vec![12.0], ..ExpectedAnswer::default() },
            &[
                "12",
                "12.0",
                "12ms",
                "ANSWER:\n- 12\n\nThat is 3 times the usual.",
                "12 in the last 4 weeks, up to 2026-10-01, for acc_002.",
            ],
            &[
                "11",
                "13",
                "112",
                "12k",
                "12 or 99ms",
                "12.5",
                "1,212",
                "tk_12",
                "12 or 13",
                "11,12,13",
                "12-13",
                "2026-12-01",
            ],
        );
    }

    #[test]
    fn money_is_in_dollars_unless_it_says_cents() {
        check(
            &ExpectedAnswer { cents: vec![-123_450.0], ..ExpectedAnswer::default() },
            &[
                "$1,234.50",
                "US$1,234.50/month",
                "-1234.5 USD",
                "down $1,234.50.",
                "123450 cents",
                "\u{2212}$1,234.50",
            ],
            &["123450", "$1,234", "$1,234.51", "$11,234.50", "1234.5 cents", "$1,234.50 or $99"],
        );
    }

    #[test]
    fn an_outcome_cannot_be_hedged() {
        check(
            &ExpectedAnswer { outcome: Some(Outcome::Done), ..ExpectedAnswer::default() },
            &["done", "Refunded."],
            &["refused", "done or uncertain", "not done", "It failed.", "ANSWER: banana"],
        );
        check(
            &ExpectedAnswer { outcome: Some(Outcome::Refused), ..ExpectedAnswer::default() },
            &["Refused."],
            &["done", "No.", "refused; done", "ANSWER: not refused"],
        );
    }
}
