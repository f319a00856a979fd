"""Run one attempt of a prompt step: resume the session, ask the agent and check its output."""

import asyncio
import json
import re
import shutil
import tempfile
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from runner.agents import going_on, registry
from runner.agents.custom import CustomToolError
from runner.agents.installation import SettingsError
from runner.agents.limits import QuotaError
from runner.agents.prices import is_sure_to_lack_price
from runner.agents.resume import SessionResumer
from runner.agents.sessions import UnusableSessionError
from runner.agents.tool import Json, PromptJob, PromptResult, PromptUsage, Tool, ToolReply
from runner.engine.messages import Failure
from runner.engine.spending import how_to_price
from runner.errors import BatonError, Code
from runner.fs.files import is_disk_full
from runner.language.types import Type, mismatch
from runner.language.values import parse_json
from runner.secrets.masker import Masker

_STARTUP_VARIABLES = ("BASH_ENV", "ENV", "NODE_OPTIONS", "BUN_OPTIONS")


async def run_prompt(job: PromptJob, spent: PromptUsage) -> PromptResult:
    """Run the lease's prompt, keeping `spent` up to date.

    If cancelled, this first stops the tool and saves the session. Await it before reading `spent`.
    """
    code: str
    try:
        return PromptResult(outputs=await _attempt(job, spent))
    except QuotaError as error:
        failure = Failure(code=error.code, message=job.masker.text(error.message))
        job.log(f"quota: {' '.join(failure['message'].split())}")
        if error.retry_after is not None:
            failure["retry_after"] = error.retry_after
        return PromptResult(failure=failure)
    except SettingsError as error:
        code, message = error.code, _settings_message(job, error)
    except (BatonError, CustomToolError) as error:
        if isinstance(error, BatonError) and is_disk_full(error.root_cause):
            raise
        code, message = error.code, error.message
    except (OSError, UnusableSessionError) as error:
        if is_disk_full(error):  # the driver stops, and the step does not fail
            raise BatonError(Code.SYSTEM_ERROR, str(error), cause=error) from error
        code, message = Code.TOOL_FAILED, f"Could not run {job.lease['tool']}: {error}"
    return PromptResult(failure={"code": code, "message": job.masker.text(message)})


def _settings_message(job: PromptJob, error: SettingsError) -> str:
    """In a worktree, a project's file is only a copy of the base's."""
    path = job.cwd / error.path
    if not (path.is_relative_to(job.cwd) and job.lease.get("workspace", {}).get("start")):
        return error.message
    return (
        f"Cannot read {path.relative_to(job.cwd)}: {error.problem}. Correct it, commit that and "
        "start a new run: a retry keeps this run's base."
    )


async def _attempt(job: PromptJob, spent: PromptUsage) -> Any:
    if job.on_fork:
        job = job._replace(env=_without_relative_code(job.env))
    with ExitStack() as stack:

        def new_tool() -> Tool:
            folder = Path(tempfile.mkdtemp(prefix="tool-", dir=job.scratch))
            stack.callback(shutil.rmtree, folder, ignore_errors=True)
            return registry.create(job, spent, folder)

        tool, resumer = new_tool(), SessionResumer(job, stack)
        if job.on_fork and (obstacle := tool.fork_obstacle()):
            raise BatonError(
                Code.FORK_CODE,
                f"This pull request comes from a fork, whose code is only read, and "
                f"{job.lease['tool']} may not work on it: {obstacle}. Give the step another agent, "
                "or review the code and push it to a branch here.",
            )
        _check_unattended(tool)
        await _check_price(tool)
        prompt = _with_schema(going_on.task_of(job) + _pull_request_note(job), tool.schema)
        saves = True
        try:
            try:
                first = await resumer.resume(tool, prompt)
                if job.lease.get("continues") == "session" and tool.remembers_task and tool.id:
                    first = _with_schema(going_on.reminder(job), tool.schema)
                reply = await _send_prompt(tool, first)
            except UnusableSessionError as error:
                going_on.check_may_start_afresh(job)
                background = resumer.start_fresh(error)
                tool = new_tool()
                reply = await _send_prompt(tool, background + prompt)
            return await _outputs(tool, reply)
        except QuotaError:
            saves = (
                tool.has_replied
            )  # An unanswered prompt would be there twice after the next try.
            raise
        finally:
            if saves and not job.lease.get("answer"):  # Nothing resumes an answer.
                await resumer.save(tool)


