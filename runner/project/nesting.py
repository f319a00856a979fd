"""Limits how deep runs nest through steps that start runs, so that a cycle ends."""

from collections.abc import Mapping

from runner.errors import BatonError, Code

MAX_DEPTH = 3
_VARIABLE = "BATON_DEPTH"  # how many runs a process is inside


def depth_variable(env: Mapping[str, str]) -> dict[str, str]:
    """Return the variable for the steps of a driver that has this environment."""
    return {_VARIABLE: str(_depth(env) + 1)}


def refuse_deep_nesting(env: Mapping[str, str]) -> None:
    if _depth(env) >= MAX_DEPTH:
        message = (
            f"This command is inside {MAX_DEPTH} runs that started each other, so it starts no "
            "other. To call a workflow, use a step with `workflow: NAME`, and `loop` to repeat."
        )
        raise BatonError(Code.NESTED_WORKFLOW, message)


def _depth(env: Mapping[str, str]) -> int:
    given = env.get(_VARIABLE, "")[:9]
    return int(given) if given.isdecimal() else 0
