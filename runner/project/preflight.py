"""Before any step runs, find git set-up problems that would make a step with a branch fail."""

import asyncio
import os
import re
import shlex
import shutil
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from runner.engine.matcher import matches_globs
from runner.engine.requirements import all_steps, opens_branches
from runner.engine.run import Run
from runner.engine.teardown import has_outcome
from runner.errors import BatonError, Code
from runner.git.remote import Origin
from runner.language.definition import WorkflowAction
from runner.project.runs import is_from_ci
from runner.workspace.repository import Repository

_ORIGIN_SECONDS = 20  # the longest that this check may delay the steps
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
    """Run the checks that apply to a driver with these `labels` and `only`. Changes nothing.

    A problem raises `git_failed`, or is returned as a warning if the run is of format 1.
    `pushes` means that the driver pushes branches even without a delivery.
    """
    if has_outcome(run) or not (
        opens_branches(run.definitions) and repository and run.base["commit"]
    ):
        return None
    may_commit = _may_commit(run, set(labels), only)
    problems = await problems_here(repository, run.id) if may_commit else []
    # In CI, a job that may not push leaves the delivery to a later one.
    delivers = any(step.deliver for step in all_steps(run.definitions)) and (
        may_deliver or is_from_ci(run)
    )
    if pushes or delivers:
        problems += await problems_on_origin(repository.origin, run.id)
    text = "\n".join(f"{each.detail} {each.hint}" for each in problems)
    if not text or run.definitions.run_format == 1:  # a run from 1.0 must be able to finish
        return text or None
    again = f"No step was started. Then run this job again, or `baton resume {run.id}`."
    raise BatonError(Code.GIT_FAILED, f"{text}\n{again}")


def _may_commit(run: Run, labels: set[str], only: Sequence[str] | None) -> bool:
    """Whether this driver can take a remaining step that may have a branch."""
    for node in run.nodes.values():
        if node.is_step and not node.settled and labels.issuperset(node.step.requires.labels):
            selected = only is None or matches_globs(node, tuple(only))
            is_workflow = isinstance(node.step.action, WorkflowAction)
            if is_workflow or (selected and node.mode in ("new", "continue")):
                return True
    return False


async def problems_here(repository: Repository, run: str | None = None) -> list[PreflightProblem]:
    branches, filters = await asyncio.gather(
        _local_name_conflicts(repository, run), _filter_problems(repository)
    )
    return [
        *branches,
        *filters,
        *_signing_problems(repository),
        *_write_access_problems(repository),
    ]


async def problems_on_origin(origin: Origin, run: str | None = None) -> list[PreflightProblem]:
    """Find conflicting branch names on origin. If it cannot be read, a push will report that."""
    names, found = _conflicting_names(run), {}
    with suppress(BatonError, TimeoutError):
        async with asyncio.timeout(_ORIGIN_SECONDS):
            found = await origin.ls_remote(*names)
    hint = "Rename it there, or delete it with `git push origin --delete {}`."
    return [_name_conflict("Origin", name, hint) for name in names if name in found]


def _conflicting_names(run: str | None) -> list[str]:
    """Return the refs that would block Baton's branches: a ref cannot also be a folder of refs."""
    return [f"{_HEADS}baton", *([f"{_HEADS}baton/{run}"] if run else [])]


def _name_conflict(where: str, ref: str, hint: str) -> PreflightProblem:
    name = ref.removeprefix(_HEADS)
    detail = f"{where} has a branch named {name}, so git cannot make Baton's, under {name}/."
    return PreflightProblem(detail, hint.format(name))


async def _local_name_conflicts(repository: Repository, run: str | None) -> list[PreflightProblem]:
    # Use globs, because a plain name also matches every branch beneath it.
    globs = [f"{name[:-1]}[{name[-1]}]" for name in _conflicting_names(run)]
    options = ["--ignore-case"] if repository.pinned.enabled("core.ignorecase") else []
    listed = await repository.git.text("for-each-ref", "--format=%(refname)", *options, *globs)
    hint = "Rename it with `git branch -m {} NEW-NAME`."
    return [_name_conflict("This repository", ref, hint) for ref in listed.split()]


async def _filter_problems(repository: Repository) -> list[PreflightProblem]:
    """Find missing git filters. Without LFS, steps would read pointers and commit raw files."""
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
    """Map each filter in the checkout's .gitattributes files to one file that names it."""
    found: dict[str, str] = {}
    for path in await repository.git.items("ls-files", "-z", "--", ":(glob)**/.gitattributes"):
        file = repository.root / path
        if not file.is_symlink() and file.is_file():  # git ignores a symlinked .gitattributes
            for name in re.findall(rb"(?m)^[ \t]*[^#\s].*?[ \t]filter=(\S+)", file.read_bytes()):
                found.setdefault(os.fsdecode(name), path)
    return found


def _signing_problems(repository: Repository) -> Iterator[PreflightProblem]:
    setting = repository.pinned.setting
    kind = setting("gpg.format") or "openpgp"
    general = setting("gpg.program") if kind == "openpgp" else None
    program = setting(f"gpg.{kind}.program") or general or _SIGNERS.get(kind, "")
    if repository.pinned.enabled("commit.gpgsign") and not _is_installed(repository, program):
        detail = f"commit.gpgsign is set, but {program or kind}, which signs, is not installed."
        yield PreflightProblem(detail, "Install it, or run `git config commit.gpgsign false`.")


def _write_access_problems(repository: Repository) -> Iterator[PreflightProblem]:
    folder = repository.pinned.common_dir
    if not os.access(folder / "objects", os.W_OK):
        hint = "Run Baton as its owner. In a container job, that is `--user`, or else root."
        detail = f"This user cannot write to {folder}, where steps' commits are kept."
        yield PreflightProblem(detail, hint)


def _missing_program(repository: Repository, command: str) -> str | None:
    """Return the program that a simple shell command starts with, if it is not installed."""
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
