"""An MCP server made with the official SDK, on a free loopback port, for the Rust tests.

Usage: mcp_server.py DATABASE [--json] [--stateless] [--2025] [--resumable] [--sse]
It lists one tool a page. The SDK speaks the 2025 and 2026 protocols, so --2025 rejects the newer.
"""

import socket
import sqlite3
import sys
from contextlib import closing
from typing import Annotated

import uvicorn
from mcp import types
from mcp.server import MCPServer
from mcp.server.mcpserver import Context
from mcp.server.mcpserver.exceptions import ToolError
from mcp.server.streamable_http import EventMessage, EventStore
from pydantic import BaseModel, Field
from starlette.responses import PlainTextResponse

database, *flags = sys.argv[1:]


def sql(statement, *values):
    with closing(sqlite3.connect(database)) as connection, connection:
        return connection.execute(statement, values).fetchall()


class Paged(MCPServer):
    async def _handle_list_tools(self, ctx, params):
        tools = (await super()._handle_list_tools(ctx, params)).tools
        at = int(params.cursor or 0) if params else 0
        more = str(at + 1) if at + 1 < len(tools) else None
        return types.ListToolsResult(tools=tools[at : at + 1], next_cursor=more)


class Events(EventStore):
    def __init__(self):
        self.all = []

    async def store_event(self, stream_id, message):
        self.all.append((stream_id, message))
        return str(len(self.all))

    async def replay_events_after(self, last_event_id, send_callback):
        own, _ = self.all[int(last_event_id) - 1]
        for number, (stream, message) in enumerate(self.all, 1):
            if number > int(last_event_id) and stream == own and message is not None:
                await send_callback(EventMessage(message, str(number)))
        return own


class Count(BaseModel):
    rows: int
    version: str


sql("CREATE TABLE rows (text, shelf)")
server = Paged("notebook", log_level="WARNING")
Shelf = Annotated[str, Field(json_schema_extra={"x-mcp-header": "Shelf"})]


@server.tool(annotations=types.ToolAnnotations(destructive_hint=False))
async def insert_row(text: str, ctx: Context, shelf: Shelf = "top") -> str:
    """Adds a row to the notebook."""
    await ctx.report_progress(1, 2)
    await ctx.close_sse_stream()
    sql("INSERT INTO rows VALUES (?, ?)", text, shelf)
    if text == "and then fail":
        raise ToolError("the ink ran out")
    return "inserted"


@server.tool(annotations=types.ToolAnnotations(read_only_hint=True))
def count_rows(ctx: Context) -> Count:
    """Counts the notebook's rows."""
    return Count(rows=sql("SELECT count(*) FROM rows")[0][0], version=ctx.protocol_version)


@server.tool()
def burn() -> None:
    """Destroys the notebook."""
    sql("DELETE FROM rows")


inner = server.streamable_http_app(
    json_response="--json" in flags,
    stateless_http="--stateless" in flags,
    event_store=Events() if "--resumable" in flags else None,
    retry_interval=50,
)
if "--sse" in flags:
    inner = server.sse_app(sse_path="/mcp")


async def app(scope, receive, send):
    version = dict(scope.get("headers", [])).get(b"mcp-protocol-version", b"")
    is_refused = "--2025" in flags and version >= b"2026"
    await (PlainTextResponse("Unsupported", 400) if is_refused else inner)(scope, receive, send)


listener = socket.create_server(("127.0.0.1", 0))
print(f"listening on http://127.0.0.1:{listener.getsockname()[1]}/", flush=True)
uvicorn.Server(uvicorn.Config(app, log_level="warning")).run(sockets=[listener])
