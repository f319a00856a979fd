"""Copy a workflow into the project, or bring copied ones up to date. No edit is overwritten."""

import os
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import NamedTuple

from runner.errors import BatonError, Code
from runner.fs.files import write_atomic
from runner.fs.temporary import TemporaryFolder
from runner.git.client import Git
from runner.language.layout import own_folder
from runner.project.project import Project
from runner.recipes import record
from runner.recipes.built_in import HELLO, Recipe, hello, recipe_for
from runner.recipes.record import AddedWorkflow, read_record, write_record
from runner.recipes.remote import FetchedFiles, Fetcher


class CopyResult(NamedTuple):
    """Paths are in Baton's folder."""

    written: list[str]
    kept: list[str]  # they were there already
    notes: list[str]
    conflicts: list[str]  # what could not be updated, and why


def add_hello(project: Project) -> CopyResult:
    return _copy(project, HELLO, hello())


def add_recipe(project: Project, name: str) -> CopyResult:
    return _copy(project, name, recipe_for(name, project.root))


def _copy(project: Project, name: str, recipe: Recipe) -> CopyResult:
    if existing := project.files.workflow_paths().get(name):
        there = (each for each in recipe.files if os.path.lexists(project.folder / each))
        return CopyResult([], [*existing, *there], [], [])
    path = f"workflows/{name}.yaml"
    kept = [each for each in recipe.files if _read(project, each) is not None]
    files = {path: recipe.text.encode()} | {p: t for p, t in recipe.files.items() if p not in kept}
    _write(project, files)
    notes = [f"Its {purpose} command: {text}" for purpose, text in recipe.commands.items()]
    shown = project.files.shown(path)
    notes += (f"Found no command that {purpose}. Put yours in {shown}." for purpose in recipe.todo)
    return CopyResult(list(files), kept, notes, [])


async def add_remote(project: Project, source: str) -> CopyResult:
    added = read_record(project.folder)
    with TemporaryFolder(project.home.root) as scratch:
        fetcher = Fetcher(scratch, project.env, project.root)
        workflow = await fetcher.locate(source)
        fetched = await fetcher.fetch(workflow)
    local = {path: _read(project, path) for path in fetched.files}
    kept = [path for path, content in local.items() if content is not None]
    differing = [path for path in kept if local[path] != _lines(fetched.files[path])]
    if differing := differing + _in_the_way(project, fetched):
        hint = "Run `baton add --update`" if workflow.name in added else "Rename yours first"
        shown = ", ".join(map(project.files.shown, differing))
        message = f"The project has its own {shown}, so nothing was added. {hint}."
        raise BatonError(Code.INVALID_STATE, message)
    new = {path: content for path, content in fetched.files.items() if path not in kept}
    _write(project, new, fetched.executable)
    write_record(project.folder, added | {workflow.name: AddedWorkflow(workflow, fetched.commit)})
    note = f"It is from commit {fetched.commit[:12]}. Read it: it will run with your secrets."
    return CopyResult([*new, record.FILE], kept, [note], [])


async def update_added(project: Project) -> CopyResult:
    """Merge each source's changes into its files. One with a conflict is left wholly as it is."""
    added, result = read_record(project.folder), CopyResult([], [], [], [])
    for name, (workflow, commit) in added.items():
        if name not in project.files.workflow_paths():
            result.notes.append(f"{name} has been removed here, so it was not updated.")
            continue
        with TemporaryFolder(project.home.root) as scratch:
            fetcher = Fetcher(scratch, project.env, project.root)
            new = await fetcher.fetch(workflow)
            if new.commit == commit:
                result.notes.append(f"{name} is up to date.")
                continue
            if others := _in_the_way(project, new):
                shown = ", ".join(map(project.files.shown, others))
                places = ", ".join(new.workflows.values())
                result.conflicts.append(
                    f"{name} was left as it is: the source has {places}, and the project has "
                    f"{shown}. Move yours to match, and update again."
                )
                continue
            old = await fetcher.fetch(workflow, commit)
            changes, conflicts = await _merge(project, old, new, Git(scratch, project.env))
        span = f"{commit[:12]}..{new.commit[:12]}"
        if conflicts:
            result.conflicts.append(
                f"{name} was left as it is: {span} conflicts with your edits to "
                f"{', '.join(map(project.files.shown, conflicts))}. Make those lines the same as "
                "the source's, old or new, and update again."
            )
            continue
        _write(project, changes, new.executable)
        added[name] = AddedWorkflow(workflow, new.commit)
        write_record(project.folder, added)
        result.written.extend(
            path for path in (*changes, record.FILE) if path not in result.written
        )
        result.notes.append(f"Updated {name}: {span}.")
        unused = map(project.files.shown, sorted(old.files.keys() - new.files.keys()))
        result.notes.extend(f"{name} no longer uses {path}." for path in unused)
    return result


def _in_the_way(project: Project, fetched: FetchedFiles) -> list[str]:
    """Return the project's workflows that have a fetched one's name, or share a folder with one."""

    def holds(outer: str, inner: str) -> bool:
        return (holder := own_folder(outer)) is not None and inner.startswith(f"{holder}/")

    own = ((name, path) for name, paths in project.files.workflow_paths().items() for path in paths)
    return [
        path
        for name, path in own
        if path not in fetched.workflows.values()
        and (
            name in fetched.workflows
            or any(holds(path, each) or holds(each, path) for each in fetched.workflows.values())
        )
    ]


async def _merge(
    project: Project, old: FetchedFiles, new: FetchedFiles, git: Git
) -> tuple[dict[str, bytes], list[str]]:
    """Return the files to write, and the paths with conflicts."""
    changes, conflicts = {}, []
    for path, content in new.files.items():
        ours, base, theirs = _read(project, path), _lines(old.files.get(path, b"")), _lines(content)
        if ours == theirs or (path in old.files and base == theirs):
            if ours is not None and path in new.executable - old.executable:
                changes[path] = ours
            continue
        if ours is None or ours == base:
            changes[path] = content
            continue
        sides = {"ours": ours, "base": base, "theirs": theirs}
        for side, text in sides.items():
            (git.folder / side).write_bytes(text)
        merged = await git.attempt("merge-file", "--stdout", *sides)
        if merged.returncode:
            conflicts.append(path)
        else:
            changes[path] = merged.stdout
    return changes, conflicts


def _lines(content: bytes) -> bytes:
    """Undo what a checkout or an editor on Windows does to a text."""
    return content.removeprefix(b"\xef\xbb\xbf").replace(b"\r\n", b"\n")


def _read(project: Project, path: str) -> bytes | None:
    file = _inside(project, path)
    return _lines(file.read_bytes()) if os.path.lexists(file) else None


def _inside(project: Project, path: str) -> Path:
    file = project.folder / path
    if file.resolve() != project.folder.resolve() / path or file.is_dir():
        message = f"{project.files.shown(path)} is a folder, or is behind a symlink. Move it away."
        raise BatonError(Code.INVALID_STATE, message)
    return file


def _write(project: Project, files: Mapping[str, bytes], executable: Collection[str] = ()) -> None:
    for path, file in [(path, _inside(project, path)) for path in files]:
        file.parent.mkdir(parents=True, exist_ok=True)
        write_atomic(file, files[path])
        if path in executable:
            file.chmod(file.stat().st_mode | 0o111)
