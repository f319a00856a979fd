"""Build command-line options from the table of job inputs, and read BATON_INPUT_* variables."""

from argparse import ArgumentParser, BooleanOptionalAction
from collections import defaultdict
from collections.abc import Mapping
from string import Template
from typing import Any

from runner.ci.input_types import Group, JobInput, variable_name
from runner.ci.inputs import all_inputs
from runner.errors import BatonError, Code


def add_group(parser: ArgumentParser, group: Group) -> None:
    """Add an option for each job input in `group`."""
    section = parser if group == "general" else parser.add_argument_group(group)
    for attribute, row in all_inputs().items():
        if row.group != group:
            continue
        name = flag(row)
        settings: dict[str, Any] = {
            "type": row.parse,
            "metavar": row.metavar,
            "default": row.default,
        }
        if row.name == "push":  # a local run has three cases: --push, --no-push and neither
            name, settings = "--push", {"action": BooleanOptionalAction}
        elif row.is_switch:
            settings = {"action": "store_false" if row.default else "store_true"}
        elif row.repeatable:
            settings |= {"action": "append", "default": []}
        section.add_argument(name, dest=attribute, help=help_text(row), **settings)


def flag(row: JobInput[Any]) -> str:
    """Return the option that changes the input from its default."""
    return f"--no-{row.name}" if row.default is True else f"--{row.name}"


def help_text(row: JobInput[Any]) -> str:
    sentence = row.description.partition(". ")[0].removesuffix(".").replace("%", "%%")
    if not sentence.startswith("Baton"):
        sentence = sentence[0].lower() + sentence[1:]
    text = row.help or (f"do not {sentence}" if row.default is True else sentence)
    if row.default and not row.is_switch:
        text += f" (default {row.default})"
    return f"{text}; repeatable" if row.repeatable else text


def from_environment(env: Mapping[str, str]) -> list[str]:
    """Return the inputs as arguments, in `--name=value` form so that no value can be an option."""
    arguments = []
    expands = _boolean("expand-variables", env)
    for row in all_inputs().values():
        text = env.get(row.variable, "")
        if not (row.group and text.strip()):
            continue
        if row.is_switch:
            arguments += [flag(row)] if _boolean(row.name, env) != row.default else []
            continue
        values = [text if row.name == "inputs" else text.strip()]  # YAML needs its indentation
        if row.repeatable and row.forges != ():  # a CI input has one value per line
            values = _lines(text)
            if expands and row.expand == "optional":
                values = [value for line in values for value in _expand_variables(line, env)]
        arguments += [f"--{row.name}={value}" for value in values]
    return arguments


def _boolean(name: str, env: Mapping[str, str]) -> bool:
    word = env.get(variable_name(name), "").strip().lower()
    if word not in ("", "true", "false"):
        raise BatonError(Code.INVALID_USAGE, f"The input `{name}` must be true or false.")
    return word == "true"


def _lines(text: str) -> list[str]:
    return [line for line in text.replace("\r\n", "\n").split("\n") if line.strip()]


def _expand_variables(line: str, env: Mapping[str, str]) -> list[str]:
    """Expand variables. `issue=$TEXT` stays one input, and a bare `$PAIRS` yields one per line."""
    text = Template(line).safe_substitute(defaultdict(str, env))
    return [text] if "=" in line else _lines(text)
