// Drives headless Chromium for the Rust tests. Each line of stdin is [command, ...arguments], and is
// answered with {value} or {error}.

import { createInterface } from "node:readline";
import { chromium } from "playwright-core";

const [executablePath, script] = process.argv.slice(2);
const browser = await chromium.launch({ executablePath, args: ["--disable-quic"] });
const context = await browser.newContext({ javaScriptEnabled: script === "true" });
context.setDefaultTimeout(60_000);
const page = await context.newPage();

// Script errors, dialogs, CSP violations and cross-origin loads. The console must cause none.
const problems = [];
page.on("pageerror", (error) => problems.push(error.message));
page.on("dialog", (dialog) => problems.push(dialog.message()) && dialog.dismiss());
page.on("console", (line) => /Security Policy/.test(line.text()) && problems.push(line.text()));
page.on("request", (request) => {
  const isOwn = new URL(request.url()).origin === URL.parse(page.url())?.origin;
  if (!isOwn && !request.isNavigationRequest()) problems.push(`loaded ${request.url()}`);
});

const commands = {
  open: async (url) => (await page.goto(url)).status(),
  url: () => page.url(),
  fill: (selector, text) => page.fill(selector, text),
  choose: (selector, value) => page.selectOption(selector, value),
  click: (selector) => page.click(selector),
  count: (selector) => page.locator(selector).count(),
  value: (selector) => page.inputValue(selector),
  see: (selector, text) => page.locator(selector, { hasText: text }).first().innerText(),
  evaluate: (expression) => page.evaluate(expression),
  resize: (width) => page.setViewportSize({ width, height: 800 }),
  problems: () => problems,
  cookie: async (name) => (await context.cookies()).find((cookie) => cookie.name === name)?.value,
  async clickInNewTab(url, selector) {
    const tab = await context.newPage();
    await tab.goto(url);
    await tab.click(selector);
  },
  // Presses Tab until the element has the focus, and then Enter.
  async reach(selector) {
    const target = page.locator(selector);
    for (let presses = 0; !(await target.evaluate((node) => node.matches(":focus"))); presses++) {
      if (presses > 50) throw new Error(`Tab does not reach ${selector}`);
      await page.keyboard.press("Tab");
    }
    await page.keyboard.press("Enter");
  },
};

for await (const line of createInterface({ input: process.stdin })) {
  const [name, ...args] = JSON.parse(line);
  try {
    console.log(JSON.stringify({ value: await commands[name](...args) }));
  } catch (error) {
    const shown = await page.innerText("body");
    console.log(JSON.stringify({ error: `${error.message}\n${page.url()}\n${shown}` }));
  }
}
await browser.close();
