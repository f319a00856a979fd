"""What a trial looks at: the result, what was stored, the checkout, and what is left behind."""

import fcntl
import json
import os
import re
import shutil
import sqlite3
import subprocess
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from tests.crash.flow import STAGES
from tests.rigs.repos import git

Pass = tuple[str, int]

_FIELDS = ("status", "outcome", "code", "message", "outputs")


def result(run: dict, origin: Path) -> dict:
    """All that two runs must share. A commit is known by its tree, since its id has the time."""
    passes = [each for step in run["steps"] for each in (*step["passes"], step)]
    listed = git(origin, "for-each-ref", "--format=%(refname) %(objectname)", "refs/heads")
    branches = dict(line.split() for line in listed.splitlines())
    pushed = git(origin, "rev-list", "--branches").split()
    ranges = [each["changes"] for each in passes if each["changes"]]
    tree = _trees(origin, {*branches.values(), *(r[end] for r in ranges for end in ("from", "to"))})
    found = {field: run[field] for field in ("status", "failure", "outputs", "unpushed", "held")}
    for each in passes:
        name = f"{each['path']} pass {each['pass']}"
        found[name] = [each[field] for field in _FIELDS]
        if changes := each["changes"]:
            ends = tree[changes["from"]], tree[changes["to"]]
            found[f"range of {name}"] = [changes["branch"], *ends, changes["to"] in pushed]
    found |= {name: tree[tip] for name, tip in branches.items()}
    return json.loads(json.dumps(found).replace(run["run"], "RUN"))


def _trees(origin: Path, commits: set[str]) -> dict[str, str]:
    asked = "".join(f"{commit}^{{tree}}\n" for commit in commits)
    command = ["git", "cat-file", "--batch-check=%(objectname)"]
    answers = subprocess.check_output(command, cwd=origin, input=asked, text=True)
    return dict(zip(commits, answers.splitlines(), strict=True))


# These read the stored histories without Baton, which is what is being tested.


def in_store(home: Path) -> set[Pass]:
    return _reported(_stored_lines(home))


def has_run(home: Path) -> bool:
    return bool(_stored_lines(home))


def _stored_lines(home: Path) -> list[str]:
    found = []
    for database in home.rglob("run.db"):
        # A copy, since opening it would mend its journal.
        with TemporaryDirectory() as folder, suppress(sqlite3.OperationalError):
            for file in database.parent.glob("run.db*"):
                shutil.copy(file, folder)
            with closing(sqlite3.connect(Path(folder, "run.db"))) as connection:
                found += (line for (line,) in connection.execute("SELECT line FROM history"))
    return found


def in_handoff(folder: Path) -> set[Pass]:
    if not (folder / "run.json").exists():
        return set()
    segments = json.loads((folder / "run.json").read_bytes())["history"]
    data = b"".join((folder / each["name"]).read_bytes()[: each["size"]] for each in segments)
    return _reported(data.splitlines())


def in_run_ref(origin: Path) -> set[Pass]:
    found = set()
    for ref in run_refs(origin):
        names = [name for name in _files(origin, ref) if name.startswith("history/")]
        if names:
            found |= _reported(git(origin, "show", *(f"{ref}:{n}" for n in names)).splitlines())
    return found


def run_refs(origin: Path) -> list[str]:
    paths = origin.glob("refs/baton/runs/*")
    return [str(path.relative_to(origin)) for path in paths if path.suffix != ".lock"]


def is_claimed(origin: Path) -> bool:
    return any("claim.json" in _files(origin, ref) for ref in run_refs(origin))


def _files(origin: Path, ref: str) -> list[str]:
    return git(origin, "ls-tree", "-r", "--name-only", ref).splitlines()


def _reported(lines: Iterable[str | bytes]) -> set[Pass]:
    patches = (patch for line in lines for patch in json.loads(line).get("nodes", ()))
    return {tuple(key) for key, _, facts in patches if facts.get("status") == "succeeded"}


def steps_back(started: list[Pass]) -> list[Pass]:
    """Those that started after a step that needs them, whatever Baton says that it stored."""
    stage = {step: number for number, steps in enumerate(STAGES) for step in steps}
    ranks = [(stage[step], number) for step, number in started]
    return [each for at, each in enumerate(started) if ranks[at] < max(ranks[: at + 1])]


def checkout(repo: Path) -> dict[str, object]:
    """The user's files, index, settings and refs. Locks are looked for apart."""
    ours = r"\.git/(objects|worktrees|(logs/)?refs/((heads|remotes/origin)/)?baton)/"
    files = {str(path.relative_to(repo)): path for path in _beneath(repo)}
    return {
        name: (path.stat().st_mode, path.read_bytes())
        for name, path in files.items()
        if not re.match(ours, name) and name != ".git/shallow" and path.suffix != ".lock"
    }


def troubles_git(repo: Path) -> str:
    """What git says when it walks all that `git gc` does, other worktrees included."""
    walk = ["git", "rev-list", "--quiet", "--objects", "--all", "--reflog", "--indexed-objects"]
    done = subprocess.run(walk, cwd=repo, capture_output=True, text=True, check=False)
    return done.stderr if done.returncode else ""


def locks(folder: Path) -> Iterator[str]:
    """Git's lock files, and those files of Baton's that some process has locked."""
    for path in _beneath(folder):
        if path.name in ("driver.lock", "lock") or path.parent.name == "branches":
            with path.open("rb") as file:
                try:
                    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                except BlockingIOError:
                    yield str(path)
        elif path.suffix == ".lock":
            yield str(path)


def _beneath(folder: Path) -> Iterator[Path]:
    return (Path(top, name) for top, _, names in os.walk(folder) for name in names)
