"""Workspace modes, incoming commits, branch names and worktree ownership."""

import json
import subprocess
import unicodedata

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from runner.engine import leasing
from runner.engine.lineage import reported_branches
from runner.engine.run import branch_name
from tests.engine.harness import RUN, Harness, changes, make_driver

OTHER = make_driver("m2")
SHARED_WORKTREE = """
- id: job
  workspace: new
  workflow:
    steps:
      - {id: edit, prompt: x}
      - {id: test, needs: edit, command: x}
      - {id: fix, needs: test, prompt: x}
"""


def workspace_of(lease):
    """Return the lease's mode, the end of its branch name, and the commits that it starts with."""
    spec = lease["workspace"]
    commits = [spec["start"], *(work["commit"] for work in spec["merge"])]
    return spec["mode"], spec["branch"] and spec["branch"].split("/", 2)[2], *commits


def workspaces_of(flow, inputs=None, failing=()):
    harness = Harness(flow, inputs)
    harness.play(failing)
    return {step: workspace_of(lease) for step, lease in harness.leases.items()}


def test_inherited_workspace_mode_depends_on_the_kind_of_step():
    assert workspaces_of("""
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


def test_workspace_continue_fails_outside_a_workspace_new():
    harness = Harness("[{id: a, workflow: w}]", w="[{id: x, workspace: continue, command: x}]")
    assert (harness.play(), harness.state("a.x")) == ([], "failed:workspace_base")


def test_incoming_work_is_in_needs_order_and_passes_through_steps_that_wrote_nothing():
    found = workspaces_of(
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


def test_each_item_has_its_own_branch_and_builds_on_its_after_items():
    flow = """
    inputs: {items: json}
    steps:
      - {id: a, workspace: new, command: x}
      - {id: each, needs: a, for_each: inputs.items, workspace: new, command: x}
      - {id: all, needs: each, workspace: new, command: x}
    """
    found = workspaces_of(flow, {"items": [{"after": ["q"]}, {"id": "q"}]})
    assert found["each[1]"] == ("new", "each.1/p1", "aP1")
    assert found["each[0]"] == ("new", "each.0/p1", "each1P1", "aP1")
    assert found["all"] == ("new", "all/p1", "each0P1", "each1P1")


def test_next_loop_iteration_starts_from_the_previous_iterations_commit():
    harness = Harness("""
    - {id: test, workspace: read-only, command: x}
    - id: fix
      needs: test
      if: steps.test.outcome == 'failed'
      workspace: new
      command: x
      loop: {back_to: test, max_iterations: 2}
    - {id: ship, needs: fix, workspace: new, command: x}
    """)
    harness.report(harness.take(), "failed")
    harness.play()
    assert workspace_of(harness.leases["test"]) == ("read-only", None, "fixP1")
    assert workspace_of(harness.leases["ship"]) == ("new", "ship/p1", "fixP1")


def test_workflow_changes_span_its_steps_and_cleanup_waits_for_the_last():
    harness = Harness(SHARED_WORKTREE)
    assert [harness.report(harness.take())["cleanup"] for _ in range(3)] == [False, False, True]
    spanned = harness.summary()["steps"][0]["changes"]
    assert (spanned["from"], spanned["commits"]) == ("base", ["jobeditP1", "jobfixP1"])
    assert reported_branches(harness.run) == {f"baton/{RUN}/job/p1": "jobfixP1"}


@pytest.mark.parametrize(
    ("outcome", "cleanup"), [("success", True), ("failed", False), ("released", False)]
)
def test_worktree_is_kept_unless_its_step_succeeded(outcome, cleanup):
    harness = Harness("[{id: a, workspace: new, command: x}]")
    assert harness.report(harness.take(), outcome)["cleanup"] is cleanup


def test_steps_sharing_a_worktree_wait_for_a_cancelled_one_to_stop():
    harness = Harness(SHARED_WORKTREE.replace("needs: edit", "needs: []"))
    assert harness.take_all() == ["job.edit"]
    harness.cancel("job.edit")
    assert "wait" in harness.next()
    assert harness.take_all() == ["job.test"]


def test_worktree_belongs_to_its_driver_until_that_driver_leaves():
    harness = Harness(SHARED_WORKTREE)
    harness.report(harness.take())
    assert harness.held(OTHER) == {"job.test": ["workspace.owner"]}
    harness.do(lambda run: leasing.release_drivers(run, lambda driver: True))
    assert workspace_of(harness.take(OTHER)) == ("read-only", "job/p1", "jobeditP1")


def test_driver_loses_a_worktree_that_it_never_committed_in():
    harness = Harness(SHARED_WORKTREE)
    harness.report(harness.take(), "released")
    assert harness.take(OTHER)["step"] == "job.edit"


def test_released_prompt_resumes_from_its_commits_and_keeps_them_in_its_changes():
    harness = Harness("[{id: a, workspace: new, prompt: x}]")
    lease = harness.take()
    harness.report(lease, "released", changes=changes(lease, "half"))
    assert workspace_of(harness.take()) == ("new", "a/p1", "half")
    harness.report("a")
    assert (harness["a"].changes["from"], harness["a"].changes["commits"]) == (
        "base",
        ["half", "aP1"],
    )


def test_cancelled_steps_commits_are_not_added_to_a_finished_branch():
    harness = Harness("""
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
    harness.report(harness.take())
    lease = harness.take()
    harness.respond("job.stop", "yes")
    harness.report(lease, "released", changes=changes(lease, "half"))
    assert harness.take()["deliver"]["commit"] == "jobeditP1"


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
def test_branch_names_are_valid_and_distinct_under_case_folding(path):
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


def test_default_workspace_is_the_base_commit_in_a_workflow_that_delivers():
    found = workspaces_of(SHIPS)
    assert (found["test"], found["mine"]) == (("read-only", None, "base"), ("checkout", None, None))


def test_gate_between_conflicting_branches_merges_nothing():
    harness = Harness("""
    - {id: a, workspace: new, command: x}
    - {id: b, needs: [], workspace: new, command: x}
    - {id: ask, needs: [a, b], approve: m}
    """)
    harness.play()
    harness.respond("ask", "yes")
    assert (harness.play(), harness.state()) == ([], "succeeded")


def test_step_with_a_secret_must_name_a_workspace_to_follow_an_earlier_item():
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
    harness = Harness(flow, {"n": [{"id": "a"}, {"id": "b", "after": ["a"]}]})
    harness.play(driver=make_driver(secrets=frozenset({"KEY"})))
    assert harness.state("each[0].fetch", "each[1].fetch") == "succeeded failed:workspace_base"


def test_default_workspace_is_the_checkout_in_a_format_1_run():
    header, *lines = Harness(SHIPS + "- {id: after, needs: ship, command: x}").lines
    harness = Harness.of([json.dumps(json.loads(header) | {"format": 1}), *lines])
    harness.play()
    assert {workspace_of(harness.leases[step]) for step in ("test", "after")} == {
        ("checkout", None, None)
    }
