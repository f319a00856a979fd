"""Compiles a workflow file into a draft. Reports only the errors that prevent compiling."""

from __future__ import annotations

import re
from typing import Any, NamedTuple, get_args

from runner.language import shapes
from runner.language.actions import ACTIONS, fallback_of, mcp_of, model_of
from runner.language.branch_names import branch_name_problem
from runner.language.definition import (
    FINALLY,
    MAX_POSTS,
    Action,
    AnswerAction,
    Budget,
    CommandAction,
    DeliveryOptions,
    ForEach,
    Gate,
    Invoke,
    Loop,
    Mode,
    NoAction,
    Requirements,
    SetupCommand,
    Step,
    Workflow,
    WorkflowAction,
)
from runner.language.diagnostics import Diagnostic, DiagnosticCode, SourceLocation
from runner.language.draft import (
    ExpressionUse,
    Role,
    StepDraft,
    TemplateUse,
    WorkflowBody,
    WorkflowDraft,
)
from runner.language.expressions import Expression, ReadPath
from runner.language.finally_steps import FINALLY_STEP, route_outputs
from runner.language.folder import Folder
from runner.language.graph import build_graph, trace_needs
from runner.language.inputs import read_defaults
from runner.language.layout import MODES, own_folder
from runner.language.template_typos import unescape
from runner.language.templates import Template, ValueTemplate
from runner.language.triggers import trigger_of
from runner.language.types import NUMBER, Type, as_declared, mismatch, read_type
from runner.language.validation import validate_map
from runner.language.values import Json, Scalar

MAX_STEPS = 10_000


def compile_file(folder: Folder, name: str, path: str) -> WorkflowDraft:
    """Compile one file. Invalid keys are left out, so that the rest can still be checked."""
    found: list[Diagnostic] = []
    holder = own_folder(path)
    paths = folder.inside(holder) if holder else [path]
    files = {each: text for each in paths if (text := folder.text(each, found)) is not None}
    text = files.get(path)
    if text is None or (root := folder.parse_yaml(path, text, found)) is None:
        return WorkflowDraft(None, {}, found)
    if not isinstance(root.value, dict):
        start = "is empty" if root.value is None else "is not a map"
        message = f"{start}; a workflow has schemaVersion, name, description and steps"
        root.error(DiagnosticCode.INVALID_VALUE, message)
    elif _count_steps(root.value) > MAX_STEPS:
        message = f"is past the limit of {MAX_STEPS:,} steps a file; use for_each or sub-workflows"
        root.at("steps").error(DiagnosticCode.LIMIT, message)
    else:
        compiler = FileCompiler(folder, files, holder)
        given = validate_map(shapes.File, root)
        body = compiler.body(given, root, name, in_fan_out=False)
        if holder and holder not in paths:  # or else it was too large to read
            from runner.language.folder_scripts import check_folder_scripts

            check_folder_scripts(body, files.get(f"{holder}/{MODES}", ""), folder.shown(holder))
        return WorkflowDraft(body, compiler.files, found)
    return WorkflowDraft(None, {}, found)


def _count_steps(workflow: Any) -> int:
    steps = workflow.get("steps") if isinstance(workflow, dict) else None
    if not isinstance(steps, list):
        return 0
    children = (step.get("workflow") for step in steps if isinstance(step, dict))
    last = _count_steps({"steps": workflow[FINALLY]}) if FINALLY in workflow else 0
    return len(steps) + sum(map(_count_steps, children)) + last


