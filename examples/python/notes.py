"""A connector in Python that keeps notes. docs/reference/connectors.md says how to build it."""

import json

from componentize_py_types import Err
from wit_world import exports
from wit_world.imports import sql, types

MANIFEST = {
    "manifest_version": 1,
    "version": "0.1.0",
    "summary": "Keeps notes",
    "access": {"storage": True},
    "reports_destinations": True,
    "capabilities": [
        {
            "name": "list",
            "summary": "Lists the notes, oldest first.",
            "risk": "read",
            "scopes": ["read"],
            "args_schema": {"type": "object", "properties": {}},
            "examples": [{"args": {}}],
        },
        {
            "name": "add",
            "summary": "Adds a note.",
            "risk": "write",
            "scopes": ["write"],
            "args_schema": {
                "type": "object",
                "properties": {"text": {"type": "string"}},
                "required": ["text"],
            },
            "keyed": {},
            "effect": {"fields": ["text"]},
            "examples": [
                {
                    "args": {"text": "Buy tea"},
                    "counted_by": {"capability": "list", "args": {}, "path": "/items"},
                }
            ],
        },
    ],
}


def select(statement: str, *params: str) -> list[dict[str, str]]:
    """Runs a query whose parameters and columns are all text."""
    table = sql.query(statement, [sql.Value_Text(param) for param in params])
    rows = ([cell.value for cell in row if isinstance(cell, sql.Value_Text)] for row in table.rows)
    return [dict(zip(table.columns, row, strict=True)) for row in rows]


def added_by(attempt: types.Attempt) -> list[dict[str, str]]:
    """Returns the note that this operation added, as a list of at most one row."""
    return select("SELECT id, text FROM notes WHERE id = ?1", attempt.operation_id)


class Handler(exports.Handler):
    """An exception ends the call as a trap, and the host rolls its SQL back."""

    def describe(self) -> str:
        return json.dumps(MANIFEST)

    def migrate(self) -> None:
        sql.execute_script("CREATE TABLE IF NOT EXISTS notes (id TEXT PRIMARY KEY, text TEXT)")

    def prepare(self, call: types.Call) -> types.Facts:
        return types.Facts(
            target=None, effect=None, amount=None, preview=[], state=None, objection=None
        )

    def invoke(self, call: types.Call, attempt: types.Attempt | None) -> types.Outcome:
        if attempt is None:
            items = select("SELECT id, text FROM notes ORDER BY rowid")
            return types.Outcome_Done(json.dumps({"items": items}))
        # The operation id is the note's primary key, so a retry cannot add a second note.
        text = json.loads(call.args)["text"]
        select("INSERT OR IGNORE INTO notes VALUES (?1, ?2)", attempt.operation_id, text)
        return types.Outcome_Done(json.dumps(added_by(attempt)[0]))

    def reconcile(self, call: types.Call, attempt: types.Attempt) -> types.Finding:
        found = added_by(attempt)
        return types.Finding_Found(json.dumps(found[0])) if found else types.Finding_Absent()

    def import_manifest(self, document: bytes | None, options: str) -> str:
        failure = types.Failure("not_a_bridge", "This connector's capabilities are fixed.")
        raise Err(types.Refusal_Rejected(failure))
