"""The invariants that a crash trial checks. A check returns or yields the problems it finds."""

import fcntl
import json
import os
import re
import subprocess
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

from tests.crash import stored
from tests.crash.flow import NOTE, PRIVATE, STAGES
from tests.crash.origin import files_in, updates
from tests.crash.stored import History, Pass
from tests.rigs.forge_server import Request
from tests.rigs.repos import bare_origin, git, write

_FIELDS = ("status", "outcome", "code", "message", "outputs")


def result(run: dict, origin: Path, requests: list[Request]) -> dict:
    """Return the parts of a run's result that must equal those of the undisturbed run.

    Commits are compared by their files, since a commit id depends on the time. Files that a person
    pushed are left out: `undone_commits` checks those.
    """
    passes = [each for step in run["steps"] for each in (*step["passes"], step)]
    passes = [each for each in passes if not is_teardown(each["path"])]
    listed = git(origin, "for-each-ref", "--format=%(refname) %(objectname)", "refs/heads")
    branches = dict(line.split() for line in listed.splitlines())
    pushed = git(origin, "rev-list", "--branches").split()
    ranges = [each["changes"] for each in passes if each["changes"]]
    commits = {*branches.values(), *(each[end] for each in ranges for end in ("from", "to"))}
    tree = {
        commit: " ".join(f"{n}:{entry[:13]}" for n, entry in files.items() if ".note" not in n)
        for commit, files in files_in(origin, commits).items()
    }
    found = {field: run[field] for field in ("status", "failure", "outputs", "unpushed", "held")}
    for step in (each for each in run["steps"] if is_teardown(each["path"])):
        found[step["path"]] = [step[field] for field in _FIELDS]  # `extra_teardowns` counts passes
    for each in passes:
        name = f"{each['path']} pass {each['pass']}"
        found[name] = [each[field] for field in _FIELDS]
        if changes := each["changes"]:
            ends = tree.get(changes["from"]), tree.get(changes["to"])
            found[f"range of {name}"] = [changes["branch"], *ends, changes["to"] in pushed]
            found[f"request of {name}"] = (changes.get("pr_url") or "").rpartition("/")[2]
        if delivery := each.get("delivery"):
            found[f"delivery of {name}"] = [delivery["result"], delivery.get("branch")]
    found |= {name: tree[tip] for name, tip in branches.items()}
    found["requests"] = [(each.branch, each.target, each.title, each.open) for each in requests]
    return json.loads(json.dumps(found).replace(run["run"], "RUN"))


def is_teardown(path: str) -> bool:
    return path.split(".")[0] == "finally"


def extra_teardowns(run: dict, retries: int) -> Iterator[str]:
    """Find steps of `finally` with more passes than the run had stops. A retry adds a stop."""
    for step in run["steps"]:
        if is_teardown(step["path"]) and step["pass"] > 1 + retries:
            yield f"{step['path']} has {step['pass']} passes after {retries} retries"


def without_earlier_teardowns(started: list[Pass]) -> list[Pass]:
    """Leave out the passes of `finally` that came before a retry."""
    last = dict(started)
    return [(step, n) for step, n in started if not is_teardown(step) or n == last[step]]


def lost_commits(history: History, origin: Path, handoff: Path | None) -> list[str]:
    """Find reported commits that neither origin's refs nor the handoff's bundle can reach."""
    commits = stored.reported_commits(history)
    # With --objects git also fails if one of their files is missing.
    reached = git(origin, "rev-list", "--all", "--objects", "--no-object-names").split()
    lost = commits.keys() - reached
    if lost and handoff and (bundle := stored.part_of_handoff(handoff, "bundle")):
        lost -= _in_bundle(bundle, origin)
    return [f"{commit}, which {commits[commit]} reported, is lost" for commit in sorted(lost)]


def _in_bundle(bundle: bytes, origin: Path) -> set[str]:
    """Return the commits that can be reached from the bundle together with a clone of origin."""
    with TemporaryDirectory() as name:
        clone = bare_origin(Path(name))
        write(clone, {"bundle": bundle})
        git(clone, "fetch", "--quiet", origin.as_uri(), "refs/*:refs/origin/*")
        fetch = ["git", "fetch", "--quiet", "bundle", "refs/*:refs/bundle/*"]
        subprocess.run(fetch, cwd=clone, capture_output=True, check=False)
        return set(git(clone, "rev-list", "--all").split())