class FileCompiler(NamedTuple):
    """Compiles the workflow in one file, with its inline sub-workflows."""

    folder: Folder
    files: dict[str, str]  # collects the texts that a run must pin
    holder: str | None  # the workflow's own folder

    def body(
        self,
        given: dict[str, Any],
        location: SourceLocation,
        name: str | None,
        in_fan_out: bool,
        listing: SourceLocation | None = None,
        outputs: dict[str, ExpressionUse] | None = None,
    ) -> WorkflowBody:
        """Compile the file's workflow or an inline one. `given` holds its valid keys.

        `listing` and `outputs` are for `finally`, which has no keys of its own to hold them.
        """
        listing = location.at("steps") if "steps" in given else listing
        steps = self._steps(listing, in_fan_out) if listing else {}
        outputs = outputs or {
            key: use
            for key, source in given.get("outputs", {}).items()
            if (use := _parse(source, location.at("outputs").at(key), "after"))
        }
        if FINALLY in given:
            self._add_finally(steps, location, outputs)
        ancestry = trace_needs(steps)
        graph = build_graph(steps, ancestry, loops="loop" in location.value)
        inputs = read_type(given.get("inputs", {}), location.at("inputs")).fields
        loop, setup, defaults = given.get("loop", {}), given.get("setup"), given.get("defaults", {})
        condition = _parse(loop.get("while"), location.at("loop").at("while"), "while")
        expression = condition.expression if condition else None
        uses = [use for use in (*outputs.values(), condition) if use]
        workflow = Workflow(
            name=name,
            description=unescape(given.get("description", ""), location.run_format),
            steps={key: draft.step for key, draft in steps.items()},
            graph=graph,
            inputs=inputs,
            outputs={key: use.expression for key, use in outputs.items()},
            ends=given.get("ends", {}),
            loop=Loop(loop["max_iterations"], expression, None, tuple(steps)) if loop else None,
            timeout=given.get("timeout"),
            budget=Budget(**given["budget"]) if "budget" in given else None,
            setup=self._setup(setup, location.run_format) if setup else None,
            requires=_requirements(defaults.get("requires", {})),
            model=model_of(defaults),
            paths_read=_paths_read(steps, uses),
            on=trigger_of(given["on"]) if "on" in given else None,
            max_posts=given.get("max_posts", MAX_POSTS),
            event_paths=_event_paths(steps, uses),
            fallback=fallback_of(defaults),
            mcp=mcp_of(defaults),
            input_defaults=read_defaults(inputs, location) if "inputs" in defaults else {},
            opens_branch="workspace" in given,
            invoke=next((each for each in get_args(Invoke) if each == given.get("invoke")), None),
            alias=str(alias) if isinstance(alias := given.get("alias"), str) else None,
            folder=self.holder,
        )
        reads = {name for draft in steps.values() for name in draft.reads}
        reads.update(name for use in uses for name in use.expression.steps_read)
        outer_reads = frozenset(reads.difference(steps))
        return WorkflowBody(workflow, location, steps, ancestry, outputs, condition, outer_reads)

    def _setup(self, given: dict[str, Any], run_format: int) -> SetupCommand:
        secrets, watch = given.get("requires", {}).get("env", ()), given.get("watch", ())
        command, cache = unescape(given["command"], run_format), given.get("cache", ())
        setup = SetupCommand(command, tuple(secrets), tuple(watch), tuple(dict.fromkeys(cache)))
        if not self.holder:
            return setup
        from runner.language.workflow_folder import digest

        return setup._replace(folder=self.holder, version=digest(self.files))

    def _add_finally(
        self, steps: dict[str, StepDraft], file: SourceLocation, outputs: dict[str, ExpressionUse]
    ) -> None:
        if other := steps.get(FINALLY):
            message = "is the name of the file's `finally`; rename this step"
            other.location.at("id").error(DiagnosticCode.DUPLICATE_ID, message)
            return
        listing = file.at(FINALLY)
        own = route_outputs(listing, outputs)
        inline = self.body({}, listing._replace(value={"outputs": own}), None, False, listing, own)
        location = listing._replace(value={"workflow": None, "needs": []})
        draft = StepCompiler(self, FINALLY_STEP, location, False, inline).draft(
            len(file.value["steps"]) if steps else 0
        )
        steps[FINALLY] = draft._replace(step=draft.step._replace(is_finally=True))

    def _steps(self, listing: SourceLocation, in_fan_out: bool) -> dict[str, StepDraft]:
        steps: dict[str, StepDraft] = {}
        shape = shapes.step_shape()
        for position in range(len(listing.value)):
            location = listing.at(position)
            given = validate_map(shape, location)
            if not isinstance(location.value, dict):
                continue
            if other := steps.get(given.get("id", "")):
                line = other.location.line
                message = f'"{other.step.id}" is also the id at line {line}; rename one'
                location.at("id").error(DiagnosticCode.DUPLICATE_ID, message)
            if other or "id" not in given:
                given["id"] = location.field  # a stand-in that no real id can equal
            inside = in_fan_out or "for_each" in location.value
            steps[given["id"]] = StepCompiler(self, given, location, inside).draft(position)
        return steps


