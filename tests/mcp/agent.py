"""A custom tool that calls MCP tools. Its prompt is a JSON list of [server, tool, arguments].

Its outputs have each call's text, and the tools that each server listed.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

SERVERS = json.loads(Path(os.environ["BATON_MCP_CONFIG"]).read_text())["mcpServers"]
HELLO = {"protocolVersion": "2024-11-05", "capabilities": {}, "clientInfo": {"name": "a"}}


def ask(server, method, params):
    """Make one request, on a connection of its own."""
    sent = [("initialize", HELLO), (method, params)]
    messages = ({"jsonrpc": "2.0", "id": m, "method": m, "params": p} for m, p in sent)
    text = "".join(json.dumps(each) + "\n" for each in messages)
    argv = [SERVERS[server]["command"], *SERVERS[server]["args"]]
    lines = subprocess.check_output(argv, input=text, text=True).splitlines()
    replies = {each.get("id"): each for each in map(json.loads, lines)}
    assert replies["initialize"]["result"]["protocolVersion"] == HELLO["protocolVersion"]
    return replies[method]


def call(server, name, arguments):
    reply = ask(server, "tools/call", {"name": name, "arguments": arguments})
    return reply["result"]["content"][0]["text"] if "result" in reply else reply["error"]["message"]


calls = json.loads(next(line for line in sys.stdin if line.startswith("[")))
listed = {s: [t["name"] for t in ask(s, "tools/list", {})["result"]["tools"]] for s in SERVERS}
outputs = {"tools": listed, "texts": [call(*each) for each in calls]}
Path(os.environ["BATON_RESULT"]).write_text(json.dumps({"outputs": outputs}))
