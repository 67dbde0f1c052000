// An identity provider on loopback, for the Rust tests. It prints its URL, then answers each line
// of stdin, {algorithm, key, claims}, with a token. An unknown key is generated first.
// A browser that signs in gets the claims of the last such line. If that line has `access`, the
// access token of the sign-in has those claims instead, or is that text.

import { createInterface } from "node:readline";
import { OAuth2Server } from "oauth2-mock-server";

const server = new OAuth2Server();
await server.start(0, "127.0.0.1");
server.issuer.url = `http://127.0.0.1:${server.address().port}`;
console.log(JSON.stringify(server.issuer.url));

let claims = {};
let access;
function change(payload, changes = claims) {
  for (const [name, value] of Object.entries(changes)) {
    payload[name] = value ?? undefined;
  }
}
server.service.on("beforeTokenSigning", ({ payload }) => {
  const isAccessToken = "scope" in payload;
  change(payload, isAccessToken && typeof access === "object" ? access : claims);
});
server.service.on("beforeResponse", ({ body }) => {
  if (typeof access === "string") body.access_token = access;
});

for await (const line of createInterface({ input: process.stdin })) {
  const { algorithm, key, ...rest } = JSON.parse(line);
  ({ claims, access } = rest);
  if (!server.issuer.keys.get(key)) {
    await server.issuer.keys.generate(algorithm, { kid: key });
  }
  const token = await server.issuer.buildToken({
    kid: key,
    scopesOrTransform: (_header, payload) => change(payload),
  });
  console.log(JSON.stringify(token));
}
process.exit();
