"""Makes tool calls with the official MCP client, for the Rust tests.

Usage: mcp_client.py MODE URL, or MODE COMMAND ARG... for stdio. The token is PURSER_TOKEN.
It prints the protocol version and tools, then answers each line of stdin with one line of JSON.
A line is [TOOL, ARGUMENTS, ANSWER], where ANSWER is the answer to every elicitation in the call.
"""

import json
import os
import sys

import anyio
import httpx2
from mcp import Client, StdioServerParameters, stdio_client, types
from mcp.client.streamable_http import streamable_http_client


def transport(target):
    if target[0].startswith("http://"):
        headers = {"Authorization": f"Bearer {os.environ['PURSER_TOKEN']}"}
        http = httpx2.AsyncClient(headers=headers, timeout=60, trust_env=False)
        return streamable_http_client(target[0], http_client=http)
    env = {name: value for name, value in os.environ.items() if name.startswith("PURSER_")}
    return stdio_client(StdioServerParameters(command=target[0], args=target[1:], env=env))


def say(value):
    print(json.dumps(value), flush=True)


async def main(mode, *target):
    forms, answer = [], None

    async def on_form(_context, params):
        forms.append(params.message)
        return types.ElicitResult(**answer)

    async with Client(transport(list(target)), mode=mode, elicitation_callback=on_form) as client:
        tools = (await client.list_tools()).tools
        say({"version": client.protocol_version, "tools": [tool.name for tool in tools]})
        while line := await anyio.to_thread.run_sync(sys.stdin.readline):
            tool, arguments, answer = json.loads(line)
            result = await client.call_tool(tool, arguments)
            say({"result": result.model_dump(mode="json", by_alias=True), "forms": forms})
            forms.clear()


anyio.run(main, *sys.argv[1:])
