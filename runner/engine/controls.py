"""Operations that users perform: start a run, answer its gates, and cancel it."""

from typing import Any, NamedTuple

from typing_extensions import TypedDict

from runner.engine import transitions
from runner.engine.advance import advance, open_workflow
from runner.engine.events import GateAnswer, RunHeader
from runner.engine.node import Node
from runner.engine.requirements import confined_steps
from runner.engine.run import AssumedField, Run
from runner.engine.states import Status
from runner.errors import BatonError, Code
from runner.language.definition import Definitions, PromptAction, Workflow
from runner.language.inputs import input_problem
from runner.language.values import UNKNOWN

Question = TypedDict(
    "Question",
    {
        "step": str,
        "pass": int,
        "kind": str,
        "message": str,
        "options": list[str],
        "default": str | None,
        "required": bool,
    },
)


class Response(NamedTuple):
    choice: Any  # one of the gate's options, or UNKNOWN in a dry run
    channel: str
    by: str | None = None
    note: str | None = None
    evidence: str | None = None


def start(
    header: RunHeader,
    definitions: Definitions,
    *,
    is_dry_run: bool = False,
    assumed_field: AssumedField | None = None,
) -> Run:
    """Start a run. The header gains the defaults of the inputs that it lacks."""
    flow = definitions.workflows[definitions.name]
    header["inputs"] = with_defaults(flow, header, header["inputs"])
    if problem := input_problem(flow, header["inputs"], from_event=_is_from_event(header)):
        raise BatonError(Code.INVALID_INPUTS, f'Workflow "{definitions.name}": {problem}')
    _refuse_unsandboxed(definitions)
    run = Run(header, definitions)
    run.is_dry_run, run.assumed_field = is_dry_run, assumed_field
    open_workflow(run, run.root)
    advance(run)
    return run


def with_defaults(flow: Workflow, header: RunHeader, given: dict[str, Any]) -> dict[str, Any]:
    """Return the inputs as a start stores them. After an event, null takes the default too."""
    return given | {
        name: value
        for name, value in flow.input_defaults.items()
        if name not in given or (given[name] is None and _is_from_event(header))
    }


def _is_from_event(header: RunHeader) -> bool:
    return header.get("event", {}).get("kind") not in (None, "manual")  # those give no inputs


def _refuse_unsandboxed(definitions: Definitions) -> None:
    for path, step, confined in confined_steps(definitions):
        is_unattended = isinstance(step.action, PromptAction) and step.action.is_unattended
        if is_unattended and not confined.is_strict_sandbox:
            message = (
                f'Step "{path}" has `permissions: unattended` outside a strict sandbox. Add '
                "`requires: {isolation: sandbox, strict: true}` to it, or around it."
            )
            raise BatonError(Code.UNATTENDED_UNSANDBOXED, message)


def questions(run: Run) -> list[Question]:
    return [question(node) for node in sorted(run.gates, key=lambda node: node.order)]


def question(node: Node) -> Question:
    gate = node.step.gate
    assert gate
    return {
        "step": node.path,
        "pass": node.number,
        "kind": gate.kind,
        "message": node.question or "",
        "options": list(gate.options),
        "default": gate.default,
        "required": gate.required,
    }


def respond(run: Run, path: str, response: Response, number: int | None = None) -> None:
    """Answer the gate at `path`, in pass `number` if given. Repeating an answer has no effect."""
    node = run.find(path)
    gate, choice = node.step.gate, response.choice
    if gate is None:
        raise BatonError(Code.INVALID_RESPONSE, f'Step "{path}" has no `approve` or `choose`.')
    if number not in (None, node.number):
        message = f'Step "{path}" is at pass {node.number}, so an answer for pass {number} is void.'
        raise BatonError(Code.INVALID_RESPONSE, message)
    if choice not in (*gate.options, UNKNOWN):
        message = f'"{choice}" is not offered at "{path}". Answer {" or ".join(gate.options)}.'
        raise BatonError(Code.INVALID_RESPONSE, message)
    if node.answer and node.answer["choice"] != choice:
        message = (
            f'"{path}" was already answered "{node.answer["choice"]}". '
            f"To be asked again, run `baton retry {run.id} '{path}'`."
        )
        raise BatonError(Code.REPEATED_RESPONSE, message)
    if node.answer:
        return
    if node not in run.gates:
        raise BatonError(Code.INVALID_RESPONSE, f'"{path}" is {node.status}, and asks nothing now.')
    _answer(run, node, response)


def auto_approve(run: Run) -> None:
    """Approve every optional approval that is waiting, and pick the default of every choice."""
    while run.schedule.optional_gates:
        node = run.schedule.optional_gates.popleft()
        if node in run.gates and (gate := node.step.gate):
            choice = "yes" if gate.kind == "approve" else gate.default
            _answer(run, node, Response(choice, channel="auto"))


def cancel(run: Run, path: str | None, by: str | None = None) -> None:
    node = run.root if path is None else run.find(path)
    if node.status is Status.CANCELLED:
        return
    if node.settled:
        raise BatonError(Code.INVALID_STATE, f"Nothing to cancel: {node.title} is {node.status}.")
    transitions.stop(run, node, Code.CANCELLED, f"{by or 'Someone'} cancelled {node.title}.")
    advance(run)


def _answer(run: Run, node: Node, response: Response) -> None:
    choice, channel, by, note, evidence = response
    answer = GateAnswer(choice=choice, note=note, at=run.now, channel=channel, by=by)
    if evidence:
        answer["evidence"] = evidence
    run.update(node, answer=answer)
    if node.step.gate and node.step.gate.kind == "approve" and choice == "no":
        transitions.refuse(run, node)
    else:
        run.update(node, status=Status.PENDING)
        run.schedule.agenda.append(node)
    advance(run)