def _check_unattended(tool: Tool) -> None:
    job = tool.job
    if not job.is_unattended:
        return
    if job.on_fork:
        message = (
            "This pull request comes from a fork, whose code is only read, and `permissions: "
            "unattended` would let the agent run it. Review the code and push it to a branch here."
        )
        raise BatonError(Code.FORK_CODE, message)
    in_terminal = job.lease.get("interactive") and "an interactive step is there to ask a person"
    if obstacle := in_terminal or tool.unattended_obstacle():
        message = f"{job.lease['tool']} cannot start with `permissions: unattended`: {obstacle}."
        raise BatonError(Code.TOOL_FAILED, message)


async def _check_price(tool: Tool) -> None:
    """Under a dollar budget, refuse a model that has no price before anything is spent on it."""
    job = tool.job
    if "usdLeft" not in job.lease or job.lease.get("interactive"):
        return
    model = tool.model_to_price()
    if model is None:
        return
    if await asyncio.to_thread(is_sure_to_lack_price, job.prices, model):
        raise BatonError(Code.BUDGET_UNMEASURED, how_to_price([model]))


def _without_relative_code(env: Mapping[str, str]) -> dict[str, str]:
    """Drop whatever could make a program load code from its working directory."""
    kept = {name: value for name, value in env.items() if name not in _STARTUP_VARIABLES}
    for name in kept.keys() & {"PATH", "LD_LIBRARY_PATH"}:
        kept[name] = ":".join(each for each in kept[name].split(":") if each.startswith("/"))
    return kept


def _pull_request_note(job: PromptJob) -> str:
    head = job.lease.get("workspace", {}).get("head")
    if not (head and (target := head["target"]["commit"])):
        return ""
    return (
        f"\n\nThe project is at a pull request's head, and `git diff {target}...HEAD` shows its "
        "changes. Agent configuration, and the files that it refers to, are shown as they are on "
        "the trusted branch. `git show HEAD:FILE` gives the pull request's version."
    )


async def _send_prompt(tool: Tool, prompt: str) -> ToolReply:
    return await (tool.run_interactive if tool.job.lease.get("interactive") else tool.ask)(prompt)


async def _outputs(tool: Tool, reply: ToolReply) -> Any:
    """Return the step's outputs. If the reply does not fit `output`, ask once more."""
    if (wanted := tool.output_type) is None:
        if tool.job.lease.get("answer") and isinstance(reply.data, str):  # A custom tool's.
            return {"text": reply.data}
        return {"text": reply.text} if reply.data is None else reply.data
    value, problem = _parse_reply(reply, wanted, tool.job.masker)
    if problem:
        tool.log("asking again", problem)
        reply = await tool.ask(_correction_prompt(problem, tool.schema))
        value, problem = _parse_reply(reply, wanted, tool.job.masker)
    if problem:
        raise BatonError(
            Code.INVALID_OUTPUT,
            f"Asked twice, {tool.job.lease['tool']} gave no answer that fits `output`: {problem}",
        )
    return value


def _with_schema(prompt: str, schema: Json | None) -> str:
    if schema is None:
        return prompt
    return (
        f"{prompt}\n\nGive your final answer as JSON that fits this JSON Schema, and nothing "
        f"else:\n{json.dumps(schema, ensure_ascii=False)}"
    )


def _correction_prompt(problem: str, schema: Json | None) -> str:
    return _with_schema(f"Your answer could not be used: {problem}\nDo no more work.", schema)


def _parse_reply(reply: ToolReply, wanted: Type, masker: Masker) -> tuple[Any, str | None]:
    """Parse the reply as JSON of type `wanted`. Return the value and the problem, if any."""
    if reply.problem:
        return None, reply.problem
    if reply.data is not None:
        candidates = [json.dumps(reply.data)]
    else:
        # Models like to put their JSON in a code block, with a sentence before it.
        blocks = re.split(r"(?m)^```\w*[ \t\r]*$", reply.text)[1::2]
        candidates = [reply.text, *blocks[-1:]]
    for candidate in candidates:
        try:
            value = parse_json(candidate)
        except ValueError:
            continue
        return value, mismatch(wanted, masker.json(value))
    return None, "the answer is not JSON" if reply.text.strip() else "there was no answer"
