// Usage: visitor.mjs URL. Stands in for a browser and the person at it: follows redirects, and
// submits a page's form with the values that it comes with.

const page = await fetch(process.argv[2]);
const html = await page.text();
const action = html.match(/<form action="([^"]+)"/)?.[1];
if (action) {
  const fields = html.matchAll(/name="([^"]+)" value="([^"]*)"/g);
  const body = new URLSearchParams(Array.from(fields, ([, name, value]) => [name, value]));
  await (await fetch(new URL(action, page.url), { method: "POST", body })).text();
}
