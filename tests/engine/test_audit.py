"""A history that was edited to get round a required approval, or to change a branch, is caught."""

import json
from contextlib import suppress
from random import Random

import pytest

from runner.engine.audit import irregularities, passed_required_gates
from runner.engine.retry import retry_unasked
from runner.errors import BatonError, Code
from tests.engine.harness import DRIVER, Bench, load, refused

FLOW = """
- {id: build, workspace: new, command: x}
- {id: gate, needs: build, approve: {message: "Ship?", required: true}}
- {id: middle, needs: [gate, build], command: x}
- {id: ship, needs: [middle, build], workflow: {steps: [{id: deploy, command: x}]}}
"""
DONE = {"status": "succeeded"}
FAILED = {"status": "failed", "failure": {"code": "command_failed", "message": ""}}
ATTEMPTS = [
    {"id": "a-1", "driver": DRIVER.identity, "revision": 1, "state": "reported", "began": 0}
]


def answer(choice):
    return {"answer": {"choice": choice, "note": None, "at": 0, "channel": "cli", "by": "ann"}}


def skipped(why):
    return {"status": "skipped", "skip": why}


def edit(path, facts, number=1):
    return [[path, number], None, facts]


def deploy(facts):
    return [["ship.deploy", 1], [["ship", 1], "deploy"], facts]


@pytest.fixture(scope="module")
def at_the_gate():
    bench = Bench(FLOW)
    bench.play()
    return bench.lines


def forged(lines, *added):
    entries = (
        {"n": n, "op": "x", "at": 0, "elapsed": 0, "nodes": nodes}
        for n, nodes in enumerate(added, len(lines))
    )
    return [*lines, *map(json.dumps, entries)]


@pytest.mark.parametrize(
    "added",
    [
        [[edit("gate", DONE)]],
        [[edit("gate", DONE | answer("no"))]],
        [[edit("gate", skipped("if"))]],
        [[edit("gate", skipped("cut"))]],
        [[edit("gate", skipped("refused") | answer("no"))]],
        [[edit("middle", DONE)]],
        [[edit("middle", skipped("needs"))]],
        [[edit("ship", {"status": "running"}), deploy({})]],
        [[edit("ship", FAILED), deploy(FAILED)]],
        [[edit("middle", DONE | {"attempts": ATTEMPTS})], [edit("", {"retries": 1})]],
        [
            [edit("middle", DONE), edit("ship", {"status": "running"}), deploy({})],
            [edit("", {"retries": 1}), [["middle", 2], [["", 1], "middle"], {}]],
        ],
        [
            [
                edit(
                    "build",
                    {
                        "changes": {
                            "branch": "main",
                            "base": "b",
                            "from": "b",
                            "to": "c",
                            "commits": [],
                        }
                    },
                )
            ]
        ],
        [[edit("middle", {"tip": "c1"})]],
        [[edit("middle", {"carried": [{"branch": "main", "commit": "c1"}]})]],
    ],
)
def test_a_forgery_is_an_irregularity(at_the_gate, added):
    assert list(irregularities(load(forged(at_the_gate, *added))))


def test_a_forged_yes_is_handed_to_the_caller_to_confirm_and_cannot_be_taken_back(at_the_gate):
    given = [edit("gate", DONE | answer("yes"))]
    assert [node.key for node in passed_required_gates(load(forged(at_the_gate, given)))] == [
        ("gate", 1)
    ]
    with refused(Code.RUN_UNREADABLE, "answer"):
        load(forged(at_the_gate, given, [edit("gate", answer("no"))]))


@pytest.mark.parametrize(
    "patch",
    [edit("build", {"status": "delivering"}), edit("", answer("yes")), edit("", skipped("if"))],
)
def test_what_the_workflow_has_no_place_for_is_unreadable(at_the_gate, patch):
    with refused(Code.RUN_UNREADABLE):
        load(forged(at_the_gate, [patch]))


def test_no_mix_of_edits_that_passes_the_audit_leads_to_the_guarded_step(at_the_gate):
    states = [DONE, FAILED, *map(skipped, ("if", "cut", "needs", "stop", "refused"))]
    states += [{"status": status} for status in ("pending", "running", "waiting")]
    extras = [
        {},
        {},
        {"cut": True},
        {"attempts": ATTEMPTS},
        {"stopped_by": ["gate"]},
        {"retries": 1},
        answer("no"),
    ]
    random, accepted = Random(0), 0
    for _ in range(3000):
        paths = random.choices(
            ["", "build", "gate", "gate", "middle", "ship"], k=random.randint(1, 3)
        )
        added = [[edit(path, random.choice(states) | random.choice(extras))] for path in paths]
        if random.random() < 0.3:
            added[-1].append(deploy(random.choice(states)))
        lines = forged(at_the_gate, *added)
        with suppress(BatonError):
            if not list(irregularities(load(lines))):
                accepted += 1
                bench = Bench.of(lines)
                ran = bench.play()
                bench.do(retry_unasked)
                assert not {"middle", "ship.deploy"} & {*ran, *bench.play()}, added
    assert accepted > 50


def test_a_once_step_that_a_retry_kept_is_no_irregularity():
    bench = Bench(FLOW.replace("{id: deploy,", "{id: deploy, once: true,"))
    bench.play()
    bench.respond("gate", "yes")
    bench.play()
    bench.retry("gate")
    assert bench.state("gate", "middle", "ship") == "waiting pending succeeded"
    assert list(irregularities(bench.run)) == list(irregularities(bench.twin)) == []
