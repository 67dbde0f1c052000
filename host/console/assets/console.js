// The console's only script. It remembers the session's browser key, shows times in the reader's time
// zone, refreshes live pages, keeps unsent notes, and adds up ticked rows.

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
  // A chart's tooltip is an SVG title, which can hold only text.
  for (const tooltip of document.querySelectorAll("title[data-at]")) {
    const instant = new Date(tooltip.getAttribute("data-at") ?? "");
    const local = instant.toLocaleString(undefined, { ...STYLES.day, ...STYLES.clock });
    const text = `${tooltip.getAttribute("data-prefix")}${local}`;
    if (tooltip.textContent !== text) tooltip.textContent = text;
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
    showDrafts();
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

/** Once the session has ended, says so and disables the buttons that could no longer do anything. */
async function checkSession() {
  const banner = document.getElementById("ended");
  const buttons = document.querySelectorAll('main form[method="post"] button, #chosen button');
  if (!banner?.dataset.check || !banner.hidden) return;
  if (buttons.length === 0 && !document.body.hasAttribute("data-refresh")) return;
  const answer = await fetch(banner.dataset.check).catch(() => null);
  // A live session is answered with no content, and any other with the sign-in page.
  if (answer?.status !== 200) return;
  banner.hidden = false;
  for (const button of buttons) button.toggleAttribute("disabled", true);
}

async function keepCurrent() {
  for (let isLive = document.body.hasAttribute("data-refresh"); ; await nextRefresh()) {
    showTimes();
    if (!isLive) {
      await checkSession();
      continue;
    }
    try {
      isLive = await refresh();
      document.getElementById("stale")?.toggleAttribute("hidden", true);
    } catch {
      document.getElementById("stale")?.toggleAttribute("hidden", false);
      await checkSession();
    }
    showTimes();
  }
}

/** The checkboxes of the rows in a script's approval request. */
function rowBoxes() {
  return [...document.querySelectorAll("input")].filter((box) => box.closest(".batch"));
}

/**
 * Writes an amount as the server does.
 * @param {bigint} size
 * @param {string} unit A currency's number of decimal places, a space, and its code.
 */
function money(size, unit) {
  const places = Number.parseInt(unit, 10);
  const scale = 10n ** BigInt(places);
  const fraction = places > 0 ? `.${String(size % scale).padStart(places, "0")}` : "";
  return `${(size / scale).toLocaleString("en")}${fraction}${unit.slice(unit.indexOf(" "))}`;
}

/** The checkboxes of the requests in the inbox. */
function requestBoxes() {
  return [...document.querySelectorAll("input")].filter((box) => box.closest(".pick"));
}

/** Shows how many requests are ticked in the inbox, and their totals. */
function showChosen() {
  const label = document.getElementById("chosen-total");
  if (!label) return;
  const ticked = requestBoxes().filter((box) => box.checked);
  /** @type {Map<string, bigint>} */
  const sums = new Map();
  for (const [unit, size] of ticked.flatMap((box) => JSON.parse(box.dataset.totals ?? "[]"))) {
    sums.set(unit, (sums.get(unit) ?? 0n) + BigInt(size));
  }
  const totals = [...sums].map(([unit, sum]) => money(sum, unit));
  label.textContent = [`${ticked.length} chosen`, ...totals].join(" · ");
  document.getElementById("choose-all")?.toggleAttribute("hidden", false);
  document.getElementById("chosen")?.classList.toggle("idle", ticked.length === 0);
}

/** Shows the count and the totals of the ticked rows. Sums are BigInts, so that they are exact. */
function showTotals() {
  showChosen();
  const label = document.getElementById("totals-label");
  const count = document.getElementById("ticked");
  if (!label || !count) return;
  const boxes = rowBoxes();
  const ticked = boxes.filter((box) => box.checked);
  label.textContent = "Ticked";
  count.textContent = `${ticked.length} of ${boxes.length} ${boxes.length === 1 ? "row" : "rows"}`;
  for (const total of document.querySelectorAll("[data-total]")) {
    const unit = total.getAttribute("data-total") ?? "";
    const sum = ticked
      .filter((box) => box.dataset.unit === unit)
      .reduce((soFar, box) => soFar + BigInt(box.dataset.size ?? 0), 0n);
    total.textContent = money(sum, unit);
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

document.addEventListener("click", ({ target }) => {
  if (!(target instanceof Element) || target.id !== "choose-all") return;
  const isAll = requestBoxes().every((box) => box.checked);
  for (const box of requestBoxes()) box.checked = !isAll;
  showChosen();
});

/**
 * A note is kept in the tab's `sessionStorage` until it is recorded, so it outlasts a new sign-in or a failed
 * submission. This puts it back in its field, or shows it if the request can no longer be decided.
 */
function showDrafts() {
  for (const element of document.querySelectorAll("[data-draft]")) {
    const draft = drafts()?.getItem(`note ${element.getAttribute("data-draft")}`);
    if (!draft) continue;
    if (element instanceof HTMLTextAreaElement) {
      element.value ||= draft;
    } else {
      element.querySelector("pre")?.replaceChildren(draft);
      element.toggleAttribute("hidden", false);
    }
  }
}

/** Returns null if the site may not store data. */
function drafts() {
  try {
    return sessionStorage;
  } catch {
    return null;
  }
}

document.addEventListener("input", ({ target }) => {
  if (!(target instanceof HTMLTextAreaElement) || !target.dataset.draft) return;
  drafts()?.setItem(`note ${target.dataset.draft}`, target.value);
});
for (const element of document.querySelectorAll("[data-decided]")) {
  drafts()?.removeItem(`note ${element.getAttribute("data-decided")}`);
}
showDrafts();

// The second click of a double click can land on the next request's page, whose Approve is in the same place.
document.addEventListener("click", (event) => {
  if (event.detail < 2 || !(event.target instanceof Element)) return;
  if (event.target.closest(".decision button[name]")) event.preventDefault();
});

// Ignore a second submission from one page, which would fail because the request is already decided.
let submittedAt = 0;
document.addEventListener("submit", (event) => {
  if (event.submitter?.hidden) return;
  if (Date.now() - submittedAt < 1500) event.preventDefault();
  else submittedAt = Date.now();
});

// A redirect to an application's own scheme leaves the consent page open, so the page says what comes next.
document.getElementById("consent")?.addEventListener("submit", (event) => {
  if (event.submitter?.hidden) return;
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
    url.searchParams.delete("decided");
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
