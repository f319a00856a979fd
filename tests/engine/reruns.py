"""Compare a rerun after a random edit with a fresh run of the edited workflow.

Usage: `python -m tests.engine.reruns RUNS [FIRST_SEED]`.

Steps are played by `World`, where a result depends only on the step's text, the changes that its
worktree has, and the loop's iteration. So a stale result shows as a different ending.
"""

import copy
import hashlib
import json
import sys
from collections import Counter
from heapq import heappush
from itertools import count
from random import Random
from unittest.mock import patch

from runner.engine import controls, history
from runner.engine.earlier_results import read_earlier
from runner.engine.leasing import take
from runner.engine.rerun_plan import Request, plan_rerun
from runner.engine.reuse import Reuser
from runner.engine.states import Status
from runner.errors import BatonError, Code
from runner.language.default_workspace import WorkTrace
from tests.engine.generate import Generator
from tests.engine.harness import BASE, DRIVER, Harness, changes, start_run


class AllFiles:
    """The earlier run's files, when none is lost."""

    def has_commits(self, node):
        return True

    def log_of(self, node):
        return None

    def lost_writers(self, run):
        return []


def rerun_of(
    earlier, main, inputs=None, files=None, *, start_from=(), repeat=(), others=(), **more
):
    """Return a harness for a rerun of the harness `earlier`. Its `plan` is what was announced."""
    edited = start_run(main, inputs or earlier.run.header["inputs"], files, **more)
    number = int(max(each.run.id for each in (earlier, *others))[1:], 16) + 1
    header = edited.header | {"run": f"r{number:012x}", "origin": earlier.run.header["origin"]}
    request = Request(header, edited.definitions, DRIVER.identity, start_from, repeat)
    results = read_earlier(earlier.run, earlier.lines)
    plan = plan_rerun(request, results, [each.run for each in others], AllFiles())
    run = controls.start(header | {"rerun": plan.rerun}, edited.definitions)
    harness = Harness.of([history.encode(run.header), history.encode(run.end_operation("start"))])
    harness.plan = plan
    return harness


def digest(*values):
    return hashlib.sha256(repr(values).encode()).hexdigest()


class World:
    def __init__(self, seed):
        self.seed, self.commits = seed, {BASE: frozenset()}

    def play(self, harness, order=(), answers=0):
        """Drive the run to its end, one step at a time, taking those in `order` first."""
        ranks = {key: rank for rank, key in enumerate(order)}
        while not harness.run.root.settled:
            harness.do(lambda run: None)  # a loaded run works out its schedule then
            open_ = sorted(harness.twin.schedule.ready.members, key=lambda node: node.order)
            open_ += sorted(harness.twin.gates, key=lambda node: node.order)
            node = min(open_, key=lambda each: ranks.get(each.key, len(ranks)))
            if node.status is Status.WAITING:
                choices = [node.step.gate.options[0], *node.step.gate.options]
                harness.respond(node.path, choices[self.number(node.key, answers) % len(choices)])
            else:
                self.run_step(harness, node.key)

    def number(self, *values):
        return int(digest(self.seed, *values), 16)

    def run_step(self, harness, key):
        def lease_it(run):
            heappush(run.schedule.ready._main, ((), 0, run.nodes[key]))
            return take(run, DRIVER)

        lease = harness.do(lease_it)
        if not lease:
            return
        if "deliver" in lease:
            harness.report(lease, pr_url=f"url of {lease['step']}")
            return
        workspace, node = lease["workspace"], harness[lease["step"]]
        given = [workspace["start"] or BASE, *(work["commit"] for work in workspace["merge"])]
        tree = frozenset().union(*(self.commits[each] for each in given))
        task = (lease["step"], lease.get("command") or lease["prompt"], len(node.passes()))
        number, fields = self.number(task, sorted(tree)), {}
        if node.writes:
            commit = digest(harness.run.id, len(self.commits))[:40]
            self.commits[commit] = tree | {digest(task, sorted(tree))}
            fields["changes"] = changes(lease, commit)
        outcome = "failed" if number % 7 == 0 else "success"
        harness.report(lease, outcome, outputs={"ok": number % 3 > 0}, tokens=0, **fields)

    def ending(self, run):
        def result(node):
            tip = node.tip and sorted(self.commits[node.tip])
            return node.status, node.failure and node.failure["code"], node.outputs, node.end, tip

        return {key: result(node) for key, node in run.nodes.items()}


def steps_in(flow):
    for step in (*flow["steps"], *flow.get("finally", ())):
        yield step
        if isinstance(step.get("workflow"), dict):
            yield from steps_in(step["workflow"])


def flows_in(flow):
    yield flow
    yield from (s["workflow"] for s in steps_in(flow) if isinstance(s.get("workflow"), dict))


def without_effects(files):
    """Remove what a rerun does not repeat, and a fresh run would."""
    for step in (step for flow in files.values() for step in steps_in(flow)):
        step.pop("deliver", None)
        if "approve" in step and "command" in step:
            step["prompt"] = step.pop("command")


