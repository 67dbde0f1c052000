// Formats numbers and orders text without locale data. This file is compiled when a script first needs it, and
// `builtins.js` supplies `noLocales`.

const NUMBER_OPTIONS = ["style", "currency", "minimumFractionDigits", "maximumFractionDigits"];
/** @type {Record<string, string | undefined>} */
const CURRENCY_SIGNS = { USD: "$", EUR: "€", GBP: "£" };

/**
 * Formats as en-US does, and refuses what it cannot format so.
 * @this {number} @param {Intl.LocalesArgument} locale @param {Intl.NumberFormatOptions} options
 */
// biome-ignore lint/correctness/noUnusedVariables: `builtins.js` uses it.
// biome-ignore lint/suspicious/noShadowRestrictedNames: It replaces the method of this name.
function toLocaleString(locale = "en-US", options = {}) {
  const { style = "decimal", currency } = options;
  const sign = { decimal: "", currency: CURRENCY_SIGNS[/** @type {string} */ (currency)] }[
    /** @type {"decimal" | "currency"} */ (style)
  ];
  const isKnown = Object.keys(options).every((name) => NUMBER_OPTIONS.includes(name));
  if (!["en", "en-US"].includes(/** @type {string} */ (locale)) || sign === undefined || !isKnown) {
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
}

/**
 * Orders by letters first, then by accents, then lower case before upper.
 * @type {(this: Object, other: unknown, locale?: unknown, options?: Intl.CollatorOptions) => number}
 */
// biome-ignore lint/correctness/noUnusedVariables: `builtins.js` uses it.
function localeCompare(other, _locale, { numeric, sensitivity } = {}) {
  /** @type {(left: string, right: string) => number} */
  const compare = (left, right) => (left < right ? -1 : Number(left > right));
  /** @param {string} text */
  const fold = (text) => {
    const lower = text.toLowerCase().normalize("NFD");
    return numeric ? lower.replace(/\d+/g, (digits) => digits.padStart(32, "0")) : lower;
  };
  /** @param {string} text */
  const letters = (text) => text.replace(/[\u0300-\u036f]/g, "");
  const left = fold(String(this));
  const right = fold(String(other));
  const byLetters = compare(letters(left), letters(right));
  if (byLetters || sensitivity === "base") return byLetters;
  const byAccents = compare(left, right);
  if (byAccents || sensitivity === "accent") return byAccents;
  return compare(String(other).normalize("NFD"), String(this).normalize("NFD"));
}