def _paths_read(steps: dict[str, StepDraft], uses: list[ExpressionUse]) -> dict[str, set[ReadPath]]:
    """Collect what the expressions read of each step, for `Workflow.paths_read`."""
    uses = uses + [use for draft in steps.values() for use in draft.uses]
    paths: dict[str, set[ReadPath]] = {}
    for path in (path for use in uses for path in use.expression.step_paths):
        paths.setdefault(path[0], set()).add(path[1:])
    for flow in (draft.inline.workflow for draft in steps.values() if draft.inline):
        for step in flow.paths_read.keys() - flow.steps.keys():
            paths.setdefault(step, set()).update(flow.paths_read[step])
    return paths


def _event_paths(steps: dict[str, StepDraft], uses: list[ExpressionUse]) -> frozenset[ReadPath]:
    uses = uses + [use for draft in steps.values() for use in draft.uses]
    inner = (draft.inline.workflow.event_paths for draft in steps.values() if draft.inline)
    pushes = any(d.step.deliver and d.step.deliver.push_to_pr for d in steps.values())
    implied: frozenset[ReadPath] = frozenset([("pr", "head")] if pushes else [])
    return implied.union(*(use.expression.event_paths for use in uses), *inner)


def _requirements(given: dict[str, Any]) -> Requirements:
    network = given.get("network")
    return Requirements(
        tuple(given.get("env", ())),
        tuple(given.get("labels", ())),
        tuple(network) if isinstance(network, list) else network,
        given.get("isolation"),
        given.get("strict", False),
        given.get("host", False),
    )


def _parse(source: str | None, location: SourceLocation, role: Role) -> ExpressionUse | None:
    """Parse an expression. Return None if there is none, or after reporting a syntax error."""
    if source is None:
        return None
    try:
        return ExpressionUse(Expression(unescape(source, location.run_format)), location, role)
    except ValueError as error:
        code = DiagnosticCode.INVALID_LOOP if role == "while" else DiagnosticCode.INVALID_EXPRESSION
        location.error(code, str(error))
        return None


