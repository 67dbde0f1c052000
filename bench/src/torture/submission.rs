//! What a torture client sends in one call of `execute`: a single write, or a script (a JavaScript
//! program) that makes four. Each write is a numbered job, whose effects can be counted.

use std::ops::Range;

use serde_json::{Value, json};

use super::job::Jobs;

/// One submission in this many is a script.
const SCRIPT_EVERY: usize = 4;
pub(super) const WRITES_PER_SCRIPT: usize = 4;
/// Single writes and scripts take turns at blocks of this many job numbers, so that the jobs that
/// compete for one budget are all single writes.
const BLOCK: usize = 40;

/// The script catches every error, so it must always return, with a word for what became of each write.
const PRELUDE: &str = "const attempt = ([name, args]) => call(name, args).then(() => 'done', \
                       error => error.status == 'failed' ? error.code : error.status);";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Shape {
    Step,
    /// A script that awaits each write in turn, with a read before it if the connectors have one.
    Sequential,
    /// A script that awaits its writes together.
    Concurrent,
    /// The same, from a user whose writes need approval. The approver leaves the last one out.
    Approved,
}

#[derive(Debug, Clone, Copy)]
pub(super) struct Submission {
    pub(super) shape: Shape,
    first_job: usize,
}

pub(super) fn is_in_script(job: usize) -> bool {
    job / BLOCK % 2 == 1
}

impl Submission {
    pub(super) fn nth(index: usize) -> Self {
        let scripts_before = index / SCRIPT_EVERY;
        let in_even_block = |count: usize| count / BLOCK * 2 * BLOCK + count % BLOCK;
        if index % SCRIPT_EVERY < SCRIPT_EVERY - 1 {
            return Self { shape: Shape::Step, first_job: in_even_block(index - scripts_before) };
        }
        let shapes = [Shape::Sequential, Shape::Concurrent, Shape::Approved];
        Self {
            shape: shapes[scripts_before % shapes.len()],
            first_job: BLOCK + in_even_block(scripts_before * WRITES_PER_SCRIPT),
        }
    }

    pub(super) fn jobs(self) -> Range<usize> {
        let count = if self.shape == Shape::Step { 1 } else { WRITES_PER_SCRIPT };
        self.first_job..self.first_job + count
    }

    /// Returns the job that the approver leaves out.
    pub(super) fn declined_job(self) -> Option<usize> {
        self.jobs().last().filter(|_| self.shape == Shape::Approved)
    }

    /// Returns the arguments of `execute`.
    pub(super) fn arguments(self, jobs: &dyn Jobs) -> Value {
        let body = match self.shape {
            Shape::Step => {
                let (capability, args) = jobs.call(self.first_job);
                return json!({"steps": [{"capability": capability, "args": args}]});
            }
            Shape::Sequential => {
                let read = jobs.read().map(|read| format!("await attempt({});", json!(read)));
                format!(
                    "const outcomes = [];\n\
                     for (const write of writes) {{ {} outcomes.push(await attempt(write)); }}\n\
                     return outcomes;",
                    read.unwrap_or_default()
                )
            }
            Shape::Concurrent | Shape::Approved => {
                "return await Promise.all(writes.map(attempt));".to_owned()
            }
        };
        let writes = json!(Vec::from_iter(self.jobs().map(|job| jobs.call(job))));
        json!({"script": format!("{PRELUDE}\nconst writes = {writes};\n{body}")})
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn no_two_submissions_share_a_job_and_its_number_says_whether_a_script_makes_it() {
        let mut seen = BTreeSet::new();
        for submission in (0..1_000).map(Submission::nth) {
            for job in submission.jobs() {
                assert!(seen.insert(job), "{job}");
                assert_eq!(is_in_script(job), submission.shape != Shape::Step);
            }
        }
    }
}
