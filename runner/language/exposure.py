"""Checks what other people's text can steer: where posts and deliveries go, and open runs."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from typing import Literal, NamedTuple

from runner.language.definition import CommandAction, PostAction
from runner.language.diagnostics import Diagnostic, DiagnosticCode, SourceLocation
from runner.language.draft import ExpressionUse, StepDraft, WorkflowBody
from runner.language.expressions import Expression, ReadPath
from runner.language.templates import Template


class _Origin(NamedTuple):
    """Where a value comes from."""

    kind: Literal["prompt", "command", "input"]
    name: str  # a step's id, or an input's name; empty for all the inputs


class _Level(NamedTuple):
    """A step, and the steps around it."""

    body: WorkflowBody
    draft: StepDraft | None  # None for the workflow's own `outputs`
    outer: _Level | None


_Read = tuple[ExpressionUse, _Level]


class Exposure:
    """Traces values through one file and the files that it calls."""

    def __init__(
        self, body: WorkflowBody, children: Mapping[str, Exposure], server_key: str | None
    ) -> None:
        """`server_key` describes a secret that one of the file's MCP servers gets."""
        self._body, self._children, self._server_key = body, children, server_key
        self._outputs: dict[str, frozenset[_Origin]] = {}

    def check(self, found: list[Diagnostic]) -> None:
        on = self._body.workflow.on
        for location, origins in self._targets:
            for kind, name in sorted(origins, reverse=True):
                # In a generated pipeline a command shares the agent's job, which can forge results.
                if kind == "prompt" or (kind == "command" and on):
                    message = (
                        f'takes a post\'s `to` from the {kind} "{name}", so an agent could choose '
                        "where it goes; take it from `event`, an input or a `read` step"
                    )
                    location._replace(found=found).error(DiagnosticCode.UNSAFE_TARGET, message)
                    break
        for location, origins in self._names if on else ():
            for kind, name in sorted(each for each in origins if each.kind != "input")[-1:]:
                message = (
                    f'lets the {kind} "{name}" choose any label, branch or key for a delivery; '
                    "start it with text of your own, as in area/{{ ... }}"
                )
                location._replace(found=found).error(DiagnosticCode.UNSAFE_TARGET, message)
        if on and on.anyone:
            location = self._body.location._replace(found=found).at("on").at("from")
            problem = self._privilege and f"{self._privilege}; remove that, or list the accounts"
            if not (problem or self._body.workflow.budget):
                problem = "has no limit on what it spends; add `budget: {tokens: N}` or `{usd: N}`"
            if problem:
                message = f"lets anyone start a workflow that {problem}"
                location.error(DiagnosticCode.UNSAFE_TRIGGER, message)

    @cached_property
    def _privilege(self) -> str | None:
        """The first delivery or secret in the workflow, described for a message."""
        workflow = self._body.workflow
        for secret in (*workflow.requires.env, *(workflow.setup.env if workflow.setup else ())):
            return f"requires the secret {secret}"
        for draft, _ in self._body.all_steps():
            step, child = draft.step, self._child_of(draft)
            if step.deliver:
                return f'delivers, in "{step.id}"'
            if step.requires.env:
                return f'requires the secret {step.requires.env[0]}, in "{step.id}"'
            if child and child._privilege:
                return child._privilege
        return self._server_key

    @cached_property
    def _targets(self) -> list[tuple[SourceLocation, frozenset[_Origin]]]:
        """Each `to`, or call of a file that has one, with the origins of its value."""
        targets = []
        for level in _levels(self._body, None):
            draft = level.draft
            assert draft
            if isinstance(draft.step.action, PostAction) and draft.step.action.to:
                location = draft.location.at("post").at("to")
                targets.append((location, self._origins(_reads_at(level, location))))
            elif (child := self._child_of(draft)) and child._targets:
                inner = frozenset().union(*(origins for _, origins in child._targets))
                own = {each for each in inner if each.kind == "command"}
                origins = self._origins(_arguments(level, inner)).union(own)
                targets.append((draft.location.at("workflow"), origins))
        return targets

    @cached_property
    def _names(self) -> list[tuple[SourceLocation, frozenset[_Origin]]]:
        """Like `_targets`, for the start of a delivery's label, branch or key."""
        names = []
        for level in _levels(self._body, None):
            draft = level.draft
            assert draft
            if deliver := draft.step.deliver:
                written = (*deliver.labels, deliver.branch, deliver.key)
                starts = [_first_expression(each) for each in written if each]
                uses = (use for use in draft.uses if any(use.expression is e for e in starts))
                names += [(use.location, self._origins([(use, level)])) for use in uses]
            if (child := self._child_of(draft)) and child._names:
                inner = frozenset().union(*(origins for _, origins in child._names))
                own = {each for each in inner if each.kind != "input"}
                origins = self._origins(_arguments(level, inner)).union(own)
                names.append((draft.location.at("workflow"), origins))
        return names

    def _output(self, name: str) -> frozenset[_Origin]:
        """Return the origins of one of this file's outputs, or of all if `name` is empty."""
        if name not in self._outputs:
            self._outputs[name] = self._origins(_outputs(_Level(self._body, None, None), name))
        return self._outputs[name]

    def _origins(self, reads: Iterable[_Read]) -> frozenset[_Origin]:
        origins: set[_Origin] = set()
        seen: set[int] = set()
        pending = list(reads)
        while pending:
            use, level = pending.pop()
            if id(use) in seen:
                continue
            seen.add(id(use))
            for path in (node.value for node in use.expression.tree.walk() if node.op == "read"):
                if path[0] == "inputs":
                    origins.add(_Origin("input", str(path[1]) if path[1:] else ""))
                elif path[0] == "item":
                    pending += _items(level)
                elif path[0] == "steps" and (source := _find(level, str(path[1]))):
                    pending += self._follow_step(source, path[2:], origins)
        return frozenset(origins)

    def _follow_step(self, level: _Level, path: ReadPath, origins: set[_Origin]) -> Iterator[_Read]:
        """Add the origins that a step's field has itself, and yield the reads that it rests on."""
        draft = level.draft
        assert draft
        name = str(path[1]) if path[0] == "outputs" and path[1:] else ""
        yield from ((use, level) for use in draft.uses if use.role == "for_each")
        if draft.prompt:
            origins.add(_Origin("prompt", draft.step.id))
        elif isinstance(draft.step.action, CommandAction):
            origins.add(_Origin("command", draft.step.id))
            yield from _reads_at(level, draft.location.at("env"))
        elif draft.inline:
            yield from _outputs(_Level(draft.inline, None, level), name)
        elif child := self._child_of(draft):
            origins.update(each for each in child._output(name) if each.kind != "input")
            yield from _arguments(level, child._output(name))
        else:
            yield from _reads_at(level, draft.location.at("read"))
            yield from _reads_at(level, draft.location.at("post").at("to"))

    def _child_of(self, draft: StepDraft) -> Exposure | None:
        return self._children.get(draft.child) if isinstance(draft.child, str) else None


