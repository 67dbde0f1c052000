// An identity provider on loopback, for the Rust tests. It prints its URL, then answers each line
// of stdin, {algorithm, key, claims}, with a token. An unknown key is generated first.
// A browser that signs in gets the claims of the last such line.

import { createInterface } from "node:readline";
import { OAuth2Server } from "oauth2-mock-server";

const server = new OAuth2Server();
await server.start(0, "127.0.0.1");
server.issuer.url = `http://127.0.0.1:${server.address().port}`;
console.log(JSON.stringify(server.issuer.url));

let claims = {};
function change(payload) {
  for (const [name, value] of Object.entries(claims)) {
    payload[name] = value ?? undefined;
  }
}
server.service.on("beforeTokenSigning", (token) => change(token.payload));

for await (const line of createInterface({ input: process.stdin })) {
  const { algorithm, key, ...rest } = JSON.parse(line);
  claims = rest.claims;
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
