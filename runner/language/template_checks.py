"""Reports templates that would never be filled in: typos, and those in fields that take none."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from functools import reduce

from runner.language.actions import ACTIONS
from runner.language.definition import CommandAction
from runner.language.diagnostics import Diagnostic, DiagnosticCode, SourceLocation
from runner.language.draft import ExpressionUse, StepDraft, TemplateUse, WorkflowBody, WorkflowDraft
from runner.language.event import EVENT
from runner.language.expressions import ReadPath
from runner.language.template_typos import ANY_NAME, ScopeNames, has_braces, near_misses
from runner.language.templates import Template, template_starts
from runner.language.values import Json

_ESCAPE_HINT = "write \\{{ to keep the braces as text"
_IN_A_COMMAND = (
    "a command is never filled in, since a value could run as code; "
    'pass it through a step\'s `env`, as NAME: "{{ inputs.name }}", and use "$NAME"'
)
_TAKES_NONE = (
    "this key takes no template; write the value itself. "
    "Templates go in prompts, `env`, `with`, gate messages, `commit`, `deliver`, `read`, `post`, "
    "`writes`, `max_parallel`, and a step's `model` as text"
)
_IN_AN_EXPRESSION = "an expression takes no template; write the read bare, outside the quotes"
_EXPRESSIONS = ("if", "break", "while", "for_each", "items")
# Keys that `_check_fields` skips: they take templates, or have their own check.
_SKIPPED_STEP_KEYS = ("env", "with", "approve", "choose", "deliver", "commit", "command", "scorers")
_SKIPPED_WORKFLOW_KEYS = ("steps", "finally", "invoke", "alias")
_COMMON_FIELDS = (
    "outputs",
    "outcome",
    "log",
    "choice",
    "note",
    "changes",
    "results",
    "failure",
    "pr",
)
_RUN_ID = dict.fromkeys(("run_id", "run-id", "runId", "RUN_ID"), "run.id")


def check_templates(body: WorkflowBody) -> None:
    steps = [draft for draft, _ in body.all_steps()]
    uses = (use for draft in steps for use in draft.uses)
    # A command may hold another program's `{{ name }}`, so flag only the names of unused inputs.
    names = names_in(body)._replace(bare=_unused("inputs", body.workflow.inputs, uses))
    reported = {each.field for each in body.location.found}
    if body.workflow.setup:
        _check_command(body.location.at("setup").at("command"), names)
    _check_fields(body.location, _SKIPPED_WORKFLOW_KEYS, names, reported)
    skipped = _SKIPPED_STEP_KEYS + tuple(
        key for each in ACTIONS.values() for key in each.template_keys
    )
    for draft in steps:
        own = _step_names(draft, names)
        if isinstance(draft.step.action, CommandAction):
            _check_command(draft.location.at("command"), own)
        model = draft.prompt.model if draft.prompt else None
        filled = ("workflow",) * bool(draft.inline) + ("model",) * isinstance(model, Template)
        _check_fields(draft.location, skipped + filled, own, reported)
        if draft.inline:
            _check_fields(draft.inline.location, _SKIPPED_WORKFLOW_KEYS, own, reported)
        for name in draft.step.env:
            location = draft.location.at("env").at(name)
            if "$" in location.value:  # both checks compile a regex, so skip them if possible
                _check_github_variable(location, name)
                _check_shell_variable(location, name)
        for text in draft.texts:
            _check_missing_braces(text, names)
        if any(has_braces(text.template.without_placeholders()) for text in draft.texts):
            reads_run = any(path[0] == "run" for path in _paths(draft.uses))
            bare = {} if reads_run else dict(_RUN_ID)
            bare |= _unused("inputs", body.workflow.inputs, draft.uses)
            bare |= _unused("with", draft.step.arguments, draft.uses) if draft.prompt else {}
            for text in draft.texts:
                _check_text(text, own._replace(bare=bare))
        if isinstance(model, Template):
            _check_model(model, draft.location.at("model"))


def template_error(location: SourceLocation, message: str) -> None:
    """Report an invalid template, except in runs of format 1, which predate these checks."""
    location.error(DiagnosticCode.INVALID_TEMPLATE, message, since=2)


def names_in(body: WorkflowBody) -> ScopeNames:
    steps = {draft.step.id for draft, _ in body.all_steps()}
    return ScopeNames(body.workflow.inputs, steps, has_event=body.workflow.on is not None)


def check_instructions(
    text: str, location: SourceLocation, draft: StepDraft, names: ScopeNames
) -> None:
    """Report templates in an agent's file, given the names in scope for one step."""
    for miss in near_misses(text, _step_names(draft, names)):
        if miss.can_be_escaped:
            message = (
                f"`{miss.written}` is not filled in: an agent's file takes no template; move it "
                f'to the prompt of "{draft.step.id}", or {_ESCAPE_HINT}'
            )
            template_error(location._replace(line=miss.line + 1), message)


