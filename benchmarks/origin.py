"""Benchmark how many bytes a run adds to origin."""

from collections.abc import Iterator
from pathlib import Path

from benchmarks import projects
from benchmarks.lab import BATON, Lab, expect
from benchmarks.projects import git
from benchmarks.table import Row

_MB = 10**6
# The pauses exceed the interval between writes of the run ref, so that each step causes a write.
_FLOW = """\
  - id: change
    workspace: new
    workflow:
      steps:
        - id: s0
          workspace: continue
          command: sleep {pause}; head -c {size} /dev/urandom > large; touch {file}
"""
_LATER = """\
        - id: s{number}
          needs: s{before}
          workspace: continue
          command: sleep {pause}; echo {number} > small
"""


def growth(lab: Lab) -> Iterator[Row]:
    size = lab.size(10 * _MB, _MB)
    for is_held, work in (
        (False, "that is pushed, and 3 small ones after it"),
        (True, "whose branch is held, so that the run ref carries it"),
    ):
        grown = _growth(lab, size, is_held=is_held)
        limit = size * 1.1
        yield Row(
            f"Origin's growth for a {size // _MB} MB commit {work}",
            f"at most {limit / _MB:g} MB",
            f"{grown / _MB:.2f} MB",
            "",
            grown <= limit,
        )


def _growth(lab: Lab, size: int, *, is_held: bool) -> int:
    pause = lab.size(3, 0)
    steps = _FLOW.format(pause=pause, size=size, file=".gitlab-ci.yml" if is_held else "small")
    steps += "".join(_LATER.format(number=n, before=n - 1, pause=pause) for n in (1, 2, 3))
    repo, origin = projects.repository(lab, 100, projects.workflow(steps)), lab.folder()
    git(lab, origin, "init", "--quiet", "--bare")
    git(lab, repo, "remote", "add", "origin", origin.as_uri())
    git(lab, repo, "push", "--quiet", "origin", "main")
    before = _bytes_in(origin)
    lab.run(repo, BATON, "ci", "flow", "--state", lab.folder(), "--handoff", "--json")
    answer, grown = lab.answer(), _bytes_in(origin) - before
    expect(answer["status"] == "succeeded", "the run to succeed")
    expect(
        bool(answer["unpushed"]) == is_held, f"the branch to be {'held' if is_held else 'pushed'}"
    )
    expect(grown >= size, "origin to have the commit")
    return grown


def _bytes_in(origin: Path) -> int:
    return sum(path.stat().st_size for path in origin.rglob("*") if path.is_file())
