"""Serves localstripe on a free loopback port, with nothing kept on disk, for the Rust tests."""

import socket

from aiohttp import web
from localstripe import resources, server

resources.Store.dump_to_disk = lambda _: None
listener = socket.create_server(("127.0.0.1", 0))
print(f"listening on http://127.0.0.1:{listener.getsockname()[1]}/", flush=True)
web.run_app(server.app, sock=listener, print=None)
