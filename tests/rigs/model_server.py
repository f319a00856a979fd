"""A scripted model on loopback, for the real agent tools to talk to.

    with ModelServer() as model:
        model.on("Fix the bug", Shell("echo fixed > a.txt"), Answer({"fixed": True}))
        ...  # run a tool with model.env in its environment
        assert reported_tokens == model.tokens

The replies are in tests/rigs/model_script.py.
"""

import json
import re
from http.server import BaseHTTPRequestHandler
from typing import NamedTuple

from tests.rigs import model_wire
from tests.rigs.loopback import LoopbackServer
from tests.rigs.model_script import Refuse, Tokens, choose

KEY = "dummy-model-key-0123456789"
PROTOCOLS = {
    "/v1/messages": model_wire.messages_events,
    "/v1/responses": model_wire.responses_events,
}
GEMINI = r".*/models/([^/:]+):(streamG|g)enerateContent"  # also on Vertex
KEY_HEADERS = ("x-api-key", "authorization", "x-goog-api-key")


class Request(NamedTuple):
    path: str
    body: dict
    tokens: int  # what Baton should count for the reply

    @property
    def text(self):
        """The whole request body as text, for searching."""
        return json.dumps(self.body, ensure_ascii=False)


class ModelServer(LoopbackServer):
    def __init__(self, cost=None):
        super().__init__(_Handler)
        self.cost = cost or Tokens()
        self.scripts = {}
        self.refusals = {}  # by model: what it gets in place of any scripted reply
        self.requests = []

    def on(self, cue, *replies):
        """Give these replies, in order, to a prompt that contains `cue`. The last one repeats."""
        self.scripts[cue] = replies

    def reply_to(self, body):
        return self.refusals.get(body["model"]) or choose(self.scripts, model_wire.turns(body))

    @property
    def tokens(self):
        return sum(request.tokens for request in self.requests)

    @property
    def env(self):
        """Variables that point every tool at this server. Any other API key gets a 401."""
        return {
            "ANTHROPIC_BASE_URL": self.url,
            "ANTHROPIC_API_KEY": KEY,
            "OPENAI_BASE_URL": f"{self.url}/v1",
            "OPENAI_API_KEY": KEY,
            "GOOGLE_GEMINI_BASE_URL": self.url,
            "GEMINI_API_KEY": KEY,
            "COPILOT_PROVIDER_BASE_URL": self.url,
            "COPILOT_PROVIDER_TYPE": "anthropic",
            "COPILOT_PROVIDER_API_KEY": KEY,
        }

    def handle_error(self, request, client_address):
        """Ignore errors, since a stopped tool disconnects in the middle of a request."""


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        sent = self.rfile.read(int(self.headers["content-length"]))
        path = self.path.partition("?")[0]
        gemini = re.fullmatch(GEMINI, path)
        if path not in PROTOCOLS and not gemini:
            return self._refuse(Refuse(404, f"nothing at {path}"))
        body, server = json.loads(sent), self.server
        if gemini:
            body["model"] = gemini[1]
        reply = server.reply_to(body)
        if not any(KEY in self.headers.get(name, "") for name in KEY_HEADERS):
            reply = Refuse(401, "invalid API key")
        if isinstance(reply, Refuse):
            server.requests.append(Request(path, body, 0))
            return self._refuse(reply)
        server.requests.append(Request(path, body, server.cost.counted))
        reply = model_wire.concrete(reply, body)
        if gemini:
            text = json.dumps(model_wire.gemini_response(reply, body["model"], server.cost))
            if gemini[2] == "g":
                return self._send(200, "application/json", text)
            return self._send(200, "text/event-stream", f"data: {text}\n\n")
        events = PROTOCOLS[path](reply, body["model"], server.cost)
        stream = "".join(
            f"event: {kind}\ndata: {json.dumps({'type': kind, **data})}\n\n"
            for kind, data in events
        )
        return self._send(200, "text/event-stream", stream)

    def _refuse(self, refusal):
        error = {"type": "api_error", "message": refusal.message, **(refusal.error or {})}
        if "/models/" in self.path:
            error = {"code": refusal.status, **error}
        body = json.dumps({"type": "error", "error": error})
        self._send(refusal.status, "application/json", body, (refusal.headers or {}).items())

    def _send(self, status, content_type, text, headers=()):
        self.send_response(status)
        for name, value in headers:
            self.send_header(name, str(value))
        self.send_header("content-type", content_type)
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, *_):
        """Keep the tests' output quiet."""
