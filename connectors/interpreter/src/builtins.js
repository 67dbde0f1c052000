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
  delete globalThis[name];
}

function noLocales(method, advice) {
  return new RangeError(`${method} has no data for this locale or these options. ${advice}`);
}

const NUMBER_OPTIONS = ["style", "currency", "minimumFractionDigits", "maximumFractionDigits"];
const CURRENCY_SIGNS = { USD: "$", EUR: "€", GBP: "£" };

/** Formats as en-US does, and refuses what it cannot format so. */
Number.prototype.toLocaleString = function (locale = "en-US", options = {}) {
  const { style = "decimal", currency } = options;
  const sign = { decimal: "", currency: CURRENCY_SIGNS[currency] }[style];
  const isKnown = Object.keys(options).every((name) => NUMBER_OPTIONS.includes(name));
  if (!["en", "en-US"].includes(locale) || sign === undefined || !isKnown) {
    throw noLocales("toLocaleString", "Use toFixed, or return the number.");
  }
  if (!(Math.abs(this) < 1e15)) return String(this);
  const usual = sign ? 2 : 0;
  const fewest =
    options.minimumFractionDigits ?? Math.min(usual, options.maximumFractionDigits ?? usual);
  const most = options.maximumFractionDigits ?? Math.max(fewest, sign ? 2 : 3);
  // The decimal digits are rounded, so 1.005 gives 1.01, where toFixed gives 1.00.
  const [mantissa, exponent] = Math.abs(this).toExponential().split("e");
  const scaled = BigInt(Math.round(Number(`${mantissa}e${Number(exponent) + most}`)));
  const digits = String(scaled).padStart(most + 1, "0");
  const whole = digits.slice(0, digits.length - most).replace(/\B(?=(\d{3})+$)/g, ",");
  const fraction = digits
    .slice(digits.length - most)
    .replace(/0+$/, "")
    .padEnd(fewest, "0");
  return `${this < 0 ? "-" : ""}${sign}${whole}${fraction && "."}${fraction}`;
};

for (const method of ["toLocaleString", "toLocaleDateString", "toLocaleTimeString"]) {
  Date.prototype[method] = () => {
    throw noLocales(method, "Use toISOString.");
  };
}

/** Orders by letters first, then by accents, then lower case before upper. */
String.prototype.localeCompare = function (other, _locale, { numeric, sensitivity } = {}) {
  const compare = (left, right) => (left < right ? -1 : Number(left > right));
  const fold = (text) => {
    const lower = text.toLowerCase().normalize("NFD");
    return numeric ? lower.replace(/\d+/g, (digits) => digits.padStart(32, "0")) : lower;
  };
  const letters = (text) => text.replace(/[\u0300-\u036f]/g, "");
  const left = fold(String(this));
  const right = fold(String(other));
  const byLetters = compare(letters(left), letters(right));
  if (byLetters || sensitivity === "base") return byLetters;
  const byAccents = compare(left, right);
  if (byAccents || sensitivity === "accent") return byAccents;
  return compare(String(other).normalize("NFD"), String(this).normalize("NFD"));
};

// A result's large integers are BigInts, which JSON.stringify would refuse.
BigInt.prototype.toJSON = function () {
  return JSON.rawJSON(String(this));
};

globalThis.structuredClone = (root) => {
  const copies = new Map();
  const copy = (value) => {
    if (typeof value !== "object" || value === null) return value;
    if (copies.has(value)) return copies.get(value);
    if (value instanceof Date) return new Date(value.getTime());
    if (value instanceof Set) return new Set(Array.from(value, copy));
    if (value instanceof Map) return new Map(Array.from(value, copy));
    const clone = Array.isArray(value) ? [] : {};
    copies.set(value, clone);
    for (const [key, field] of Object.entries(value)) clone[key] = copy(field);
    return clone;
  };
  return copy(root);
};