def check_setting(
    location: SourceLocation, bare: Collection[str] = (), hint: str = "write the value"
) -> None:
    """Report templates in a config value. Words in `bare` count when alone in braces."""
    names = ANY_NAME._replace(bare={word: word for word in bare})
    for path, text in _with_braces(location.value):
        if "${{" in text or _has_template(text, names):
            message = f"this file takes no template; {hint}, or {_ESCAPE_HINT}"
            template_error(reduce(SourceLocation.at, path, location), message)


def _check_model(model: Template, location: SourceLocation) -> None:
    """Report braces that would stay in a model's name, unless the field has a better error."""
    is_reported = any(each.field == location.field for each in location.found)
    if "{{" in model.without_placeholders() and not is_reported:
        message = "its braces would stay as text; read an input, `item` or a step's outputs in them"
        template_error(location, message)


def _check_github_variable(location: SourceLocation, name: str) -> None:
    if re.fullmatch(rf"\$\{{\{{ *(?:secrets|env|vars)\.{name} *\}}\}}", location.value):
        message = (
            "only GitHub fills in ${{ }}, and only in its own files; set the variable in the "
            f"job, and give this step `requires: {{env: [{name}]}}` in place of this line"
        )
        template_error(location, message)


def _check_shell_variable(location: SourceLocation, name: str) -> None:
    whole, itself = r"\A\$(?:[A-Z_]\w*|\{[A-Z_]\w*\})\Z", rf"\$\{{?{re.escape(name)}\b\}}?"
    if used := re.search(f"{whole}|{itself}", location.value):
        message = (
            f"no shell reads this, so {used[0]} would stay as text; set {name} in the command, "
            "or use a template. To get a secret, list it under `requires.env`"
        )
        template_error(location, message)


def _check_missing_braces(text: TemplateUse, names: ScopeNames) -> None:
    """Report a read without braces, an easy error since `if` and `outputs` take that form."""
    root, _, rest = (source := text.template.source.strip()).partition(".")
    name, _, field = rest.partition(".")
    is_read = (root == "inputs" and name in names.inputs) or (
        root == "steps" and name in names.steps and field.partition(".")[0] in _COMMON_FIELDS
    )
    is_read |= root == "event" and names.has_event and name in EVENT.fields
    if is_read and re.fullmatch(r"[\w.-]+", source):
        message = f'this is text, and no read; write "{{{{ {source} }}}}"'
        template_error(text.location, message)


def check_items_are_passed(
    draft: WorkflowDraft, files: Mapping[str, WorkflowDraft], found: list[Diagnostic]
) -> None:
    """Report `{{ item }}` in a file that a fan-out calls. `files` holds the called files."""
    for step, _ in draft.all_steps():
        name = step.child
        if not (step.in_fan_out and isinstance(name, str) and name in files):
            continue
        texts = (text for inner, _ in files[name].all_steps() for text in inner.texts)
        if text := next(filter(_has_unfilled_item, texts), None):
            message = (
                f'"{name}" has {{{{ item }}}} at {text.location.file}:{text.location.line}, '
                f"but a file sees only its inputs; pass the item through `with`, or {_ESCAPE_HINT}"
            )
            location = step.location._replace(found=found).at("workflow")
            location.error(DiagnosticCode.WITH_MISMATCH, message, since=2)


