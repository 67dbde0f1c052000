// Preloaded into a third-party server, so that it listens only on a free loopback port, and
// prints its address.

import { Server } from "node:net";

const listen = Server.prototype.listen;
Server.prototype.listen = function (...given) {
  this.once("listening", () => {
    console.log(`listening on http://127.0.0.1:${this.address().port}/`);
  });
  const callback = given.find((arg) => typeof arg === "function");
  return listen.call(this, { port: 0, host: "127.0.0.1" }, callback);
};
