"""Invariants for what the model has no notion of: retries, final reports and pull requests.

They hold in every random run of compare.py, and read the run's facts but use none of its rules.
"""

from tests.engine.harness import RUN


def is_in_finally(path):
    return path.split(".")[0] == "finally"


def main_steps(run):
    return {key: n.status for key, n in run.nodes.items() if key[0] and not is_in_finally(key[0])}


class Teardown:
    """`finally` runs once for each stop of the main steps, after them, and keeps their outcome."""

    def __init__(self, seen):
        self._seen = seen
        self._passes = {}  # by step: the pass that ran since the last retry
        self._kept = None  # during a retry of `finally`: the run's outcome and its main steps
        self._is_cancelled = self._is_waived = False  # the run during it, or `finally` itself

    def check(self, run):
        last = run.latest.get("finally")
        if not (last and run.root.settled):
            return
        assert last.settled, "the run ended before its `finally`"
        assert last.children or self._is_cancelled or self._is_waived, "`finally` did not run"
        assert run.root.status == "cancelled" or not self._is_cancelled
        if self._kept and not self._is_cancelled:
            assert (run.root.status, run.root.failure, main_steps(run)) == self._kept
        cause = run.root.failure["code"] if run.root.failure else run.root.end or "success"
        self._seen[f"finally after {cause}"] += bool(self._passes)
        self._seen["finally timed out"] += last.timed_out

    def leased(self, run, lease, unreported):
        if not is_in_finally(lease["step"]):
            return
        assert all(n.settled for n in run.nodes.values() if n.key in main_steps(run))
        assert run.root.status == "running"
        assert lease["workspace"]["mode"] == "checkout"
        assert all(map(is_in_finally, unreported)), "it began before a step's final report"
        assert self._passes.setdefault(lease["step"], lease["pass"]) == lease["pass"], "ran twice"

    def cancelling(self, run, path):
        self._is_waived |= path == "finally"
        if not path and "finally" in run.latest and is_tearing_down(run):
            self._is_cancelled = self._seen["cancelled in finally"] = True

    def retried(self, harness, before, path):
        """Check a retry that was accepted. `before` is the run as it was."""
        run = harness.run
        if "finally" not in run.latest:
            return
        if is_in_finally(path) if path else before.root.status == "succeeded":
            self._seen["retried finally"] += 1
            assert main_steps(run) == main_steps(before)
            if before.root.settled:
                self._kept = before.root.status, before.root.failure, main_steps(before)
        else:
            self._seen["reopened after finally"] += before.root.settled
            assert not is_tearing_down(before), "main steps were retried during `finally`"
            assert not any(n.attempts for n in run.latest["finally"].children.values())
            self._kept = None
        self._passes, self._is_cancelled = {}, False


def is_tearing_down(run):
    steps = (n for n in run.root.children.values() if n.path != "finally")
    return not run.root.settled and all(n.settled for n in steps) and bool(run.root.pending_outcome)


def check_allowances(node, lease):
    """No step begins, and no agent starts, inside a workflow that has reached its `on_limit`."""
    if "deliver" not in lease and any(each.limit for each in node.parent.lineage()):
        assert len(node.attempts) > 1, "a step began after the limit"
        assert "prompt" not in lease or "limit" in lease or "rebuildFor" in lease


def check_limits_reset(run, restarted, seen):
    for path in filter(None, restarted):
        for scope in run.latest[path].parent.lineage():
            if scope.step.ends_turn and scope.is_current:
                seen["retried inside an allowance"] += 1
                assert not scope.limit, "a retry kept the limit"
                has_once = any(each.step.once for each in scope.descendants())
                assert has_once or not list(left_out(scope)), "a skipped step was not restarted"


def left_out(scope):
    """Yield the steps that a limit skipped, apart from those under a limit that still holds."""
    if scope.status in ("running", "succeeded") and not (scope.ended_by or scope.limit):
        for each in scope.children.values():
            yield from [each] if each.skip == "cut" else left_out(each)


class Deliveries:
    """A forge that takes deliveries, and checks them against what it has."""

    def __init__(self, contents, seen):
        self._contents, self._seen = contents, seen
        self._requests = {}  # by branch: the commits that it was given
        self._of_worktree = {}  # by branch node: the branch of the pull request that has its work
        self._sent = {}  # by branch node: the commits that were delivered from it

    def leased(self, run, node, lease):
        users = [n for n in run.leased.values() if n.branch_node is node.branch_node]
        users = [n for n in users if n.mode != "checkout" and not n.rebuilding]
        assert len(users) <= 1 or not node.branch_node, f"{users} share a worktree"
        if not (spec := lease.get("deliver")):
            return
        name = node.path.replace("[", ".").replace("]", "")
        assert spec["branch"] == f"baton/{RUN}/{name}/p{node.number}"
        assert not node.changes or spec["commit"] == node.changes["to"]
        worktree, commit = node.branch_node.key, spec["commit"]
        if own := self._of_worktree.get(worktree):
            self._seen["pushed to its worktree's request"] += 1
            assert (spec["kind"], spec["target"]) == ("push", own) or own == spec["branch"], spec
        for sent in self._sent.get(worktree, ()):
            assert commit not in self._contents[sent], "a later delivery had overtaken it"
        below = [b for b, has in self._requests.items() if has & self._contents[commit]]
        if below := [branch for branch in below if branch != spec["branch"]]:
            self._seen["built on a request"] += not own
            assert spec["target"] in (*below, own), (spec, below)

    def deliver(self, node, spec):
        """Return the fields of a successful delivery's report."""
        self._sent.setdefault(node.branch_node.key, []).append(spec["commit"])
        branch = spec["branch"] if spec["kind"] == "pr" else spec["target"]
        delivery = {"result": "pushed", "branch": branch, "commit": spec["commit"]}
        if branch == "main":
            return {"delivery": delivery}
        delivery["result"] = "updated" if branch in self._requests else "opened"
        self._requests.setdefault(branch, set()).add(spec["commit"])
        self._of_worktree.setdefault(node.branch_node.key, branch)
        return {"delivery": delivery, "pr_url": f"https://forge.test/{branch}"}
