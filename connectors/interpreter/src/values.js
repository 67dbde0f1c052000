// Turns a script's values into text: JSON for the host, which `encode.rs` writes, and short forms for messages.

// biome-ignore lint/correctness/noUnusedVariables: `turns.js` uses it.
const quote = JSON.stringify;
/** The first request of a hand-written paging loop leaves such an argument undefined. */
const PAGING_ARGUMENT = /^(\w*cursor|\w*(page|next)_?token|(starting_?)?after|offset|page)$/i;

/** Stands, in text, for the result of a write that a dry run did not make. */
const UNKNOWN_TEXT = "<known once the write is made>";
/** The objects that stand for such a result, or for a part of one. */
const unknowns = new WeakSet();

/**
 * Tells `encode.rs` what to write for an object that is not plain, as a kind and its content.
 * @type {(value: Fields) => Simplified}
 */
function simplify(value) {
  if (unknowns.has(value)) return ["value", UNKNOWN_TEXT];
  if (typeof value === "function") return ["refusal", "is a function, which JSON cannot hold."];
  if (Array.isArray(value) || value instanceof Set || ArrayBuffer.isView(value)) {
    return ["items", Array.from(/** @type {Iterable<unknown>} */ (value))];
  }
  if (value instanceof Map) {
    const entries = Array.from(value);
    if (entries.some(([key]) => typeof key === "object" && key !== null)) {
      return ["refusal", "is a Map whose keys are objects."];
    }
    return ["entries", entries.map(([key, field]) => [String(key), field])];
  }
  if (value instanceof Promise) {
    return ["refusal", "is a promise. Put await before it, or use Promise.all."];
  }
  if (value instanceof Date && Number.isNaN(value.getTime())) {
    return ["refusal", "is an invalid date."];
  }
  if (value instanceof Error) {
    return ["entries", Object.entries({ ...value, message: value.message })];
  }
  if (typeof value.toJSON === "function") return ["value", value.toJSON()];
  if (typeof value.next === "function") {
    return ["refusal", "is an iterator. Write [...it] for its items."];
  }
  const tag = Object.prototype.toString.call(value);
  if (tag === "[object Object]") return ["entries", Object.entries(value)];
  return ["refusal", `is a ${tag.slice(8, -1)}, which JSON cannot hold.`];
}

const encodingHelpers = {
  simplify,
  /** @param {string} key */
  isPagingArgument: (key) => PAGING_ARGUMENT.test(key),
  /** @param {string} message */
  newError: (message) => new TypeError(message),
};

/**
 * `name` is what an error calls the value. The rules are strictest for "args".
 * @type {(root: unknown, name: Role) => string}
 */
function encode(root, name) {
  return encodeWith(root, name, encodingHelpers);
}

/** @type {(text: string, length: number) => string} */
function shorten(text, length) {
  return (text.length > length ? `${text.slice(0, length)}…` : text).toWellFormed();
}

/**
 * Returns any value as text for a message.
 * @type {(value: unknown, length: number) => string}
 */
// biome-ignore lint/correctness/noUnusedVariables: `turns.js` uses it.
function show(value, length) {
  if (typeof value !== "object" || value instanceof Error) return shorten(String(value), length);
  try {
    return shorten(encode(value, "value"), length);
  } catch (error) {
    return shorten(`(${/** @type {Error} */ (error).message})`, length);
  }
}
