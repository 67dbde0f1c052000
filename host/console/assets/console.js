// The console's only script. It remembers the session's browser key, shows times in the reader's time
// zone, refreshes live pages, and adds up the ticked rows of a script's approval request.

/** The URL that the server answered, which has the browser key. */
const pageUrl = new URL(location.href);

const REFRESH_MS = 2000;
const HIDDEN_REFRESH_MS = 20000;

/** @type {Record<string, Intl.DateTimeFormatOptions>} */
const STYLES = {
  exact: { month: "short", day: "numeric", hour: "numeric", minute: "2-digit", second: "2-digit" },
  clock: { hour: "numeric", minute: "2-digit" },
  day: { month: "short", day: "numeric" },
};

/** @type {[Intl.RelativeTimeFormatUnit, number][]} */
const UNITS = [
  ["day", 86400],
  ["hour", 3600],
  ["minute", 60],
];

/** @param {Date} instant */
function relative(instant) {
  const seconds = (instant.getTime() - Date.now()) / 1000;
  const unit = UNITS.find(([, length]) => Math.abs(seconds) >= length);
  if (!unit) return seconds > 5 ? "within a minute" : "just now";
  return new Intl.RelativeTimeFormat("en").format(Math.round(seconds / unit[1]), unit[0]);
}

function showTimes() {
  for (const time of document.querySelectorAll("time")) {
    const instant = new Date(time.dateTime);
    const style = STYLES[time.dataset.style ?? ""];
    const text = style ? instant.toLocaleString(undefined, style) : relative(instant);
    // Setting the same text again would clear the reader's selection.
    if (time.textContent !== text) time.textContent = text;
    time.title ||= instant.toLocaleString(undefined, { dateStyle: "full", timeStyle: "long" });
  }
}

/** The HTML that the server last sent for each live part of the page, by the part's id. */
const lastSent = new Map(
  [...document.querySelectorAll("[data-live]")].map((part) => [part.id, part.innerHTML]),
);

/**
 * Replaces a live part's content, and keeps what the reader has typed, opened and focused.
 * @param {Element} part
 * @param {Element} fresh
 */
function replace(part, fresh) {
  const focused = part.contains(document.activeElement) ? document.activeElement : null;
  for (const old of part.querySelectorAll("textarea[id], input[id], select[id], details[id]")) {
    const counterpart = fresh.querySelector(`#${old.id}`);
    if (old instanceof HTMLDetailsElement) counterpart?.toggleAttribute("open", old.open);
    else counterpart?.replaceWith(old);
  }
  part.replaceChildren(...fresh.childNodes);
  const href = focused?.getAttribute("href");
  const selector = focused?.id ? `#${focused.id}` : href && `a[href="${CSS.escape(href)}"]`;
  const refocus = selector && part.querySelector(selector);
  if (refocus instanceof HTMLElement) refocus.focus({ preventScroll: true });
}

/** Fetches the page again and updates its live parts. Returns whether the page can still change. */
async function refresh() {
  const response = await fetch(pageUrl, {
    headers: { "purser-refresh": "1" },
    signal: AbortSignal.timeout(10000),
  });
  if (!response.ok || response.redirected) throw new Error("The page is gone.");
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  if (page.getElementById("resume")) throw new Error("The browser has signed in again.");
  for (const fresh of page.querySelectorAll("[data-live]")) {
    const part = document.getElementById(fresh.id);
    if (!part || lastSent.get(fresh.id) === fresh.innerHTML) continue;
    lastSent.set(fresh.id, fresh.innerHTML);
    replace(part, fresh);
    showTotals();
  }
  document.title = page.title;
  return page.body.hasAttribute("data-refresh");
}

/** Waits until the next refresh is due, or until the reader comes back to the tab. */
function nextRefresh() {
  return new Promise((resolve) => {
    setTimeout(resolve, document.hidden ? HIDDEN_REFRESH_MS : REFRESH_MS);
    document.onvisibilitychange = resolve;
  });
}

