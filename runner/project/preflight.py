"""What is bound to fail once a step has a branch. It is looked for before any step runs."""

from __future__ import annotations

import asyncio
import os
import re
import shlex
import shutil
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from runner.engine.negotiate import matches_globs
from runner.engine.requirements import all_steps
from runner.engine.run import Run
from runner.errors import BatonError, Code
from runner.git.remote import Origin
from runner.language.definition import WorkflowAction
from runner.project.runs import is_from_ci
from runner.workspace.repository import Repository

_ORIGIN_SECONDS = 20  # that the steps may wait for origin to answer
_HEADS = "refs/heads/"
_SIGNERS = {"openpgp": "gpg", "x509": "gpgsm", "ssh": "ssh-keygen"}


class PreflightProblem(NamedTuple):
    detail: str
    hint: str


async def check_run(
    run: Run,
    repository: Repository | None,
    *,
    labels: Collection[str],
    only: Sequence[str] | None,
    pushes: bool,
    may_deliver: bool,
) -> str | None:
    """Check the run for a driver with these `labels` and `only`. The run is left as it is.

    A problem raises `git_failed`, or is returned as a warning if the run is of format 1.
    `pushes`: the driver pushes branches even without a delivery.
    """
    steps = [step for step in all_steps(run.definitions) if step.workspace == "new"]
    if run.root.settled or not (steps and repository and run.base["commit"]):
        return None
    problems = (
        await problems_here(repository, run.id) if _may_commit(run, set(labels), only) else []
    )
    # In CI, a job that may not push leaves the delivery to a later one.
    delivers = any(step.deliver for step in steps) and (may_deliver or is_from_ci(run))
    if pushes or delivers:
        problems += await problems_on_origin(repository.origin, run.id)
    text = "\n".join(f"{each.detail} {each.hint}" for each in problems)
    if not text or run.definitions.run_format == 1:  # what 1.0 began must be able to finish
        return text or None
    again = f"No step was started. Then run this job again, or `baton resume {run.id}`."
    raise BatonError(Code.GIT_FAILED, f"{text}\n{again}")


def _may_commit(run: Run, labels: set[str], only: Sequence[str] | None) -> bool:
    """Whether a step that is left, and that this driver can take, may have a branch."""
    return any(
        (node.mode in ("new", "continue") or isinstance(node.step.action, WorkflowAction))
        and labels.issuperset(node.step.requires.labels)
        and (
            only is None
            or isinstance(node.step.action, WorkflowAction)
            or matches_globs(node, tuple(only))
        )
        for node in run.nodes.values()
        if node.is_step and not node.settled
    )


async def problems_here(repository: Repository, run: str | None = None) -> list[PreflightProblem]:
    branches, filters = await asyncio.gather(_branches_here(repository, run), _filters(repository))
    return [*branches, *filters, *_signer(repository), *_write_access(repository)]


async def problems_on_origin(origin: Origin, run: str | None = None) -> list[PreflightProblem]:
    """None where origin cannot be read, which a push will report."""
    names, found = _names_in_the_way(run), {}
    with suppress(BatonError, TimeoutError):
        async with asyncio.timeout(_ORIGIN_SECONDS):
            found = await origin.ls_remote(*names)
    hint = "Rename it there, or delete it with `git push origin --delete {}`."
    return [_in_the_way("Origin", name, hint) for name in names if name in found]


def _names_in_the_way(run: str | None) -> list[str]:
    """A ref's name cannot also be a folder of refs."""
    return [f"{_HEADS}baton", *([f"{_HEADS}baton/{run}"] if run else [])]


def _in_the_way(where: str, ref: str, hint: str) -> PreflightProblem:
    name = ref.removeprefix(_HEADS)
    detail = f"{where} has a branch named {name}, so git cannot make Baton's, under {name}/."
    return PreflightProblem(detail, hint.format(name))


