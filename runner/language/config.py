"""Configuration: the project's, the machine's, secrets, variables and agent definitions."""

import re
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from runner.errors import Code
from runner.language.definition import Agent, CustomTool, ProjectConfig, Secret
from runner.language.diagnostics import Diagnostic, DiagnosticCode, SourceLocation, refuse
from runner.language.folder import Folder, read_file
from runner.language.misplaced_files import has_key, is_named_like, misplaced_files
from runner.language.template_checks import check_setting
from runner.language.template_typos import unescaped
from runner.language.validation import MACHINE_KEYS, check_globs, validated
from runner.language.yaml_reader import read_yaml

CONFIG, SECRETS, VARIABLES = "config.yaml", "env/secrets.yaml", "env/env.yaml"
_TOOL_PLACEHOLDERS = ("prompt", "prompt_file", "model", "instructions", "result", "output")

T = TypeVar("T")


class MachineConfig(NamedTuple):
    max_parallel: int | None = None
    auto_approve: bool = False
    best_effort: bool = False
    tools: Mapping[str, str] = {}
    sandbox: bool = False
    allow_network: bool = True
    allow_env: tuple[str, ...] | None = None  # None allows every key


def read_machine_config(path: Path, likely_folders: Iterable[Path] = ()) -> MachineConfig:
    """`likely_folders` are where someone might have put it instead."""
    entry = read_file(path)
    _refuse_misplaced(path, likely_folders if entry is None else ())
    if entry is None:
        return MachineConfig()
    folder = Folder(str(path.parent), {path.name: entry})
    given = _strictly(
        lambda folder, found: read_shape(folder, path.name, "MachineFile", found)[0], folder
    )
    allow = given.pop("allow", {})
    keys = tuple(allow["env"]) if "env" in allow else None
    return MachineConfig(**given, allow_network=allow.get("network", True), allow_env=keys)


def _refuse_misplaced(right: Path, others: Iterable[Path]) -> None:
    found: list[Diagnostic] = []
    for folder in (right.parent, *others):
        names: list[str] = []
        with suppress(OSError):
            names = [each.name for each in folder.iterdir()]
        if "workflows" in names and folder != right.parent:
            continue  # a project's folder
        for path in (folder / name for name in names if not name.startswith(".")):
            if path != right and _looks_meant(path, is_in_home=folder == right.parent):
                message = f"is not read; this machine's settings go in {right}"
                SourceLocation(found, str(path)).error(DiagnosticCode.MISPLACED_FILE, message)
    refuse(Code.INVALID_CONFIG, found)


def _looks_meant(path: Path, *, is_in_home: bool) -> bool:
    """Outside Baton's home, a `config.yaml` may be another program's, so its keys decide."""
    is_config = is_named_like(path.name, "config")
    if is_in_home and is_config and path.suffix:
        return True
    is_near = is_config or is_named_like(path.name, "settings")
    return is_near and has_key(read_file(path), "|".join(MACHINE_KEYS))


def read_secrets(folder: Folder) -> dict[str, Secret]:
    return _strictly(check_secrets, folder)


def refuse_misplaced_secrets(folder: Folder) -> None:
    found: list[Diagnostic] = []
    for each in misplaced_files(folder):
        if each.belongs_at == SECRETS:
            each.report(folder, found)
    refuse(Code.INVALID_CONFIG, found)


def read_variables(folder: Folder) -> dict[str, str]:
    """Every run reads these as they are now, so only `check_variables` has the later checks."""
    return _strictly(lambda folder, found: _variables(folder, found)[0], folder)


def check_project_config(folder: Folder, found: list[Diagnostic]) -> ProjectConfig:
    given, top = read_shape(folder, CONFIG, "ProjectFile", found)
    custom_tools = {
        name: CustomTool(
            unescaped(tool["command"], folder.run_format),
            tuple(tool.get("env", ())),
            tool.get("tokens", False),
        )
        for name, tool in given.get("custom_tools", {}).items()
    }
    globs = {key: tuple(given.get(key, ())) for key in ("protected", "unprotected")}
    if top:
        for key, each in globs.items():
            check_globs(each, top, key)
        for key in (*globs, "tools"):
            check_setting(top.at(key))
        for name in custom_tools:
            location = top.at("custom_tools").at(name).at("command")
            check_setting(
                location, _TOOL_PLACEHOLDERS, "read the BATON_ variables that a tool gets"
            )
    return ProjectConfig(given.get("tools", {}), custom_tools, **globs)


