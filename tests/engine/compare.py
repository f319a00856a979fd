"""Run the engine and the model side by side on generated workflows, and compare them.

Usage: `python -m tests.engine.compare RUNS [FIRST_SEED [GATED [BUILDS [ENDS [EXTRAS]]]]]`.
GATED=1 generates many gates, BUILDS=1 steps that build artifacts and lose them, and ENDS=1 prompts
with `on_limit`. EXTRAS=1 adds the keys that `Generator` lists, lost jobs, and a second driver.

The harness reloads the run from its history after every operation, which checks its integrity.
"""

import json
import sys
from collections import Counter
from contextlib import suppress
from itertools import count
from random import Random
from unittest.mock import patch

from runner.engine.audit import find_violations
from runner.engine.leasing import release_drivers
from runner.engine.reports import abandon_draining
from runner.engine.retry_advice import to_set_up_again
from runner.engine.summary import find_certain_failure
from runner.errors import BatonError, Code
from runner.language.default_workspace import WorkTrace
from tests.engine.generate import Generator
from tests.engine.harness import BASE, RUN, Harness, changes, load, make_driver
from tests.engine.invariants import Deliveries, Teardown, check_allowances, check_limits_reset
from tests.engine.model import Model, ancestors, reads_answer

MAX_OPERATIONS = 2000


