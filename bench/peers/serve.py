"""The MCP servers that `purser-bench load` compares Purser with.

Usage: serve.py sdk|fastmcp|dbos FOLDER. The folder has copies of the demo's two databases.
Each server is one stateless process with JSON replies, on uvloop and httptools. None has tokens,
a policy, a sandbox or a journal.
"""

import socket
import sqlite3
import sys
from collections.abc import Callable
from typing import Any

import uvicorn
from starlette.applications import Starlette

kind, folder = sys.argv[1:]


def connect(name: str) -> sqlite3.Connection:
    connection = sqlite3.connect(f"{folder}/{name}.db", check_same_thread=False)
    connection.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL")
    connection.row_factory = sqlite3.Row
    return connection


crm, engineering = connect("crm"), connect("engineering")


# Both tools are async, so the server runs them on its event loop. A thread pool is slower here.
async def read(account_id: str) -> dict[str, Any]:
    account = crm.execute("SELECT * FROM accounts WHERE id = ?", [account_id]).fetchone()
    deals = crm.execute("SELECT * FROM deals WHERE account_id = ?", [account_id])
    return {**account, "deals": [dict(deal) for deal in deals]}


async def insert(project_id: str, title: str, priority: str) -> dict[str, Any]:
    with engineering:
        created = engineering.execute(
            "INSERT INTO issues (project_id, title, priority, status, created_on)"
            " VALUES (?, ?, ?, 'open', '2026-10-01') RETURNING *",
            [project_id, title, priority],
        )
        return dict(created.fetchone())


# Each server imports only what it needs, since start-up time and memory are measured.
def with_sdk(write: Callable[..., Any]) -> Starlette:
    from mcp.server import MCPServer
    from mcp.server.transport_security import TransportSecuritySettings

    server = MCPServer("peer", log_level="WARNING")
    server.add_tool(read)
    server.add_tool(write, name="insert")
    return server.streamable_http_app(
        json_response=True,
        stateless_http=True,
        transport_security=TransportSecuritySettings(allowed_hosts=["localhost"]),
    )


def with_fastmcp() -> Starlette:
    from fastmcp import FastMCP

    server = FastMCP("peer", tools=[read, insert])
    return server.http_app(json_response=True, stateless_http=True)


def with_dbos() -> Starlette:
    from dbos import DBOS

    connect("dbos").close()
    url = f"sqlite:///{folder}/dbos.db"
    DBOS(config={"name": "peer", "system_database_url": url, "log_level": "WARNING"})
    step = DBOS.step()(insert)

    @DBOS.workflow()
    async def workflow(project_id: str, title: str, priority: str) -> dict[str, Any]:
        return await step(project_id, title, priority)

    async def start(project_id: str, title: str, priority: str) -> dict[str, Any]:
        return await workflow(project_id, title, priority)

    DBOS.launch()
    return with_sdk(start)


servers: dict[str, Callable[[], Starlette]] = {
    "sdk": lambda: with_sdk(insert),
    "fastmcp": with_fastmcp,
    "dbos": with_dbos,
}
app = servers[kind]()
listener = socket.create_server(("127.0.0.1", 0), backlog=1024)
listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
print(f"listening on http://127.0.0.1:{listener.getsockname()[1]}/", flush=True)
uvicorn.Server(uvicorn.Config(app, log_level="warning")).run(sockets=[listener])
