"""Templates that would never be filled in: near misses, and those in fields that take none."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from functools import reduce

from runner.language.actions import ACTIONS
from runner.language.definition import CommandAction
from runner.language.diagnostics import Diagnostic, DiagnosticCode, SourceLocation
from runner.language.draft import Body, StepDraft, Text, Use, WorkflowDraft
from runner.language.template_typos import ANY_NAME, Names, has_braces, near_misses
from runner.language.templates import openings
from runner.language.values import Json

Path = tuple[str | int, ...]

_TO_ESCAPE = "write \\{{ to keep the braces as text"
_IN_A_COMMAND = (
    "a command is never filled in, since a value could run as code; "
    'pass it through a step\'s `env`, as NAME: "{{ inputs.name }}", and use "$NAME"'
)
_TAKES_NONE = (
    "this key takes no template; write the value itself. "
    "Templates go in prompts, `env`, `with`, gate messages and `deliver`"
)
_IN_AN_EXPRESSION = "an expression takes no template; write the read bare, outside the quotes"
_EXPRESSIONS = ("if", "break", "while", "for_each", "items")
# Keys that take templates, that are checked apart, or that have no effect.
_OF_A_STEP = ("env", "with", "approve", "choose", "deliver", "command", "scorers")
_OF_A_WORKFLOW = ("steps", "invoke", "alias")
_OFTEN_PASSED = ("outputs", "outcome", "log", "choice", "note", "changes", "results")
_RUN_ID = dict.fromkeys(("run_id", "run-id", "runId", "RUN_ID"), "run.id")


def check_templates(top: Body) -> None:
    steps = [draft for draft, _ in top.all_steps()]
    uses = (use for draft in steps for use in draft.uses)
    # A command may hold placeholders for another program, so only an unused input looks meant.
    names = names_in(top)._replace(bare=_unread("inputs", top.workflow.inputs, uses))
    reported = {each.field for each in top.location.found}
    if top.workflow.setup:
        _check_command(top.location.at("setup").at("command"), names)
    _check_fields(top.location, _OF_A_WORKFLOW, names, reported)
    skipped = _OF_A_STEP + tuple(key for each in ACTIONS.values() for key in each.template_keys)
    for draft in steps:
        own = _of_step(draft, names)
        if isinstance(draft.step.action, CommandAction):
            _check_command(draft.location.at("command"), own)
        _check_fields(draft.location, skipped + ("workflow",) * bool(draft.inline), own, reported)
        if draft.inline:
            _check_fields(draft.inline.location, _OF_A_WORKFLOW, own, reported)
        for name in draft.step.env:
            location = draft.location.at("env").at(name)
            if "$" in location.value:  # both compile a pattern for this name
                check_variable(location, name)
                _check_not_for_shell(location, name)
        for text in draft.texts:
            _check_not_bare(text, names)
        if any(has_braces(text.template.without_placeholders()) for text in draft.texts):
            bare = {} if "run" in _roots(draft.uses) else dict(_RUN_ID)
            bare |= _unread("inputs", top.workflow.inputs, draft.uses)
            bare |= _unread("with", draft.step.arguments, draft.uses) if draft.prompt else {}
            for text in draft.texts:
                _check_text(text, own._replace(bare=bare))


def names_in(top: Body) -> Names:
    return Names(top.workflow.inputs, {draft.step.id for draft, _ in top.all_steps()})


def check_instructions(text: str, location: SourceLocation, draft: StepDraft, names: Names) -> None:
    """An agent's file, for one step that uses it."""
    for miss in near_misses(text, _of_step(draft, names)):
        if miss.can_be_escaped:
            message = (
                f"`{miss.written}` is not filled in: an agent's file takes no template; move it "
                f'to the prompt of "{draft.step.id}", or {_TO_ESCAPE}'
            )
            location._replace(line=miss.line + 1).error(
                DiagnosticCode.INVALID_TEMPLATE, message, since=2
            )


def check_setting(
    location: SourceLocation, bare: Collection[str] = (), advice: str = "write the value"
) -> None:
    """A value in a configuration file, which may be a list or a map."""
    names = ANY_NAME._replace(bare={word: word for word in bare})
    for path, text in _with_braces(location.value):
        if "${{" in text or _has_template(text, names):
            message = f"this file takes no template; {advice}, or {_TO_ESCAPE}"
            reduce(SourceLocation.at, path, location).error(
                DiagnosticCode.INVALID_TEMPLATE, message, since=2
            )


def check_variable(location: SourceLocation, name: str) -> None:
    if re.fullmatch(rf"\$\{{\{{ *(?:secrets|env|vars)\.{name} *\}}\}}", location.value):
        message = (
            "only GitHub fills in ${{ }}, and only in its own files; set the variable in the "
            f"job, and give this step `requires: {{env: [{name}]}}` in place of this line"
        )
        location.error(DiagnosticCode.INVALID_TEMPLATE, message, since=2)


def _check_not_for_shell(location: SourceLocation, name: str) -> None:
    whole, itself = r"\A\$(?:[A-Z_]\w*|\{[A-Z_]\w*\})\Z", rf"\$\{{?{re.escape(name)}\b\}}?"
    if used := re.search(f"{whole}|{itself}", location.value):
        message = (
            f"no shell reads this, so {used[0]} would stay as text; set {name} in the command, "
            "or use a template. To get a secret, list it under `requires.env`"
        )
        location.error(DiagnosticCode.INVALID_TEMPLATE, message, since=2)


