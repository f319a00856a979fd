"""`on_limit: end_turn`: stops a prompt's agent at a limit, and keeps what it did."""

import asyncio
from typing import Any

from runner.agents.prompt import run_prompt
from runner.agents.tool import PromptJob, PromptResult, PromptUsage, wait_uninterrupted
from runner.driver.task import Task
from runner.engine import end_turn
from runner.engine.node import Node
from runner.engine.transitions import failure
from runner.errors import Code


async def run_until_limit(
    task: Task, node: Node, job: PromptJob, spent: PromptUsage
) -> PromptResult:
    """Like `run_prompt`, but with `onLimit`, a limit is put in the report and is no failure."""
    if "onLimit" not in job.lease:
        return await run_prompt(job, spent)
    has_started = not task.limit.done()
    if not (has_started or end_turn.may_end_unstarted(node)):  # as after slow MCP servers
        return PromptResult(failure=failure(Code.TIMEOUT, end_turn.unstarted(node)))
    answer = await _run(task, job, spent) if has_started else None
    is_out_of_turns = answer and answer.failure and answer.failure["code"] == Code.MAX_TURNS
    if answer and not (is_out_of_turns and node.step.ends_turn):
        return answer
    task.result["limit"] = limit = "max_turns" if answer else task.limit.result()
    job.log(f"baton: The agent has reached the step's `{limit}`. Its work so far is kept.")
    if not has_started:  # A stopped tool may have spent without a word, so it gets no such count.
        spent.tokens = 0
    return PromptResult(outputs=None if "output" in job.lease else {"text": spent.last_words})


async def _run(task: Task, job: PromptJob, spent: PromptUsage) -> PromptResult | None:
    running = asyncio.ensure_future(run_prompt(job, spent))
    try:
        either: list[asyncio.Future[Any]] = [running, task.limit]
        await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
    finally:
        running.cancel()
        await wait_uninterrupted(running)  # it stops the tool, and saves the session
    return None if running.cancelled() else running.result()