class StepCompiler:
    """Compiles one step, and records every expression and template in it for the checks."""

    def __init__(
        self,
        file: FileCompiler,
        given: dict[str, Any],
        location: SourceLocation,
        in_fan_out: bool,
        inline: WorkflowBody | None = None,
    ) -> None:
        self.file = file
        self.given = given  # the step's valid keys
        self.location = location
        session = given.get("session")
        self.session_from: str | None = session["from"] if isinstance(session, dict) else None
        self._in_fan_out = in_fan_out
        self._uses: list[ExpressionUse] = []
        self._texts: list[TemplateUse] = []
        self._inline = inline

    def draft(self, position: int) -> StepDraft:
        """Compile the step at that position in its workflow."""
        actions: list[Action] = [WorkflowAction(self._inline.workflow)] if self._inline else []
        actions += [
            action
            for syntax in ACTIONS.values()
            if not self.given.keys().isdisjoint(syntax.keys) and (action := syntax.compile(self))
        ]
        step = self._step(position, actions[0] if actions else NoAction())
        reads = frozenset(filter(None, [self.session_from])).union(
            self._inline.outer_reads if self._inline else (),
            *(use.expression.steps_read for use in self._uses),
        )
        return StepDraft(
            step=step,
            location=self.location,
            actions=actions,
            uses=self._uses,
            inline=self._inline,
            session_from=self.session_from,
            reads=reads,
            texts=self._texts,
            in_fan_out=self._in_fan_out,
        )

    def inline_workflow(self, location: SourceLocation) -> Workflow:
        """Compile the sub-workflow that is written inside this step."""
        given = validate_map(shapes.Inline, location)
        self._inline = self.file.body(given, location, None, self._in_fan_out)
        return self._inline.workflow

    def template(
        self, text: str, location: SourceLocation, role: Role = "template", file: str = ""
    ) -> Template:
        """Compile a template, and record its reads so that they are checked and waited for."""
        template = Template(text, in_fan_out=self._in_fan_out, run_format=location.run_format)
        self._texts.append(use := TemplateUse(template, location, role, file))
        for error in template.errors:
            use.at(error.line).error(DiagnosticCode.INVALID_TEMPLATE, error.message)
        for part in template.placeholders:
            self._uses.append(ExpressionUse(part.expression, use.at(part.line), role))
        return template

    def value(self, location: SourceLocation) -> ValueTemplate:
        """Compile a value of any shape, in which each string is a template."""
        return ValueTemplate(self._tree(location))

    def typed_value(self, location: SourceLocation, type: Type) -> ValueTemplate:
        """Compile a value like `value` does, and check it against the type that its key takes."""
        return ValueTemplate(self._typed_tree(location, type), type)

    def _typed_tree(self, location: SourceLocation, type: Type) -> Json:
        value = location.value
        if isinstance(value, dict):
            return {key: self._typed_tree(location.at(key), type.fields[key]) for key in value}
        if isinstance(value, list) and type.element:
            return [self._typed_tree(location.at(at), type.element) for at in range(len(value))]
        tree = self._tree(location)
        is_filled = isinstance(tree, Template) and (tree.placeholders or tree.errors)
        is_one_value = is_filled and len(tree.parts) == len(tree.placeholders) == 1
        if is_one_value and not type.is_text:
            self._uses[-1] = self._uses[-1]._replace(wanted=type)
        elif type.element and type.element.is_text:
            return [tree]
        elif not (is_filled and type.is_text) and (
            problem := mismatch(type, as_declared(value, type))
        ):
            location.error(DiagnosticCode.INVALID_VALUE, problem.removeprefix("the value "))
        return tree

    def _step(self, position: int, action: Action) -> Step:
        given, at, env = self.given, self.location.at, self.given.get("env", {})
        output = ACTIONS[action.kind].output(action) if action.is_leased else None
        scorers = given.get("scorers", {}) if self.location.run_format > 1 else {}
        return Step(
            id=given["id"],
            position=position,
            needs=tuple(dict.fromkeys(given.get("needs", ()))),
            action=action,
            condition=self._expression(given.get("if"), at("if"), "if"),
            break_if=self._expression(given.get("break"), at("break"), "after"),
            end=given.get("end"),
            env={name: self.template(env[name], at("env").at(name)) for name in env},
            arguments={name: self.value(at("with").at(name)) for name in given.get("with", ())},
            output=read_type(given["output"], at("output")) if "output" in given else output,
            for_each=self._fan_out(given["for_each"]) if "for_each" in given else None,
            loop=self._loop(given["loop"]) if "loop" in given else None,
            gate=self._gate(),
            allow_failure=given.get("allow_failure", False),
            continue_on_failure=given.get("continue_on_failure", False),
            artifacts=tuple(given.get("artifacts", ())),
            once=given.get("once", False)
            or (isinstance(action, CommandAction) and "approve" in given),
            workspace=_workspace(given, action),
            deliver=self._delivery(given["deliver"]) if "deliver" in given else None,
            requires=_requirements(given.get("requires", {})),
            timeout=given.get("timeout"),
            budget=Budget(**given["budget"]) if "budget" in given else None,
            scorers=tuple(map(str, scorers.get("names", ()))),
            scores_all="sampling" in scorers,
            commit=self.template(given["commit"], at("commit"), "deliver")
            if "commit" in given
            else None,
            ends_turn=given.get("on_limit") == "end_turn",
        )

    def _expression(self, source: str | None, at: SourceLocation, role: Role) -> Expression | None:
        if use := _parse(source, at, role):
            self._uses.append(use)
            return use.expression
        return None

    def _tree(self, location: SourceLocation) -> Json:
        value = location.value
        if isinstance(value, dict):
            for key in value:
                if Template(key, in_fan_out=self._in_fan_out).without_placeholders() != key:
                    message = "a key takes no template; put the value in a field of its own"
                    location.at(key).error(DiagnosticCode.INVALID_TEMPLATE, message, since=2)
            return {key: self._tree(location.at(key)) for key in value}
        if isinstance(value, list):
            return [self._tree(location.at(index)) for index in range(len(value))]
        return value if isinstance(value, Scalar) else self.template(value, location)

    def _fan_out(self, given: dict[str, Any]) -> ForEach | None:
        location = _within(self.location.at("for_each"), "items")
        items = self._expression(given["items"], location, "for_each")
        limit = given.get("max_parallel")
        if isinstance(limit, str):
            name = self._input_named(limit, self.location.at("for_each").at("max_parallel"))
            return ForEach(items, None, name) if items else None
        return ForEach(items, limit) if items else None

    def _input_named(self, text: str, location: SourceLocation) -> str | None:
        """Return the input that a template consists of. It is checked to be a number."""
        template = self.template(text, location)
        if len(template.parts) == len(template.placeholders) == 1:
            tree = template.placeholders[0].expression.tree
            if tree.op == "read" and len(tree.value) == 2 and tree.value[0] == "inputs":
                self._uses[-1] = self._uses[-1]._replace(wanted=NUMBER)
                return str(tree.value[1])
        if not template.errors:
            message = 'must be a number, or one input alone, as in "{{ inputs.workers }}"'
            location.error(DiagnosticCode.INVALID_TEMPLATE, message)
        return None

    def _loop(self, given: dict[str, Any]) -> Loop:
        location = self.location.at("loop").at("while")
        condition = self._expression(given.get("while"), location, "while")
        return Loop(given["max_iterations"], condition, given["back_to"], ())

    def _gate(self) -> Gate | None:
        at = self.location.at
        if given := self.given.get("approve"):
            message = self.template(given["message"], _within(at("approve"), "message"))
            return Gate("approve", message, ("yes", "no"), None, given.get("required", False))
        if given := self.given.get("choose"):
            message = self.template(given["message"], at("choose").at("message"))
            return Gate("choose", message, tuple(given["options"]), given.get("default"), False)
        return None

    def _delivery(self, given: Any) -> DeliveryOptions:
        if isinstance(given, str):
            return DeliveryOptions("push" if given == "push" else "pr", None, None, False, (), None)
        at = self.location.at("deliver").at
        title, body, key, branch = (
            self.template(given[name], at(name), "deliver") if name in given else None
            for name in ("title", "body", "key", "branch")
        )
        labels, reviewers = (
            tuple(
                self.template(text, at(name).at(index), "deliver")
                for index, text in enumerate(given.get(name, ()))
            )
            for name in ("labels", "reviewers")
        )
        name = branch and re.sub("\0\n*", "x", branch.without_placeholders()).strip()
        if name and branch and not branch.errors and (problem := branch_name_problem(name)):
            at("branch").error(DiagnosticCode.INVALID_DELIVERY, f"{problem}; choose another")
        draft, pushes = given.get("draft", False), given.get("push_to_pr", False)
        return DeliveryOptions("pr", title, body, draft, labels, key, branch, reviewers, pushes)


def _workspace(given: dict[str, Any], action: Action) -> Mode | None:
    if isinstance(action, AnswerAction) and action.reads_base:
        return "read-only"
    return "checkout" if "writes" in given else given.get("workspace")


def _within(location: SourceLocation, key: str) -> SourceLocation:
    """Return the location of `key`, or of the whole value if that is written in shorthand."""
    return location.at(key) if isinstance(location.value, dict) else location
