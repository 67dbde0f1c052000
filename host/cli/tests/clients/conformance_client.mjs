// Usage: conformance_client.mjs URL. The client that the official suite tests: it imports the
// server at URL with the binary in PURSER, whose BROWSER signs in.

import { spawnSync } from "node:child_process";

const { PURSER, MCP_CONFORMANCE_SCENARIO: scenario, MCP_CONFORMANCE_CONTEXT } = process.env;
const context = JSON.parse(MCP_CONFORMANCE_CONTEXT ?? "{}");
const env = { ...process.env, CLIENT_SECRET: context.client_secret };
const purser = (...args) => spawnSync(PURSER, args, { env, stdio: "inherit" }).status;

const name = `up${process.pid}`;
const target = [name, "--tenant", "acme"];
const flags = ["--mcp", process.argv[2], "--read", "*", "--yes"];
if (context.client_id) {
  flags.push("--client-id", context.client_id, "--client-secret-env", "CLIENT_SECRET");
}
// The suite expects this document, which is at no address that a Purser could have.
if (scenario === "auth/basic-cimd") {
  flags.push("--client-id", "https://conformance-test.local/client-metadata.json");
}
let status = purser("connector", "add", ...target, ...flags);
if (scenario === "auth/scope-step-up") {
  const call = () => purser("call", `${name}.test-tool`);
  call();
  status = purser("connector", "login", ...target) || call();
}
process.exit(status ?? 1);
