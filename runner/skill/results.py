"""Takes what a session gives back: a task's result, or the user's answer to a gate."""

from runner.engine.controls import Response, respond
from runner.engine.messages import StepResult
from runner.engine.node import Node
from runner.engine.run import Run
from runner.engine.transitions import failure
from runner.errors import BatonError, Code
from runner.language.types import STRING, Type, mismatch
from runner.language.values import Json, parse_json
from runner.secrets.masker import Masker
from runner.skill.exchange import Exchange, gate_id
from runner.skill.invoke import Caller
from runner.skill.lapses import over_notice, state_of

_MAX_REASON = 2000


def give_result(
    run: Run, exchange: Exchange, masker: Masker, task: str, text: str, *, succeeded: bool
) -> str | None:
    """Leave a task's result for the worker. Return a notice if the task no longer takes one."""
    if (offer := exchange.offer_of(task)) is None:
        raise _unknown(run, "task", task)
    state = state_of(run, exchange, offer)
    if state == "over":
        return over_notice(run, offer, exchange.shown_tasks().get(task, offer["directory"]))
    if state != "open":
        return f"Task {task} already has its result."
    node = run.nodes[offer["step"], offer["number"]]
    if succeeded:
        result = StepResult(outcome="success", outputs=_outputs(node, text, masker))
    else:
        reason = masker.text(text.strip())[:_MAX_REASON] or "It gave no reason."
        cause = failure(Code.TOOL_FAILED, f"The coding session could not do it: {reason}")
        result = StepResult(outcome="failed", failure=cause)
    exchange.put_answer(task, StepResult(**masker.report(result)))  # type: ignore[typeddict-item]
    return None


def answer_gate(run: Run, gate: str, response: Response, caller: Caller) -> None:
    node = next((n for n in run.nodes.values() if n.is_step and gate_id(n) == gate), None)
    if node is None:
        raise _unknown(run, "question", gate)
    caller.check_answer(run, node.path)
    respond(run, node.path, response, node.number)


def _outputs(node: Node, text: str, masker: Masker) -> Json:
    wanted = (node.rebuilding or node).step.output
    if wanted is None:
        return {"text": text}
    try:
        value = parse_json(text)
        problem = mismatch(wanted, masker.json(value))
    except ValueError as error:
        value, problem = None, f"it is not JSON ({error})"
    if problem is None:
        return value
    if (plain := _as_plain_text(wanted, text, value)) is not None:
        return plain
    raise BatonError(
        Code.INVALID_OUTPUT,
        f"The result does not fit the task's schema: {problem}. The task is still open, and your "
        "edits are in place. Repeat the command with a corrected result.",
    )


def _as_plain_text(wanted: Type, text: str, parsed: Json) -> Json:
    """Where only text is wanted, it needs no JSON around it."""
    if not text.strip() or isinstance(parsed, dict | list):
        return None
    plain = {"text": text} if wanted.fields == {"text": STRING} else text.strip()
    return None if mismatch(wanted, plain) else plain


def _unknown(run: Run, kind: str, name: str) -> BatonError:
    message = f'Run {run.id} has no {kind} "{name}". `baton turn next {run.id}` shows what is open.'
    return BatonError(Code.STEP_NOT_FOUND, message)
