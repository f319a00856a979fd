"""The registry that maps each kind of step to the function that executes it.

Each function imports its module on first use, so that a run loads only what its steps need.
"""

from __future__ import annotations

from collections.abc import Callable, Coroutine
from typing import TYPE_CHECKING, Any, NamedTuple

from runner.language.definition import CommandAction, PromptAction

if TYPE_CHECKING:
    from runner.driver.capabilities import DriverSettings
    from runner.driver.steps.environment import StepContext
    from runner.engine.messages import StepResult
    from runner.workspace.step_worktree import StepWorktree


class ActionExecutor(NamedTuple):
    """How one kind of action is run. The worktree is None for a step that has none."""

    run: Callable[[StepContext, StepWorktree | None], Coroutine[Any, Any, StepResult]]
    # Whether a driver with these settings declares the capability that the kind's handler names.
    is_available: Callable[[DriverSettings], bool] = lambda settings: True
    restarts: bool = False  # an interrupted attempt's edits are dropped, instead of committed


async def _run_command(context: StepContext, worktree: StepWorktree | None) -> StepResult:
    from runner.driver.steps.command import run_command

    return await run_command(context)


async def _run_prompt(context: StepContext, worktree: StepWorktree | None) -> StepResult:
    from runner.driver.steps.left_off import log_left_off
    from runner.driver.steps.prompt import run_prompt_step

    log_left_off(context)
    return await run_prompt_step(context, worktree)


EXECUTORS: dict[str, ActionExecutor] = {
    CommandAction.kind: ActionExecutor(_run_command, restarts=True),
    PromptAction.kind: ActionExecutor(_run_prompt),
}
