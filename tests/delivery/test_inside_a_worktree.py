"""`deliver` on a step that continues a branch: one pull request, with only delivered commits."""

import json

from tests.ci.forges import on_both_forges, with_branches
from tests.delivery.watching import Watching
from tests.rigs.repos import git


def files_on(ci, branch) -> set[str]:
    listed = git(ci.fetched(), "ls-tree", "--name-only", ci.refs()[f"heads/{branch}"])
    return {name for name in listed.split() if name.startswith("f-")}


def inside(*steps, outer="") -> str:
    lines = "".join(f"\n              - {{workspace: continue, {step}}}" for step in steps)
    return f"""
        steps:
          - id: work
            workspace: new
            {outer}
            workflow:
             steps:{lines}
    """


@on_both_forges
def test_a_loop_makes_one_pull_request(pipeline, platform):
    again = "loop: {back_to: a, max_iterations: 3, while: length(steps.a.passes) < 3}"
    body = inside(
        f"id: a, command: touch f-$BATON_PASS, deliver: pr, {again}",
        "id: b, needs: a, env: {A: '{{ steps.a.pr.url }}', B: '{{ steps.a.passes[0].pr.url }}'}, "
        "command: mark $A $B",
    )
    ci = with_branches(pipeline(body, platform=platform))
    job = ci.job()
    assert job.run("flow").status == 0
    [request] = ci.forge.requests
    assert (request.target, files_on(ci, request.branch)) == ("main", {"f-1", "f-2", "f-3"})
    [url] = json.loads(job.outputs["pr-urls"])
    assert ci.marks == [f"{url} {url}"]


def test_later_work_reaches_the_pull_request_only_by_a_delivery(pipeline):
    body = inside(
        "id: a, command: touch f-a, deliver: {title: First}",
        "id: b, needs: a, command: 'touch f-b; exit 1', deliver: pr",
    )
    ci = with_branches(pipeline(body))
    assert ci.job().run("flow").status == 1
    [request] = ci.forge.requests
    assert (request.title, files_on(ci, request.branch)) == ("First", {"f-a"})
    assert "work.a" in request.body and "work.b" not in request.body


def test_a_later_delivery_is_checked_for_protected_paths(pipeline):
    body = inside(
        "id: a, command: touch f-a, deliver: pr",
        "id: b, needs: a, command: 'touch f-b .gitlab-ci.yml', deliver: pr",
    )
    ci = with_branches(pipeline(body))
    assert ci.job().run("flow").steps["work.b"]["code"] == "protected_path"
    assert files_on(ci, ci.forge.requests[0].branch) == {"f-a"}


def test_parallel_steps_and_the_enclosing_step_share_the_pull_request(pipeline):
    body = inside(
        "id: a, command: touch f-a, deliver: pr",
        "id: b, needs: [], command: touch f-b, deliver: pr",
        "id: c, needs: [a, b], command: touch f-c",
        outer="deliver: pr",
    )
    ci = with_branches(pipeline(body))
    done = ci.job().run("flow")
    [request] = ci.forge.requests
    assert files_on(ci, request.branch) == {"f-a", "f-b", "f-c"}
    results = [done.steps[path]["delivery"]["result"] for path in ("work.a", "work.b", "work")]
    assert results == ["opened", "updated", "updated"]


def test_a_later_branch_targets_the_pull_request(pipeline):
    body = inside("id: a, command: touch f-a, deliver: pr").rstrip() + (
        "\n          - {id: top, needs: work, workspace: new, command: touch f-top, deliver: pr}"
    )
    ci = with_branches(pipeline(body))
    assert ci.job().run("flow").status == 0
    lower, upper = ci.forge.requests
    assert (lower.target, upper.target) == ("main", lower.branch)


SHARED = """
    workspace: new
    steps:
      - {id: a, workspace: continue, command: touch f-a, deliver: {key: tidy}}
      - {id: b, needs: [], workspace: continue, command: touch f-b}
      - {id: c, needs: [a, b], workspace: continue, command: touch f-c, deliver: pr}
"""


@on_both_forges
def test_a_job_that_only_delivers_gives_the_commit_at_which_the_step_ended(pipeline, platform):
    ci = with_branches(pipeline(SHARED, platform=platform))
    first, second, third = ci.job(), ci.job(), ci.job()
    assert first.run("flow", "--no-push").steps["b"]["status"] == "succeeded"
    first.upload("one")
    assert second.run("flow", "--only", "a").steps["a"]["delivery"]["result"] == "opened"
    [request] = ci.forge.requests
    assert files_on(ci, request.branch) == {"f-a"}
    second.upload("two")
    assert third.run("flow").status == 0
    assert len(ci.forge.requests) == 1 and files_on(ci, request.branch) == {"f-a", "f-b", "f-c"}


def test_a_later_run_finds_the_pull_request_by_its_key(pipeline):
    ci = with_branches(pipeline(SHARED.replace("f-c", "f-$BATON_RUN")))
    assert ci.job().run("flow").status == 0
    run = ci.job(pipeline=8).run("flow").data["run"]
    [request] = ci.forge.requests
    assert files_on(ci, request.branch) == {"f-a", "f-b", f"f-{run}"}


def test_a_file_with_a_workspace_gives_its_caller_a_branch_to_deliver(pipeline):
    child = (
        "schemaVersion: v1alpha1\nname: child\ndescription: d\nworkspace: new\n"
        "steps: [{id: a, workspace: continue, command: touch f-a}]"
    )
    body = "steps: [{id: call, workflow: child, deliver: pr}]"
    ci = with_branches(pipeline(body, {".baton/workflows/child.yaml": child}))
    assert ci.job().run("flow").status == 0
    assert files_on(ci, ci.forge.requests[0].branch) == {"f-a"}


FOLLOWING = """
    on: {comment: "*"}
    steps:
      - id: open
        workspace: new
        workflow:
          steps: [{id: edit, prompt: Edit., output: {replies: [string]}, deliver: pr}]
      - {id: news, needs: open, wait: {for: [feedback]}}
      - id: mend
        needs: news
        if: steps.news.outputs.reason == 'feedback'
        workspace: new
        loop: {back_to: news, max_iterations: 5}
        workflow:
          steps: [{id: edit, prompt: Mend., output: {replies: [string]}, deliver: push}]
"""


def test_after_a_wait_it_adds_to_what_people_did(pipeline):
    project = Watching(pipeline, FOLLOWING)
    project.begin(project.forge.add_issue(), "touch first mistake")
    project.push(project.pr.branch, {"theirs": "x"})
    project.ask()
    project.round("cp theirs second")
    assert project.changed() == ["first", "mistake", "second", "theirs"]

    project.rewrite("origin/main", {"first": "", "rewritten": "x"})
    project.ask()
    project.round("test ! -e mistake; touch third")
    assert project.changed() == ["first", "rewritten", "third"]
    assert len(project.forge.requests) == 1
