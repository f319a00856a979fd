"""Checks which keys may be combined in a workflow file, and warns of likely oversights."""

from collections.abc import Iterator, Mapping

from runner.language.actions import ACTIONS, action_keys
from runner.language.definition import AnswerAction
from runner.language.diagnostics import Diagnostic, DiagnosticCode, SourceLocation
from runner.language.draft import StepDraft, WorkflowBody
from runner.language.finally_steps import check_finally
from runner.language.folder_variable import check_folder_variable
from runner.language.header import check_header
from runner.language.on_limit import check_on_limit
from runner.language.template_checks import check_templates
from runner.language.validation import check_globs

_GATES = ("approve", "choose")
_PROMPTS = ("prompt", "prompt_file")
_ANSWERS = ("answer", "answer_file")
_ONLY_A_PROMPT = (_PROMPTS, "a prompt")
_ONLY_A_LEAF = (
    ("command", *_PROMPTS),
    "a command or a prompt; in a sub-workflow, on its own steps",
)
# key -> (the keys of which the step must also have one, how the message names them)
_GOES_WITH: dict[str, tuple[tuple[str, ...], str]] = {
    "env": (("command",), "a command; a prompt or workflow file takes `with`"),
    "with": ((*_PROMPTS, "workflow"), "a prompt or a workflow file; a command takes `env`"),
    "writes": (("command",), "a command; a prompt edits files with `workspace: new`"),
    "output": (
        ("command", *_PROMPTS, *_ANSWERS),
        "a command or a prompt; a workflow declares `outputs`",
    ),
    "budget": (
        (*_PROMPTS, *_ANSWERS, "workflow", "for_each"),
        "a prompt, a workflow step or a fan-out",
    ),
    **dict.fromkeys(("artifacts", "once", "commit"), _ONLY_A_LEAF),
    **dict.fromkeys(
        ("agent", "tool", "model", "fallback", "mcp", "session", "max_turns", "interactive"),
        _ONLY_A_PROMPT,
    ),
    "permissions": _ONLY_A_PROMPT,
}
_NOT_FOR_A_GATE = {
    "allow_failure": "to let its workflow go on after a refusal, write `continue_on_failure`",
    "timeout": "it waits until someone answers or cancels",
}


def check_file(body: WorkflowBody, name: str) -> None:
    """Run the checks that need no other workflow file."""
    written = body.location.at("name")
    if isinstance(written.value, str) and written.value.strip() and written.value != name:
        kind = "folder" if body.workflow.folder else "file"
        message = f'is "{written.value}", but the {kind} is named "{name}"; make them the same'
        written.error(DiagnosticCode.NAME_MISMATCH, message)
    if body.workflow.setup:
        check_globs(body.workflow.setup.watch, body.location.at("setup"), "watch")
    check_header(body)
    _check_body(body)
    check_finally(body)
    check_folder_variable(body)
    check_templates(body)


def gate_warnings(body: WorkflowBody) -> list[Diagnostic]:
    """Warn of keys that have no effect on a gate without an action."""
    found: list[Diagnostic] = []
    for draft, _ in body.all_steps():
        keys = draft.location.value.keys()
        if draft.step.gate and keys.isdisjoint(action_keys()):
            for key in sorted(keys & _NOT_FOR_A_GATE.keys()):
                message = f"has no effect on a gate; {_NOT_FOR_A_GATE[key]}"
                draft.location._replace(found=found).at(key).warn(DiagnosticCode.NO_EFFECT, message)
    return found


def _check_body(body: WorkflowBody) -> None:
    for draft in body.steps.values():
        _check_action(draft.location)
        _check_placement(draft)
        for action in draft.actions:
            if check := ACTIONS[action.kind].check:
                check(draft)
        check_on_limit(draft)
        _check_needs(draft, body)
        _check_loop(draft, body)
        check_globs(draft.step.artifacts, draft.location, "artifacts")
        if draft.step.gate and draft.step.gate.kind == "choose":
            _check_choice(draft)
        if draft.inline:
            _check_body(draft.inline)
    _check_ends(body)
    for use in body.outputs.values():
        if use.expression.tree.op != "read":
            message = "must be a bare path, as in steps.ID.outputs.NAME"
            use.location.error(DiagnosticCode.INVALID_VALUE, message)


