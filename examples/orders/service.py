"""An orders API that stands in for a team's own service in docs/guides/team-api.md.

Usage: python3 service.py PORT. It listens on loopback, and keeps its orders in memory.
"""

import json
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer

TOKEN = "example-token"
orders: list[dict[str, object]] = []


class Handler(BaseHTTPRequestHandler):
    def respond(self) -> None:
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if self.headers.get("Authorization") == f"Bearer {TOKEN}":
            status, result = route(self.command, self.path, body)
        else:
            status, result = 401, {"error": "The token is missing or wrong."}
        payload = json.dumps(result).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(payload)))
        self.end_headers()
        self.wfile.write(payload)

    do_GET = do_POST = do_DELETE = respond


def route(method: str, path: str, body: bytes) -> tuple[int, object]:
    if (method, path) == ("GET", "/orders"):
        return 200, orders
    if (method, path) == ("POST", "/orders"):
        orders.append({"id": len(orders) + 1, **json.loads(body), "status": "open"})
        return 201, orders[-1]
    for order in orders:
        if (method, path) == ("DELETE", f"/orders/{order['id']}"):
            order["status"] = "cancelled"
            return 200, order
    return 404, {"error": "There is no such order."}


if __name__ == "__main__":
    HTTPServer(("127.0.0.1", int(sys.argv[1])), Handler).serve_forever()
