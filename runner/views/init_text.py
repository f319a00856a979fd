"""The output of `baton init`: the files that it wrote, and the commands to run next."""

import os
from collections.abc import Iterator
from pathlib import Path
from shlex import join, quote
from typing import NamedTuple, TypedDict

from providers.provider import Starter
from providers.registry import PROVIDERS
from runner.views.next_steps import NextCommand
from runner.views.summary_text import next_lines, wrap_text


class StarterFile(TypedDict):
    path: str  # relative to the repository's root
    written: bool
    add: str | None  # text that the user has to add to an existing file
    fill_in: list[str]


class InitResult(NamedTuple):
    workflow: str
    files: list[StarterFile]
    pipelines: list[Starter]
    in_git: bool
    has_commit: bool
    has_origin: bool
    has_identity: bool
    root: Path
    folder: Path | None  # if it is not the default one


def welcome_text(start: InitResult, cwd: Path) -> str:
    parts = [[_file_line(file) for file in start.files]]
    for file in start.files:
        if file["add"]:
            how = next(each.merge_hint for each in start.pipelines if each.path == file["path"])
            parts += [wrap_text(how, ""), file["add"].splitlines()]
        if file["fill_in"]:
            lines = (line for hint in file["fill_in"] for line in wrap_text(hint, "  "))
            parts.append([f"To fill in, in {file['path']}:", *lines])
    parts.append(next_lines(list(first_commands(start, cwd))))
    if start.pipelines and not start.has_origin:
        parts.append(["For CI the repository needs a remote:", "  git remote add origin URL"])
    parts += (wrap_text(each.next_step, "") for each in start.pipelines)
    if not start.pipelines:
        commands = ", or ".join(f"baton init {flag}" for flag in _forge_flags())
        parts.append([f"For a pipeline that runs it: {commands}"])
    return "\n\n".join(map("\n".join, parts))


def _file_line(file: StarterFile) -> str:
    return f"Wrote {file['path']}" if file["written"] else f"Left {file['path']} as it is"


def first_commands(start: InitResult, cwd: Path) -> Iterator[NextCommand]:
    if not start.in_git:
        yield NextCommand("git init")
    uncommitted = (f for f in start.files if f["written"] or f["add"] or not start.has_commit)
    paths = [start.root / file["path"] for file in uncommitted]
    inside = [os.path.relpath(path, cwd) for path in paths if path.is_relative_to(start.root)]
    if inside or not start.has_commit:
        if not start.has_identity:
            yield NextCommand("git config user.name 'YOUR NAME'", ("unless git knows you already",))
            yield NextCommand("git config user.email 'YOUR ADDRESS'")
        yield NextCommand(f"git add {join(inside) or '--all'}")
        yield NextCommand("git commit -m 'Add a Baton workflow'", ("branches start from a commit",))
    folder = f" --dir {quote(os.path.relpath(start.folder, cwd))}" if start.folder else ""
    yield NextCommand(f"baton run {start.workflow}{folder}")
    yield NextCommand("baton diff last", ("shows what it changed",))


def no_workflow_hint(folder: str) -> str:
    return (
        f"There is no workflow in {folder}/workflows yet. To write a first one:\n"
        f"  baton init            # add {' or '.join(_forge_flags())} for the pipeline that runs it"
    )


def _forge_flags() -> list[str]:
    return [f"--{kind}" for kind, provider in PROVIDERS.items() if provider.starter]