def _first_expression(template: Template) -> Expression | None:
    first = next((p for p in template.parts if not isinstance(p, str) or p.strip()), "")
    return None if isinstance(first, str) else first.expression


def _levels(body: WorkflowBody, outer: _Level | None) -> Iterator[_Level]:
    for draft in body.steps.values():
        yield (level := _Level(body, draft, outer))
        if draft.inline:
            yield from _levels(draft.inline, level)


def _find(level: _Level | None, name: str) -> _Level | None:
    while level and name not in level.body.steps:
        level = level.outer
    return level and level._replace(draft=level.body.steps[name])


def _items(level: _Level | None) -> list[_Read]:
    """Return the reads of the lists that `item` can be an element of."""
    reads: list[_Read] = []
    while level:
        uses = level.draft.uses if level.draft else ()
        reads += ((use, level) for use in uses if use.role == "for_each")
        level = level.outer
    return reads


def _reads_at(level: _Level, location: SourceLocation) -> Iterator[_Read]:
    """Yield the reads in one of the step's fields, at any depth."""
    inside = (f"{location.field}.", f"{location.field}[")
    for use in level.draft.uses if level.draft else ():
        if f"{use.location.field}.".startswith(inside):
            yield use, level


def _outputs(level: _Level, name: str) -> Iterator[_Read]:
    return ((use, level) for key, use in level.body.outputs.items() if name in ("", key))


def _arguments(level: _Level, origins: Iterable[_Origin]) -> Iterator[_Read]:
    """Yield the reads that a calling step passes as those of the origins that are inputs."""
    assert level.draft
    given = level.draft.location.at("with")
    for kind, name in origins:
        if kind == "input":
            yield from _reads_at(level, given.at(name) if name else given)
