"""A wait's head replaces the work that the run delivered, and takes the base's place."""

import pytest

from runner.engine.agent_work import touches_agent_work
from runner.engine.audit import find_violations
from runner.engine.delivery import landed_branches
from runner.engine.lineage import reported_branches, workspace_for
from runner.engine.waits import outputs_for
from tests.engine.harness import Harness
from tests.engine.test_waits import LOOKS, ON_ISSUE, ON_PR, PR, URL, look

STEPS = """
steps:
  - { id: plan, workspace: new, command: edit }
  - { id: change, needs: plan, workspace: new, command: edit, deliver: pr }
  - { id: news, needs: change, wait: { for: [checks_failed, conflict] } }
"""
ADDRESS = "  - { id: address, needs: [plan, change, news], workspace: new, command: edit"
PUSHED = {"result": "updated", "branch": "topic"}


def opened(rest):
    h = Harness(STEPS + rest, origin=ON_ISSUE)
    for _ in ("plan", "change"):
        h.report(h.take(LOOKS), driver=LOOKS)
    delivered(h, {"result": "opened", "branch": "topic"})
    return h


def delivered(h, delivery, url=URL):
    lease = h.take(LOOKS)
    h.report(lease, driver=LOOKS, pr_url=url, delivery=delivery, changes=None)
    return lease["deliver"]


def start_of(lease):
    return lease["workspace"]["start"], [work["commit"] for work in lease["workspace"]["merge"]]


def test_a_step_that_also_needs_the_delivery_gets_only_the_head_and_the_target():
    h = opened(ADDRESS + " }\n  - { id: last, needs: [change, address], command: test }")
    look(h, conflict=True)
    lease = h.take(LOOKS)
    assert start_of(lease) == ("h1", ["t1"])
    assert lease["workspace"]["head"]["commit"] == "h1"
    h.report(lease, driver=LOOKS)
    assert start_of(h.take(LOOKS)) == (h["address"].tip, ["t1"])
    assert not list(find_violations(h.run))


def test_the_events_own_head_stays_the_start_when_it_is_the_base():
    flow = "steps: [{id: news, wait: {for: conflict}}, {id: mend, needs: news, prompt: Merge.}]"
    h = Harness(flow, origin=ON_PR)
    look(h, head=h.run.base["commit"], conflict=True)
    assert start_of(h.take(LOOKS)) == (h.run.base["commit"], ["t1"])


def test_a_loop_goes_on_from_a_head_that_people_have_reset():
    h = Harness(
        """
        loop: { max_iterations: 5, while: "steps.news.outputs.reason != 'merged'" }
        steps:
          - { id: change, workspace: new, command: edit, deliver: { push_to_pr: true } }
          - { id: news, needs: change, wait: { for: [checks_failed, feedback] } }
          - { id: other, needs: change, if: event.pr, wait: { for: checks_passed } }
        """,
        origin=ON_ISSUE,
    )
    kinds, starts = [], []
    for number in range(3):
        starts.append(start_of(lease := h.take(LOOKS)))
        h.report(lease, driver=LOOKS)
        kinds.append(delivered(h, PUSHED)["kind"])
        look(h, head="h1", feedback=(str(number),))
    assert (kinds, starts[1:]) == (["pr", "push", "push"], [("h1", [])] * 2)


def test_a_pass_that_changes_nothing_has_no_branch_and_no_delivery():
    h = opened(ADDRESS + ", deliver: push }")
    look(h, checks="failed")
    lease = h.take(LOOKS)
    same = {"branch": lease["workspace"]["branch"], "base": h.run.base["commit"], "commits": []}
    h.report(lease, driver=LOOKS, changes=same | {"from": "h1", "to": "h1"})
    assert h.state() == "succeeded"
    assert lease["workspace"]["branch"] not in reported_branches(h.run)


def test_a_push_goes_to_a_pull_request_that_is_stacked_on_the_watched_one():
    more = "\n  - { id: tidy, needs: address, workspace: new, command: edit, deliver: push }"
    h = opened(ADDRESS + ", deliver: pr }" + more)
    look(h, checks="failed")
    h.report(h.take(LOOKS), driver=LOOKS)
    assert delivered(h, {"result": "opened", "branch": "upper"}, f"{URL}0")["target"] == "topic"
    h.report(h.take(LOOKS), driver=LOOKS)
    assert delivered(h, {"result": "updated", "branch": "upper"}, f"{URL}0")["target"] == "upper"
    assert not landed_branches(h.run)


@pytest.mark.parametrize("action", ["prompt: Look.", "command: test"])
def test_steps_on_the_head_count_as_agents_work_if_the_workflow_has_an_agent(action):
    h = opened(ADDRESS + f" }}\n  - {{ id: last, needs: address, {action} }}")
    look(h, checks="failed")
    assert touches_agent_work(h.run, h["address"]) == action.startswith("prompt")


def test_a_forks_head_is_not_run_by_a_run_that_began_elsewhere():
    flow = "steps: [{id: news, wait: {for: checks_passed}}, {id: try, needs: news, command: test}]"
    h = Harness(flow, origin=ON_PR)
    watched = {"thread": PR, "head": {"branch": "topic", "commit": "h1"}, "fork": True}
    outputs = outputs_for("checks_passed", 7)
    h.report(h.take(LOOKS), "success", LOOKS, watched=watched, outputs=outputs)
    h.next(LOOKS)
    assert h["try"].failure["code"] == "fork_code"


def test_a_run_on_a_fork_reads_its_new_head_and_merges_nothing():
    flow = "steps: [{id: news, wait: {for: conflict}}, {id: read, needs: news, prompt: Look.}]"
    h = Harness(flow, origin=ON_PR | {"fork": True})
    watched = {"thread": PR, "head": {"branch": "topic", "commit": "h1"}, "fork": True}
    watched["target"] = {"branch": "main", "commit": "t1"}
    h.report(h.take(LOOKS), "success", LOOKS, watched=watched, outputs=outputs_for("conflict", 7))
    spec = workspace_for(h.run, h["read"])
    assert (spec["start"], spec["merge"], spec["head"]["fork"]) == ("h1", [], True)