async def _branches_here(repository: Repository, run: str | None) -> list[PreflightProblem]:
    # As globs, or each would also list all the branches beneath it.
    globs = [f"{name[:-1]}[{name[-1]}]" for name in _names_in_the_way(run)]
    options = ["--ignore-case"] if repository.pinned.enabled("core.ignorecase") else []
    listed = await repository.git.text("for-each-ref", "--format=%(refname)", *options, *globs)
    hint = "Rename it with `git branch -m {} NEW-NAME`."
    return [_in_the_way("This repository", ref, hint) for ref in listed.split()]


async def _filters(repository: Repository) -> list[PreflightProblem]:
    """Without its filter, git would give steps LFS pointers, and commit their files raw."""
    problems = []
    for name, file in (await _filters_in_use(repository)).items():
        setting, key = repository.pinned.setting, f"filter.{name}"
        command = setting(f"{key}.process") or setting(f"{key}.clean") or ""
        missing = _missing_program(repository, command or "git-lfs" * (name == "lfs"))
        if name == "lfs" and (missing or not command):
            lack = "git-lfs is not installed" if missing else "its filter is not set up"
            detail = (
                f"{file} puts files in Git LFS, but {lack}. Steps would read pointers in their "
                "place, and commit raw files."
            )
            hint = "Install git-lfs, and run" if missing else "Run"
            problems.append(PreflightProblem(detail, f"{hint} `git lfs install`."))
        elif missing and repository.pinned.enabled(f"{key}.required"):
            detail = f"{file} names the filter {name}, whose program {missing} is not installed."
            problems.append(PreflightProblem(detail, "Install it, or put it on PATH."))
    return problems


async def _filters_in_use(repository: Repository) -> dict[str, str]:
    """Each filter that the checkout's attributes name, and a file that does."""
    found: dict[str, str] = {}
    for path in await repository.git.items("ls-files", "-z", "--", ":(glob)**/.gitattributes"):
        file = repository.root / path
        if not file.is_symlink() and file.is_file():  # git follows no link here
            for name in re.findall(rb"(?m)^[ \t]*[^#\s].*?[ \t]filter=(\S+)", file.read_bytes()):
                found.setdefault(os.fsdecode(name), path)
    return found


def _signer(repository: Repository) -> Iterator[PreflightProblem]:
    setting = repository.pinned.setting
    kind = setting("gpg.format") or "openpgp"
    general = setting("gpg.program") if kind == "openpgp" else None
    program = setting(f"gpg.{kind}.program") or general or _SIGNERS.get(kind, "")
    if repository.pinned.enabled("commit.gpgsign") and not _is_installed(repository, program):
        detail = f"commit.gpgsign is set, but {program or kind}, which signs, is not installed."
        yield PreflightProblem(detail, "Install it, or run `git config commit.gpgsign false`.")


def _write_access(repository: Repository) -> Iterator[PreflightProblem]:
    folder = repository.pinned.common_dir
    if not os.access(folder / "objects", os.W_OK):
        hint = "Run Baton as its owner. In a container job, that is `--user`, or else root."
        yield PreflightProblem(
            f"This user cannot write to {folder}, where steps' commits are kept.", hint
        )


def _missing_program(repository: Repository, command: str) -> str | None:
    """The program that a shell command starts with, if that is plain to see and not there."""
    with suppress(ValueError, IndexError):
        program = shlex.split(command)[0]
        if re.fullmatch(r"[\w./ +-]+", program) and not _is_installed(repository, program):
            return program
    return None


def _is_installed(repository: Repository, program: str) -> bool:
    if "/" in program:
        return os.access(repository.root / os.path.expanduser(program), os.X_OK)  # noqa: PTH111
    path = repository.git.env.get("PATH", os.defpath)
    git = Path(shutil.which("git", path=path) or "/").resolve()
    # Git adds its own folder of programs to the PATH.
    own = [git.parent.parent / folder / "git-core" for folder in ("lib", "libexec")]
    return bool(shutil.which(program, path=os.pathsep.join([path, *map(str, own)])))
