// Makes tool calls with the official TypeScript client, for the Rust tests. See mcp_client.py for usage.
// The target may also be a client's JSON file, whose server `purser` is then started.

import { readFileSync } from "node:fs";
import { createInterface } from "node:readline";
import { Client, StreamableHTTPClientTransport } from "@modelcontextprotocol/client";
import { StdioClientTransport } from "@modelcontextprotocol/client/stdio";

const [mode, target, ...args] = process.argv.slice(2);
const { PURSER_HOME, PURSER_TOKEN } = process.env;
const stdio = target.endsWith(".json")
  ? JSON.parse(readFileSync(target, "utf8")).mcpServers.purser
  : { command: target, args, env: { PURSER_HOME, PURSER_TOKEN } };
const transport = target.startsWith("http://")
  ? new StreamableHTTPClientTransport(new URL(target), {
      requestInit: { headers: { Authorization: `Bearer ${PURSER_TOKEN}` } },
    })
  : new StdioClientTransport(stdio);
const client = new Client(
  { name: "relay", version: "1" },
  {
    capabilities: { elicitation: { form: {} } },
    versionNegotiation: { mode: mode === "legacy" ? mode : { pin: mode } },
  },
);

let forms = [];
let answer;
client.setRequestHandler("elicitation/create", (request) => {
  forms.push(request.params.message);
  return answer;
});

await client.connect(transport);
const tools = (await client.listTools()).tools.map((tool) => tool.name);
console.log(JSON.stringify({ version: client.getNegotiatedProtocolVersion(), tools }));
for await (const line of createInterface({ input: process.stdin })) {
  const [name, given, reply] = JSON.parse(line);
  [forms, answer] = [[], reply];
  const result = await client.callTool({ name, arguments: given });
  console.log(JSON.stringify({ result, forms }));
}
await client.close();
