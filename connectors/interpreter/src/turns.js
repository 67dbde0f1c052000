// Gives a script `call`, `all`, `one` and `console`, and reports each turn (a stretch of computing between two
// rounds of calls) to the host. `session.rs` calls `start` or `resume`, runs the promise jobs, and calls
// `endTurn`. It also supplies `maxCalls` and `currentLine`.

/** As much as a request to Purser can hold. */
const MAX_ARGS = 1 << 20;
const MAX_MESSAGE = 2000;
const MAX_LOG = 2000;
const MAX_LOG_LINE = 500;
const MAX_CANDIDATES = 10;

/**
 * The calls of this turn, which the next `resume` settles.
 * @type {Pending[]}
 */
let pending = [];
let requestCount = 0;
/**
 * The capability of the last call, which the next one often repeats, and its name as JSON.
 * @type {string | undefined}
 */
let lastName;
/** @type {string | undefined} */
let quotedName;
/**
 * `{ value }` or `{ error }`, once the script's function has ended.
 * @type {{ value?: unknown, error?: unknown } | undefined}
 */
let ending;
/**
 * A failure that the script cannot catch.
 * @type {Failure | undefined}
 */
let fatal;
/**
 * The line at which a dry run first looked into the result of a write.
 * @type {Line}
 */
let guessedFromLine = null;
/**
 * The request that each error of a failed call came from.
 * @type {WeakMap<Error, Failure>}
 */
const origins = new WeakMap();
/** @type {string[]} */
const log = [];
let logLength = 0;

// `lines.rs` makes a script assign to these.
globalThis.$throwLine = null;
globalThis.$check = {
  /** @param {typeof $check.iterable} value */
  set iterable(value) {
    if (unknowns.has(value)) needUnknown();
    if (typeof value?.[Symbol.iterator] === "function") return;
    throw new TypeError(`${show(value, 200)} is not iterable`);
  },
  /** @param {unknown} value */
  set object(value) {
    if (value === undefined || value === null) throw new TypeError(`${value} has no fields.`);
  },
};

/** @param {Error} error */
function lineOf(error) {
  const stack = String(error.stack);
  const at = stack.indexOf("(script:");
  return (at >= 0 && Number.parseInt(stack.slice(at + "(script:".length), 10)) || null;
}

/** @param {{}} options */
function checkOptions(options) {
  if (typeof options !== "object" || Array.isArray(options)) {
    throw new TypeError("The third argument must be an object, such as {select: ['id']}.");
  }
  const {
    select = [],
    repeat = false,
    repeat_of = null,
    ...others
  } = /** @type {Fields} */ (options);
  const [other] = Object.keys(others);
  if (other !== undefined) {
    throw new TypeError(`${other} is not an option. The options are select, repeat and repeat_of.`);
  }
  if (!Array.isArray(select) || !select.every((name) => typeof name === "string")) {
    throw new TypeError("select must be an array of field names.");
  }
  if (typeof repeat !== "boolean") throw new TypeError("repeat must be true or false.");
  if (repeat_of !== null && typeof repeat_of !== "string") {
    throw new TypeError("repeat_of must be a string.");
  }
  return encode({ select, repeat, repeat_of }, "args").slice(1, -1);
}

/** @type {(allPages: boolean, ...rest: Parameters<Call>) => Promise<unknown>} */
function request(allPages, capability, args, options) {
  const line = currentLine();
  if (requestCount >= maxCalls) {
    // The host words this error.
    fatal ??= { code: "script_limit", line };
    throw new RangeError("The script has made too many calls.");
  }
  return new Promise((resolve, reject) => {
    if (typeof capability !== "string") {
      throw new TypeError("The first argument must be a capability's name, as a string.");
    }
    const json = encode(args ?? {}, "args");
    if (hasUnknowns && json.includes(UNKNOWN_TEXT)) needUnknown();
    if (json.length > MAX_ARGS) throw new RangeError("A call's arguments are limited to 1 MiB.");
    if (json[0] !== "{") throw new TypeError(`The arguments of ${capability} must be an object.`);
    if (capability !== lastName) {
      lastName = capability;
      quotedName = quote(shorten(capability, 200));
    }
    const checked = options === undefined || options === null ? "" : `,${checkOptions(options)}`;
    pending.push({
      json: `{"capability":${quotedName},"args":${json},"all_pages":${allPages},"line":${line},"guessed_from_line":${guessedFromLine}${checked}}`,
      number: requestCount++,
      capability,
      line,
      resolve,
      reject,
    });
  });
}

globalThis.call = (name, args, options) => request(false, name, args, options);
globalThis.all = (name, args, options) => request(true, name, args, options);

globalThis.one = (list) => {
  if (unknowns.has(list)) needUnknown();
  if (list instanceof Promise) return list.then(globalThis.one);
  if (!Array.isArray(list)) {
    throw new TypeError(
      `one takes an array, such as await all(...) gives, and got ${show(list, 200)}`,
    );
  }
  if (list.length === 1) return list[0];
  const candidates = list.slice(0, MAX_CANDIDATES).map((item) => show(item, 180));
  const more = list.length > MAX_CANDIDATES ? ", …" : "";
  const found = list.length ? `${list.length}: ${candidates.join(", ")}${more}` : "none.";
  throw new Error(`one expected exactly one item, and found ${found}`);
};

