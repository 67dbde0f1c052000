"""A scripted MCP server on stdio. Usage: stdio_server.py FOLDER [modern | stubborn].

It records its starts, writes and cancellations in FOLDER. A file there named `slow` delays its
start, and one named `broken` makes it exit at once.
"""

import json
import os
import queue
import signal
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

folder = Path(sys.argv[1])
mode = sys.argv[2] if len(sys.argv) > 2 else "legacy"
output_lock = threading.Lock()
answers = queue.Queue()
calls = 0
grandchild = None
daemon = None


def record(name, line):
    with (folder / name).open("a") as file:
        file.write(f"{line}\n")


def send(message, before=b""):
    with output_lock:
        sys.stdout.buffer.write(before + json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")
        sys.stdout.buffer.flush()


def get_state():
    global calls
    calls += 1
    return {"pid": os.getpid(), "calls": calls, "grandchild": grandchild, "daemon": daemon}


def get_environment():
    print("my key is", os.environ.get("API_KEY"), file=sys.stderr, flush=True)
    with tempfile.TemporaryFile(dir=os.environ.get("TMPDIR", "/tmp")):
        return {"env": dict(os.environ), "key_length": len(os.environ.get("API_KEY", ""))}


def get_file(path):
    try:
        return {"bytes": len(Path(path).read_bytes())}
    except OSError as error:
        return {"error": type(error).__name__}


def get_client_answers():
    for method in ("ping", "roots/list"):
        send({"id": method, "method": method})
    return {answer["id"]: answer for answer in (answers.get(), answers.get())}


def get_later(seconds):
    time.sleep(seconds)
    return {"seconds": seconds}


def get_too_much():
    return {"text": "x" * (17 << 20)}


def write(text, attempt=None):
    record("writes", text)
    record("writers", os.getpid())
    if text == "fatal":
        print("the disk caught fire", file=sys.stderr, flush=True)
        os._exit(3)
    return {"written": text}


TOOLS = {
    tool.__name__: tool
    for tool in (
        get_state,
        get_environment,
        get_file,
        get_client_answers,
        get_later,
        get_too_much,
        write,
    )
}


def call(request):
    value = TOOLS[request["params"]["name"]](**request["params"]["arguments"])
    noise = b'stray text\n\xff\xfe\n{"level": "info"}\n[1]\nno line break '
    send({"id": request["id"], "result": {"content": [], "structuredContent": value}}, noise)


def result_of(method):
    if method == "tools/list":
        return {"tools": [{"name": name, "inputSchema": {"type": "object"}} for name in TOOLS]}
    if mode == "modern":
        return {"supportedVersions": ["2026-07-28"]} if method == "server/discover" else None
    if method != "initialize":
        sys.exit(f"unknown method {method}")
    info = {"name": "scripted", "version": "1"}
    return {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": info}


record("starts", os.getpid())
if (folder / "broken").exists():
    sys.exit("the configuration is broken")
if (folder / "slow").exists():
    time.sleep(3)
if mode == "stubborn":
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    grandchild = subprocess.Popen(["sleep", "120"]).pid
    # This process has another session, an empty environment, and a parent that has exited.
    start = ["/bin/sh", "-c", "/bin/sleep 120 <&- >&- 2>&- & echo $!"]
    daemon = int(subprocess.check_output(start, env={}, start_new_session=True))

for line in sys.stdin:
    message = json.loads(line)
    method = message.get("method")
    if method is None:
        answers.put(message)
    elif "id" not in message:
        record("notifications", method)
    elif method == "tools/call":
        threading.Thread(target=call, args=[message], daemon=True).start()
    elif result := result_of(method):
        send({"id": message["id"], "result": result})
    else:
        send({"id": message["id"], "error": {"code": -32022, "message": "Unsupported version"}})

if mode == "stubborn":
    time.sleep(120)