def edit(files, random):
    """Make one random edit, and return its kind."""
    flow = random.choice([each for file in files.values() for each in flows_in(file)])
    step = random.choice(flow["steps"])
    others = [each["id"] for each in flow["steps"] if each is not step]
    kind = random.choice(["text"] * 6 + list(EDITS) + ["add", "remove", "need", "none"])
    if kind == "text":
        leaves = [s for file in files.values() for s in steps_in(file) if "output" in s]
        step = random.choice(leaves or [{"command": ""}])
        step[next(key for key in ("command", "prompt", "answer") if key in step)] = "edited"
    elif kind == "add":
        new = {"id": "new", "needs": step["needs"], "prompt": "new", "output": {"ok": "boolean"}}
        flow["steps"].insert(flow["steps"].index(step), new)
        step["needs"] = ["new"]
    elif kind == "remove":
        flow["steps"].remove(step)
        for each in flow["steps"]:
            if step["id"] in each["needs"]:
                each["needs"] = sorted({*each["needs"], *step["needs"]} - {step["id"]})
    elif kind == "need":
        step["needs"] = sorted({*step["needs"]} ^ {random.choice(others or ["new"])})
    elif kind != "none":
        EDITS[kind](step, flow, random)
    return kind


def _change_loop(step, flow, random):
    for loop in filter(None, (each.get("loop") for each in (flow, *flow["steps"]))):
        loop["max_iterations"] = random.randint(1, 4)


EDITS = {
    "if": lambda step, *_: step.update({"if": f"!({step.get('if', 'true')})"}),
    "tolerate": lambda step, *_: step.update(allow_failure=not step.get("allow_failure")),
    "workspace": lambda step, _, random: step.update(workspace=random.choice(["new", "read-only"])),
    "loop": _change_loop,
}


def trial(seed, seen):
    random, world = Random(seed), World(seed)
    generated = Generator(random, gated=seed % 5 == 0, extras=seed % 3 == 0)
    has_effects = seed % 4 == 0
    if not has_effects:
        without_effects(generated.files)
    files = copy.deepcopy(generated.files)
    first = Harness(inputs=generated.inputs, **generated.files)
    kind, answers = edit(files, random), int(random.random() < 0.2)
    fresh = Harness(inputs=generated.inputs, **files)
    world.play(first)
    order, finish = [], Reuser.finish

    def recording(self, node, *rest):
        if type(self) is Reuser:
            order.append(node.key)
        finish(self, node, *rest)

    with patch.object(Reuser, "finish", recording):
        second = rerun_of(first, inputs=generated.inputs, **files)
        play_recording(world, second, order, answers)
    check_plan(second, answers)
    if has_effects:
        check_no_repeat(first.run, second.run, seen)
        return
    world.play(fresh, answers=answers)
    if world.ending(fresh.run) != world.ending(second.run):
        # Steps that race, on one branch or towards an end, may come in any order.
        seen["raced"] += 1
        fresh = Harness(inputs=generated.inputs, **files)
        world.play(fresh, list(dict.fromkeys(order)), answers)
    assert world.ending(second.run) == world.ending(fresh.run), (kind, json.dumps(files))
    nodes = [node for node in second.run.nodes.values() if node.has_action and node.attempts]
    ran = [node for node in nodes if not node.reused]
    seen.update({kind, *["kept and ran"] * (0 < len(ran) < len(nodes))})
    seen["kept in a loop"] += any(node.reused and node.number > 1 for node in nodes)
    seen["kept a commit"] += any(node.reused and node.changes for node in nodes)
    seen["kept a failure"] += any(node.reused and node.failure for node in nodes)
    seen["kept after a gate"] += bool(second.plan.if_answered)
    has_failure = any(node.failure for node in first.run.nodes.values())
    if kind == "none" and not (answers or has_failure or first.run.root.flow.finally_step):
        assert not ran, ran
        seen["kept all"] += 1


def play_recording(world, harness, order, answers):
    run_step, respond = world.run_step, harness.respond

    def step(harness, key):
        order.append(key)
        run_step(harness, key)

    def answer(path, choice):
        order.append(harness[path].key)
        respond(path, choice)

    with patch.object(world, "run_step", step), patch.object(harness, "respond", answer):
        world.play(harness, answers=answers)


def check_plan(harness, answers):
    """It keeps nothing that it did not announce. A step that it announced is not run."""
    plan, nodes = harness.plan, harness.run.nodes
    kept = {key for key, node in nodes.items() if node.reused and node.fingerprint}
    assert kept <= {node.key for node in (*plan.kept, *plan.if_answered)}
    for node in () if plan.again else plan.kept:
        assert node.key in kept, node


def check_no_repeat(first, second, seen):
    def effects(run):
        for node in run.nodes.values():
            own = [each for each in node.attempts if each["revision"] > 0]
            if node.has_action and node.step.once and own and not node.reused:
                yield "once", node.path
            if any(each.get("delivery") for each in own):
                yield "delivery", node.path

    assert set(effects(first)).isdisjoint(effects(second))
    seen.update({f"had a {kind}" for kind, _ in effects(first)})


def compare(runs, first_seed=0):
    seen, seeds = Counter(), count(first_seed)
    while seen["runs"] < runs:
        seed = next(seeds)
        try:
            with patch.object(WorkTrace, "check"):  # allow implicit merges of a fan-out's commits
                trial(seed, seen)
            seen["runs"] += 1
        except BatonError as error:
            assert error.code in (Code.WORKFLOW_INVALID, Code.INVALID_INPUTS), (seed, error)
        except Exception as error:
            error.add_note(f"seed {seed}")
            raise
    return seen


if __name__ == "__main__":
    print(dict(compare(*map(int, sys.argv[1:]))))
