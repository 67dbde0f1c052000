// Types for the JavaScript files here, which `make lint` checks together. Boa never reads this file.

// What `session.rs` supplies.
declare const seed: bigint;
declare const maxCalls: number;
declare function encodeWith(root: unknown, name: Role, helpers: typeof encodingHelpers): string;
declare function currentLine(): Line;
declare function compileFormats(): (parse: typeof Date.parse, refuse: typeof noLocales) => Formats;

// What the files give a script.
declare var call: Call;
declare var all: Call;
declare var one: (list: unknown) => unknown;
declare var console: Record<string, typeof print>;
declare var structuredClone: (root: unknown) => unknown;
declare var $throwLine: Line;
declare var $check: { iterable: Partial<Iterable<unknown>> | null | undefined; object: unknown };

interface BigInt {
  toJSON(): unknown;
}

interface JSON {
  rawJSON(text: string): unknown;
}

// A script can give any value to these lookups, which find nothing for a primitive.
interface WeakSet<T> {
  has(value: unknown): boolean;
}

interface WeakMap<K, V> {
  has(key: unknown): boolean;
  get(key: unknown): V | undefined;
}

type Call = (name: unknown, args?: unknown, options?: unknown) => Promise<unknown>;
type Fields = Record<string, unknown>;
/** A line of the script, if it is known. */
type Line = number | null;
/** What a value is encoded as. */
type Role = "args" | "result" | "value";
type Simplified =
  ["value", unknown] | ["refusal", string] | ["items", unknown[]] | ["entries", unknown[][]];

/** A call that waits for the host's answer. */
type Pending = {
  json: string;
  number: number;
  capability: string;
  line: Line;
  resolve(value: unknown): void;
  reject(error: Error): void;
};
/** The host's answer to a call. */
type Delivery = "unknown" | { done?: unknown; failed?: CallFailure };
type CallFailure = { code: string; message: string; status?: number | null };
/** Why a script failed. */
type Failure = { code: string; message?: string; line?: Line; request?: number };

type Day = { year: string; month: string; day: string };
type Formats = {
  parseOtherForm: typeof parseOtherForm;
  toLocaleString: typeof toLocaleString;
  localeCompare: typeof localeCompare;
};
