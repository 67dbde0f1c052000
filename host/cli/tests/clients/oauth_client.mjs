// Signs in with the official TypeScript client, and makes tool calls. See oauth_client.py for usage.

import { once } from "node:events";
import { createServer } from "node:http";
import { createInterface } from "node:readline";
import {
  Client,
  StreamableHTTPClientTransport,
  UnauthorizedError,
} from "@modelcontextprotocol/client";

const [url, clientMetadataUrl] = process.argv.slice(2);
const say = (value) => console.log(JSON.stringify(value));

const listener = createServer().listen(0, "127.0.0.1");
await once(listener, "listening");
const redirectUrl = `http://127.0.0.1:${listener.address().port}/callback`;

const saved = new Map();
const state = crypto.randomUUID();
const authProvider = {
  redirectUrl,
  clientMetadataUrl,
  clientMetadata: { client_name: "TypeScript client", redirect_uris: [redirectUrl] },
  state: () => state,
  clientInformation: () => saved.get("client"),
  saveClientInformation: (client) => saved.set("client", client),
  tokens: () => saved.get("tokens"),
  saveTokens: (tokens) => saved.set("tokens", tokens),
  codeVerifier: () => saved.get("verifier"),
  saveCodeVerifier: (verifier) => saved.set("verifier", verifier),
  discoveryState: () => saved.get("discovery"),
  saveDiscoveryState: (discovery) => saved.set("discovery", discovery),
  redirectToAuthorization: (page) => say({ open: page }),
};
const newTransport = () => new StreamableHTTPClientTransport(new URL(url), { authProvider });
const newClient = () => new Client({ name: "relay", version: "1" });

const first = newTransport();
const refusal = await newClient()
  .connect(first)
  .catch((error) => error);
if (!(refusal instanceof UnauthorizedError)) throw refusal ?? new Error("No sign-in was needed.");

const [request, response] = await once(listener, "request", {
  signal: AbortSignal.timeout(120_000),
});
response.setHeader("connection", "close").end("You can close this tab.");
listener.close();
const answer = new URL(request.url, redirectUrl).searchParams;
if (answer.get("state") !== state) throw new Error("The state came back changed.");
if (request.headers.referer) throw new Error(`The browser sent ${request.headers.referer}.`);
await first.finishAuth(answer);

const client = newClient();
await client.connect(newTransport());
say({ tools: (await client.listTools()).tools.map((tool) => tool.name) });
for await (const line of createInterface({ input: process.stdin })) {
  const [name, given] = JSON.parse(line);
  const result = await client.callTool({ name, arguments: given });
  say({ result, ...saved.get("tokens") });
}
await client.close();
listener.closeAllConnections();
