// Usage: conformance.mjs URL SCENARIO VERSION. Runs one scenario of the official suite, and prints
// its checks as one line of JSON. The suite sends no token, so a proxy adds PURSER_TOKEN.

import { spawn } from "node:child_process";
import { once } from "node:events";
import { globSync, mkdtempSync, readFileSync, rmSync } from "node:fs";
import { createServer, request } from "node:http";
import { tmpdir } from "node:os";
import { join } from "node:path";

const [url, scenario, version] = process.argv.slice(2);
const proxy = createServer((incoming, outgoing) => {
  const headers = [...incoming.rawHeaders, "Authorization", `Bearer ${process.env.PURSER_TOKEN}`];
  const forwarded = request(url, { method: incoming.method, headers }, (response) => {
    outgoing.writeHead(response.statusCode, response.rawHeaders).flushHeaders();
    response.pipe(outgoing);
  });
  incoming.pipe(forwarded).on("error", () => outgoing.destroy());
});
await once(proxy.listen(0, "127.0.0.1"), "listening");

const folder = mkdtempSync(join(tmpdir(), "conformance-"));
const suite = join(import.meta.dirname, "node_modules/.bin/conformance");
const target = ["--url", `http://localhost:${proxy.address().port}/mcp`];
const choice = ["--scenario", scenario, "--spec-version", version, "--output-dir", folder];
const stdio = ["ignore", "ignore", "inherit"];
await once(spawn(process.execPath, [suite, "server", ...target, ...choice], { stdio }), "exit");

const checks = globSync(join(folder, "*/checks.json")).flatMap((file) =>
  JSON.parse(readFileSync(file, "utf8")),
);
rmSync(folder, { recursive: true });
process.stdout.write(`${JSON.stringify(checks)}\n`, () => process.exit(0));
