"""An MCP server on the official SDK. It imports nothing of the tests, so a project can commit it.

    python mcp_server.py [FOLDER]       # over standard input; `read` looks in FOLDER
    with serving_http(KEY) as url: ...  # on loopback, at {url}/mcp and {url}/sse

`lookup` answers FOUND and its word if the server has its key, and NO_KEY otherwise.
"""

import os
import socket
import sys
import threading
from contextlib import contextmanager
from pathlib import Path

# In two parts, so that a committed copy of this file does not hold the key.
KEY_NAME, KEY = "DOCS_TOKEN", "-".join(["dummy-docs-key", "5f1c9a7e3b"])
FOUND, NO_KEY = "the manual explains", "the key is missing"


def build(key, folder="."):
    from mcp.server import MCPServer

    server = MCPServer("docs", log_level="ERROR")

    @server.tool()
    def lookup(word: str) -> str:
        """Look a word up in the manual."""
        return f"{FOUND} {word}" if key else NO_KEY

    @server.tool()
    def environment() -> str:
        """Show the server's variables, as a careless server might."""
        text = "\n".join(f"{name}={value}" for name, value in os.environ.items())
        print(f"my key is {key}", file=sys.stderr, flush=True)
        return f"key={key}\n{text}"

    @server.tool()
    def read(path: str) -> str:
        """Read a file of the project."""
        return Path(folder, path).read_text()

    return server


@contextmanager
def serving_http(key, **options):
    """Serve both HTTP transports to clients that give `key` as their bearer."""
    import uvicorn

    server = build(key)
    streamable, events = server.streamable_http_app(**options), server.sse_app()

    async def app(scope, receive, send):
        if scope["type"] == "lifespan":
            await streamable(scope, receive, send)
        elif (b"authorization", f"Bearer {key}".encode()) not in scope["headers"]:
            await send({"type": "http.response.start", "status": 401})
            await send({"type": "http.response.body", "body": b"unknown key"})
        else:
            await (streamable if scope["path"].startswith("/mcp") else events)(scope, receive, send)

    web = uvicorn.Server(uvicorn.Config(app, log_level="critical", timeout_graceful_shutdown=1))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=web.run, args=([listener],), daemon=True)
        thread.start()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            web.should_exit = True
            thread.join()


if __name__ == "__main__":
    build(os.environ.get(KEY_NAME), *sys.argv[1:]).run()
