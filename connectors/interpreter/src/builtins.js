// Replaces the built-in functions that would differ between two runs of a script, or that Boa would get
// wrong without locale data. `seed` comes from the run's id.

let randomState = seed;

/** SplitMix64. */
Math.random = () => {
  randomState = BigInt.asUintN(64, randomState + 0x9e3779b97f4a7c15n);
  let mixed = BigInt.asUintN(64, (randomState ^ (randomState >> 30n)) * 0xbf58476d1ce4e5b9n);
  mixed = BigInt.asUintN(64, (mixed ^ (mixed >> 27n)) * 0x94d049bb133111ebn);
  return Number((mixed ^ (mixed >> 31n)) >> 11n) / 2 ** 53;
};

// These show when garbage is collected, or wait for time to pass.
for (const name of ["WeakRef", "FinalizationRegistry", "Atomics", "SharedArrayBuffer"]) {
  // @ts-expect-error TypeScript lets no standard global be deleted.
  delete globalThis[name];
}

/** @type {(method: string, advice: string) => RangeError} */
function noLocales(method, advice) {
  return new RangeError(`${method} has no data for this locale or these options. ${advice}`);
}

const parseStandard = Date.parse;
/** @type {Formats | undefined} */
let compiledFormats;

/** Returns the functions of `dates.js` and `locales.js`. Few scripts need them, and compiling them is slow. */
function formats() {
  compiledFormats ??= compileFormats()(parseStandard, noLocales);
  return compiledFormats;
}

/** @this {number} @param {Intl.LocalesArgument} [locale] @param {Intl.NumberFormatOptions} [options] */
Number.prototype.toLocaleString = function (locale, options) {
  return formats().toLocaleString.call(this, locale, options);
};

/** @param {string} other @param {unknown} [locale] @param {Intl.CollatorOptions} [options] */
String.prototype.localeCompare = function (other, locale, options) {
  return formats().localeCompare.call(this, other, locale, options);
};

/** @param {unknown} value */
function parseDate(value) {
  const text = String(value).trim();
  const standard = parseStandard(text);
  return Number.isNaN(standard) ? formats().parseOtherForm(text) : standard;
}

Date.parse = parseDate;
globalThis.Date = new Proxy(Date, {
  construct(target, args, newTarget) {
    const isText = args.length === 1 && typeof args[0] === "string";
    return Reflect.construct(target, isText ? [parseDate(args[0])] : args, newTarget);
  },
});
Date.prototype.constructor = Date;

for (const method of ["toLocaleString", "toLocaleDateString", "toLocaleTimeString"]) {
  /** @type {Date & Fields} */ (Date.prototype)[method] = () => {
    throw noLocales(method, "Use toISOString.");
  };
}

// A result's large integers are BigInts, which JSON.stringify would refuse.
BigInt.prototype.toJSON = function () {
  return JSON.rawJSON(String(this));
};

globalThis.structuredClone = (root) => {
  const copies = new Map();
  /** @type {(value: unknown) => unknown} */
  const copy = (value) => {
    if (typeof value !== "object" || value === null) return value;
    if (copies.has(value)) return copies.get(value);
    if (value instanceof Date) return new Date(value.getTime());
    if (value instanceof Set) return new Set(Array.from(value, copy));
    if (value instanceof Map)
      return new Map(/** @type {[unknown, unknown][]} */ (Array.from(value, copy)));
    const clone = /** @type {Fields} */ (Array.isArray(value) ? [] : {});
    copies.set(value, clone);
    for (const [key, field] of Object.entries(value)) clone[key] = copy(field);
    return clone;
  };
  return copy(root);
};
