"""Encode scripted replies as Anthropic Messages, OpenAI Responses and Gemini event streams."""

import json
import shlex
import uuid

from tests.rigs.model_script import Answer, Call, Mcp, Read, Say, Shell

MCP_NAMES = {
    "claude": "mcp__{}__{}",
    "opencode": "{}_{}",
    "gemini": "mcp_{}_{}",
    "copilot": "{}-{}",
}


def turns(body):
    """Return a request's conversation as (role, text) pairs, without tool results."""
    found = []
    for item in body.get("contents", []):
        text = "\n".join(part.get("text", "") for part in item["parts"])
        found.append(("assistant" if item["role"] == "model" else "user", text))
    for item in body.get("messages") or body.get("input") or []:
        content = item.get("content") or ""
        if not isinstance(content, str):
            content = "\n".join(block.get("text", "") for block in content)
        if item.get("role") == "assistant" or item.get("type", "").endswith("_call"):
            found.append(("assistant", content))
        elif item.get("role") == "user":
            found.append(("user", content))
    return found


def functions(body):
    """Return the names of the functions that a request offers."""
    tools = body.get("tools", [])
    return {each.get("name") for tool in tools for each in tool.get("functionDeclarations", [tool])}


def concrete(reply, body):
    """Turn a tool-neutral reply into a Say or a Call, based on the request's functions."""
    offered = functions(body)
    readers = {"Read": "claude", "read": "opencode", "view": "copilot"}
    tool = next((readers[name] for name in readers if name in offered), "codex")
    tool = "gemini" if "contents" in body else tool
    return _mcp_call(*reply, tool) if isinstance(reply, Mcp) else _call(reply, tool, offered)


def _mcp_call(server, name, arguments, tool):
    if tool == "codex":
        return Call(name, arguments, f"mcp__{server.replace('-', '_')}")
    return Call(MCP_NAMES[tool].format(server, name), arguments)


def _call(reply, tool, offered):
    match reply, tool:
        case Answer(value), _ if "StructuredOutput" in offered:
            return Call("StructuredOutput", value)
        case Answer(value), _:
            return Say(json.dumps(value))
        case Shell(command), "claude":
            return Call("Bash", {"command": command})
        case Shell(command), "gemini":
            return Call("run_shell_command", {"command": command})
        case Shell(command), "opencode" | "copilot":
            return Call("bash", {"command": command, "description": "A scripted command"})
        case Shell(command), "codex":
            return Call("exec_command", {"cmd": command, "yield_time_ms": 30_000})
        case Read(path), "claude":
            return Call("Read", {"file_path": path})
        case Read(path), "opencode":
            return Call("read", {"filePath": path})
        case Read(path), "gemini":
            return Call("read_file", {"file_path": path})
        case Read(path), "copilot":
            return Call("view", {"path": path})
        case Read(path), "codex":
            return Call("exec_command", {"cmd": shlex.join(["cat", path])})
    return reply


def messages_events(reply, model, tokens):
    if isinstance(reply, Say):
        block, stop = {"type": "text", "text": ""}, "end_turn"
        delta = {"type": "text_delta", "text": reply.text}
    else:
        block = {"type": "tool_use", "id": _id("toolu"), "name": reply.name, "input": {}}
        delta = {"type": "input_json_delta", "partial_json": json.dumps(reply.arguments)}
        stop = "tool_use"
    usage = {
        "input_tokens": tokens.input,
        "cache_creation_input_tokens": tokens.cache_writes,
        "cache_read_input_tokens": tokens.cache_reads,
        "output_tokens": 1,
    }
    message = {"id": _id("msg"), "type": "message", "role": "assistant", "model": model}
    yield "message_start", {"message": {**message, "content": [], "usage": usage}}
    yield "content_block_start", {"index": 0, "content_block": block}
    yield "content_block_delta", {"index": 0, "delta": delta}
    yield "content_block_stop", {"index": 0}
    closing = {"delta": {"stop_reason": stop}, "usage": {"output_tokens": tokens.output}}
    yield "message_delta", closing
    yield "message_stop", {}


def responses_events(reply, model, tokens):
    response = {"id": _id("resp"), "created_at": 1, "model": model}
    yield "response.created", {"response": response}
    if isinstance(reply, Say):
        item = {"type": "message", "id": _id("msg"), "role": "assistant", "content": []}
        yield "response.output_item.added", {"output_index": 0, "item": item}
        place = {"item_id": item["id"], "output_index": 0, "content_index": 0}
        yield "response.output_text.delta", {**place, "delta": reply.text}
        item = {**item, "content": [{"type": "output_text", "text": reply.text, "annotations": []}]}
    else:
        item = {"type": "function_call", "id": _id("fc"), "call_id": _id("call")}
        item |= {"status": "completed", "name": reply.name}
        item |= {"namespace": reply.namespace} if reply.namespace else {}
        if reply.name == "apply_patch":  # It takes plain text.
            item |= {"type": "custom_tool_call", **reply.arguments}
        else:
            item["arguments"] = json.dumps(reply.arguments)
        yield "response.output_item.added", {"output_index": 0, "item": item}
    yield "response.output_item.done", {"output_index": 0, "item": item}
    usage = {
        "input_tokens": tokens.input + tokens.cache_writes + tokens.cache_reads,
        "input_tokens_details": {"cached_tokens": tokens.cache_reads},
        "output_tokens": tokens.output,
        "output_tokens_details": {"reasoning_tokens": tokens.output // 4},
        "total_tokens": sum(tokens),
    }
    yield "response.completed", {"response": {**response, "usage": usage}}


def gemini_response(reply, model, tokens):
    if isinstance(reply, Say):
        part = {"text": reply.text}
    else:
        part = {"functionCall": {"name": reply.name, "args": reply.arguments}}
    thoughts = tokens.output // 4
    usage = {
        "promptTokenCount": tokens.input + tokens.cache_writes + tokens.cache_reads,
        "cachedContentTokenCount": tokens.cache_reads,
        "candidatesTokenCount": tokens.output - thoughts,
        "thoughtsTokenCount": thoughts,
        "totalTokenCount": sum(tokens),
    }
    candidate = {"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}
    return {
        "candidates": [candidate],
        "usageMetadata": usage,
        "modelVersion": model,
        "responseId": _id("resp"),
    }


def _id(prefix):
    return f"{prefix}_{uuid.uuid4().hex}"