/** @param {unknown[]} values */
function print(...values) {
  const line = shorten(values.map((value) => show(value, MAX_LOG_LINE)).join(" "), MAX_LOG_LINE);
  log.push(line);
  logLength += line.length + 1;
  while (logLength > MAX_LOG) logLength -= /** @type {string} */ (log.shift()).length + 1;
}

globalThis.console = {};
for (const level of ["log", "info", "warn", "error", "debug", "table", "dir"])
  console[level] = print;

let hasUnknowns = false;

/** @param {Line} line */
function unknownResult(line) {
  const message = "The script needs the result of a write, which a dry run does not make.";
  return { code: "unknown_result", message, line };
}

/** @returns {never} */
function needUnknown() {
  fatal ??= unknownResult(currentLine());
  throw new Error(fatal.message);
}

/**
 * Its fields are unknown too. A comparison with one cannot be intercepted, so reading one starts a guess.
 * @returns {object}
 */
function newUnknown() {
  /** @type {(target: object, key: string | symbol) => unknown} */
  const get = (_, key) => {
    if (key === "then") return undefined;
    if (key === "toJSON") return () => UNKNOWN_TEXT;
    guessedFromLine ??= currentLine() ?? 1;
    if (key !== Symbol.toPrimitive) return newUnknown();
    return (/** @type {string} */ hint) => (hint === "number" ? needUnknown() : UNKNOWN_TEXT);
  };
  const traps = { get, apply: needUnknown, has: needUnknown, ownKeys: needUnknown };
  const unknown = new Proxy(() => {}, traps);
  unknowns.add(unknown);
  hasUnknowns = true;
  return unknown;
}

/** @param {() => Promise<unknown>} body */
// biome-ignore lint/correctness/noUnusedVariables: `session.rs` uses it.
function start(body) {
  body()
    .then((value) => (typeof value === "function" && !unknowns.has(value) ? value() : value))
    .then(
      (value) => {
        ending = { value };
      },
      (error) => {
        ending = { error };
      },
    );
}

/** @param {Delivery[]} deliveries */
// biome-ignore lint/correctness/noUnusedVariables: `session.rs` uses it.
function resume(deliveries) {
  const settled = pending;
  pending = [];
  settled.forEach((call, index) => {
    const delivery = deliveries[index];
    if (delivery === "unknown") call.resolve(newUnknown());
    else if (delivery.failed) call.reject(callError(call, delivery.failed));
    else call.resolve(delivery.done);
  });
}

/** @type {(call: Pending, failure: CallFailure) => Error} */
function callError({ number, capability, line }, { code, message, status }) {
  const error = Object.assign(new Error(message), { code, status });
  // So that JSON.stringify and a spread keep it.
  Object.defineProperty(error, "message", { enumerable: true });
  origins.set(error, { code, message: `${capability}: ${message}`, line, request: number });
  return error;
}

/**
 * Returns what to add to the engine's message for a mistake that models often make.
 * @param {string} message
 */
function advice(message) {
  if (/^(fetch|require|process|setTimeout|setInterval|Intl|crypto) is not defined/.test(message)) {
    return ". A script has no network, modules, timers or locales. It has call, all and one.";
  }
  if (message.endsWith("is not defined")) {
    return '. If you mean a capability, write await call("its.name", args).';
  }
  if (message.includes("uninitialized binding")) {
    return ". A variable is used before it is set. Is one named call, all or one?";
  }
  if (/not a callable function|not iterable/.test(message)) {
    return ". Check for a missing await. call gives a whole result, and all gives an array.";
  }
  if (message.includes("cannot convert 'null' or 'undefined' to object")) {
    return ". The script read a field of something that is missing.";
  }
  return "";
}

/** @type {(error: unknown) => Failure} */
function describe(error) {
  if (unknowns.has(error)) return unknownResult(globalThis.$throwLine);
  if (origins.has(error)) return /** @type {Failure} */ (origins.get(error));
  const isError = error instanceof Error;
  const line = (isError && lineOf(error)) || globalThis.$throwLine;
  // The error may come from the guess, and not happen in a real run.
  if (guessedFromLine !== null) return unknownResult(guessedFromLine);
  const message = show(error, MAX_MESSAGE) + (isError ? advice(String(error.message)) : "");
  return { code: "script_error", message, line };
}

/** @param {Failure} failure */
function failed(failure) {
  return quote({ failed: { ...failure, log } });
}

/**
 * `unhandled` holds the first rejection that nothing has handled, if there is one.
 * @param {unknown[]} unhandled
 */
// biome-ignore lint/correctness/noUnusedVariables: `session.rs` uses it.
function endTurn(unhandled) {
  if (fatal) return failed(fatal);
  if (ending && "error" in ending) return failed(describe(ending.error));
  if (pending.length > 0) return `{"calls":[${pending.map((call) => call.json)}]}`;
  // Until the end, the script may still come back to a promise and handle its rejection.
  if (unhandled.length > 0) return failed(describe(unhandled[0]));
  if (!ending) {
    const message = "The script waits for a promise that nothing will settle.";
    return failed({ code: "script_error", message });
  }
  try {
    const value = ending.value === undefined ? "" : `"value":${encode(ending.value, "result")},`;
    return `{"returned":{${value}"log":${quote(log)}}}`;
  } catch (error) {
    return failed({
      code: "script_error",
      message: `The script's ${show(/** @type {Error} */ (error).message, MAX_MESSAGE)}`,
    });
  }
}
