"""Helpers that both smoke tests use."""

import json
import socket
import subprocess
import time
import urllib.error
import urllib.request
from collections.abc import Callable
from pathlib import Path
from typing import Any

DEPLOY_DIRECTORY = Path(__file__).resolve().parent.parent
MCP_VERSION = "2026-07-28"
# Ignores the proxy variables, because every request goes to loopback.
HTTP_CLIENT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def run_command(*argv: str, stdin: str = "") -> str:
    """Returns the command's stdout, or raises RuntimeError if its exit code is not 0."""
    process = subprocess.run(argv, input=stdin, capture_output=True, text=True, check=False, timeout=3600)
    if process.returncode != 0:
        raise RuntimeError(f"`{' '.join(argv)}` exited with {process.returncode}:\n{process.stdout}{process.stderr}")
    return process.stdout


def wait_until(description: str, predicate: Callable[[], object], timeout_seconds: float = 180) -> None:
    """Polls `predicate` until it is true. An I/O, command or lookup error counts as false."""
    deadline = time.monotonic() + timeout_seconds
    last_error = None
    while time.monotonic() < deadline:
        try:
            if predicate():
                print("ok:", description, flush=True)
                return
        except (OSError, RuntimeError, LookupError) as error:
            last_error = error
        time.sleep(0.5)
    raise TimeoutError(f"timed out after {timeout_seconds} s waiting until {description}") from last_error


def assert_equal(description: str, actual: object, expected: object) -> None:
    if actual != expected:
        raise AssertionError(f"{description}: expected {expected!r}, got {actual!r}")
    print("ok:", description, flush=True)


def find_free_port() -> int:
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return int(listener.getsockname()[1])


def get_http_status(url: str) -> int:
    try:
        with HTTP_CLIENT.open(url, timeout=10) as response:
            return int(response.status)
    except urllib.error.HTTPError as error:
        return error.code


def call_tool(gateway_url: str, token: str, name: str, arguments: dict[str, Any]) -> Any:
    """Calls a tool over stateless MCP, and returns its structured result."""
    meta = {"io.modelcontextprotocol/protocolVersion": MCP_VERSION, "io.modelcontextprotocol/clientCapabilities": {}}
    params = {"name": name, "arguments": arguments, "_meta": meta}
    body = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}).encode()
    headers = {
        "authorization": f"Bearer {token}",
        "content-type": "application/json",
        "accept": "application/json, text/event-stream",
        "mcp-protocol-version": MCP_VERSION,
        "mcp-method": "tools/call",
        "mcp-name": name,
    }
    request = urllib.request.Request(f"{gateway_url}/mcp", body, headers)
    with HTTP_CLIENT.open(request, timeout=60) as response:
        json_line = next(line for line in response.read().decode().splitlines() if "{" in line)

    result = json.loads(json_line.removeprefix("data:"))["result"]
    if result.get("isError"):
        raise RuntimeError(f"{name} failed: {result['content'][0]['text']}")
    return result["structuredContent"]
