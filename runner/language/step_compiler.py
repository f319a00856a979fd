"""From a step's valid keys to a Step, noting each expression in it."""

import posixpath
from typing import Any

from runner.language.definition import Delivery, ForEach, Gate, Loop, Requirements, Step, Workflow
from runner.language.diagnostics import DiagnosticCode, SourceLocation
from runner.language.draft import Role, Text, Use
from runner.language.expressions import Expression
from runner.language.folder import Fault, Folder
from runner.language.scalars import Scalar
from runner.language.template_typos import unescaped
from runner.language.templates import Placeholder, Template, ValueTemplate
from runner.language.types import read_type
from runner.language.values import Json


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

    def __init__(self, given: dict[str, Any], location: SourceLocation, in_fan_out: bool) -> None:
        self.uses: list[Use] = []
        self.texts: list[Text] = []
        self._given = given
        self._location = location
        self._in_fan_out = in_fan_out

    def step(self, position: int, prompt: Template | None, child: Workflow | str | None) -> Step:
        given, at = self._given, self._location.at
        session, command = given.get("session"), given.get("command")
        return Step(
            id=given["id"],
            position=position,
            needs=tuple(dict.fromkeys(given.get("needs", ()))),
            command=command and unescaped(command, self._location.run_format),
            prompt=prompt,
            workflow=child,
            condition=self._expression(given, self._location, "if", "if"),
            break_if=self._expression(given, self._location, "break", "after"),
            end=given.get("end"),
            env={
                name: self._template(text, at("env").at(name))
                for name, text in given.get("env", {}).items()
            },
            arguments={
                name: ValueTemplate(self._tree(at("with").at(name)))
                for name in given.get("with", ())
            },
            output=read_type(given["output"], at("output")) if "output" in given else None,
            for_each=self._fan_out(given["for_each"]) if "for_each" in given else None,
            loop=self._loop(given["loop"]) if "loop" in given else None,
            gate=self._gate(),
            allow_failure=given.get("allow_failure", False),
            continue_on_failure=given.get("continue_on_failure", False),
            artifacts=tuple(given.get("artifacts", ())),
            once=given.get("once", False) or ("command" in given and "approve" in given),
            workspace=given.get("workspace"),
            deliver=self._delivery(given["deliver"]) if "deliver" in given else None,
            agent=given.get("agent"),
            model=given.get("model"),
            continues_session=session == "continue",
            session_from=session["from"] if isinstance(session, dict) else None,
            max_turns=given.get("max_turns"),
            interactive=given.get("interactive", False),
            requires=requires_of(given.get("requires", {})),
            timeout=given.get("timeout"),
            budget=given.get("budget", {}).get("tokens"),
            has_scorers=bool(given.get("scorers")),
        )

    def prompt(self, folder: Folder, files: dict[str, str]) -> Template | None:
        """Its prompt. The text of a prompt file is added to `files`."""
        if "prompt" in self._given:
            return self._template(self._given["prompt"], self._location.at("prompt"), "prompt")
        if "prompt_file" not in self._given:
            return None
        location = self._location.at("prompt_file")
        path, text = _prompt_file(self._given["prompt_file"], location, folder)
        if text:
            files[path] = text
        return self._template(text, location, "prompt", folder.shown(path))

    def _expression(
        self, given: dict[str, Any], location: SourceLocation, key: str, role: Role
    ) -> Expression | None:
        if use := key in given and use_of(given[key], location.at(key), role):
            self.uses.append(use)
            return use.expression
        return None

    def _template(
        self, text: str, location: SourceLocation, role: Role = "template", file: str = ""
    ) -> Template:
        template = Template(text, in_fan_out=self._in_fan_out, run_format=location.run_format)
        self.texts.append(placed := Text(template, location, role, file))
        for mistake in template.mistakes:
            placed.at(mistake.line).error(DiagnosticCode.INVALID_TEMPLATE, mistake.message)
        placeholders = (part for part in template.parts if isinstance(part, Placeholder))
        self.uses += (
            Use(placeholder.expression, placed.at(placeholder.line), role)
            for placeholder in placeholders
        )
        return template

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
        return value if isinstance(value, Scalar) else self._template(value, location)

    def _fan_out(self, given: dict[str, Any]) -> ForEach | None:
        location = self._location.at("for_each")
        use = use_of(given["items"], _within(location, "items"), "for_each")
        self.uses += filter(None, [use])
        return ForEach(use.expression, given.get("max_parallel")) if use else None

    def _loop(self, given: dict[str, Any]) -> Loop:
        condition = self._expression(given, self._location.at("loop"), "while", "while")
        return Loop(given["max_iterations"], condition, given["back_to"], ())

    def _gate(self) -> Gate | None:
        if given := self._given.get("approve"):
            message = self._template(
                given["message"], _within(self._location.at("approve"), "message")
            )
            return Gate("approve", message, ("yes", "no"), None, given.get("required", False))
        if given := self._given.get("choose"):
            message = self._template(given["message"], self._location.at("choose").at("message"))
            return Gate("choose", message, tuple(given["options"]), given.get("default"), False)
        return None

    def _delivery(self, given: Any) -> Delivery:
        if isinstance(given, str):
            return Delivery("push" if given == "push" else "pr", None, None, False, (), None)
        at = self._location.at("deliver").at
        title, body, key = (
            self._template(given[name], at(name), "deliver") if name in given else None
            for name in ("title", "body", "key")
        )
        labels = tuple(
            self._template(label, at("labels").at(index), "deliver")
            for index, label in enumerate(given.get("labels", ()))
        )
        return Delivery("pr", title, body, given.get("draft", False), labels, key)


def _within(location: SourceLocation, key: str) -> SourceLocation:
    """The spot of a key that a shorthand may stand for."""
    return location.at(key) if isinstance(location.value, dict) else location


def _prompt_file(written: str, location: SourceLocation, folder: Folder) -> tuple[str, str]:
    path = posixpath.normpath(written)
    if not path.startswith("prompts/"):
        path = posixpath.normpath(posixpath.join("prompts", written))
    at, entry = folder.find(path)
    if not path.startswith("prompts/"):
        message = f'"{written}" is outside {folder.shown("prompts")}/; move it there'
    elif isinstance(entry, Fault):
        message = f"{folder.shown(at)} {entry.message}"
    elif entry is None and "{{" in written:
        message = "this key takes no template; name the file, and put the template in it"
    elif entry is None:
        known = [each for each in folder.files if each.startswith("prompts/")]
        message = (
            f"there is no file {folder.shown(path)}{location.suggest(path, known, 'create it')}"
        )
    elif not entry.strip():
        message = f"{folder.shown(path)} is empty; write the prompt in it"
    else:
        return path, entry
    location.error(DiagnosticCode.INVALID_PROMPT_FILE, message)
    return path, ""
