"""Where a step can connect under `requires.network`. Every server is the test's own."""

import asyncio
import base64

import pytest

from runner.sandbox.proxy import Endpoint, Proxy
from tests.rigs.tools import need


@pytest.fixture
def back_end():
    return "bubblewrap"


@pytest.fixture
def curl():
    return f"{need('curl')} -sf --max-time 20"


@pytest.fixture(params=[{}, {"isolation": "sandbox"}], ids=["plain", "sandbox"])
def isolation(request):
    return request.param


def test_offline_step_reaches_only_its_model(machine, serve, curl, isolation):
    model, other = serve(), serve()
    script = f"""
        {curl} http://127.0.0.1:{model.port} -d one || echo -n 'none '
        {curl} http://localhost:{model.port} -d two || echo -n 'none '
        {curl} http://127.0.0.1:{other.port} || echo -n ' cut'
        {curl} --noproxy '' http://127.0.0.1:{other.port} || echo -n ' off'
    """
    confine = {"network": False, **isolation}
    assert machine.step(script, confine).output == "none none  cut off"
    step = machine.step(script, confine, endpoints=[("127.0.0.1", model.port)])
    assert step.output == "served oneserved two cut off"
    assert (step.refused, other.requests) == ([f"127.0.0.1:{other.port}"], [])


def test_a_login_that_uses_no_proxy_gets_stand_ins_for_its_allowed_hosts(machine, serve, curl):
    role, other = serve(), serve()
    direct = {"ROLE": f"{role.url}/role?a=1", "OTHER": other.url, "GONE": ""}
    step = machine.step(
        f'{curl} "$ROLE" -d one; {curl} "$OTHER" || echo -n " cut${{GONE:-}}"',
        {"network": False},
        endpoints=[("127.0.0.1", role.port)],
        variables={"GONE": "here"},
        private={"direct": direct},
    )
    assert (step.output, step.refused) == ("served one cut", [f"127.0.0.1:{other.port}"])
    [(line, headers)] = role.requests
    assert (line, headers["Host"]) == ("POST /role?a=1 HTTP/1.1", f"127.0.0.1:{role.port}")


def test_step_reaches_listed_hosts_and_each_refusal_is_logged_once(machine, serve, curl):
    listed, other = serve(), serve()
    script = f"""
        head -c 3000000 /dev/zero > big
        {curl} -H Expect: --data-binary @big http://localhost:{listed.port}/a?b | wc -c
        {curl} --proxytunnel -H Expect: --data-binary @big http://localhost:{listed.port} | wc -c
        for way in '' --proxytunnel '--noproxy 127.0.0.1'; do
            {curl} $way http://127.0.0.1:{other.port} || echo refused
        done
    """
    step = machine.step(script, {"network": ["LocalHost"], "isolation": "sandbox"})
    assert step.output.split() == ["3000007", "3000007", "refused", "refused", "refused"]
    assert listed.requests[0][0] == "POST /a?b HTTP/1.1"
    assert (step.refused, other.requests) == ([f"127.0.0.1:{other.port}"], [])


def test_upstream_proxy_is_used_without_exposing_its_password_to_the_step(machine, serve, curl):
    upstream = serve()
    url = f"http://me:p%40ss@127.0.0.1:{upstream.port}"
    machine.env |= {"HTTPS_PROXY": url, "http_proxy": url}
    script = f"""
        {curl} --proxytunnel http://api.listed.invalid:443 -d one
        {curl} http://api.listed.invalid/path -d two
        {curl} http://other.invalid || echo ' refused'
        env | grep -c 'p%40ss' || true
    """
    step = machine.step(script, {"network": ["*.listed.invalid"]})
    assert step.output == "served oneserved two refused\n0\n"
    login = "Basic " + base64.b64encode(b"me:p@ss").decode()
    assert [(line, headers["Proxy-Authorization"]) for line, headers in upstream.requests] == [
        ("CONNECT api.listed.invalid:443 HTTP/1.1", login),
        ("POST / HTTP/1.1", None),
        ("POST http://api.listed.invalid/path HTTP/1.1", login),
    ]


@pytest.mark.parametrize(
    ("entry", "target", "covered"),
    [
        ("example.com", "EXAMPLE.com.:443", True),
        ("example.com", "api.example.com:443", False),
        ("example.com:443", "example.com:22", False),
        ("*.example.com", "a.b.example.com:443", True),
        ("*.example.com", "example.com:443", False),
        ("*.example.com", "badexample.com:443", False),
        ("bücher.example", "xn--bcher-kva.example:80", True),
        ("[::1]:8080", "[::1]:8080", True),
    ],
)
def test_allowlist_entry_matches_only_its_host_and_port(entry, target, covered):
    assert Endpoint.parse(entry).covers(Endpoint.parse(target)) is covered


async def through_proxy(request):
    """Send a request to the proxy. Return its reply and what it sent to the upstream proxy."""
    sent = bytearray()

    async def record(reader, writer):
        sent.extend(await reader.read())
        writer.write(b"HTTP/1.1 204 No Content\r\n\r\n")
        writer.close()

    async def answer(reader, writer):
        await proxy.serve(reader, writer, None)
        writer.close()

    async with (
        await asyncio.start_server(record, "127.0.0.1") as upstream,
        await asyncio.start_server(answer, "127.0.0.1") as server,
    ):
        env = {"http_proxy": f"127.0.0.1:{upstream.sockets[0].getsockname()[1]}"}
        proxy = Proxy([Endpoint("listed.invalid", 80)], env, lambda target: None)
        reader, writer = await asyncio.open_connection(*server.sockets[0].getsockname())
        writer.write(request)
        writer.write_eof()
        reply = await reader.read()
        writer.close()
    return reply, bytes(sent)


@pytest.mark.parametrize(
    ("request_head", "status"),
    [
        (b"\xff junk", 400),
        (b"GET / HTTP/1.1", 400),
        (b"GET http://listed.invalid@other.invalid/ HTTP/1.1", 400),
        (b"CONNECT listed.invalid:99999 HTTP/1.1", 400),
        (b"GET http://listed.invalid/ HTTP/1.1\r\nA: b\n\nc", 400),
        (b"CONNECT listed.invalid:22 HTTP/1.1", 403),
        (b"POST http://listed.invalid/ HTTP/1.1\r\nTransfer-Encoding: chunked", 411),
    ],
)
def test_proxy_rejects_a_malformed_or_unlisted_request_without_forwarding_it(request_head, status):
    reply, sent = asyncio.run(through_proxy(request_head + b"\r\n\r\n"))
    assert (int(reply.split()[1]), sent) == (status, b"")


def test_proxy_forwards_only_the_first_request_of_a_connection():
    first = b"POST http://listed.invalid/ HTTP/1.1\r\nHost: other.invalid\r\nContent-Length: 2\r\n"
    second = b"GET http://other.invalid/ HTTP/1.1\r\n\r\n"
    reply, sent = asyncio.run(through_proxy(first + b"\r\nhi" + second))
    assert reply.startswith(b"HTTP/1.1 204")
    assert sent.endswith(b"\r\n\r\nhi")
    assert b"other" not in sent
