"""A run takes in commits that people push to its branches, or to main, while it waits."""

import pytest

from tests.ci.forges import push_by_hand
from tests.rigs.repos import commit, git
from tests.rigs.workflows_rule import lacks_workflows_permission

REVIEWED = """
    steps:
      - id: change
        workspace: new
        deliver: push
        workflow:
          steps:
            - {id: draft, workspace: continue, command: echo 1 > draft}
            - {id: ok, needs: draft, approve: Go on}
            - {id: list, needs: ok, workspace: continue, command: ls > list}
"""
EACH = """
    inputs: {names: [string]}
    steps:
      - id: each
        for_each: inputs.names
        workspace: new
        env: {NAME: "{{ item }}"}
        command: echo "$NAME" > "$NAME"
        deliver: push
"""


def test_later_steps_and_the_delivery_include_a_reviewers_commit(pipeline):
    ci = pipeline(REVIEWED)
    run = ci.job().run("flow", "--park").data["run"]
    theirs = push_by_hand(ci, f"baton/{run}/change/p1", {"fix": "mine"})
    done = ci.job(pipeline=8).run("--run", run, "--respond", "change.ok=yes")
    assert (done.status, done.data["unpushed"]) == (0, [])
    assert git(ci.origin, "show", "main:list").split() == ["draft", "fix", "list"]
    assert theirs in git(ci.origin, "rev-list", "main").split()
    changes = done.steps["change.list"]["changes"]
    assert git(ci.origin, "diff", "--name-only", changes["from"], changes["to"]) == "list"


def test_manual_change_to_a_protected_path_stays_on_the_branch_unseen_by_steps(pipeline):
    ci = pipeline(REVIEWED.replace("deliver: push", "deliver: pr"))
    run = ci.job().run("flow", "--park").data["run"]
    push_by_hand(ci, branch := f"baton/{run}/change/p1", {"CODEOWNERS": "* me"})
    assert ci.job(pipeline=8).run("--run", run, "--respond", "change.ok=yes").status == 0
    assert git(ci.origin, "show", f"{branch}:list", f"{branch}:CODEOWNERS") == "draft\nlist\n* me"


def test_items_in_two_shards_push_to_one_branch(pipeline):
    ci = pipeline(EACH)
    plan = ci.job("plan")
    plan.run("flow", "--inputs", '{"names": ["w", "x", "y", "z"]}', "--scatter", "--handoff")
    shards = [ci.job(f"shard-{n}", given=[plan]) for n in (1, 2)]
    started = [job.start("--shard", f"{n}/2", "--handoff") for n, job in enumerate(shards, 1)]
    assert [process.finish().status for process in started] == [0, 0]
    done = ci.job("merge", given=[plan, *shards]).run()
    assert done.status == 0
    assert git(ci.origin, "ls-tree", "--name-only", "main").split() == [".baton", *"wxyz"]


@pytest.mark.parametrize("conflicts", [False, True])
def test_delivery_handles_a_change_to_mains_workflow_files(pipeline, conflicts):
    body = "steps: [{id: a, workspace: new, command: mark a; echo 1 > a, deliver: pr}]"
    ci = pipeline(body, {".github/workflows/ci.yml": "old"})
    lacks_workflows_permission(ci.origin)
    (first := ci.job()).run("flow", "--no-push", "--handoff")
    push_by_hand(ci, "main", {".github/workflows/ci.yml": "new", "a" if conflicts else "b": "2"})
    done = (second := ci.job("deliver", given=[first])).run()
    if conflicts:
        assert "`token` has the `workflows` permission" in done.steps["a"]["message"]
        lacks_workflows_permission(ci.origin, False)
        done = ci.job("deliver", given=[second], attempt=2).run()
    [request] = ci.forge.requests
    assert (done.status, ci.marks) == (0, ["a"])
    assert git(ci.origin, "diff", "--name-only", f"main...{request.branch}") == "a"


def test_push_record_is_removed_with_its_branch(pipeline):
    ci = pipeline("steps: [{id: a, workspace: new, command: echo 1 > a}]", platform="generic")
    changes = ci.job().run("flow", "--no-checkpoint").steps["a"]["changes"]
    laptop = ci.laptop()
    laptop("clean", "--remote")
    assert list(ci.refs("refs/baton-pushed/").values()) == [changes["to"]]
    git(ci.origin, "update-ref", "refs/heads/main", changes["to"])
    laptop("clean", "--remote")
    assert list(ci.refs()) == ["heads/main"]


def test_manual_fix_reaches_a_local_run_once_it_is_pushed(pipeline):
    ci = pipeline(REVIEWED.replace("approve: Go on", "command: test -e fix"))
    baton = ci.laptop()
    branch = f"baton/{baton('run', 'flow', '--json').data['run']}/change/p1"
    git(baton.repo, "switch", "--quiet", branch)
    commit(baton.repo, {"fix": ""})
    git(baton.repo, "switch", "--quiet", "-")
    baton("retry", "last")
    assert f"`git push origin {branch}`" in baton("resume", "last").err
    git(baton.repo, "push", "--quiet", "origin", branch)
    baton("retry", "last")
    done = baton("resume", "last", "--json")
    assert (done.status, done.data["kept"]) == (0, []), done.err
    assert git(ci.origin, "show", "main:list").split() == ["draft", "fix", "list"]


def test_delivery_succeeds_after_a_person_merges_main_into_the_branch(pipeline):
    ci = pipeline(REVIEWED)
    run = ci.job().run("flow", "--park").data["run"]
    theirs = push_by_hand(ci, "main", {"other": ""})
    done = ci.job(pipeline=8).run("--run", run, "--respond", "change.ok=yes")
    branch = f"baton/{run}/change/p1"
    assert f"Merge main into {branch}" in done.steps["change"]["message"]
    git(ci.fetched(), "switch", "--quiet", "--detach", f"origin/{branch}")
    git(ci.repo, "merge", "--quiet", "--no-edit", theirs)
    git(ci.repo, "push", "--quiet", "origin", f"HEAD:{branch}")
    assert ci.job(pipeline=9).run("--run", run, "--retry-failed").status == 0
    assert {"list", "other"} <= set(git(ci.origin, "ls-tree", "--name-only", "main").split())
