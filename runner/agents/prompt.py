"""Runs one attempt of a prompt step."""

from __future__ import annotations

import shutil
import tempfile
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from runner.agents import json_output, registry
from runner.agents.custom import OwnFailureError
from runner.agents.job import PromptJob, PromptResult, PromptUsage
from runner.agents.resume import SessionResumer
from runner.agents.sessions import UnusableSessionError
from runner.agents.tool import Tool, ToolReply
from runner.errors import BatonError, Code
from runner.language.types import Type, json_schema, parse_type


async def run_prompt(job: PromptJob, spent: PromptUsage) -> PromptResult:
    """Run the lease's prompt, keeping `spent` up to date.

    When this is cancelled, it stops the tool and saves the session before it lets the
    cancellation through. So wait for it, and then read `spent`.
    """
    try:
        return PromptResult(outputs=await _attempt(job, spent))
    except (BatonError, OwnFailureError) as error:
        code, message = error.code, error.message
    except (OSError, UnusableSessionError) as error:
        code, message = Code.TOOL_FAILED, f"Could not run {job.lease['tool']}: {error}"
    return PromptResult(failure={"code": code, "message": job.masker.text(message)})


async def _attempt(job: PromptJob, spent: PromptUsage) -> Any:
    wanted = parse_type(job.lease["output"]) if "output" in job.lease else None
    schema = None if wanted is None else json_schema(wanted)
    prompt = job.prompt if schema is None else json_output.with_request(job.prompt, schema)
    with ExitStack() as stack:

        def new_tool() -> Tool:
            folder = Path(tempfile.mkdtemp(prefix="tool-", dir=job.scratch))
            stack.callback(shutil.rmtree, folder, ignore_errors=True)
            return registry.create(job, spent, folder, schema)

        tool, continuity = new_tool(), SessionResumer(job, stack)
        try:
            try:
                reply = await _open(tool, await continuity.take(tool, prompt))
            except UnusableSessionError as error:
                continuity.start_afresh(error)
                tool = new_tool()
                reply = await _open(tool, prompt)
            return await _outputs(tool, reply, wanted)
        finally:
            await continuity.leave(tool)


async def _open(tool: Tool, prompt: str) -> ToolReply:
    return await (tool.converse if tool.job.lease.get("interactive") else tool.ask)(prompt)


async def _outputs(tool: Tool, reply: ToolReply, wanted: Type | None) -> Any:
    if wanted is None or tool.schema is None:
        return {"text": reply.text} if reply.data is None else reply.data
    value, problem = json_output.check(reply, wanted, tool.job.masker)
    if problem:
        tool.log("asking again", problem)
        reply = await tool.ask(json_output.correction(problem, tool.schema))
        value, problem = json_output.check(reply, wanted, tool.job.masker)
    if problem:
        raise BatonError(
            Code.INVALID_OUTPUT,
            f"Asked twice, {tool.job.lease['tool']} gave no answer that fits `output`: {problem}",
        )
    return value
