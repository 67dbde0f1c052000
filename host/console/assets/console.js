// Binds the session to this origin, shows times in the reader's zone, and keeps a page current.
// A session that was started without it works without it.

const EVERY_MS = 2000;
const HIDDEN_EVERY_MS = 20000;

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
    const [instant, style] = [new Date(time.dateTime), STYLES[time.dataset.style ?? ""]];
    const text = style ? instant.toLocaleString(undefined, style) : relative(instant);
    // Setting the same text would undo a selection.
    if (time.textContent !== text) time.textContent = text;
    time.title ||= instant.toLocaleString(undefined, { dateStyle: "full", timeStyle: "long" });
  }
}

/** What the server last sent for each live part, by its id. */
const sent = new Map(
  [...document.querySelectorAll("[data-live]")].map((it) => [it.id, it.innerHTML]),
);

/**
 * Keeps what the reader has typed, opened and focused.
 * @param {Element} part
 * @param {Element} fresh
 */
function replace(part, fresh) {
  const focused = part.contains(document.activeElement) ? document.activeElement : null;
  for (const old of part.querySelectorAll("textarea[id], details[id]")) {
    const twin = fresh.querySelector(`#${old.id}`);
    if (old instanceof HTMLTextAreaElement) twin?.replaceWith(old);
    else twin?.toggleAttribute("open", old.hasAttribute("open"));
  }
  part.replaceChildren(...fresh.childNodes);
  const href = focused?.getAttribute("href");
  const same = focused?.id ? `#${focused.id}` : href && `a[href="${CSS.escape(href)}"]`;
  const again = same && part.querySelector(same);
  if (again instanceof HTMLElement) again.focus({ preventScroll: true });
}

/** Says whether the page can still change. */
async function refresh() {
  const response = await fetch(location.href, {
    headers: { "purser-refresh": "1" },
    signal: AbortSignal.timeout(10000),
  });
  if (!response.ok || response.redirected) throw new Error("The page is gone.");
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  for (const fresh of page.querySelectorAll("[data-live]")) {
    const part = document.getElementById(fresh.id);
    if (!part || sent.get(fresh.id) === fresh.innerHTML) continue;
    sent.set(fresh.id, fresh.innerHTML);
    replace(part, fresh);
  }
  document.title = page.title;
  return page.body.hasAttribute("data-refresh");
}

/** Ends early when the reader comes back to the tab. */
function pause() {
  return new Promise((resolve) => {
    setTimeout(resolve, document.hidden ? HIDDEN_EVERY_MS : EVERY_MS);
    document.onvisibilitychange = resolve;
  });
}

async function follow() {
  for (let isLive = document.body.hasAttribute("data-refresh"); ; await pause()) {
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

// A second click would be told that the request is no longer open.
let submittedAt = 0;
document.addEventListener("submit", (event) => {
  if (Date.now() - submittedAt < 1500) event.preventDefault();
  else submittedAt = Date.now();
});

/** A secret that, unlike the cookie, no other port of this host is given. */
function originKey() {
  const fresh = crypto.getRandomValues(new Uint32Array(8)).join("-");
  try {
    const key = localStorage.getItem("purser_origin_key") ?? fresh;
    localStorage.setItem("purser_origin_key", key);
    return key;
  } catch {
    // Without storage the session is still bound, so it can only read.
    return fresh;
  }
}

// The fields of any other form would end up in a URL.
document.addEventListener("formdata", (event) => {
  const isPosted = event.target instanceof HTMLFormElement && event.target.method === "post";
  if (isPosted && event instanceof FormDataEvent) event.formData.set("origin_key", originKey());
});

const repost = document.getElementById("repost");
if (repost instanceof HTMLFormElement) {
  // The provider's code works only once.
  repost.inert = true;
  repost.submit();
}

follow();
