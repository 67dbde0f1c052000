//! A report as Markdown. What a model or a customer wrote stays text: it makes no link, image or heading.

use std::fmt::{self, Display, Formatter};

use serde::Serialize;
use serde_json::{Value, json};

use super::{Cost, Report, Step, Worker};
use crate::event::Citation;

/// Escapes Markdown, and joins the text into one line.
fn text(given: &str) -> String {
    let words = Vec::from_iter(given.split_whitespace()).join(" ");
    let escaped = words.char_indices().map(|(at, c)| {
        let is_inside = words[..at].ends_with(char::is_alphanumeric)
            && words[at + c.len_utf8()..].starts_with(char::is_alphanumeric);
        let is_markup = "\\`*[]<>&|~".contains(c)
            || (c == '_' && !is_inside)
            || words[at..].starts_with("://")
            || (c == '.'
                && words.as_bytes()[at.saturating_sub(3)..at].eq_ignore_ascii_case(b"www"))
            || (at == 0 && "#=-+".contains(c));
        if is_markup { format!("\\{c}") } else { c.into() }
    });
    escaped.collect()
}

fn plain(value: impl Serialize) -> String {
    match json!(value) {
        Value::String(given) => text(&given),
        other => text(&other.to_string()),
    }
}

fn quoted(f: &mut Formatter<'_>, given: &str) -> fmt::Result {
    given.lines().try_for_each(|line| writeln!(f, "> {}", text(line)))
}

impl Display for Report<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let id = self.id;
        writeln!(f, "# {}\n", text(self.task))?;
        if let Some((reason, detail)) = self.stop_reason.zip(self.stop_detail) {
            let detail = text(detail.trim_end_matches('.'));
            writeln!(f, "{id} stopped with `{}`: {detail}.", reason.as_str())?;
        } else if let Some(run) = self.waiting {
            let run_id = plain(&run["run_id"]);
            writeln!(f, "{id} waits for {run_id}, which is {}.", plain(&run["status"]))?;
        } else {
            writeln!(f, "{id} is under way, or was interrupted.")?;
        }
        writeln!(f, "\n## Answer\n")?;
        match self.answer {
            Some(answer) => quoted(f, answer)?,
            None => writeln!(f, "There is no answer. What the agents found is below.")?,
        }
        for (holds, remark) in [
            (self.succeeded, "The answer says that the task is not complete."),
            (self.accepted, "The critic did not accept it."),
        ] {
            if holds == Some(false) && self.answer.is_some() {
                writeln!(f, "\n{remark}")?;
            }
        }

        writeln!(f, "\n## Evidence\n")?;
        for Citation { run_id, step, item, quote } in &self.evidence {
            let item = item.as_ref().map(|item| format!(", {}", text(item))).unwrap_or_default();
            writeln!(f, "- “{}” ({} step {step}{item})", text(quote), text(run_id))?;
        }
        if self.evidence.is_empty() {
            writeln!(f, "None.")?;
        }
        if !self.dropped_citations.is_empty() {
            writeln!(
                f,
                "\nCitations that were dropped, since their results do not hold their quotes: {}.",
                self.dropped_citations.len()
            )?;
        }

        writeln!(f, "\n## Failure modes\n")?;
        for (mode, agent) in self.failure_modes.iter().zip(&self.shown_by) {
            writeln!(f, "- `{}` ({agent})", plain(mode))?;
        }
        if self.failure_modes.is_empty() {
            writeln!(f, "None found.")?;
        }
        self.workers.iter().try_for_each(|worker| write!(f, "\n{worker}"))?;
        self.costs(f)
    }
}

impl Report<'_> {
    fn costs(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Cost { nanodollars, ceiling_nanodollars: ceiling, calls, .. } = self.cost;
        writeln!(f, "\n## Cost\n\n| Role | Model calls | Cost |\n|---|---|---|")?;
        for (role, spent) in &self.cost.nanodollars_by_role {
            let count = calls.iter().filter(|call| call.account == *role).count();
            writeln!(f, "| {role} | {count} | {spent} |")?;
        }
        writeln!(f, "| **All**, of {ceiling} at most | {} | **{nanodollars}** |", calls.len())?;
        let Cost { frontier, always_frontier_nanodollars: frontier_cost, .. } = self.cost;
        writeln!(f, "| The same tokens, always on {} | | {frontier_cost} |", text(frontier))?;
        writeln!(f, "\nPrices are illustrative, and dated {}.", text(self.cost.prices_dated))?;
        if let assumed @ 1.. = calls.iter().filter(|it| it.usage.is_none()).count() {
            writeln!(
                f,
                "Calls that reported no usage, and are counted at their worst case: {assumed}."
            )?;
        }
        self.escalations.iter().try_for_each(|it| {
            writeln!(f, "The frontier model served {}: `{}`.", it.agent, plain(it.reason))
        })
    }
}

impl Display for Worker<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        const MAX_RESULT: usize = 300;
        let state =
            self.succeeded.map_or("unfinished", |it| if it { "succeeded" } else { "failed" });
        writeln!(f, "## Work of {}: {state}\n", self.name)?;
        if let Some(scopes) = &self.scopes {
            writeln!(f, "Task: {}\n\nScopes: {}\n", text(self.task), text(&scopes.join(", ")))?;
            self.answer
                .into_iter()
                .try_for_each(|answer| quoted(f, answer).and_then(|()| writeln!(f)))?;
        }
        self.cut_short
            .into_iter()
            .try_for_each(|why| writeln!(f, "It was cut short: {}.\n", text(why)))?;
        writeln!(f, "- Tool calls: {} made, {} skipped", self.tool_calls, self.skipped_calls)?;
        for Step { run_id, step, capability, status, count, result } in &self.steps {
            let place =
                count.map_or(format!("step {step}"), |count| format!("{count} of its writes"));
            write!(f, "- {} {place}, {}, {}", text(run_id), plain(capability), plain(status))?;
            let excerpt = result.map(|result| format!("{:.MAX_RESULT$}", result.to_string()));
            writeln!(f, "{}", excerpt.map(|it| format!(": {}", text(&it))).unwrap_or_default())?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn markup_is_escaped_and_an_id_is_left_alone() {
        assert_eq!(super::text("# ![x](u) <b>\n_é_ DB_POOL"), r"\# !\[x\](u) \<b\> \_é\_ DB_POOL");
    }
}
