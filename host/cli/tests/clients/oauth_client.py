"""Signs in with the official MCP client, which is given no token, and makes tool calls.

Usage: oauth_client.py URL [METADATA_URL]. Without a metadata document, the client registers itself.
It prints the URL to open in a browser, and its tools once it is signed in. It then answers each
line of stdin, [TOOL, ARGUMENTS], with the result and the tokens that it holds.
"""

import json
import sys

import anyio
import httpx2
from mcp import Client
from mcp.client.oauth import BrowserAuth, ServerSettings
from mcp.client.streamable_http import streamable_http_client


def say(value):
    print(json.dumps(value), flush=True)


async def open_url(url):
    say({"open": url})


async def main(url, metadata_url=None):
    # A metadata document lists a fixed path. By default, the path depends on the server.
    fixed = ServerSettings(
        redirect_uri="http://127.0.0.1:0/callback", allow_fixed_redirect_uri=True
    )
    auth = BrowserAuth(
        "Python client",
        server_settings={url: fixed} if metadata_url else None,
        client_metadata_url=metadata_url,
        open_url=open_url,
    )
    http = httpx2.AsyncClient(auth=auth, timeout=60, trust_env=False)
    async with Client(streamable_http_client(url, http_client=http)) as client:
        say({"tools": [tool.name for tool in (await client.list_tools()).tools]})
        while line := await anyio.to_thread.run_sync(sys.stdin.readline):
            result = await client.call_tool(*json.loads(line))
            tokens = await auth.for_server(url).get_tokens()
            say(
                {
                    "result": result.model_dump(mode="json", by_alias=True),
                    "access_token": tokens.access_token,
                    "refresh_token": tokens.refresh_token,
                }
            )


anyio.run(main, *sys.argv[1:])
