"""Runs the official SDK's example authorisation server and the example MCP server that trusts it.

Each gets a free loopback port. The address that is printed is the MCP server's.
"""

import asyncio
import socket
import sys
from pathlib import Path

import uvicorn

sys.path.append(str(Path(sys.prefix, "sdk/examples/servers/simple-auth")))


async def main():
    from mcp_simple_auth.auth_server import AuthServerSettings, create_authorization_server
    from mcp_simple_auth.server import ResourceServerSettings, create_resource_server
    from mcp_simple_auth.simple_auth_provider import SimpleAuthSettings

    listeners = [socket.create_server(("127.0.0.1", 0)) for _ in range(2)]
    issuer, base = (f"http://127.0.0.1:{each.getsockname()[1]}" for each in listeners)
    authorization = create_authorization_server(
        AuthServerSettings(server_url=issuer, auth_callback_path=f"{issuer}/login"),
        SimpleAuthSettings(),
    )
    settings = ResourceServerSettings(
        server_url=f"{base}/mcp",
        auth_server_url=issuer,
        auth_server_introspection_endpoint=f"{issuer}/introspect",
        oauth_strict=True,
    )
    apps = [authorization, create_resource_server(settings).streamable_http_app()]
    print(f"listening on {base}/", flush=True)
    await asyncio.gather(
        *(
            uvicorn.Server(uvicorn.Config(app, log_level="warning")).serve(sockets=[listener])
            for app, listener in zip(apps, listeners, strict=True)
        )
    )


asyncio.run(main())