def template_warnings(body: WorkflowBody) -> list[Diagnostic]:
    """Warn of `${{ }}` and a stray `{{ item }}`, except in prompts, which often quote them."""
    found: list[Diagnostic] = []
    texts = (text for draft, _ in body.all_steps() for text in draft.texts if text.role != "prompt")
    invalid = {each.field for each in body.location.found}
    for text in texts:
        if "${{" in text.template.source:
            cause = "only GitHub fills in ${{ }}; pass the value as an input"
        elif _has_unfilled_item(text):
            cause = "there is no `item` outside a fan-out; add `for_each`"
        else:
            continue
        if text.location.field not in invalid:
            message = f"the braces stay as they are, since {cause}, or {_ESCAPE_HINT}"
            text.location._replace(found=found).warn(DiagnosticCode.UNFILLED_BRACES, message)
    return found


def _has_unfilled_item(text: TemplateUse) -> bool:
    """Whether the text has an `{{ item }}` that stays unfilled, being outside a fan-out."""
    unfilled = template_starts(text.template.without_placeholders(), in_fan_out=True)
    return not text.template.errors and next(unfilled, None) is not None


def _step_names(draft: StepDraft, names: ScopeNames) -> ScopeNames:
    step = draft.step
    return names._replace(needs=step.needs, arguments=step.arguments, has_item=draft.in_fan_out)


def _paths(uses: Iterable[ExpressionUse]) -> set[ReadPath]:
    nodes = (node for use in uses for node in use.expression.tree.walk())
    return {node.value[:2] for node in nodes if node.op == "read"}


def _unused(root: str, declared: Iterable[str], uses: Iterable[ExpressionUse]) -> dict[str, str]:
    """Map each declared name that no expression reads to its full path."""
    read = _paths(uses)
    return {name: f"{root}.{name}" for name in declared if read.isdisjoint({(root,), (root, name)})}


def _check_text(text: TemplateUse, names: ScopeNames) -> None:
    if text.template.errors:
        return
    for miss in near_misses(text.template.without_placeholders(), names):
        message = f"`{miss.written}` is not a template; write {{{{ {miss.read} }}}}"
        message += f", or {_ESCAPE_HINT}" * miss.can_be_escaped
        template_error(text.at(miss.line), message)


def _has_template(text: str, names: ScopeNames) -> bool:
    opens = next(template_starts(text, names.has_item), None) is not None
    return opens or any(miss.can_be_escaped for miss in near_misses(text, names))


def _check_command(location: SourceLocation, names: ScopeNames) -> None:
    if location.run_format == 1:
        refused = (
            next(template_starts(location.value, names.has_item, run_format=1), None) is not None
        )
    else:
        refused = _has_template(location.value, names)
    if refused or "${{" in location.value:
        location.error(DiagnosticCode.INVALID_TEMPLATE, f"{_IN_A_COMMAND}; or {_ESCAPE_HINT}")


def _check_fields(
    location: SourceLocation, skipped: Collection[str], names: ScopeNames, reported: set[str]
) -> None:
    """Report templates in keys that take none, except in fields that are already `reported`."""
    for key, value in location.value.items():
        if key in skipped or key.startswith("x-"):
            continue
        for path, text in _with_braces(value, (key,)):
            if path in (("setup", "command"), ("for_each", "max_parallel")) or "scorers" in path:
                continue
            is_expression = path[-1] in _EXPRESSIONS
            is_name = "model" in path or "labels" in path or key in ("agent", "tool")
            is_foreign = "${{" in text and not is_expression and key != "description"
            if is_name or is_foreign or _has_template(text, names):
                at = reduce(SourceLocation.at, path, location)
                if reported.isdisjoint((at.field, location.at(key).field)):
                    template_error(at, _IN_AN_EXPRESSION if is_expression else _TAKES_NONE)


def _with_braces(value: Json, path: ReadPath = ()) -> Iterator[tuple[ReadPath, str]]:
    if isinstance(value, dict | list):
        for key, each in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _with_braces(each, (*path, key))
    elif isinstance(value, str) and "{{" in value:
        yield path, value
