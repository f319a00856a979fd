"""Modes, incoming work, branch names, and whose a copy is."""

import json
import subprocess
import unicodedata

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from runner.engine import leasing
from runner.engine.branches import branch_name
from runner.engine.lineage import reported_branches
from tests.engine.harness import RUN, Bench, changes, offer

OTHER = offer("m2")
COPY = """
- id: job
  workspace: new
  workflow:
    steps:
      - {id: edit, prompt: x}
      - {id: test, needs: edit, command: x}
      - {id: fix, needs: test, prompt: x}
"""


def place(lease):
    """Its mode, the step in its branch's name, and the commits that it starts with."""
    spec = lease["workspace"]
    commits = [spec["start"], *(work["commit"] for work in spec["merge"])]
    return spec["mode"], spec["branch"] and spec["branch"].split("/", 2)[2], *commits


def places(flow, inputs=None, failing=()):
    bench = Bench(flow, inputs)
    bench.play(failing)
    return {step: place(lease) for step, lease in bench.leases.items()}


def test_modes_are_inherited_by_kind_of_step():
    assert places("""
    - {id: plain, prompt: x}
    - {id: look, needs: plain, workspace: read-only, command: x}
    - id: job
      needs: look
      workspace: new
      workflow:
        steps:
          - {id: edit, prompt: x}
          - {id: test, needs: edit, command: x}
          - {id: trusted, needs: test, workspace: checkout, command: x}
          - {id: inner, needs: trusted, workflow: {steps: [{id: p, prompt: x}]}}
          - {id: own, needs: inner, workspace: new, command: x}
    - {id: after, needs: job, command: x}
    - {id: review, needs: after, workspace: read-only, prompt: x}
    """) == {
        "plain": ("checkout", None, None),
        "look": ("read-only", None, None),
        "job.edit": ("continue", "job/p1", "base"),
        "job.test": ("read-only", "job/p1", "jobeditP1"),
        "job.trusted": ("checkout", None, None),
        "job.inner.p": ("continue", "job/p1", "jobeditP1"),
        "job.own": ("new", "job.own/p1", "jobinnerpP1"),
        "after": ("read-only", None, "jobinnerpP1"),
        "review": ("read-only", None, "jobinnerpP1"),
    }


def test_continue_with_no_copy_fails():
    bench = Bench("[{id: a, workflow: w}]", w="[{id: x, workspace: continue, command: x}]")
    assert (bench.play(), bench.state("a.x")) == ([], "failed:workspace_base")


def test_incoming_work_is_in_needs_order_and_passes_through_steps_that_wrote_nothing():
    found = places(
        """
    - {id: a, workspace: new, command: x}
    - {id: b, needs: [], workspace: new, command: x}
    - {id: bad, needs: [], workspace: new, command: x}
    - {id: never, needs: a, if: steps.a.outputs, workspace: new, command: x}
    - {id: both, needs: [b, never], workspace: new, command: x}
    - {id: unread, needs: [bad, a], if: always(), workspace: new, command: x}
    - {id: read, needs: [bad, a], if: "steps.bad.outcome == 'failed'", workspace: new, command: x}
    """,
        failing=["bad"],
    )
    assert found["both"] == ("new", "both/p1", "bP1", "aP1")
    assert found["unread"] == ("new", "unread/p1", "aP1")
    assert found["read"] == ("new", "read/p1", "badP1", "aP1")


def test_items_have_a_copy_each_and_start_from_those_that_they_come_after():
    flow = """
    inputs: {items: json}
    steps:
      - {id: a, workspace: new, command: x}
      - {id: each, needs: a, for_each: inputs.items, workspace: new, command: x}
      - {id: all, needs: each, workspace: new, command: x}
    """
    found = places(flow, {"items": [{"after": ["q"]}, {"id": "q"}]})
    assert found["each[1]"] == ("new", "each.1/p1", "aP1")
    assert found["each[0]"] == ("new", "each.0/p1", "each1P1", "aP1")
    assert found["all"] == ("new", "all/p1", "each0P1", "each1P1")


def test_a_retest_sees_the_fix():
    bench = Bench("""
    - {id: test, workspace: read-only, command: x}
    - id: fix
      needs: test
      if: steps.test.outcome == 'failed'
      workspace: new
      command: x
      loop: {back_to: test, max_iterations: 2}
    - {id: ship, needs: fix, workspace: new, command: x}
    """)
    bench.report(bench.take(), "failed")
    bench.play()
    assert place(bench.leases["test"]) == ("read-only", None, "fixP1")
    assert place(bench.leases["ship"]) == ("new", "ship/p1", "fixP1")


def test_a_workflow_steps_range_spans_its_steps_and_only_its_end_allows_cleanup():
    bench = Bench(COPY)
    assert [bench.report(bench.take())["cleanup"] for _ in range(3)] == [False, False, True]
    spanned = bench.summary()["steps"][0]["changes"]
    assert (spanned["from"], spanned["commits"]) == ("base", ["jobeditP1", "jobfixP1"])
    assert reported_branches(bench.run) == {f"baton/{RUN}/job/p1": "jobfixP1"}


