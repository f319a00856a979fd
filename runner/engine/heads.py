"""Find the `wait` whose pull request's head a step builds on.

That head then stands in for the run's base: it has people's commits, and may have been rewritten.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from runner.engine.messages import Work
from runner.engine.node import Node
from runner.engine.run import Run


class WaitHead(NamedTuple):
    wait: Node
    branch: str  # the pull request's
    commit: str
    target: Work | None  # the branch that it conflicts with
    is_fork: bool

    @property
    def commits(self) -> list[str]:
        """The commits that are not the run's to answer for, the head first."""
        return [self.commit, *([self.target["commit"]] if self.target else ())]

    @property
    def is_merged(self) -> bool:
        """If so, `branch` and `commit` are the target's."""
        return isinstance(self.wait.outputs, dict) and self.wait.outputs.get("reason") == "merged"

    @property
    def revision(self) -> int:
        return last_revision(self.wait)


def head_of(wait: Node | None) -> WaitHead | None:
    """Return the head that a finished `wait` passes on, if any."""
    if not (wait and wait.work and (seen := wait.watched) and "head" in seen):
        return None
    head, is_fork = seen["head"], seen.get("fork", False)
    target = None if is_fork else seen.get("target")  # a merge could start a fork's merge driver
    return WaitHead(wait, head["branch"], head["commit"], target, is_fork)


def head_under(run: Run, node: Node) -> WaitHead | None:
    """Return the newest head that the node, or the branch that it works on, builds on."""
    if not run.waits:
        return None
    branch_node = node.branch_node
    return newest_head(run, [*node.incoming, *(merged_into(branch_node) if branch_node else ())])


def newest_head(run: Run, works: Iterable[Work]) -> WaitHead | None:
    heads, left, seen = [], list(works), set[Node]()
    while left:
        work = left.pop()
        if "wait" in work:
            heads.append(head_of(run.nodes.get(work["wait"])))
        elif (source := run.branch_nodes.get(work["branch"])) and source not in seen:
            seen.add(source)
            left += merged_into(source)
    return max(filter(None, heads), key=lambda head: head.revision, default=None)


def commits_under(run: Run, tip: str) -> list[str]:
    """Return the head, and any target, under the tip of one of the run's branches."""
    owners = (node for node in run.branch_nodes.values() if node.tip == tip) if run.waits else ()
    heads = list(filter(None, (head_under(run, node) for node in owners)))
    return max(heads, key=lambda head: head.revision).commits if heads else []


def watched_commits(run: Run) -> list[str]:
    """Return every head and target that the run's waits have passed on. Origin has had them all."""
    return [commit for head in map(head_of, run.waits) if head for commit in head.commits]


def merged_into(branch_node: Node) -> Iterator[Work]:
    """Yield the work that a branch started from, and the work that its steps merged later."""
    branch_node = branch_node.branch_node or branch_node  # a delivery's branch is a copy of that
    yield from branch_node.incoming
    inside = (each for node in branch_node.descendants() for each in node.passes())
    lists = {id(each.incoming): each.incoming for each in inside if each.branch_node is branch_node}
    for works in lists.values():
        yield from works


def last_revision(node: Node) -> int:
    return node.attempts[-1]["revision"] if node.attempts else 0
