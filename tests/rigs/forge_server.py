"""The base of the fake GitHub and GitLab: routes, paging, faults and an artifact store.

    with FakeGitHub() as forge:             # or FakeGitLab
        run_a_job(env=forge.job_env())      # or give forge.api_url and forge.token to a runner
        assert len(forge.requests) == 1

State is plain lists that a test reads and changes: see forge_state.py. Routes may come from several
base classes. `forge.fault(call)` returns None, a Reply to send instead, or one of these:

    "502", "429", "timeout"      the call has no effect
    "lost", "502-after", "cut"   it takes effect, but the reply is missing, an error, or half sent
    "late"                       no reply, and it takes effect just before the next write
"""

import io
import itertools
import json
import re
import threading
import time
import zipfile
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler
from urllib.parse import parse_qsl, unquote, urlencode, urlsplit

from tests.rigs.forge_state import Account, Artifact, ForgeState, Request, Token
from tests.rigs.loopback import LoopbackServer

__all__ = ["Account", "FakeForge", "RefusedError", "Reply", "Request", "Token", "route"]


@dataclass
class Call:
    verb: str
    path: str
    query: dict
    headers: dict
    body: object


@dataclass
class Reply:
    status: int
    body: object = None
    headers: dict = field(default_factory=dict)


class RefusedError(Exception):
    def __init__(self, status, message, **more):
        self.reply = Reply(status, {"message": message, **more})


def zipped(files):
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return data.getvalue()


def route(verb, template):
    """Mark a method as the handler of a path such as /pulls/{number}."""

    def mark(method):
        method.route = verb, template
        return method

    return mark


class FakeForge(ForgeState):
    token = "forge-token-for-tests"
    api_path: str
    head_refs = "refs/merge-requests/{}/head"

    def __init__(self, path="acme/demo", page_size=100, port=0):
        super().__init__()
        self.path, self.page_size = path, page_size
        self.fault = lambda call: None
        self.calls, self.store_calls = [], []
        self._routes = _routes(type(self))
        self._late, self._lock = [], threading.RLock()
        self._servers = [_server(self._serve, port), _server(self._serve_store, 0)]
        self.url, self.store_url = (server.url for server in self._servers)
        self.api_url = self.url + self.api_path

    def __enter__(self):
        for server in self._servers:
            server.__enter__()
        return self

    def __exit__(self, *_):
        for server in self._servers:
            server.__exit__()

    def add_artifact(self, name, pipeline, files, **fields):
        """`files` maps names to contents, or is a zip file's bytes."""
        data = files if isinstance(files, bytes) else zipped(files)
        self.artifacts.append(Artifact(next(self._ids), name, pipeline, data, **fields))
        return self.artifacts[-1]

    def inject(self, fault, at):
        """Apply one fault to the call that is `at` calls from now, counting from 0."""
        seen = itertools.count()
        self.fault = lambda call: fault if next(seen) == at else None

    def _serve(self, call):
        with self._lock:
            self.calls.append(call)
            fault = self.fault(call)
            if isinstance(fault, Reply):
                return fault, None
            if fault == "late" and call.verb != "GET":
                self._late.append(call)
            if fault in ("429", "502", "timeout", "late"):
                limited = Reply(429, {"message": "Slow down"}, {"Retry-After": "0"})
                return limited if fault == "429" else Reply(502, b"<h1>Bad gateway</h1>"), fault
            while self._late and call.verb != "GET":
                self._answer(self._late.pop())
            reply = self._answer(call)
            return Reply(502, b"") if fault == "502-after" else reply, fault

    def _serve_store(self, call):
        with self._lock:
            self.store_calls.append(call)
            fault = self.fault(call)
            data = self._stored(int(call.path[1:]))
            status = int(fault[:3]) if fault and fault[0].isdigit() else 200
            return Reply(status, data, {"Retry-After": "0"} if status == 429 else {}), fault

    def _stored(self, file_id):
        return self._one(self.artifacts, id=file_id).data

    def _answer(self, call):
        self.sync_heads()
        for verb, template, pattern, method in self._routes:
            if verb == call.verb and (found := pattern.fullmatch(call.path)):
                parts = [int(p) if p.isdecimal() else unquote(p) for p in found.groups()]
                try:
                    return self._checked(call, template, method(self, call, *parts))
                except RefusedError as error:
                    return error.reply
        return Reply(404, {"message": "Not Found"})

    def _checked(self, call, template, reply):
        return reply

    def _page(self, call, entries, default_size, show=lambda entry: entry):
        size = min(int(call.query.get("per_page", default_size)), self.page_size)
        page, headers = int(call.query.get("page", 1)), {}
        if page * size < len(entries):
            query = urlencode({**call.query, "page": page + 1})
            headers["Link"] = f'<{self.url}{call.path}?{query}>; rel="next"'
        return Reply(200, [show(e) for e in entries[(page - 1) * size : page * size]], headers)

    def _redirect_to_store(self, artifact):
        return Reply(302, headers={"Location": f"{self.store_url}/{artifact.id}?sig=signature"})

    def _is_taken(self, branch, target):
        same = (True, False, branch, target)
        return any((r.open, r.fork, r.branch, r.target) == same for r in self.requests)

    @staticmethod
    def _one(entries, **fields):
        for entry in entries:
            if all(getattr(entry, name) == value for name, value in fields.items()):
                return entry
        raise RefusedError(404, "Not Found")

    @staticmethod
    def _times(comment):
        times = {"created_at": comment.posted, "updated_at": comment.posted + comment.edits}
        return {name: timestamp(at) for name, at in times.items()}


def _routes(forge):
    """List a fake's routes. Where two match a path, the one with fewer variables wins."""
    routes = []
    for name in dir(forge):
        if hasattr(method := getattr(forge, name), "route"):
            verb, template = method.route
            prefix = "/api" if template == "/graphql" else forge.api_path
            pattern = re.compile(prefix + re.sub(r"\{\w+\}", "([^/]+)", template))
            routes.append((verb, template, pattern, method))
    return sorted(routes, key=lambda each: each[2].groups)


def timestamp(seconds):
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(seconds))


def _server(serve, port):
    class Handler(BaseHTTPRequestHandler):
        def handle_call(self):
            url = urlsplit(self.path)
            sent = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            headers = {name.lower(): value for name, value in self.headers.items()}
            query = dict(parse_qsl(url.query))
            reply, fault = serve(
                Call(self.command, url.path, query, headers, json.loads(sent or "null"))
            )
            if fault == "timeout":
                self.rfile.read(1)  # Send nothing until the client disconnects.
            if fault in ("timeout", "lost", "late"):
                return
            is_json = isinstance(reply.body, dict | list)
            data = json.dumps(reply.body).encode() if is_json else reply.body or b""
            self.send_response(reply.status)
            self.send_header("Content-Type", "application/json" if is_json else "text/html")
            for name, value in {**reply.headers, "Content-Length": len(data)}.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(data[: len(data) // 2] if fault == "cut" else data)

        do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = handle_call

        def log_message(self, *_):
            pass

    return LoopbackServer(Handler, port)
