"""The recipes that ship with Baton, with the project's own commands filled in."""

import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import yaml

from runner.errors import BatonError, Code
from runner.language.diagnostics import suggest
from runner.recipes.toolchains import detect_commands

HELLO = "hello"  # the workflow that `baton init` writes
FIRST_RECIPE = "review"  # and the recipe that it adds for a forge

_FOLDER = Path(__file__).with_name("workflows")
# A recipe's file stands for each of the project's commands with `make NAME`.
_COMMAND = r"(?m)^( +command: |x-test: &test )make (setup|test|outdated)$"
_SETUP = "setup:\n  command: make setup\n"
_PURPOSES = {"test": "runs the tests", "outdated": "lists the outdated dependencies"}


class Recipe(NamedTuple):
    text: str
    commands: dict[str, str]  # those that were filled in, by purpose
    todo: list[str]  # what the others must do
    files: Mapping[str, bytes]  # its prompts and its cases, by path in Baton's folder


def descriptions() -> dict[str, str]:
    files = sorted(_FOLDER.glob("*.yaml"))
    return {file.stem: yaml.safe_load(file.read_bytes())["description"] for file in files}


def hello() -> Recipe:
    return Recipe(
        Path(__file__).with_name(f"{HELLO}.yaml").read_text("utf-8"), {}, [], _files(HELLO)
    )


def _files(name: str) -> dict[str, bytes]:
    prompts = sorted(_FOLDER.parent.glob(f"prompts/{name}/*.md"))
    files = {f"prompts/{name}/{file.name}": file.read_bytes() for file in prompts}
    return files | {f"tests/{name}.yaml": (_FOLDER.parent / f"cases/{name}.yaml").read_bytes()}


def recipe_for(name: str, root: Path) -> Recipe:
    known = [file.stem for file in sorted(_FOLDER.glob("*.yaml"))]
    if name not in known:
        message = f'There is no recipe "{name}"{suggest(name, known)}'
        raise BatonError(Code.WORKFLOW_NOT_FOUND, f"{message}\n`baton add` lists them.")
    text = (_FOLDER / f"{name}.yaml").read_text("utf-8")
    if not re.search(_COMMAND, text):
        return Recipe(text, {}, [], _files(name))
    found, used, todo = detect_commands(root)._asdict(), {}, []
    setup = f"{_SETUP}  cache: [{', '.join(found['cache'])}]\n" if found["setup"] else ""
    text = text.replace(_SETUP, setup)

    def fill(line: re.Match[str]) -> str:
        if command := found[line[2]]:
            used[line[2]] = command
        else:
            todo.append(_PURPOSES[line[2]])
            command = f"echo 'Put the command that {todo[-1]} here.'"
        return line[1] + _as_yaml(command)

    return Recipe(re.sub(_COMMAND, fill, text), used, todo, _files(name))


def _as_yaml(text: str) -> str:
    is_plain = yaml.safe_dump(text, width=10_000).splitlines()[0] == text
    return text if is_plain else json.dumps(text, ensure_ascii=False)
