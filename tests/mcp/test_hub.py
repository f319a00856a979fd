"""The hub and the HTTP transports, against the SDK's server and its client."""

import asyncio
from contextlib import asynccontextmanager
from http.server import BaseHTTPRequestHandler

import pytest

from runner.mcp.client import Client, ServerError
from runner.mcp.http import SESSION, HttpTransport
from runner.mcp.hub import Hub, ToolRules
from runner.secrets.masker import Masker
from tests.rigs.loopback import LoopbackServer
from tests.rigs.mcp_server import FOUND, KEY, serving_http

pytestmark = pytest.mark.usefixtures("isolated")
LOOKUP = {"name": "lookup", "arguments": {"word": "alpha"}}


@asynccontextmanager
async def connected(url, key=KEY, is_sse=False):
    transport = HttpTransport(url, {"Authorization": f"Bearer {key}\n"}, is_sse=is_sse)
    client = Client(transport, None)
    try:
        assert await client.initialize() == ["lookup", "environment", "read"]
        yield client, transport
    finally:
        await client.close()


async def look_up(url, **options):
    async with connected(url, **options) as (client, _):
        return (await client.request("tools/call", LOOKUP))["result"]["content"][0]["text"]


@pytest.mark.parametrize(
    ("path", "is_sse", "options"),
    [
        ("mcp/", False, {}),  # which redirects
        ("mcp", False, {"json_response": True, "stateless_http": True}),
        ("sse", True, {}),
        ("sse", False, {}),
    ],
)
def test_each_kind_of_http_server_answers(path, is_sse, options):
    with serving_http(KEY, **options) as url:
        assert asyncio.run(look_up(f"{url}/{path}", is_sse=is_sse)) == f"{FOUND} alpha"


def test_a_forgotten_session_is_renewed_and_a_wrong_key_is_named():
    async def use(url):
        async with connected(url) as (client, transport):
            transport._session[SESSION] = "0" * 32
            assert FOUND in str(await client.request("tools/call", LOOKUP))
        with pytest.raises(ServerError, match=r"status 401\. Check its key"):
            await look_up(url, key="wrong")

    with serving_http(KEY) as url:
        asyncio.run(use(f"{url}/mcp"))


@pytest.mark.parametrize(
    ("status", "words"), [(307, "redirects to http://local"), (200, "not MCP")]
)
def test_a_key_follows_no_redirect_to_another_host_and_a_web_page_is_no_server(status, words):
    class Page(BaseHTTPRequestHandler):
        def do_POST(self):
            hosts.append(self.headers["host"].partition(":")[0])
            self.rfile.read(int(self.headers["content-length"]))
            self.send_response(status)
            self.send_header("location", f"http://localhost:{self.server.server_port}/")
            self.end_headers()
            self.wfile.write(b"<html>")

    hosts = []
    with LoopbackServer(Page) as site, pytest.raises(ServerError, match=words):
        asyncio.run(look_up(site.url))
    assert hosts == ["127.0.0.1"]


def test_the_sdks_client_gets_masked_results_of_allowed_tools_only(tmp_path):
    import mcp

    calls, rules = [], ToolRules(["Read", "mcp__docs"], ["mcp__*__read"])

    async def use(url):
        hub = Hub(tmp_path, rules, Masker([("K", KEY)]), lambda *call: calls.append(call))
        async with connected(url) as (client, _), hub:
            program, *arguments = hub.link("docs", client).argv
            assert hub.unused == {"docs"}
            async with mcp.Client(
                mcp.StdioServerParameters(command=program, args=arguments)
            ) as agent:
                assert [t.name for t in (await agent.list_tools()).tools] == [
                    "lookup",
                    "environment",
                ]
                result = await agent.call_tool("environment", {})
                assert result.content[0].text.startswith("key=<REDACTED:K>")
                with pytest.raises(mcp.MCPError, match="may not use the tool read"):
                    await agent.call_tool("read", {"path": "x"})
            assert not hub.unused
            reader, writer = await asyncio.open_connection(*hub.endpoint)
            writer.write(b'guess\n{"id": 1, "method": "tools/list"}\n')
            assert await reader.read() == b"", "it serves nobody without the token"
            writer.close()

    with serving_http(KEY) as url:
        asyncio.run(use(f"{url}/mcp"))
    assert calls == [("mcp__docs__environment {}", True), ('mcp__docs__read {"path": "x"}', False)]
