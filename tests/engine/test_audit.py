"""The audit detects histories forged to bypass a required approval or to change a branch."""

import json
from contextlib import suppress
from random import Random

import pytest

from runner.engine.audit import find_violations, passed_required_gates
from runner.engine.retry import retry_automatically
from runner.errors import BatonError, Code
from tests.engine.harness import DRIVER, Harness, load, raises_code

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
    harness = Harness(FLOW)
    harness.play()
    return harness.lines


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
def test_audit_reports_a_forged_history(at_the_gate, added):
    assert list(find_violations(load(forged(at_the_gate, *added))))


def test_audit_returns_a_forged_approval_for_the_caller_to_verify(at_the_gate):
    given = [edit("gate", DONE | answer("yes"))]
    assert [node.key for node in passed_required_gates(load(forged(at_the_gate, given)))] == [
        ("gate", 1)
    ]


def test_history_that_changes_an_answer_is_unreadable(at_the_gate):
    given = [edit("gate", DONE | answer("yes"))]
    with raises_code(Code.RUN_UNREADABLE, "answer"):
        load(forged(at_the_gate, given, [edit("gate", answer("no"))]))


@pytest.mark.parametrize(
    "patch",
    [edit("build", {"status": "delivering"}), edit("", answer("yes")), edit("", skipped("if"))],
)
def test_history_with_a_state_the_workflow_cannot_have_is_unreadable(at_the_gate, patch):
    with raises_code(Code.RUN_UNREADABLE):
        load(forged(at_the_gate, [patch]))


def test_no_forgery_that_passes_the_audit_runs_a_step_behind_a_required_gate(at_the_gate):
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
            if not list(find_violations(load(lines))):
                accepted += 1
                harness = Harness.of(lines)
                ran = harness.play()
                harness.do(retry_automatically)
                assert not {"middle", "ship.deploy"} & {*ran, *harness.play()}, added
    assert accepted > 50


def test_audit_accepts_a_once_step_that_a_retry_kept():
    harness = Harness(FLOW.replace("{id: deploy,", "{id: deploy, once: true,"))
    harness.play()
    harness.respond("gate", "yes")
    harness.play()
    harness.retry("gate")
    assert harness.state("gate", "middle", "ship") == "waiting pending succeeded"
    assert list(find_violations(harness.run)) == list(find_violations(harness.twin)) == []
