// Makes `Date` read the forms that services send and that other engines accept. Boa reads little more than the
// standard's one form, and an invalid date would make every comparison false without a word.
// This file is compiled when a script first needs it, and `builtins.js` supplies `parseStandard`.

const MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"];
const DAY_FORMS = [
  /^(?<year>\d{4})[-/](?<month>\d\d?)[-/](?<day>\d\d?)/,
  /^(?<month>\d\d?)\/(?<day>\d\d?)\/(?<year>\d{4})/,
  /^(?:[a-z]+,? )?(?<month>[a-z]{3})[a-z]*\.? (?<day>\d\d?),? (?<year>\d{4})/i,
  /^(?:[a-z]+,? )?(?<day>\d\d?) (?<month>[a-z]{3})[a-z]*,? (?<year>\d{4})/i,
];
const TIME_FORM =
  /^(?:(?:T|,? )(\d\d?):(\d\d)(?::(\d\d)(?:\.(\d+))?)?)? ?(?:Z|UTC|GMT)?(?:([+-]\d\d):?(\d\d)?)?$/i;

/** @param {string} text */
// biome-ignore lint/correctness/noUnusedVariables: `builtins.js` uses it.
function parseOtherForm(text) {
  const date = DAY_FORMS.map((form) => form.exec(text)).find(Boolean);
  const time = date && TIME_FORM.exec(text.slice(date[0].length));
  if (!time) return Number.NaN;
  /** @param {string | number} digits */
  const two = (digits = "") => String(digits).padStart(2, "0");
  const { year, month, day } = /** @type {Day} */ (date.groups);
  const monthNumber = Number(month) || MONTHS.indexOf(month.toLowerCase()) + 1;
  const [, hour, minute, second, fraction = "", zoneHours, zoneMinutes] = time;
  const millis = fraction.padEnd(3, "0").slice(0, 3);
  const zone = zoneHours ? `${zoneHours}:${two(zoneMinutes)}` : "Z";
  const clock = `${two(hour)}:${two(minute)}:${two(second)}.${millis}`;
  return parseStandard(`${year}-${two(monthNumber)}-${two(day)}T${clock}${zone}`);
}
