//! Joins the pages of a large result again, for a client that wants it whole. A *cursor* such as `s1.1.93` names a
//! step, and then the index at which a page stopped on each level of nesting.

use serde_json::{Value, json};

use crate::{Reply, reply, script_reply};

impl Reply {
    /// Returns a JSON pointer to the first object in the body whose result is cut, and the cursor of the rest.
    /// That object is a step, or the body itself for a script.
    fn first_cut(&self) -> Option<(String, String)> {
        let steps = self.body["steps"].as_array().map_or(0, Vec::len);
        let of_steps = (0..steps).map(|index| format!("/steps/{index}"));
        std::iter::once(String::new()).chain(of_steps).find_map(|place| {
            let cursor = self.body.pointer(&place)?["more"]["cursor"].as_str()?;
            Some((place, cursor.to_owned()))
        })
    }

    /// Returns the arguments with which `inspect` gives the next page, unless every result is whole.
    pub fn next_page(&self) -> Option<Value> {
        let (_, cursor) = self.first_cut()?;
        Some(json!({"run_id": self.body["run_id"], "cursor": cursor}))
    }

    /// Adds the page in `answer`, which is the body of the reply to [`Self::next_page`]. If that has no page, this
    /// changes nothing and returns false.
    pub fn add_page(&mut self, mut answer: Value) -> bool {
        let Some((place, cursor)) = self.first_cut() else { return false };
        let page = answer.pointer_mut(&format!("{place}/result")).map(Value::take);
        let more = answer.pointer_mut(&format!("{place}/more")).map(Value::take);
        let (Some(page), Some(cut)) = (page, self.body.pointer_mut(&place)) else { return false };
        join(&mut cut["result"], page, cursor.matches('.').count());
        match more {
            Some(more) => cut["more"] = more,
            None => remove(cut, "more"),
        }
        if self.first_cut().is_none() {
            self.remove_paging_note();
        }
        true
    }

    fn remove_paging_note(&mut self) {
        let notes = self.body["next"].as_str().unwrap_or_default();
        let notes = notes.replace(reply::PAGING, "").replace(script_reply::PAGING, "");
        match Vec::from_iter(notes.split_whitespace()).join(" ") {
            rest if rest.is_empty() => remove(&mut self.body, "next"),
            rest => self.body["next"] = rest.into(),
        }
    }
}

fn remove(object: &mut Value, name: &str) {
    if let Value::Object(fields) = object {
        fields.shift_remove(name);
    }
}

/// Appends a page to the pages before it. `depth` is the number of indexes in the page's cursor, which tells
/// whether a list was cut inside an item or between two.
pub(crate) fn join(whole: &mut Value, page: Value, depth: usize) {
    match (whole, page) {
        (Value::String(text), Value::String(rest)) => text.push_str(&rest),
        (Value::Array(items), Value::Array(rest)) => {
            let mut rest = rest.into_iter();
            if depth > 1
                && let Some((last, first)) = items.last_mut().zip(rest.next())
            {
                join(last, first, depth - 1);
            }
            items.extend(rest);
        }
        (Value::Object(fields), Value::Object(rest)) => {
            for (name, part) in rest {
                join(fields.entry(name).or_insert(Value::Null), part, depth.saturating_sub(1));
            }
        }
        (whole, page) => *whole = page,
    }
}
