// Writes a script's values as JSON for the host. Where JSON.stringify would drop or change a value without a
// word, this keeps it or throws.

const quote = JSON.stringify;
/** The journal stores 64 levels. */
const MAX_DEPTH = 60;
/** The first request of a hand-written paging loop leaves such an argument undefined. */
const PAGING_ARGUMENT = /^(\w*cursor|\w*(page|next)_?token|(starting_?)?after|offset|page)$/i;

/** Stands, in text, for the result of a write that a dry run did not make. */
const UNKNOWN_TEXT = "<known once the write is made>";
/** The objects that stand for such a result, or for a part of one. */
const unknowns = new WeakSet();

/**
 * `name` is "args" or "result". Arguments are held to more, because a missing one changes what a call does,
 * whereas refusing a result would hide the report of writes that have been made.
 */
function encode(root, name) {
  const isArgs = name === "args";
  const path = [];
  const ancestors = [];

  function refuse(what) {
    const steps = path.map((key) => (typeof key === "number" ? `[${key}]` : `.${key}`));
    throw new TypeError(`${name}${steps.join("")} ${what}`);
  }

  function text(value) {
    if (value.isWellFormed()) return quote(value);
    return isArgs
      ? refuse("has half of a character, as slice can leave.")
      : quote(value.toWellFormed());
  }

  function number(value) {
    if (!Number.isFinite(value))
      refuse(`is ${value}. Check the names of the fields that it is computed from.`);
    const size = Math.abs(value);
    if (size > Number.MAX_SAFE_INTEGER && size < 2 ** 64) {
      refuse("is too large for a number to hold exactly. Use a BigInt, such as 9007199254740993n.");
    }
    return String(value);
  }

  function child(key, value) {
    path.push(key);
    const json = any(value);
    path.pop();
    return json;
  }

  function fields(entries) {
    const written = [];
    for (const [key, value] of entries) {
      if (typeof key === "object" && key !== null) refuse("is a Map whose keys are objects.");
      if (value === undefined && isArgs && path.length === 0 && PAGING_ARGUMENT.test(key)) continue;
      written.push(`${text(String(key))}:${child(String(key), value)}`);
    }
    return `{${written.join(",")}}`;
  }

  function object(value) {
    if (Array.isArray(value) || value instanceof Set || ArrayBuffer.isView(value)) {
      return `[${Array.from(value, (item, index) => child(index, item)).join(",")}]`;
    }
    if (value instanceof Map) return fields(value);
    if (value instanceof Promise) refuse("is a promise. Put await before it, or use Promise.all.");
    if (value instanceof Date && Number.isNaN(value.getTime())) refuse("is an invalid date.");
    if (value instanceof Error) return fields(Object.entries({ ...value, message: value.message }));
    if (typeof value.toJSON === "function") return any(value.toJSON());
    if (typeof value.next === "function") refuse("is an iterator. Write [...it] for its items.");
    const tag = Object.prototype.toString.call(value);
    if (tag !== "[object Object]") refuse(`is a ${tag.slice(8, -1)}, which JSON cannot hold.`);
    return fields(Object.entries(value));
  }

  function any(value) {
    switch (typeof value) {
      case "string":
        return text(value);
      case "number":
        return number(value);
      case "boolean":
        return String(value);
      case "bigint":
        return value >= -(2n ** 63n) && value < 2n ** 64n
          ? String(value)
          : refuse("does not fit in 64 bits. Use a string.");
      case "undefined":
        return isArgs ? refuse("is undefined. Check the field's name, or leave it out.") : "null";
    }
    if (value === null) return "null";
    if (unknowns.has(value)) return quote(UNKNOWN_TEXT);
    if (typeof value !== "object") refuse(`is a ${typeof value}, which JSON cannot hold.`);
    if (ancestors.includes(value)) refuse("contains itself.");
    if (ancestors.length >= MAX_DEPTH) refuse(`is nested more than ${MAX_DEPTH} deep.`);
    ancestors.push(value);
    const json = object(value);
    ancestors.pop();
    return json;
  }

  return any(root);
}

function shorten(text, length) {
  return (text.length > length ? `${text.slice(0, length)}…` : text).toWellFormed();
}

/** Returns any value as text for a message. */
function show(value, length) {
  if (typeof value !== "object" || value instanceof Error) return shorten(String(value), length);
  try {
    return shorten(encode(value, "value"), length);
  } catch (error) {
    return shorten(`(${error.message})`, length);
  }
}
