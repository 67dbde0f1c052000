// A connector in JavaScript that keeps notes. docs/reference/connectors.md says how to build it.

import { executeScript, query } from "purser:connector/sql@1.0.0";

const manifest = {
  manifest_version: 1,
  version: "0.1.0",
  summary: "Keeps notes",
  access: { storage: true },
  reports_destinations: true,
  capabilities: [
    {
      name: "list",
      summary: "Lists the notes, oldest first.",
      risk: "read",
      scopes: ["read"],
      args_schema: { type: "object", properties: {} },
      examples: [{ args: {} }],
    },
    {
      name: "add",
      summary: "Adds a note.",
      risk: "write",
      scopes: ["write"],
      args_schema: { type: "object", properties: { text: { type: "string" } }, required: ["text"] },
      keyed: {},
      effect: { fields: ["text"] },
      examples: [
        { args: { text: "Buy tea" }, counted_by: { capability: "list", args: {}, path: "/items" } },
      ],
    },
  ],
};

/**
 * Runs a query whose parameters and columns are all text.
 * @param {string} statement
 * @param {string[]} params
 */
function select(statement, ...params) {
  const { columns, rows } = query(
    statement,
    params.map((val) => ({ tag: "text", val })),
  );
  return rows.map((row) =>
    Object.fromEntries(row.map((cell, i) => [columns[i], cell.tag === "text" ? cell.val : null])),
  );
}

/**
 * Returns the note that this operation added, if there is one.
 * @param {string} operationId
 */
function addedBy(operationId) {
  return select("SELECT id, text FROM notes WHERE id = ?1", operationId)[0];
}

/**
 * An exception ends the call as a trap, and the host rolls its SQL back.
 * @type {typeof import("purser:connector/handler@1.0.0")}
 */
export const handler = {
  describe: () => JSON.stringify(manifest),

  migrate() {
    executeScript("CREATE TABLE IF NOT EXISTS notes (id TEXT PRIMARY KEY, text TEXT)");
  },

  prepare: () => ({ preview: [] }),

  invoke(call, attempt) {
    if (!attempt) {
      const items = select("SELECT id, text FROM notes ORDER BY rowid");
      return { tag: "done", val: JSON.stringify({ items }) };
    }
    // The operation id is the note's primary key, so a retry cannot add a second note.
    const { text } = JSON.parse(call.args);
    select("INSERT OR IGNORE INTO notes VALUES (?1, ?2)", attempt.operationId, text);
    return { tag: "done", val: JSON.stringify(addedBy(attempt.operationId)) };
  },

  reconcile(_call, attempt) {
    const note = addedBy(attempt.operationId);
    return note ? { tag: "found", val: JSON.stringify(note) } : { tag: "absent" };
  },

  importManifest() {
    const val = { code: "not_a_bridge", message: "This connector's capabilities are fixed." };
    throw { tag: "rejected", val };
  },
};
