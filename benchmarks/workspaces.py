"""Benchmark the cost of checkout and worktree steps in a large repository."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from benchmarks import projects
from benchmarks.chain import baton_chain, per_step_times
from benchmarks.lab import BATON, Cost, Lab, expect
from benchmarks.projects import git
from benchmarks.table import Row, ratio

_EDITED = [projects.file_name(n) for n in range(10)]
_EDIT = f"for file in {' '.join(_EDITED)}; do echo more >> $file; done"
_STATUSES = "for ((n = 0; n < $1; n++)); do git status --porcelain; done"
_PLAIN_WORKTREES = f"""
for ((n = 0; n < $1; n++)); do
    git worktree add --quiet -b plain/$n "$2/tree"
    (cd "$2/tree"; {_EDIT}; git add --all; git commit --quiet --message Edit)
    git worktree remove "$2/tree"
done
"""


def checkout_step(lab: Lab) -> Iterator[Row]:
    files = lab.size(50_000, 100)
    repo = projects.repository(lab, files)

    def statuses(count: int) -> Cost:
        return lab.run(repo, "bash", "-e", "-c", _STATUSES, "loop", str(count))

    baton = partial(baton_chain, lab, repo)
    first, each = per_step_times(lab, {"baton": baton, "git": statuses}, lab.size(21, 2), 5)
    work = f"Each further checkout step at {files:,} files / `git status`"
    yield ratio(work, each["baton"], each["git"], 1.2)
    yield ratio("A run of one such step / `git status`", first["baton"], each["git"])


def new_step(lab: Lab) -> Iterator[Row]:
    files = lab.size(5_000, 100)
    repo = projects.repository(lab, files)

    def baton(count: int) -> Cost:
        step = "  - id: s{}\n    needs: []\n    workspace: new\n    command: {}\n"
        text = projects.workflow("".join(step.format(n, _EDIT) for n in range(count)))
        folder = projects.write_workflow(lab.folder(), text)
        cost = lab.run(repo, BATON, "run", "flow", "--dir", folder, "--max-parallel=1")
        _check_and_delete_branches(lab, repo, "baton", count)
        return cost

    def plain(count: int) -> Cost:
        cost = lab.run(repo, "bash", "-e", "-c", _PLAIN_WORKTREES, "loop", str(count), lab.folder())
        _check_and_delete_branches(lab, repo, "plain", count)
        return cost

    first, each = per_step_times(lab, {"baton": baton, "git": plain}, lab.size(11, 2), 3)
    work = f"Each further `new` step at {files:,} files / worktree add, commit and remove"
    yield ratio(work, each["baton"], each["git"], 0.5)
    yield ratio("A run of one such step, with no worktree to reuse", first["baton"], each["git"])


def _check_and_delete_branches(lab: Lab, repo: Path, prefix: str, count: int) -> None:
    branches = git(
        lab, repo, "branch", "--list", "--format=%(refname:short)", f"{prefix}/*"
    ).split()
    expect(len(branches) == count, f"{count} branches")
    for branch in branches:
        changes = git(lab, repo, "diff", "--numstat", "main", branch).splitlines()
        expect(changes == [f"1\t1\t{name}" for name in _EDITED], f"{branch} to hold its edit alone")
    git(lab, repo, "branch", "--delete", "--force", *branches)