async function keepCurrent() {
  for (let isLive = document.body.hasAttribute("data-refresh"); ; await nextRefresh()) {
    showTimes();
    if (!isLive) continue;
    try {
      isLive = await refresh();
      document.getElementById("stale")?.toggleAttribute("hidden", true);
    } catch {
      document.getElementById("stale")?.toggleAttribute("hidden", false);
    }
    showTimes();
  }
}

/** The checkboxes of the rows in a script's approval request. */
function rowBoxes() {
  return [...document.querySelectorAll("input")].filter((box) => box.closest(".batch"));
}

/** Shows the count and the totals of the ticked rows. Sums are BigInts, so that they are exact. */
function showTotals() {
  const label = document.getElementById("totals-label");
  const count = document.getElementById("ticked");
  if (!label || !count) return;
  const boxes = rowBoxes();
  const ticked = boxes.filter((box) => box.checked);
  label.textContent = "Ticked";
  count.textContent = `${ticked.length} of ${boxes.length} ${boxes.length === 1 ? "row" : "rows"}`;
  for (const total of document.querySelectorAll("[data-total]")) {
    // A unit is a currency's number of decimal places, a space, and its code.
    const unit = total.getAttribute("data-total") ?? "";
    const places = Number.parseInt(unit, 10);
    const sum = ticked
      .filter((box) => box.dataset.unit === unit)
      .reduce((soFar, box) => soFar + BigInt(box.dataset.size ?? 0), 0n);
    const scale = 10n ** BigInt(places);
    const fraction = places > 0 ? `.${String(sum % scale).padStart(places, "0")}` : "";
    const currency = unit.slice(unit.indexOf(" "));
    total.textContent = `${(sum / scale).toLocaleString("en")}${fraction}${currency}`;
  }
  document.getElementById("approve")?.toggleAttribute("disabled", ticked.length === 0);
  document.getElementById("tick-buttons")?.toggleAttribute("hidden", boxes.length < 2);
}

document.addEventListener("change", showTotals);
// A browser restores the ticks when the reader comes back to the page.
addEventListener("pageshow", showTotals);
document.addEventListener("click", ({ target }) => {
  if (!(target instanceof Element) || !target.matches("#tick-all, #tick-none")) return;
  for (const box of rowBoxes()) box.checked = target.id === "tick-all";
  showTotals();
});

// Ignore a double click, whose second submission would fail because the request is already decided.
let submittedAt = 0;
document.addEventListener("submit", (event) => {
  if (Date.now() - submittedAt < 1500) event.preventDefault();
  else submittedAt = Date.now();
});

// A redirect to an application's own scheme leaves the consent page open, so the page says what comes next.
document.getElementById("consent")?.addEventListener("submit", () => {
  document.getElementById("answered")?.toggleAttribute("hidden", false);
});

/**
 * A session needs its browser key as well as its cookie. The key is kept in `localStorage`, which other
 * ports of the host cannot read, so that a link from outside the console needs no new sign-in.
 */
function keepSession() {
  const url = new URL(pageUrl);
  const current = document.body.dataset.browserKey;
  if (current) {
    localStorage.setItem("purser_browser_key", current);
    // The address bar shows a URL that is safe to share.
    url.searchParams.delete("browser_key");
    history.replaceState(null, "", url);
  } else if (document.getElementById("resume")) {
    const stored = localStorage.getItem("purser_browser_key");
    if (!stored || stored === url.searchParams.get("browser_key")) return;
    url.searchParams.set("browser_key", stored);
    document.documentElement.hidden = true;
    location.replace(url);
  }
}

// When another tab signs in, as an invitation or `purser console` does, this one goes on to the page that
// it was opened for. A consent page opens itself again, because its form belongs to the old session.
addEventListener("storage", (event) => {
  const next = document.querySelector("[data-next]")?.getAttribute("data-next");
  if (next && event.key === "purser_browser_key") location.replace(next);
});

keepCurrent();
// This comes last, because it throws if the site may not store data.
keepSession();