def _check_action(location: SourceLocation) -> None:
    keys = location.value
    actions = [key for key in action_keys() if key in keys]
    if len(actions) > 1:
        message = f"a step has one action, and this one has `{actions[0]}`; split it in two"
        location.at(actions[1]).error(DiagnosticCode.INVALID_ACTION, message)
    elif not actions and keys.keys().isdisjoint(("end", *_GATES)):
        message = f"does nothing; give it one of {', '.join(action_keys())}, end, approve or choose"
        location.error(DiagnosticCode.INVALID_ACTION, message)
    if "choose" in keys and (actions or "approve" in keys):
        message = "stands alone, with no action or approval; let another step read its choice"
        location.at("choose").error(DiagnosticCode.INVALID_ACTION, message)


def _check_placement(draft: StepDraft) -> None:
    location, keys = draft.location, draft.location.value.keys()
    goes_with = _GOES_WITH | {
        "continue_on_failure": ((*action_keys(), *_GATES), "a step with an action or a gate")
    }
    action = draft.step.action
    for key in keys:
        if key in goes_with and keys.isdisjoint(goes_with[key][0]):
            message = f"goes only on {goes_with[key][1]}"
            if isinstance(action, AnswerAction) and "prompt" in goes_with[key][0]:
                message = "does not go with `answer`; to use it, make the step a `prompt`"
            location.at(key).error(DiagnosticCode.MISPLACED_KEY, message)
        elif key == "scorers" and keys.isdisjoint((*_PROMPTS, *_ANSWERS, "workflow")):
            message = "goes only on a prompt or a workflow step; a scorer's `check` runs tests"
            location.at(key).error(DiagnosticCode.MISPLACED_KEY, message, since=2)
        elif key in ("workspace", "requires") and not action.uses_workspace:
            message = f"does not go with `{action.kind}`, which runs in no workspace; remove it"
            location.at(key).error(DiagnosticCode.MISPLACED_KEY, message)
    if draft.inline and "with" in keys:
        message = "an inline workflow takes none: it reads the inputs and steps around it"
        location.at("with").error(DiagnosticCode.MISPLACED_KEY, message)
    if "for_each" in keys:
        for key in sorted(keys & {"loop", "end", "break", *_GATES}):
            message = "cannot share a step with `for_each`; move one of them into a sub-workflow"
            code = DiagnosticCode.INVALID_LOOP if key == "loop" else DiagnosticCode.MISPLACED_KEY
            location.at(key).error(code, message)
    if "permissions" in keys and draft.step.is_interactive:
        message = "does not go with `interactive`, where a person is there to ask; remove one"
        location.at("permissions").error(DiagnosticCode.MISPLACED_KEY, message)
    if isinstance(action, AnswerAction):
        _check_answer(draft)


def _check_answer(draft: StepDraft) -> None:
    at, output = draft.location.at, draft.location.value.get("output")
    if not (output and isinstance(output, dict)):
        message = "must be a map for an answer; {text: string} takes the reply as it is"
        code = DiagnosticCode.INVALID_VALUE if output else DiagnosticCode.MISSING_KEY
        at("output").error(code, message)
    if draft.step.workspace == "continue":
        message = "an answer never writes; remove this, or make the step a `prompt`"
        at("workspace").error(DiagnosticCode.BAD_WORKSPACE, message)


def _check_needs(draft: StepDraft, body: WorkflowBody) -> None:
    if draft.step.position and "needs" not in draft.location.value:
        message = (
            "is required on every step but the first, since file order implies nothing; "
            "list the steps before this one, or write `needs: []`"
        )
        draft.location.at("needs").error(DiagnosticCode.MISSING_NEEDS, message)
    for need in draft.step.needs:
        keys = body.steps[need].location.value.keys()
        if "end" in keys and keys.isdisjoint((*action_keys(), *_GATES)):
            message = f'"{need}" only ends the workflow, so nothing follows it; need its needs'
            draft.location.at("needs").error(DiagnosticCode.INVALID_NEED, message)