class Trial:
    """One random run. The model has no retry, so after a retry only the invariants are checked.

    The same goes for a *crowded* run, which has two built-in drivers that send final reports.
    """

    def __init__(self, seed, gated=False, builds=False, ends=False, extras=False):
        self.random = Random(seed)
        self.generated = Generator(self.random, gated, builds, ends, extras)
        with patch.object(WorkTrace, "check"):  # allow implicit merges of a fan-out's commits
            self.harness = Harness(inputs=self.generated.inputs, **self.generated.files)
        self.model = Model({**self.generated.files, "inputs": self.generated.inputs})
        self.contents = {BASE: set()}  # a commit -> the commits that it contains
        self.retries = self.random.choice([0, 0, 1, 3])
        self.log, self.seen = [], Counter()
        self.must_fail = False
        self.is_crowded = self.generated.extra(0.3)
        self.machines = ["m1", "m2"][: 1 + self.is_crowded]
        self.max_leases = self.random.randint(1, 3) if self.generated.extra(0.3) else None
        self.unreported = {}  # by attempt: its lease and its driver
        self.teardown = Teardown(self.seen)
        self.deliveries = Deliveries(self.contents, self.seen)
        if self.is_crowded:
            self.model = None

    def play(self):
        for _ in range(MAX_OPERATIONS):
            self.check()
            run = self.harness.run
            if self.retries and (run.root.settled or self.random.random() < 0.05):
                self.retry()
            elif run.root.settled:
                assert self.harness.next()["done"]["outcome"] == run.root.status
                return
            else:
                moves = [self.lease] * 12 + [self.report] * 12 * bool(run.leased)
                moves += [self.respond] * 6 * bool(run.gates) + [
                    self.wait
                ] * 3 * self.generated.with_limits
                if self.generated.extras:
                    moves += [self.hand_over] * (len(self.log) % 3 == 0) + [self.wait]
                    moves += [self.report_stopped] * 4 * bool(self.stopped())
                may_cancel = len(self.log) % 2 and not self.generated.extra(0.5)
                self.random.choice([*moves, self.cancel] if may_cancel else moves)()
        raise AssertionError("the run does not end")

    def check(self):
        run = self.harness.run
        assert list(find_violations(run)) == []
        assert not (run.root.settled and (run.leased or run.gates))
        assert all(node.settled or node.is_current for node in run.nodes.values())
        assert len(run.leased) <= (self.max_leases or len(run.leased))
        self.teardown.check(run)
        if not self.must_fail and find_certain_failure(run.root):
            self.must_fail = self.seen["sure to fail"] = True
        assert not (self.must_fail and run.root.status == "succeeded"), "certain failure was wrong"
        if self.model:
            every = [self.model.root, *(n for each in self.model.passes.values() for n in each)]
            expected = {
                (n.path, n.number): (
                    n.status,
                    n.code,
                    n.timed_out,
                    n.end,
                    n.told_to_end,
                    n.ended_at,
                    n.pr,
                )
                for n in every
            }
            found = {
                key: (
                    str(n.status),
                    n.failure and n.failure["code"],
                    n.timed_out,
                    n.end,
                    n.ending,
                    n.limit,
                    n.pr_url,
                )
                for key, n in run.nodes.items()
            }
            differences = {
                key: {"engine": found.get(key), "model": expected.get(key)}
                for key in {*found, *expected}
                if found.get(key) != expected.get(key)
            }
            assert not differences, differences
            if run.root.settled and "outputs" in self.model.root.flow:
                assert run.root.outputs == self.model.outputs()

    def model_node(self, path):
        return self.model.passes[path][-1] if path else self.model.root

    def driver(self):
        machine = self.random.choice(self.machines) if self.is_crowded else self.machines[0]
        without = ["end_turn"] * self.generated.extra(0.08)
        driver = make_driver(machine, without=without, max_leases=self.max_leases)
        driver.identity["kind"] = "local" if self.is_crowded else "test"
        return driver

    def stopped(self):
        """Return the attempts that were cancelled, and whose final reports are due."""
        leased = self.harness.run.leased
        return [each for each in self.unreported if self.is_crowded and each not in leased]

    def lease(self):
        driver = self.driver()
        can_end = "end_turn" in driver.can
        answer = self.harness.next(driver)
        if answer["cancelled"] and "lease" not in answer:
            answer = self.harness.next(driver)
        lease, run = answer.get("lease"), self.harness.run
        self.log.append(("lease", lease and lease["step"], driver.identity["machine"], can_end))
        waits = self.is_crowded and (self.stopped() or answer.get("wait", {}).get("held"))
        assert lease or run.leased or run.gates or run.root.settled or waits, "it waits for nothing"
        assert "wait" not in answer or answer["wait"]["reason"] != "Steps: "
        path = lease and lease.get("rebuildFor", lease["step"])
        if lease:
            self.check_refusals(run.latest[path], "deliver" in lease)
            unreported = [self.unreported[each][0]["step"] for each in self.stopped()]
            self.teardown.leased(run, lease, unreported)
            self.deliveries.leased(run, run.latest[path], lease)
            check_allowances(run.latest[path], lease)
            self.unreported[lease["attempt"]] = lease, driver
        if self.model:
            node, builder = self.model.offered(can_end, self.max_leases)
            assert (node and node.path) == path, node and node.path
            if node:
                self.model.lease(node, builder, can_end)
                assert lease["step"] == (builder or node).path
                assert ("deliver" in lease) == (node.status == "delivering")
                if "deliver" not in lease:
                    given = {files[0]["path"] for files in lease.get("artifactsFrom", {}).values()}
                    assert given == {each.path for each in self.model.builders(builder or node)}
                if builder:
                    assert lease["workspace"]["branch"] is None
                elif "deliver" not in lease:
                    self.check_work(node, lease["workspace"])
                    assert lease.get("limit") == node.told_to_end
                else:
                    has_pr = any(each.pr for each in self.model.delivered_before(node))
                    assert lease["deliver"]["kind"] == ("push" if has_pr else node.step["deliver"])
                    assert lease["deliver"]["commit"] == node.to_deliver
                    assert lease["deliver"]["branch"] == branch_of(node)
            self.seen["at max_leases"] += not node and len(run.leased) == self.max_leases

    def check_refusals(self, node, delivers):
        """Check that no refusal blocks this lease, without using the engine's or model's rules."""
        if any(each.step.once and each.attempts for each in self.kept_by_retry(node)):
            return
        assert not (delivers and holds_refusal(node)), "refused work is delivered"
        for each in filter(lambda each: each.is_step, node.lineage()):
            steps = {name: {"needs": step.needs} for name, step in each.parent.flow.steps.items()}
            condition = each.step.condition.source if each.step.condition else ""
            for name in ancestors(steps, each.step.id):
                if holds_refusal(each.parent.children[name]):
                    cleans_up = "always()" in condition and not delivers
                    assert cleans_up or reads_answer(condition, name), f"{name} was refused"
                    self.seen["ran on a refusal"] += 1

    def kept_by_retry(self, node):
        """Return the nodes that a retry may have kept because a `once` step had begun."""
        around = [] if self.model else list(node.lineage())[1:-1]
        return [each for scope in around for each in scope.descendants()]

    def check_work(self, node, workspace):
        mode = node.mode
        delivers = any(map(self.model.delivers, self.model.root.flow["steps"]))
        if not node.names_workspace and (node.incoming or delivers):
            mode = "read-only"
            self.seen["default saw work"] += bool(node.incoming)
        assert workspace["mode"] == mode
        given = [workspace["start"] or BASE, *(work["commit"] for work in workspace["merge"])]
        expected = [] if mode == "checkout" or node.reads_base else node.incoming
        self.seen["answer left out work"] += node.reads_base and bool(node.incoming)
        self.seen["on the run's branch"] += (
            mode != "checkout" and node.branch_node is self.model.root
        )
        owner = node.mode != "checkout" and node.branch_node
        assert workspace["branch"] == (branch_of(owner) if owner else None)
        if node.branch_node and node.mode != "checkout":
            expected = (
                [node.branch_node.tip] if node.branch_node.tip else node.branch_node.incoming
            ) + expected
        assert self.tips(given) == self.tips(expected), (given, expected)

    def tips(self, commits):
        """Return the commits that no other one contains, in order."""
        inside = {BASE}.union(*(self.contents[each] for each in commits))
        return [each for each in dict.fromkeys(commits) if each not in inside]

    def report(self):
        path = self.random.choice([node.path for node in self.harness.run.leased.values()])
        lease, driver = self.unreported.pop(self.harness.leases[path]["attempt"])
        outcome = self.random.choice(["success"] * 7 + ["failed"] * 2 + ["released"])
        outcome = "success" if self.generated.extra(0.4) else outcome
        outputs = {"ok": self.random.random() < 0.6}
        fields = {"outputs": outputs, "tokens": self.random.randint(0, 6), "began": False}
        if "onLimit" in lease and "limit" not in lease and self.random.random() < 0.5:
            outcome, fields["tokens"] = "released", fields["tokens"] + 4  # often over its budget
        spent = {"tokens": fields["tokens"], "cents": (fields["tokens"] + len(self.log)) % 7}
        fields["usage"] = {"cost_usd": spent["cents"] / 100}
        workspace, commit = lease["workspace"], None
        given, lost = lease.get("artifactsFrom", {}), []
        if given and self.random.random() < 0.4:
            outcome, lost = "released", self.random.sample(list(given), (len(given) + 1) // 2)
            fields["lost"] = lost
        if "onLimit" in lease and (limit := self.harness[path].ending) and outputs["ok"]:
            outputs = fields["outputs"] = None
            fields["limit"] = limit
            self.seen[f"{outcome} at its {limit}"] += 1
        elif "onLimit" in lease and not self.harness[path].ending and self.generated.extra(0.15):
            fields["limit"] = "max_turns"
        if "deliver" in lease and outcome == "success" and self.generated.extras:
            fields |= self.deliveries.deliver(self.harness[path], lease["deliver"])
            outputs = {"pr": fields.get("pr_url")}
        if "artifacts" in lease and outcome != "released" and self.random.random() < 0.95:
            fields["artifacts"] = [{"path": lease["step"], "mode": 0, "size": 0, "sha256": ""}]
        if "rebuildFor" in lease:
            self.seen[f"rebuild {outcome}"] += 1
            fields["changes"] = None
        elif workspace["mode"] in ("new", "continue") and outcome != "released":
            commit = f"c{len(self.contents)}"
            parents = {workspace["start"], *(work["commit"] for work in workspace["merge"])}
            self.contents[commit] = parents.union(*(self.contents[each] for each in parents))
            fields["changes"] = changes(lease, commit)
        self.log.append(("report", path, outcome, outputs, commit, spent, lost))
        self.harness.report(lease, outcome, driver, **fields)
        if self.model:
            builders = [self.model_node(given[folder][0]["path"]) for folder in lost]
            result = (outcome, outputs, commit, spent)
            self.model.report(
                self.model_node(path),
                *result,
                files="artifacts" in fields,
                lost=builders,
                limit=fields.get("limit"),
            )
        self.acknowledge()

    def acknowledge(self):
        """Stop cancelled attempts at once, so that they keep no worktree busy."""
        for machine in self.machines:
            leased = self.harness.run.leased.items()
            own = (name for name, n in leased if n.attempts[-1]["driver"]["machine"] == machine)
            self.harness.running[machine] = list(own)

    def report_stopped(self):
        lease, driver = self.unreported.pop(self.random.choice(self.stopped()))
        self.log.append(("final report", lease["step"]))
        self.harness.report(lease, "released", driver)

    def hand_over(self):
        def take_over(run):
            release_drivers(run, lambda driver: True)
            abandon_draining(run)

        self.log.append(("hand over",))
        self.seen["handed over in finally"] += self.harness.run.root.pending_outcome is not None
        self.harness.do(take_over)
        self.machines = [f"{each[:2]}-{len(self.log)}" for each in self.machines]
        self.unreported.clear()
        if self.model:
            self.model.hand_over()

    def respond(self):
        node = self.random.choice(list(self.harness.run.gates))
        options = node.step.gate.options
        choice = self.random.choice([options[0], *options])
        self.log.append(("respond", node.path, choice))
        self.harness.respond(node.path, choice)
        if self.model:
            self.model.respond(self.model_node(node.path), choice)
        self.acknowledge()

    def cancel(self):
        path = self.random.choice(
            [n.path for n in self.harness.run.nodes.values() if not n.settled]
        )
        path = "" if self.generated.extra(0.2) else path
        self.log.append(("cancel", path))
        self.teardown.cancelling(self.harness.run, path)
        self.harness.cancel(path or None)
        if self.model:
            self.model.cancel(self.model_node(path))
        self.acknowledge()

    def wait(self):
        seconds = self.random.randint(1, 6) + 297 * self.generated.extra(0.3)
        self.log.append(("wait", seconds))
        self.harness.wait(seconds)
        if self.model:
            self.model.wait(seconds)
        self.acknowledge()

    def retry(self):
        self.retries -= 1
        self.must_fail = False
        before = self.harness.run
        named = [n.path for n in before.latest.values() if n.failure or n.answer or n.open_attempt]
        named += to_set_up_again(before)
        path = self.random.choice([None, *named]) if self.random.random() < 0.6 else None
        self.log.append(("retry", path))
        was = load(self.harness.lines) if self.generated.extras else before
        good = [n for n in before.root.descendants() if is_beyond_retry(n, path)]
        with suppress(BatonError):
            restarted = self.harness.retry(path)
            self.model = None
            self.teardown.retried(self.harness, was, path)
            check_limits_reset(self.harness.run, restarted, self.seen)
        assert all(self.harness[n.path].key == n.key for n in good), "finished work runs again"
        self.acknowledge()


def branch_of(node):
    name = node.path.replace("[", ".").replace("]", "")
    return f"baton/{RUN}/{name}/p{node.number}" if name else f"baton/{RUN}/_run"


def holds_refusal(node):
    if node.answer and node.answer["choice"] == "no":
        return not node.step.continue_on_failure
    return node.end != "good" and any(map(holds_refusal, node.children.values()))


def is_beyond_retry(node, path):
    """Whether a retry must keep it: it and all it depends on succeeded, outside any loop."""
    if node.status != "succeeded" or node.path.startswith("finally"):
        return False
    for each in list(node.lineage())[:-1]:
        flow = each.parent.workflow
        if each.path == path or (flow and (flow.loop or each.name in flow.graph.loop_owner)):
            return False
        if each.parent.failure and each.parent.failure["code"] == "failed_end":
            return False  # with no stopped step to blame, the whole child runs again
        before = [each]
        for later in before:
            names = flow.graph.waits[later.name] if flow else later.after
            before += [each.parent.children[name] for name in names]
        inside = [n for other in before[1:] for n in (other, *other.descendants())]
        if any(n.status != "succeeded" or n.path == path for n in inside):
            return False
    return True


def compare(runs, first_seed=0, gated=False, builds=False, ends=False, extras=False):
    """Play that many valid workflows, and count the situations that they covered."""
    seen = Counter()
    seeds = count(first_seed)
    while seen["runs"] < runs:
        seed = next(seeds)
        try:
            trial = Trial(seed, gated, builds, ends, extras)
        except BatonError as error:
            assert error.code == Code.WORKFLOW_INVALID
            seen["invalid"] += 1
            continue
        try:
            trial.play()
        except Exception as error:
            workflow = json.dumps([trial.generated.files, trial.generated.inputs])
            error.add_note(f"seed {seed}\n{workflow}\n{trial.log}")
            raise
        nodes = trial.harness.run.nodes.values()
        seen.update(
            {n.failure["code"] for n in nodes if n.failure} | {n.skip for n in nodes if n.skip}
        )
        refused = [n for n in nodes if n.skip == "refused"]
        seen.update({f"refused at depth {len(n.order)}" for n in refused if n.answer})
        seen.update({"refused item" for n in refused if n.index is not None})
        seen.update({"refused delivery" for n in refused if n.tip and n.step.deliver})
        seen.update(
            {f"workflow {n.status} at its {n.limit}" for n in nodes if n.limit and n.children}
        )
        seen.update({"overtaken" for n in nodes if n.delivery and "note" in n.delivery})
        seen.update((+trial.seen).keys())
        seen.update(runs=1, operations=len(trial.log), retried=trial.harness.run.root.retries > 0)
    return seen


if __name__ == "__main__":
    print(dict(compare(*map(int, sys.argv[1:]))))
