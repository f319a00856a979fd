"""A small ACP agent without a model: `toy_acp.py FOLDER [QUIRK...]`.

It keeps its sessions in FOLDER, and appends each message that it gets to FOLDER/received. The last
line of a prompt says what to do: `say TEXT`, `call KIND`, `stop REASON`, `error CODE` or `crash`.
"""

import json
import sys
import time
from pathlib import Path

folder, quirks = Path(sys.argv[1]), sys.argv[2:]
USAGE = {"inputTokens": 100, "outputTokens": 20, "cachedReadTokens": 30, "totalTokens": 150}


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def receive():
    if not (line := sys.stdin.readline()):
        time.sleep(60 if "stays" in quirks else 0)
        sys.exit()
    with (folder / "received").open("a") as file:
        file.write(line)
    return json.loads(line)


def update(kind, /, **fields):
    send(method="session/update", params={"update": {"sessionUpdate": kind, **fields}})


def say(text, kind="agent_message_chunk"):
    for piece in (text[:3], text[3:]):
        update(kind, content={"type": "text", "text": piece})


def opened():
    option = {"id": "m", "category": "model", "currentValue": "gpt-5.5"}
    return {} if "no-models" in quirks else {"configOptions": [option]}


def call(kind):
    """Return whether the call was allowed."""
    update("tool_call", toolCallId=kind, kind=kind, title="not known yet")
    options = [{"kind": name, "optionId": name} for name in ("allow_once", "reject_once")]
    params = {"toolCall": {"toolCallId": kind, "title": "the call"}, "options": options}
    send(id="ask", method="session/request_permission", params=params)
    is_allowed = receive()["result"]["outcome"]["optionId"] == "allow_once"
    update("tool_call_update", toolCallId=kind, status="completed" if is_allowed else "failed")
    return is_allowed


def prompt(params):
    text = params["prompt"][0]["text"]
    with (folder / params["sessionId"]).open("a") as file:
        print(json.dumps(text), file=file)
    match text.splitlines()[-1].split(" ", 1):
        case ["crash"]:
            sys.exit("out of memory")
        case ["error", code]:
            return {"error": {"code": int(code), "message": "It went wrong"}}
        case ["stop", reason]:
            return {"result": {"stopReason": reason}}
        case ["call", kind]:
            say("I will call.")
            send(id="fs", method="fs/read_text_file", params={})
            assert receive()["error"]["code"] == -32601
            if call(kind):
                say("It ran.")
        case [_, words]:
            say(words)
    update("usage_update", used=1, size=2, cost={"amount": 0.25, "currency": "USD"})
    return {
        "result": {"stopReason": "end_turn", **({} if "no-usage" in quirks else {"usage": USAGE})}
    }


def answer(method, params):
    if method == "initialize":
        capabilities = {"loadSession": "no-load" not in quirks}
        return {"result": {"protocolVersion": 1, "agentCapabilities": capabilities}}
    if method == "session/new":
        return {"result": {"sessionId": str(len(list(folder.iterdir()))), **opened()}}
    if method == "session/load" and "load-fails" not in quirks:
        stored = "" if "forgets" in quirks else (folder / params["sessionId"]).read_text()
        for line in stored.splitlines():
            say(json.loads(line), "user_message_chunk")
            say("An earlier answer.")
        return {"result": opened()}
    if method == "session/set_config_option":
        return {"result": {}}
    if method == "session/prompt":
        return prompt(params)
    return {"error": {"code": -32601, "message": "Method not found"}}


print("A banner that is not JSON.", flush=True)
while True:
    request = receive()
    send(id=request["id"], **answer(request["method"], request["params"]))