def _check_loop(draft: StepDraft, body: WorkflowBody) -> None:
    step, at = draft.step, draft.location.at
    if step.loop and body.workflow.loop:
        message = "its workflow loops too; to nest loops, move this one into a sub-workflow"
        at("loop").error(DiagnosticCode.INVALID_LOOP, message)
    if step.loop and step.end:
        message = "cannot go on a step that loops; put it on a step that needs this one"
        at("end").error(DiagnosticCode.INVALID_LOOP, message)
    if step.break_if and (loop_owner := body.workflow.graph.loop_owner.get(step.id)):
        message = (
            f'cannot stand in the range of the loop of "{loop_owner}"; use that loop\'s `while`'
        )
        at("break").error(DiagnosticCode.INVALID_LOOP, message)


def _check_choice(draft: StepDraft) -> None:
    gate, at = draft.step.gate, draft.location.at("choose").at
    assert gate
    if not gate.options or len(set(gate.options)) < len(gate.options):
        message = "must list distinct words, as in [ship, hold]"
        at("options").error(DiagnosticCode.INVALID_VALUE, message)
    if gate.default is not None and gate.default not in gate.options:
        hint = draft.location.suggest(gate.default, gate.options)
        at("default").error(
            DiagnosticCode.INVALID_VALUE, f'"{gate.default}" is not an option{hint}'
        )


def _check_ends(body: WorkflowBody) -> None:
    declared = body.location.at("ends")
    names = declared.value if isinstance(declared.value, dict) else {}
    for draft in body.steps.values():
        if (end := draft.step.end) and end not in names:
            hint = declared.suggest(end, names, f"add `ends: {{{end}: succeeded}}` to its workflow")
            message = f'"{end}" is not declared{hint}'
            draft.location.at("end").error(DiagnosticCode.INVALID_END, message)
    used = {draft.step.end for draft in body.steps.values()}
    for end in body.workflow.ends:
        if end not in used:
            message = f"no step reaches this end; put `end: {end}` on one, or remove it"
            declared.at(end).error(DiagnosticCode.INVALID_END, message)


def workspace_warnings(bodies: Mapping[str, WorkflowBody]) -> list[Diagnostic]:
    """Warn of prompts that cannot edit files, unless a caller gives their file a branch."""
    steps = {
        name: list(_steps_with_access(body, body.workflow.opens_branch))
        for name, body in bodies.items()
    }
    writable: set[str] = set()
    pending = [draft for each in steps.values() for draft, can_edit in each if can_edit]
    while pending:
        child = pending.pop().child
        if isinstance(child, str) and child in steps and child not in writable:
            writable.add(child)
            pending += (draft for draft, _ in steps[child])
    found: list[Diagnostic] = []
    for name in (name for name in steps if name not in writable):
        for draft, can_edit in steps[name]:
            step, prompt, keys = draft.step, draft.prompt, draft.location.value.keys()
            is_explicit = not keys.isdisjoint(("workspace", "output", *_ANSWERS))
            if prompt and not (prompt.interactive or can_edit or is_explicit):
                message = (
                    f'the prompt "{step.id}" cannot edit files; add `workspace: new` to let it, '
                    "or `workspace: read-only` or an `output` if it only reads"
                )
                draft.location._replace(found=found).warn(DiagnosticCode.CANNOT_EDIT, message)
    return found


def _steps_with_access(
    body: WorkflowBody, writable: bool = False
) -> Iterator[tuple[StepDraft, bool]]:
    """Yield every step, and whether it runs in a writable worktree."""
    for draft in body.steps.values():
        can_edit = writable or draft.step.workspace in ("new", "continue")
        yield draft, can_edit
        if draft.inline:
            yield from _steps_with_access(draft.inline, can_edit)
