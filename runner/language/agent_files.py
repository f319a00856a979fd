"""Finds and parses the file of an `agent`, in Claude Code's Markdown or teamai's YAML."""

import re
from collections import Counter
from collections.abc import Collection
from itertools import pairwise
from pathlib import PurePosixPath
from typing import NamedTuple

from runner.language import agent_keys
from runner.language.definition import Agent, Aliases
from runner.language.diagnostics import Diagnostic, DiagnosticCode, SourceLocation
from runner.language.folder import Folder
from runner.language.root_files import AGENTS
from runner.language.template_typos import unescape
from runner.language.yaml_reader import YamlMap, read_yaml

_SUFFIXES = (".md", ".yaml")
# Generators put these before front matter, whose limits must not be lost. It needs re.DOTALL.
LEADING_COMMENTS = r"(?:\s*<!--(?>.*?-->))*"


class AgentFile(NamedTuple):
    keys: SourceLocation  # of a map
    instructions: str
    line: int  # where the instructions start


def own_paths(name: str) -> list[str]:
    """Return where an agent's file may be in Baton's folder. The first that exists is read."""
    return [f"agents/{name}{suffix}" for suffix in _SUFFIXES]


def find_agent(folder: Folder, name: str, tools: Collection[str] = ()) -> str | None:
    """Return the path of an agent's file. The name of one of `tools` is not looked up outside."""
    for path in own_paths(name)[: 1 if folder.run_format == 1 else None]:
        if folder.find(path)[1] is not None:
            return path
    if folder.run_format == 1 or name in (*tools, "default") or "/" in name:
        return None
    path = f"{AGENTS}/{name}.md"
    return path if path in folder.outside else _shared_agents(folder).get(name)


def agent_names(folder: Folder, *, shared: bool) -> list[str]:
    """Return the names of the agents in Baton's folder and, if `shared`, in Claude Code's."""
    own = (path.removeprefix("agents/") for path in folder.files if path.startswith("agents/"))
    names = [each.rpartition(".")[0] for each in own]
    return list(dict.fromkeys([*names, *(_shared_agents(folder) if shared else ())]))


def _shared_agents(folder: Folder) -> dict[str, str]:
    """Return the paths in Claude Code's folder by `name`, of which the last wins, as it does there.

    A file name that is unique serves too, since a step cannot give a `name` that has spaces.
    """
    paths = sorted(path for path in folder.outside if path.startswith(f"{AGENTS}/"))
    stems = Counter(PurePosixPath(path).stem for path in paths)
    agents = {stem: path for path in paths if stems[stem := PurePosixPath(path).stem] == 1}
    for path in paths:
        file = parse_agent(folder, path, [])
        if file and isinstance(name := file.keys.value.get("name"), str):
            agents[name] = path
    return agents


def read_agent(
    folder: Folder, path: str, aliases: Aliases, found: list[Diagnostic]
) -> Agent | None:
    """Return the agent in a file, or None if the file cannot be parsed."""
    if not (file := parse_agent(folder, path, found)):
        return None
    text = file.instructions.strip()
    if path.startswith(AGENTS):
        return agent_keys.from_shared_file(file.keys, text, aliases)
    text = unescape(text, folder.run_format)
    if path.endswith(".md"):
        return agent_keys.from_markdown(file.keys, text)
    return agent_keys.from_yaml(file.keys, text)


def parse_agent(folder: Folder, path: str, found: list[Diagnostic]) -> AgentFile | None:
    if (text := folder.text(path, found)) is None:
        return None
    if path.endswith(".yaml"):
        return _yaml_file(folder, path, text, found)
    root = SourceLocation(found, folder.shown(path), {}, run_format=folder.run_format)
    comments = LEADING_COMMENTS * (folder.run_format > 1)
    opening = re.match(rf"{comments}\s*^---[ \t]*\n", text, re.MULTILINE | re.DOTALL)
    if not opening:
        if late := re.search(r"(?m)^---[ \t]*\n(?:name|description|tools|model):", text):
            message = "this front matter is left off, since text stands before it; move it up"
            line = text.count("\n", 0, late.start()) + 1
            root._replace(line=line).warn(DiagnosticCode.LEFT_OFF, message)
        return AgentFile(root, text, 1)
    rest = text[opening.end() :]
    head, *body = re.split(r"(?m)^[ \t]*---[ \t]*$", rest, maxsplit=1)
    if re.search(r": +[|>]", head):  # An indented line may then be part of a block of text.
        head, *body = re.split(r"(?m)^---[ \t]*$", rest, maxsplit=1)
    if not body:
        message = "the front matter is never closed; add a line of --- after it"
        root.error(DiagnosticCode.YAML_SYNTAX, message)
        return None
    root = root._replace(line=opening[0].count("\n") + 1)
    keys = _front_matter(head, root, lenient=path.startswith(AGENTS))
    return AgentFile(keys, body[0], root.line + head.count("\n"))


def _yaml_file(folder: Folder, path: str, text: str, found: list[Diagnostic]) -> AgentFile | None:
    if not (root := folder.parse_yaml(path, text, found)):
        return None
    if not isinstance(root.value, dict):
        message = "is not a map; an agent has name, description and instructions"
        root.error(DiagnosticCode.INVALID_VALUE, message)
        return None
    body = root.at("instructions")
    if not (isinstance(body.value, str) and body.value.strip()):
        code = DiagnosticCode.MISSING_KEY if body.value is None else DiagnosticCode.INVALID_VALUE
        body.error(code, "is required, as text; write the agent's instructions there")
        return None
    is_block = re.search(r": *[|>]", text.split("\n")[body.line - 1])
    return AgentFile(root, body.value, body.line + bool(is_block))


def _front_matter(head: str, root: SourceLocation, *, lenient: bool) -> SourceLocation:
    """Parse the front matter. If it is not YAML, parse each key alone, or take its text.

    Claude Code itself writes descriptions with an unquoted `: `, and allows tabs.
    """
    errors: list[Diagnostic] = []
    if whole := read_yaml(head, root.file, errors, root.line, lenient=lenient):
        root.found.extend(errors)
        if isinstance(whole.value, dict):
            return root._replace(value=whole.value)
    keys = YamlMap()
    keys.lines = {}
    head = re.sub(r"(?m)^\t+", lambda tabs: "  " * len(tabs[0]), head)
    starts = [each.start() for each in re.finditer(r"(?m)^[\w-]+:(?!\S)", head)]
    if re.sub(r"(?m)^\s*#.*", "", head[: starts[0]] if starts else head).strip():
        message = "the front matter is not a map; start each line with a key, as in `model: opus`"
        root.error(DiagnosticCode.YAML_SYNTAX, message)
    line = root.line + head.count("\n", 0, starts[0] if starts else 0)
    for start, end in pairwise([*starts, len(head)]):
        key, _, text = head[start:end].partition(":")
        alone = read_yaml(head[start:end], root.file, [], line, lenient=True)
        keys[key], keys.lines[key] = alone.value[key] if alone else text.strip(), line
        line += text.count("\n")
    return root._replace(value=keys)
