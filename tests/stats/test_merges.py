"""Pull requests that real runs opened, and what each forge says of them later."""

import pytest

from tests.rigs.baton import workflow
from tests.rigs.repos import git, write
from tests.stats.test_real_runs import TOOL, stats
from tests.waiting.rig import on_github, on_gitlab

pytestmark = pytest.mark.slow

FLOW = """
inputs: {key: string}
steps:
  - {id: think, model: large, prompt: 10 1.5}
  - id: change
    needs: think
    workspace: new
    env: {RUN: "{{ run.id }}", KEY: "{{ inputs.key }}"}
    command: echo "$RUN" > "$KEY"
    deliver: {key: "{{ inputs.key }}"}
"""
WAIT = "  - {id: news, needs: change, wait: {}}\n"


def deliver(project, key):
    return project.laptop("run", "flow", "--input", f"key={key}", "--json")


def requests(group):
    return tuple(group["pull_requests"].values())  # opened, updated, merged, closed, open, unknown


def test_one_call_says_which_were_merged_and_each_counts_once(following):
    project = following(FLOW, TOOL)
    baton, forge = project.laptop, project.forge
    for key in "abc":
        assert deliver(project, key).status == 0
    write(baton.repo, workflow(FLOW.replace("10 1.5", "10 0.5")))
    assert deliver(project, "a").status == 0
    forge.merge(forge.requests[0])
    forge.close(forge.requests[1])

    forge.calls.clear()
    [group] = stats(baton)["groups"]
    assert (requests(group), len(forge.calls)) == ((3, 0, 1, 1, 1, 0), 1)
    assert (group["cost_per_merged_usd"], group["cost_per_merged_complete"]) == (5, True)
    old, new = stats(baton, "--by", "version")["groups"]
    assert (requests(old), old["cost_per_merged_usd"]) == ((3, 0, 1, 1, 1, 0), 4.5)
    assert (requests(new), new["cost_per_merged_usd"]) == ((0, 1, 0, 0, 0, 0), None)
    steps = {each["step"]: requests(each) for each in stats(baton, "--by", "step")["groups"]}
    assert steps == {"think": (0, 0, 0, 0, 0, 0), "change": (3, 0, 1, 1, 1, 0)}
    [model] = stats(baton, "--by", "model")["groups"]
    assert (requests(model), model["cost_per_merged_usd"]) == ((3, 0, 1, 1, 1, 0), 5)

    forge.delete(forge.requests[2])
    text = " ".join(baton("stats").out.split())
    assert "flow 3 1 or more 1 1 ~$5.00 or less" in text and "perhaps deleted" in text

    forge.calls.clear()
    baton.env[project.token_variable] = ""
    found = stats(baton)
    assert requests(found["total"]) == (3, 0, None, 0, 0, 3) and not forge.calls
    assert found["total"]["cost_per_merged_usd"] is None
    assert f"3 pull requests were merged. Set {project.token_variable}" in found["notes"][0]
    assert "flow 3 unknown 3 unknown" in " ".join(baton("stats").out.split())


@on_gitlab
def test_what_a_wait_saw_needs_no_call(following):
    project = following(FLOW + WAIT, TOOL)
    for key, end in ("a", project.forge.merge), ("b", project.forge.close):
        assert deliver(project, key).data["status"] == "waiting"
        end(project.pr)
        assert project.laptop("resume", "last").status == 0
    without = project.laptop("stats", "--json", **{project.token_variable: ""}).data
    assert (requests(without["total"]), without["notes"]) == ((2, 0, 1, 1, 0, 0), [])

    project.pr.open = True  # a closed one can be reopened, so the forge is asked about that one
    project.forge.calls.clear()
    assert requests(stats(project.laptop)["total"]) == (2, 0, 1, 0, 1, 0)
    [call] = project.forge.calls
    assert call.body["variables"]["iids"] == [str(project.pr.number)]


@on_github
def test_a_forge_that_refuses_or_another_origin_leaves_the_other_figures(following):
    project = following(FLOW, TOOL)
    baton, forge = project.laptop, project.forge
    deliver(project, "a")
    forge.merge(project.pr)
    done = baton("stats", "--json", GH_TOKEN="a-token-that-has-expired")
    assert (done.status, requests(done.data["total"])) == (0, (1, 0, None, 0, 0, 1))
    assert done.data["total"]["cost_usd"] == 1.5 and "Give a valid token" in done.data["notes"][0]

    # The same number there is another pull request.
    forge.calls.clear()
    git(baton.repo, "remote", "set-url", "origin", f"{forge.url}/someone/else")
    found = stats(baton)
    assert requests(found["total"]) == (1, 0, None, 0, 0, 1) and not forge.calls
    assert "correct origin's URL" in found["notes"][0]