def undone_commits(origin: Path) -> Iterator[str]:
    """Find force pushes, and pushes that removed a file added by a person's commit."""
    branches = updates(origin)
    files = files_in(origin, {move.new for moves in branches.values() for move in moves})
    parents = _parents(origin)
    for branch, moves in branches.items():
        for at, move in enumerate(moves):
            if move.old.strip("0") and move.old not in _ancestry(move.new, parents):
                yield f"{branch} was forced from {move.old} to {move.new}"
            if move.by_person and any(move.note not in files[later.new] for later in moves[at:]):
                yield f"a person's commit {move.new} was undone on {branch}"


def _parents(origin: Path) -> dict[str, list[str]]:
    rows = map(
        str.split, git(origin, "rev-list", "--parents", "--branches", "--reflog").splitlines()
    )
    return {commit: parents for commit, *parents in rows}


def _ancestry(commit: str, parents: dict[str, list[str]]) -> set[str]:
    found, todo = set(), [commit]
    while todo:
        if (each := todo.pop()) not in found:
            found.add(each)
            todo += parents[each]
    return found


def duplicate_deliveries(origin: Path, branch: str) -> Iterator[str]:
    """Find pushes by Baton to a delivery's target branch that changed no file."""
    moves = [move for move in updates(origin).get(branch, ()) if not move.by_person]
    files = files_in(origin, {end for move in moves for end in (move.old, move.new)})
    for move in moves:
        if files.get(move.old) == files[move.new]:
            yield f"{move.new} landed on {branch}, which had that work already"


def plaintext_leaks(origin: Path, handoffs: list[Path]) -> Iterator[str]:
    """Find outputs, logs, artifacts or notes of an encrypted run that are stored as plain text."""
    objects = ["git", "cat-file", "--batch", "--batch-all-objects"]
    marker = re.compile(f"{PRIVATE}|{NOTE}".encode())
    if marker.search(subprocess.check_output(objects, cwd=origin)):
        yield "the run can be read on origin without its key"
    for file in (file for folder in handoffs for file in _files_under(folder)):
        if marker.search(file.read_bytes()):
            yield f"{file} can be read without the run's key"


def out_of_order(started: list[Pass]) -> list[Pass]:
    """Return the passes that started after a step that needs them, ignoring Baton's own records."""
    stage = {step: number for number, steps in enumerate(STAGES) for step in steps}
    ranks = [(stage[step], number) for step, number in started]
    return [each for at, each in enumerate(started) if ranks[at] < max(ranks[: at + 1])]


def checkout_snapshot(repo: Path) -> dict[str, object]:
    """Snapshot the user's files, index, config and refs. `leftover_locks` checks lock files."""
    ours = r"\.git/(objects|(logs/)?refs/((heads|remotes/origin)/)?baton)/"
    files = {str(path.relative_to(repo)): path for path in _files_under(repo)}
    return {
        name: (path.stat().st_mode, path.read_bytes())
        for name, path in files.items()
        if not re.match(ours, name) and name != ".git/shallow" and path.suffix != ".lock"
    }


def repository_errors(repo: Path) -> str:
    """Walk everything that `git gc` would, in all worktrees, and return git's error if any."""
    walk = ["git", "rev-list", "--quiet", "--objects", "--all", "--reflog", "--indexed-objects"]
    done = subprocess.run(walk, cwd=repo, capture_output=True, text=True, check=False)
    return done.stderr if done.returncode else ""


def leftover_locks(folder: Path) -> Iterator[str]:
    """Find git's lock files, and Baton's lock files that a process still holds."""
    for path in _files_under(folder):
        if path.name in ("driver.lock", "lock") or path.parent.name == "branches":
            with path.open("rb") as file:
                try:
                    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                except BlockingIOError:
                    yield str(path)
        elif path.suffix == ".lock":
            yield str(path)


def temporary_folders(machine: Path) -> Iterator[str]:
    """Find leftover temporary folders. Files are ignored: Python probes $TMPDIR with one."""
    for top, folders, _ in os.walk(machine):
        is_tmpdir = top == str(machine / "tmp")
        yield from (
            f"{top}/{name}" for name in folders if is_tmpdir or re.match("(baton-)?tmp.", name)
        )


def _files_under(folder: Path) -> Iterator[Path]:
    return (Path(top, name) for top, _, names in os.walk(folder) for name in names)
