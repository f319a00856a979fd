"""From a step's valid keys to a Step, noting each expression in it."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from runner.language import shapes
from runner.language.actions import ACTIONS
from runner.language.definition import (
    Action,
    CommandAction,
    Delivery,
    ForEach,
    Gate,
    Loop,
    NoAction,
    Requirements,
    Step,
    Workflow,
)
from runner.language.diagnostics import DiagnosticCode, SourceLocation
from runner.language.draft import Body, Role, StepDraft, Text, Use
from runner.language.expressions import Expression
from runner.language.scalars import Scalar
from runner.language.template_typos import unescaped
from runner.language.templates import Placeholder, Template, ValueTemplate
from runner.language.types import read_type
from runner.language.validation import validated
from runner.language.values import Json

if TYPE_CHECKING:
    from runner.language.compiler import FileCompiler


def requires_of(given: dict[str, Any]) -> Requirements:
    network = given.get("network")
    return Requirements(
        tuple(given.get("env", ())),
        tuple(given.get("labels", ())),
        tuple(network) if isinstance(network, list) else network,
        given.get("isolation"),
    )


def use_of(source: str | None, location: SourceLocation, role: Role) -> Use | None:
    """The expression, or None if there is none or it has a mistake."""
    if source is None:
        return None
    try:
        return Use(Expression(unescaped(source, location.run_format)), location, role)
    except ValueError as error:
        location.error(
            DiagnosticCode.INVALID_LOOP if role == "while" else DiagnosticCode.INVALID_EXPRESSION,
            str(error),
        )
        return None


class StepCompiler:
    """Every templated field is compiled here, so that `uses` is all that the engine evaluates."""

    def __init__(
        self, file: FileCompiler, given: dict[str, Any], location: SourceLocation, in_fan_out: bool
    ) -> None:
        self.file = file
        self.given = given  # the step's valid keys
        self.location = location
        session = given.get("session")
        self.session_from: str | None = session["from"] if isinstance(session, dict) else None
        self._in_fan_out = in_fan_out
        self._uses: list[Use] = []
        self._texts: list[Text] = []
        self._inline: Body | None = None

    def draft(self, position: int) -> StepDraft:
        """The compiled step, with what the checks need to know of it."""
        actions = [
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
        """Compile the steps that are written inside this one."""
        given = validated(shapes.Inline, location)
        self._inline = self.file.body(given, location, None, self._in_fan_out)
        return self._inline.workflow

    def template(
        self, text: str, location: SourceLocation, role: Role = "template", file: str = ""
    ) -> Template:
        """Compile a text, so that its reads are checked and waited for."""
        template = Template(text, in_fan_out=self._in_fan_out, run_format=location.run_format)
        self._texts.append(placed := Text(template, location, role, file))
        for mistake in template.mistakes:
            placed.at(mistake.line).error(DiagnosticCode.INVALID_TEMPLATE, mistake.message)
        placeholders = (part for part in template.parts if isinstance(part, Placeholder))
        self._uses += (
            Use(placeholder.expression, placed.at(placeholder.line), role)
            for placeholder in placeholders
        )
        return template

    def value(self, location: SourceLocation) -> ValueTemplate:
        """Compile a value of any shape, in which each string is a template."""
        return ValueTemplate(self._tree(location))

    def _step(self, position: int, action: Action) -> Step:
        given, at = self.given, self.location.at
        output = ACTIONS[action.kind].output if action.is_leased else None
        return Step(
            id=given["id"],
            position=position,
            needs=tuple(dict.fromkeys(given.get("needs", ()))),
            action=action,
            condition=self._expression(given, self.location, "if", "if"),
            break_if=self._expression(given, self.location, "break", "after"),
            end=given.get("end"),
            env={
                name: self.template(text, at("env").at(name))
                for name, text in given.get("env", {}).items()
            },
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
            workspace=given.get("workspace"),
            deliver=self._delivery(given["deliver"]) if "deliver" in given else None,
            requires=requires_of(given.get("requires", {})),
            timeout=given.get("timeout"),
            budget=given.get("budget", {}).get("tokens"),
            has_scorers=bool(given.get("scorers")),
        )

    def _expression(
        self, given: dict[str, Any], location: SourceLocation, key: str, role: Role
    ) -> Expression | None:
        if use := key in given and use_of(given[key], location.at(key), role):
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
        location = self.location.at("for_each")
        use = use_of(given["items"], _within(location, "items"), "for_each")
        self._uses += filter(None, [use])
        return ForEach(use.expression, given.get("max_parallel")) if use else None

    def _loop(self, given: dict[str, Any]) -> Loop:
        condition = self._expression(given, self.location.at("loop"), "while", "while")
        return Loop(given["max_iterations"], condition, given["back_to"], ())

    def _gate(self) -> Gate | None:
        if given := self.given.get("approve"):
            message = self.template(
                given["message"], _within(self.location.at("approve"), "message")
            )
            return Gate("approve", message, ("yes", "no"), None, given.get("required", False))
        if given := self.given.get("choose"):
            message = self.template(given["message"], self.location.at("choose").at("message"))
            return Gate("choose", message, tuple(given["options"]), given.get("default"), False)
        return None

    def _delivery(self, given: Any) -> Delivery:
        if isinstance(given, str):
            return Delivery("push" if given == "push" else "pr", None, None, False, (), None)
        at = self.location.at("deliver").at
        title, body, key = (
            self.template(given[name], at(name), "deliver") if name in given else None
            for name in ("title", "body", "key")
        )
        labels = tuple(
            self.template(label, at("labels").at(index), "deliver")
            for index, label in enumerate(given.get("labels", ()))
        )
        return Delivery("pr", title, body, given.get("draft", False), labels, key)


def _within(location: SourceLocation, key: str) -> SourceLocation:
    """The spot of a key that a shorthand may stand for."""
    return location.at(key) if isinstance(location.value, dict) else location
