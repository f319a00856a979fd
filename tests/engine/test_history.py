"""A damaged or edited history either fails with `run_unreadable` or is safe to use."""

import json
from contextlib import suppress
from random import Random

import pytest

from runner.engine import controls, history, leasing, reports, retry, shards
from runner.engine.audit import find_violations, passed_required_gates
from runner.engine.protocol import answer_next
from runner.engine.states import Status
from runner.engine.summary import summarise
from runner.errors import BatonError, Code
from runner.store.database import Store
from tests.engine.compare import Trial
from tests.engine.harness import DRIVER, Harness, load, raises_code, report_of

WORK = [{"branch": "b", "commit": "c1"}]
ATTEMPT = {"id": "a-1", "driver": DRIVER.identity, "revision": 1, "began": 0}
FORGERIES = {
    "status": list(Status),
    "attempts": [
        [],
        *([ATTEMPT | {"state": s, "delivery": d}] for s in ("open", "reported") for d in (0, 1)),
    ],
    "failure": [None, {"code": "loop_exhausted", "message": ""}],
    "answer": [{"choice": "what", "note": None, "at": 0, "channel": "", "by": None}],
    "changes": [{"branch": "b", "base": "c", "from": "c1", "to": "c2", "commits": []}],
    "session": [{"tool": "t", "id": "1", "how": "fresh"}],
    "scattered": [[[["s1", 1]]], [[]], [[["gone", 1]]]],
    "held": [[{"step": "gone", "reason": "", "missing": []}]],
    "owner": [{"kind": "k", "machine": "m", "workspace": "w"}],
    "ended_by": ["s1", "s2", "gone"],
    "after": [[0], [1], [9], [-1]],
    "started": [-1e300, 1e300, float("nan")],
    "outputs": [1, float("inf")],
    "stopped_by": [["gone"]],
    "skip": ["cut", "if", None],
    "tip": ["c9", "--force"],
    **{name: [WORK] for name in ("incoming", "carried", "work")},
    **{name: [True, False] for name in ("cut", "admitted", "timed_out", "to_deliver")},
    **{name: [-1, 0, 10**30] for name in ("turn", "round", "budget_from", "retries")},
    **{name: ["gone"] for name in ("end", "occupant", "pr_url", "question")},
}


def edited(lines, random):
    kept = [json.loads(line) for line in lines[: random.randint(2, len(lines))]]
    for _ in range(random.randint(1, 2)):
        patches = random.choice(kept[1:])["nodes"]
        if not patches:
            continue
        patch, kind = random.choice(patches), random.random()
        if kind < 0.1:
            patches.remove(patch)
        elif kind < 0.25 and patch[2]:
            del patch[2][random.choice(list(patch[2]))]
        else:
            name = random.choice(["status"] * 8 + ["attempts"] * 2 + list(FORGERIES))
            patch[2][name] = random.choice(FORGERIES[name])
    return [json.dumps(line) for line in kept]


def use(run, random):
    """Apply random operations. A BatonError is acceptable, and any other exception is a bug."""
    store, request = Store(run, lambda: run.now + 1), {"driver": DRIVER.identity}
    store.listeners.append(history.encode)

    def work():
        if lease := answer_next(run, request, DRIVER).get("lease"):
            outcome = random.choice(["success", "success", "failed", "released"])
            reports.report(run, report_of(lease, outcome, outputs={"ok": True}, tokens=1))

    def respond():
        for asked in controls.questions(run)[:1]:
            controls.respond(run, asked["step"], controls.Response(asked["options"][0], "test"))

    def path():
        return random.choice([None, random.choice(list(run.latest))])

    rare = [
        lambda: retry.retry(run, path()),
        lambda: retry.retry_automatically(run),
        lambda: controls.cancel(run, path()),
        lambda: leasing.release_drivers(run, lambda _: True),
        lambda: shards.close_scatter(run),
    ]
    for _ in range(16):
        history.encode(
            [summarise(run), list(find_violations(run)), len(passed_required_gates(run))]
        )
        with suppress(BatonError), store.change("test"):
            random.choice([work] * 6 + [respond] * 2 + rare)()


def check_edits(seed, edits=25):
    """Return how many of the edited histories were unreadable."""
    try:
        trial = Trial(seed)
    except BatonError:
        return 0
    trial.play()
    unreadable = 0
    for edit in range(edits):
        random = Random(f"{seed} {edit}")
        try:
            run = load(edited(trial.harness.lines, random))
        except BatonError as error:
            assert error.code == Code.RUN_UNREADABLE
            unreadable += 1
        else:
            use(run, random)
    return unreadable


@pytest.mark.slow
def test_randomly_edited_history_is_unreadable_or_never_crashes_the_engine():
    unreadable = sum(map(check_edits, range(60)))
    assert 200 < unreadable < 1200


@pytest.fixture
def lines():
    harness = Harness("[{id: a, command: x}, {id: b, needs: a, command: x}]")
    harness.play()
    return harness.lines


@pytest.mark.parametrize(
    "damage",
    [
        lambda lines: [],
        lambda lines: lines[:1],
        lambda lines: lines[1:],
        lambda lines: [*lines[:2], *lines[3:]],
        lambda lines: [*lines, lines[-1]],
        lambda lines: [*lines[:-1], lines[-1][:-9]],
        lambda lines: [*lines, "[" * 100_000],
        lambda lines: ["[" * 100_000, *lines[1:]],
        lambda lines: [*lines, None],
        lambda lines: ["null", *lines[1:]],
        lambda lines: [*lines[:-1], lines[-1].replace('"at":0.0', '"at":NaN')],
        lambda lines: [*lines[:-1], lines[-1].replace('"elapsed":0.0', '"elapsed":-1')],
        lambda lines: [line.replace('"b"', '"c"') for line in lines],
    ],
)
def test_history_with_missing_or_malformed_lines_is_unreadable(lines, damage):
    with raises_code(Code.RUN_UNREADABLE):
        history.load(damage(lines))


@pytest.mark.parametrize(
    "edit",
    [
        {"run": "../../elsewhere"},
        {"workflow": "other"},
        {"files": {"workflows/main.yaml": "steps: ["}},
        {"base": {"ref": "main", "commit": "--upload-pack=x"}},
        {"inputs": {"n": float("nan")}},
        {"inputs": {"n": "\ud800"}},
        {"at": float("inf")},
        {"format": "1"},
    ],
)
def test_history_with_a_malformed_header_is_unreadable(lines, edit):
    with raises_code(Code.RUN_UNREADABLE):
        history.load([json.dumps(json.loads(lines[0]) | edit), *lines[1:]])


def test_error_for_a_newer_history_format_names_the_format(lines):
    with raises_code(Code.RUN_UNREADABLE, "format 999"):
        history.load(['{"format": 999}', *lines[1:]])


def test_history_with_recursive_workflows_is_unreadable():
    lines = Harness(
        "[{id: a, command: x}, {id: b, needs: a, workflow: w}]", w="[{id: c, command: x}]"
    ).lines
    header = json.loads(lines[0])
    files = header["files"]
    files["workflows/w.yaml"] = files["workflows/w.yaml"].replace(
        '"command": "x"', '"workflow": "w"'
    )
    with raises_code(Code.RUN_UNREADABLE, "w"):
        history.load([json.dumps(header), *lines[1:]])
