"""Benchmark `baton check` on large workflows."""

from collections.abc import Iterator
from functools import partial

from benchmarks import projects
from benchmarks.lab import BATON, Cost, Lab, expect
from benchmarks.table import Row, ratio

_FIRST = "  - id: s0\n    command: make\n    output: {count: number}\n"
_NEXT = """\
  - id: s{n}
    needs: [s{before}]
    if: steps.s{before}.outputs.count > {n}
    env:
      COUNT: "{{{{ steps.s{before}.outputs.count }}}}"
    command: make
    output: {{count: number}}
"""


def check(lab: Lab) -> Iterator[Row]:
    def run(length: int) -> Cost:
        project = lab.folder()
        steps = "".join(_NEXT.format(n=n, before=n - 1) for n in range(1, length))
        projects.write_workflow(project, projects.workflow(_FIRST + steps))
        cost = lab.run(project, BATON, "check", "--json")
        valid = {"workflows": {"flow": "current"}, "diagnostics": []}
        expect(lab.answer() == valid, "the workflow to be found valid")
        return cost

    few = lab.size(1_000, 2)
    many = 10 * few
    costs = lab.compare({length: partial(run, length) for length in (few, many)}, 3)
    yield ratio(f"`check` of {many:,} steps / {few:,}", costs[many].seconds, costs[few].seconds, 12)