@pytest.mark.parametrize(
    ("outcome", "cleanup"), [("success", True), ("failed", False), ("released", False)]
)
def test_a_copy_is_kept_unless_its_step_succeeded(outcome, cleanup):
    bench = Bench("[{id: a, workspace: new, command: x}]")
    assert bench.report(bench.take(), outcome)["cleanup"] is cleanup


def test_steps_that_share_a_copy_run_one_at_a_time_even_while_one_is_being_stopped():
    bench = Bench(COPY.replace("needs: edit", "needs: []"))
    assert bench.take_all() == ["job.edit"]
    bench.cancel("job.edit")
    assert "wait" in bench.next()
    assert bench.take_all() == ["job.test"]


def test_a_copy_is_its_drivers_until_that_one_leaves_and_is_rebuilt_from_the_last_report():
    bench = Bench(COPY)
    bench.report(bench.take())
    assert bench.held(OTHER) == {"job.test": ["workspace.owner"]}
    bench.do(lambda run: leasing.release_drivers(run, lambda driver: True))
    assert place(bench.take(OTHER)) == ("read-only", "job/p1", "jobeditP1")


def test_a_driver_that_never_used_its_copy_gives_it_up():
    bench = Bench(COPY)
    bench.report(bench.take(), "released")
    assert bench.take(OTHER)["step"] == "job.edit"


def test_an_interrupted_prompt_goes_on_from_its_edits_and_they_count_in_its_range():
    bench = Bench("[{id: a, workspace: new, prompt: x}]")
    lease = bench.take()
    bench.report(lease, "released", changes=changes(lease, "half"))
    assert place(bench.take()) == ("new", "a/p1", "half")
    bench.report("a")
    assert (bench["a"].changes["from"], bench["a"].changes["commits"]) == ("base", ["half", "aP1"])


def test_a_cancelled_steps_edits_do_not_join_work_that_was_passed_on():
    bench = Bench("""
    - id: job
      workspace: new
      deliver: pr
      workflow:
        ends: {enough: succeeded}
        steps:
          - {id: edit, prompt: x}
          - {id: more, needs: edit, prompt: x}
          - {id: stop, needs: edit, approve: "Enough?", end: enough}
    """)
    bench.report(bench.take())
    lease = bench.take()
    bench.respond("job.stop", "yes")
    bench.report(lease, "released", changes=changes(lease, "half"))
    assert bench.take()["deliver"]["commit"] == "jobeditP1"


IDS = st.text(
    st.characters(categories=["L", "Nd"], include_characters="_-"), min_size=1, max_size=90
)
PATHS = st.lists(
    st.one_of(IDS, st.sampled_from(["lock", "a[0]", "HEAD", "-"])), min_size=1, max_size=5
).map(".".join)


@settings(max_examples=60)
@given(PATHS)
@example("a.lock")
@example("Straße")
@example("构建" * 200)
@example("x" * 300)
def test_branch_names_are_valid_and_stay_apart_where_case_is_folded(path):
    alike = {path, path.lower(), path.upper(), path.swapcase(), path + "x", path.replace(".", "_")}
    alike |= {unicodedata.normalize(form, path) for form in ("NFD", "NFKC")}
    names = [branch_name(RUN, each, 1) for each in alike]
    assert len({unicodedata.normalize("NFKD", name).casefold() for name in names}) == len(alike)
    assert all(len(part.encode()) <= 250 for name in names for part in name.split("/"))
    subprocess.run(
        ["git", "check-ref-format", f"refs/heads/{branch_name(RUN, path, 1)}"], check=True
    )


SHIPS = """
- {id: test, command: x}
- {id: mine, needs: test, workspace: checkout, command: x}
- {id: ship, needs: mine, workspace: new, deliver: push, command: x}
"""


def test_a_workflow_that_delivers_is_tested_at_the_base():
    found = places(SHIPS)
    assert (found["test"], found["mine"]) == (("read-only", None, "base"), ("checkout", None, None))


def test_a_gate_between_conflicting_branches_merges_nothing():
    bench = Bench("""
    - {id: a, workspace: new, command: x}
    - {id: b, needs: [], workspace: new, command: x}
    - {id: ask, needs: [a, b], approve: m}
    """)
    bench.play()
    bench.respond("ask", "yes")
    assert (bench.play(), bench.state()) == ([], "succeeded")


def test_a_key_never_meets_an_earlier_items_work_unasked():
    flow = """
    inputs: {n: json}
    steps:
      - id: each
        for_each: inputs.n
        workflow:
          steps:
            - {id: fetch, command: x, requires: {env: [KEY]}}
            - {id: fix, needs: fetch, workspace: new, prompt: x}
    """
    bench = Bench(flow, {"n": [{"id": "a"}, {"id": "b", "after": ["a"]}]})
    bench.play(driver=offer(keys=frozenset({"KEY"})))
    assert bench.state("each[0].fetch", "each[1].fetch") == "succeeded failed:workspace_base"


def test_a_run_of_1_0_keeps_such_steps_in_the_checkout():
    header, *lines = Bench(SHIPS + "- {id: after, needs: ship, command: x}").lines
    bench = Bench.of([json.dumps(json.loads(header) | {"format": 1}), *lines])
    bench.play()
    assert {place(bench.leases[step]) for step in ("test", "after")} == {("checkout", None, None)}
