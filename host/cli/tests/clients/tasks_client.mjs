// Follows tool calls as MCP Tasks with the official ext-tasks package, for the Rust tests.
// Usage: tasks_client.mjs URL. Each line of stdin is one of these, and gets one line of JSON:
//   ["start", ARGUMENTS]  calls `execute`, and gives the task's id, or null for an immediate result
//   ["settle"]            follows that call to its end
//   ["cancel"]            cancels that call's task

import { createInterface } from "node:readline";
import { Client, StreamableHTTPClientTransport } from "@modelcontextprotocol/client";
import { createTaskSessionFromClient } from "@modelcontextprotocol/ext-tasks/client";

const url = new URL(process.argv[2]);
const protocolVersion = "2026-07-28";
const authorization = `Bearer ${process.env.PURSER_TOKEN}`;
const clientInfo = { name: "tasks", version: "1" };
const client = new Client(clientInfo, { versionNegotiation: { mode: { pin: protocolVersion } } });
await client.connect(
  new StreamableHTTPClientTransport(url, { requestInit: { headers: { authorization } } }),
);

// The package leaves it to its user to send the messages of this protocol version.
let lastId = 0;
async function rawDispatch({ method, params }) {
  lastId += 1;
  const response = await fetch(url, {
    method: "POST",
    headers: {
      authorization,
      "content-type": "application/json",
      "mcp-protocol-version": protocolVersion,
      "mcp-method": method,
      "mcp-name": params.name ?? params.taskId,
    },
    body: JSON.stringify({ jsonrpc: "2.0", id: lastId, method, params }),
  });
  const { result, error } = await response.json();
  return error ? { kind: "error", error } : { kind: "result", result };
}

const session = createTaskSessionFromClient(client, {
  endpointId: "purser",
  rawDispatch,
  v2RequestFraming: { protocolVersion, clientInfo, clientCapabilities: {} },
});

let execution;
const commands = {
  async start(given) {
    execution = await session.callTool("execute", given);
    return execution.handle?.taskId ?? null;
  },
  async settle() {
    const { status, result } = (await execution.settle()).outcome;
    return { status, result };
  },
  async cancel() {
    await execution.cancel();
    return null;
  },
};
for await (const line of createInterface({ input: process.stdin })) {
  const [command, given] = JSON.parse(line);
  console.log(JSON.stringify(await commands[command](given)));
}
await session.close();
await client.close();
