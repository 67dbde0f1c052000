//! Episodic memory: notes that a tenant's agents keep from one run to the next. Saving one is a write like
//! any other, so policy decides what may be remembered.
//!
//! An operation id is Purser's idempotency key for one write, and is the same on every attempt.

use purser_sdk::{Facts, Found, Operation, Page, Paging, Result, capability, sql};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize, JsonSchema)]
struct Note {
    id: String,
    text: String,
    saved_by: String,
    saved_at: String,
    /// The run that saved it.
    source_run: String,
}

#[derive(Deserialize, JsonSchema)]
struct SaveNote {
    /// One fact or lesson, complete in itself, with the ids and dates that it is about.
    #[schemars(length(min = 1, max = 2000))]
    text: String,
}

/// Saves a note that later runs of any agent in this company can find.
#[capability(
    name = "note.save",
    risk = "write",
    keywords = ["remember", "memorise", "memory", "record", "lesson", "finding", "keep for later", "write down"],
    keyed,
    effect = ["text"],
    prepare = prepare,
    reconcile = reconcile,
    example = r#"{"text": "The pool is too small for the nightly import."}"#,
    counted_by("notes.search", "{}")
)]
fn save(args: SaveNote, operation: &Operation) -> Result<Note> {
    if let Some(note) = saved_by(operation)? {
        return Ok(note);
    }
    sql::one(
        "INSERT INTO notes (text, folded, saved_by, saved_at, source_run, operation_id)
         VALUES (?1, ?2, ?3, strftime('%Y-%m-%dT%H:%M:%SZ', ?4, 'unixepoch'), ?5, ?6) RETURNING *",
        (
            &args.text,
            args.text.to_lowercase(),
            operation.user(),
            operation.first_sent_at() / 1_000,
            operation.run_id(),
            operation.id(),
        ),
    )
}

fn prepare(_: SaveNote) -> Result<Facts> {
    Ok(Facts::default().show("Read by", "Every later agent that may search the notes"))
}

/// Finds out whether the write took effect. Purser calls this when it does not know the outcome.
fn reconcile(_: SaveNote, operation: &Operation) -> Result<Found<Note>> {
    saved_by(operation).map(Found::from)
}

fn saved_by(operation: &Operation) -> Result<Option<Note>> {
    sql::first("SELECT * FROM notes WHERE operation_id = ?1", [operation.id()])
}

#[derive(Deserialize, JsonSchema)]
struct SearchNotes {
    /// Words or ids. Without any, the latest notes are given.
    #[schemars(length(max = 500))]
    query: Option<String>,
    #[serde(flatten)]
    paging: Paging,
}

/// Finds the notes that earlier runs saved, with the most matching words first.
#[capability(
    name = "notes.search",
    risk = "read",
    keywords = ["recall", "remember", "memory", "earlier findings", "past", "before", "known", "lessons", "history"],
    looks_up = "note",
    example = r#"{"query": "pool import"}"#
)]
fn search(args: SearchNotes) -> Result<Page<Note>> {
    let query = args.query.unwrap_or_default().to_lowercase();
    let words =
        query.split_whitespace().map(|word| word.trim_matches(|c: char| !c.is_alphanumeric()));
    let words: Vec<_> = words.filter(|word| !word.is_empty()).collect();
    sql::page(
        "SELECT * FROM (
             SELECT *, (SELECT count(DISTINCT value) FROM json_each(?1) WHERE instr(folded, value)) AS matches FROM notes)
         WHERE matches > 0 OR ?1 = '[]' ORDER BY matches DESC, number DESC",
        [words],
        &args.paging,
    )
}

purser_sdk::connector!(save, search; migrations = [include_str!("schema.sql")]);
