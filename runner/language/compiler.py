"""From a workflow file to a Workflow, reporting only what stands in the way of that."""

from typing import Any

from runner.language import shapes
from runner.language.definition import Loop, SetupCommand, Workflow
from runner.language.diagnostics import Diagnostic, DiagnosticCode, SourceLocation
from runner.language.draft import Body, StepDraft, Use, WorkflowDraft
from runner.language.folder import Folder
from runner.language.graph import build_graph, trace_needs
from runner.language.step_compiler import StepCompiler, requires_of, use_of
from runner.language.template_typos import unescaped
from runner.language.types import read_type
from runner.language.validation import validated
from runner.language.yaml_reader import read_yaml

MAX_STEPS = 10_000


def compile_file(folder: Folder, name: str, path: str) -> WorkflowDraft:
    """A key with a mistake is left out of the result, so that the rest can still be checked."""
    found: list[Diagnostic] = []
    text = folder.text(path, found)
    top = None if text is None else read_yaml(text, folder.shown(path), found)
    if text is None or top is None:
        return WorkflowDraft(None, {}, found)
    top = top._replace(run_format=folder.run_format)
    if not isinstance(top.value, dict):
        start = "is empty" if top.value is None else "is not a map"
        message = f"{start}; a workflow has schemaVersion, name, description and steps"
        top.error(DiagnosticCode.INVALID_VALUE, message)
    elif _count_steps(top.value) > MAX_STEPS:
        message = f"is past the limit of {MAX_STEPS:,} steps a file; use for_each or sub-workflows"
        top.at("steps").error(DiagnosticCode.LIMIT, message)
    else:
        compiler = FileCompiler(folder, {path: text})
        body = compiler.body(validated(shapes.File, top), top, name, in_fan_out=False)
        return WorkflowDraft(body, compiler.files, found)
    return WorkflowDraft(None, {}, found)


def _count_steps(workflow: Any) -> int:
    steps = workflow.get("steps") if isinstance(workflow, dict) else None
    if not isinstance(steps, list):
        return 0
    children = (step.get("workflow") for step in steps if isinstance(step, dict))
    return len(steps) + sum(map(_count_steps, children))


class FileCompiler:
    """Compiles one workflow file, and collects in `files` the texts that a run must pin."""

    def __init__(self, folder: Folder, files: dict[str, str]) -> None:
        self.files = files
        self.folder = folder

    def body(
        self, given: dict[str, Any], location: SourceLocation, name: str | None, in_fan_out: bool
    ) -> Body:
        steps = self._steps(location.at("steps"), in_fan_out) if "steps" in given else {}
        ancestry = trace_needs(steps)
        graph = build_graph(steps, ancestry, loops="loop" in location.value)
        outputs = {
            key: use
            for key, source in given.get("outputs", {}).items()
            if (use := use_of(source, location.at("outputs").at(key), "after"))
        }
        loop, setup, defaults = given.get("loop", {}), given.get("setup"), given.get("defaults", {})
        condition = use_of(loop.get("while"), location.at("loop").at("while"), "while")
        expression = condition.expression if condition else None
        workflow = Workflow(
            name=name,
            description=unescaped(given.get("description", ""), location.run_format),
            steps={key: draft.step for key, draft in steps.items()},
            graph=graph,
            inputs=read_type(given.get("inputs", {}), location.at("inputs")).fields,
            outputs={key: use.expression for key, use in outputs.items()},
            ends=given.get("ends", {}),
            loop=Loop(loop["max_iterations"], expression, None, tuple(steps)) if loop else None,
            timeout=given.get("timeout"),
            budget=given.get("budget", {}).get("tokens"),
            setup=_setup(setup, location.run_format) if setup else None,
            requires=requires_of(defaults.get("requires", {})),
            model=defaults.get("model"),
            paths_read=_paths_read(steps, [*outputs.values(), *filter(None, [condition])]),
        )
        reads = frozenset[str]().union(
            *(draft.reads for draft in steps.values()),
            *(use.expression.steps_read for use in (*outputs.values(), condition) if use),
        )
        return Body(
            workflow, location, steps, ancestry, outputs, condition, reads.difference(steps)
        )

    def _steps(self, listing: SourceLocation, in_fan_out: bool) -> dict[str, StepDraft]:
        steps: dict[str, StepDraft] = {}
        shape = shapes.step_shape()
        for position in range(len(listing.value)):
            location = listing.at(position)
            given = validated(shape, location)
            if not isinstance(location.value, dict):
                continue
            if twin := steps.get(given.get("id", "")):
                message = (
                    f'"{twin.step.id}" is also the id at line {twin.location.line}; rename one'
                )
                location.at("id").error(DiagnosticCode.DUPLICATE_ID, message)
            if twin or "id" not in given:
                given["id"] = location.field  # no real id looks like this, and the checks can go on
            inside = in_fan_out or "for_each" in location.value
            steps[given["id"]] = StepCompiler(self, given, location, inside).draft(position)
        return steps


def _paths_read(
    steps: dict[str, StepDraft], uses: list[Use]
) -> dict[str, set[tuple[str | int, ...]]]:
    uses = uses + [use for draft in steps.values() for use in draft.uses]
    found: dict[str, set[tuple[str | int, ...]]] = {}
    for path in (path for use in uses for path in use.expression.step_paths):
        found.setdefault(path[0], set()).add(path[1:])
    for flow in (draft.inline.workflow for draft in steps.values() if draft.inline):
        for step in flow.paths_read.keys() - flow.steps.keys():
            found.setdefault(step, set()).update(flow.paths_read[step])
    return found


def _setup(given: dict[str, Any], run_format: int) -> SetupCommand:
    keys = given.get("requires", {}).get("env", ())
    return SetupCommand(
        unescaped(given["command"], run_format), tuple(keys), tuple(given.get("watch", ()))
    )