def _check_not_bare(text: Text, names: Names) -> None:
    """`if` and `outputs` take a read without braces, so people write one here too."""
    root, _, rest = (source := text.template.source.strip()).partition(".")
    name, _, field = rest.partition(".")
    is_read = (root == "inputs" and name in names.inputs) or (
        root == "steps" and name in names.steps and field.partition(".")[0] in _OFTEN_PASSED
    )
    if is_read and re.fullmatch(r"[\w.-]+", source):
        message = f'this is text, and no read; write "{{{{ {source} }}}}"'
        text.location.error(DiagnosticCode.INVALID_TEMPLATE, message, since=2)


def check_items_are_passed(
    draft: WorkflowDraft, files: Mapping[str, WorkflowDraft], found: list[Diagnostic]
) -> None:
    """A file that a fan-out runs has no `item`. `files` has those that `draft` runs."""
    for step, _ in draft.all_steps():
        name = step.child
        if not (step.in_fan_out and isinstance(name, str) and name in files):
            continue
        texts = (text for inner, _ in files[name].all_steps() for text in inner.texts)
        if text := next(filter(_reads_no_item, texts), None):
            message = (
                f'"{name}" has {{{{ item }}}} at {text.location.file}:{text.location.line}, '
                "but a file "
                f"sees only its inputs; pass the item through `with`, or {_TO_ESCAPE}"
            )
            location = step.location._replace(found=found).at("workflow")
            location.error(DiagnosticCode.WITH_MISMATCH, message, since=2)


def template_warnings(top: Body) -> list[Diagnostic]:
    """Outside a prompt, these braces are more often meant than quoted."""
    found: list[Diagnostic] = []
    texts = (text for draft, _ in top.all_steps() for text in draft.texts if text.role != "prompt")
    faulty = {each.field for each in top.location.found}
    for text in texts:
        if "${{" in text.template.source:
            cause = "only GitHub fills in ${{ }}; pass the value as an input"
        elif _reads_no_item(text):
            cause = "there is no `item` outside a fan-out; add `for_each`"
        else:
            continue
        if text.location.field not in faulty:
            message = f"the braces stay as they are, since {cause}, or {_TO_ESCAPE}"
            text.location._replace(found=found).warn(DiagnosticCode.UNFILLED_BRACES, message)
    return found


def _reads_no_item(text: Text) -> bool:
    unfilled = openings(text.template.without_placeholders(), in_fan_out=True)
    return not text.template.mistakes and next(unfilled, None) is not None


def _of_step(draft: StepDraft, names: Names) -> Names:
    step = draft.step
    return names._replace(needs=step.needs, arguments=step.arguments, has_item=draft.in_fan_out)


def _paths(uses: Iterable[Use]) -> set[Path]:
    nodes = (node for use in uses for node in use.expression.tree.walk())
    return {node.value[:2] for node in nodes if node.op == "read"}


def _roots(uses: Iterable[Use]) -> set[str | int]:
    return {path[0] for path in _paths(uses)}


def _unread(root: str, declared: Iterable[str], uses: Iterable[Use]) -> dict[str, str]:
    read = _paths(uses)
    return {name: f"{root}.{name}" for name in declared if read.isdisjoint({(root,), (root, name)})}


def _check_text(text: Text, names: Names) -> None:
    if text.template.mistakes:
        return
    for miss in near_misses(text.template.without_placeholders(), names):
        message = f"`{miss.written}` is not a template; write {{{{ {miss.read} }}}}"
        message += f", or {_TO_ESCAPE}" * miss.can_be_escaped
        text.at(miss.line).error(DiagnosticCode.INVALID_TEMPLATE, message, since=2)


def _has_template(text: str, names: Names) -> bool:
    opens = next(openings(text, names.has_item), None) is not None
    return opens or any(miss.can_be_escaped for miss in near_misses(text, names))


def _check_command(location: SourceLocation, names: Names) -> None:
    if location.run_format == 1:
        refused = next(openings(location.value, names.has_item, run_format=1), None) is not None
    else:
        refused = _has_template(location.value, names)
    if refused or "${{" in location.value:
        location.error(DiagnosticCode.INVALID_TEMPLATE, f"{_IN_A_COMMAND}; or {_TO_ESCAPE}")


def _check_fields(
    location: SourceLocation, skipped: Collection[str], names: Names, reported: set[str]
) -> None:
    for key, value in location.value.items():
        if key in skipped or key.startswith("x-"):
            continue
        for path, text in _with_braces(value, (key,)):
            if path == ("setup", "command") or "scorers" in path:
                continue
            is_expression = path[-1] in _EXPRESSIONS
            is_name = "model" in path or "labels" in path or key == "agent"
            is_foreign = "${{" in text and not is_expression and key != "description"
            if is_name or is_foreign or _has_template(text, names):
                at = reduce(SourceLocation.at, path, location)
                if reported.isdisjoint((at.field, location.at(key).field)):
                    message = _IN_AN_EXPRESSION if is_expression else _TAKES_NONE
                    at.error(DiagnosticCode.INVALID_TEMPLATE, message, since=2)


def _with_braces(value: Json, path: Path = ()) -> Iterator[tuple[Path, str]]:
    if isinstance(value, dict | list):
        for key, each in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _with_braces(each, (*path, key))
    elif isinstance(value, str) and "{{" in value:
        yield path, value