def check_secrets(folder: Folder, found: list[Diagnostic]) -> dict[str, Secret]:
    entries = _by_key(*read_shape(folder, SECRETS, "SecretsFile", found), "secrets")
    return {key: Secret(each.get("description"), each.get("url")) for key, each in entries.items()}


def check_variables(folder: Folder, found: list[Diagnostic]) -> None:
    variables, top = _variables(folder, found)
    if top:
        for index in range(len(variables)):
            check_setting(top.at("variables").at(index).at("value"))


def _variables(
    folder: Folder, found: list[Diagnostic]
) -> tuple[dict[str, str], SourceLocation | None]:
    given, top = read_shape(folder, VARIABLES, "VariablesFile", found)
    entries = _by_key(given, top, "variables").items()
    return {key: unescaped(each["value"], folder.run_format) for key, each in entries}, top


def agent_names(folder: Folder) -> list[str]:
    paths = (path for path in folder.files if path.startswith("agents/"))
    return [path.removeprefix("agents/").removesuffix(".md") for path in paths]


def agent_path(name: str) -> str:
    return f"agents/{name}.md"


def check_agent(folder: Folder, path: str, found: list[Diagnostic]) -> Agent | None:
    """The agent that a file defines, or None if there is no such file."""
    text = folder.text(path, found)
    if text is None:
        return None
    opening = re.match(r"\s*^---[ \t]*\n", text, re.MULTILINE)
    if not opening:
        return Agent(unescaped(text.strip(), folder.run_format), None)
    head, *body = re.split(r"(?m)^---[ \t]*$", text[opening.end() :], maxsplit=1)
    if not body:
        message = "the front matter is never closed; add a line of --- after it"
        SourceLocation(found, folder.shown(path)).error(DiagnosticCode.YAML_SYNTAX, message)
        return None
    top = read_yaml(head, folder.shown(path), found, first_line=opening[0].count("\n") + 1)
    model = _validated("FrontMatter", top).get("model")
    if top and model and "{{" in model:
        location = top._replace(run_format=folder.run_format).at("model")
        location.error(
            DiagnosticCode.INVALID_TEMPLATE, "takes no template; name the model", since=2
        )
    return Agent(unescaped(body[0].strip(), folder.run_format), model)


def instructions_in(text: str) -> str:
    """An agent's file, with only the line ends left of its front matter."""
    front_matter = r"(?ms)\A\s*^---[ \t]*\n.*?^---[ \t]*$"
    return re.sub(front_matter, lambda match: "\n" * match[0].count("\n"), text)


def _strictly(check: Callable[[Folder, list[Diagnostic]], T], folder: Folder) -> T:
    found: list[Diagnostic] = []
    result = check(folder, found)
    refuse(Code.INVALID_CONFIG, found)
    return result


def read_shape(
    folder: Folder, path: str, shape: str, found: list[Diagnostic]
) -> tuple[dict[str, Any], SourceLocation | None]:
    text = folder.text(path, found)
    top = read_yaml(text, folder.shown(path), found) if text else None
    top = top._replace(run_format=folder.run_format) if top else None
    return _validated(shape, top), top


def _validated(shape: str, top: SourceLocation | None) -> dict[str, Any]:
    if top is None or top.value is None:
        return {}
    from runner.language import config_shapes  # most runs have none of these files

    return validated(getattr(config_shapes, shape), top)


def _by_key(
    given: dict[str, Any], top: SourceLocation | None, name: str
) -> dict[str, dict[str, Any]]:
    entries: dict[str, dict[str, Any]] = {}
    for index, entry in enumerate(given.get(name, ())):
        if top and entries.setdefault(entry["key"], entry) is not entry:
            message = f'"{entry["key"]}" is listed twice; remove one of the two'
            top.at(name).at(index).at("key").error(DiagnosticCode.DUPLICATE_KEY, message)
    return entries
