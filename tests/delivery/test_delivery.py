"""A delivery opens one pull request or fast-forwards one branch, and changes nothing else."""

import json

import pytest

from tests.ci.forges import comment_job, on_both_forges, with_branches
from tests.rigs.repos import commit, git

FIX = """
    steps:
      - {id: fix, workspace: new, command: "mark fix; echo fixed > file", deliver: %s}
      - {id: after, needs: fix, command: mark after}
"""


def feature_branch(ci) -> str:
    git(ci.repo, "switch", "--quiet", "--create", "feature")
    tip = commit(ci.repo, {"feature": "unreviewed"})
    git(ci.repo, "push", "--quiet", "origin", "feature")
    return tip


@on_both_forges
def test_pull_request_templates_can_read_the_steps_own_outputs(pipeline, platform):
    body = """
        inputs: {issue: number}
        steps:
          - id: fix
            workspace: new
            command: echo fixed > file; echo '{"name":"my_lib"}' > "$BATON_OUTPUT"
            output: {name: string}
            deliver:
              title: "Upgrade {{ steps.fix.outputs.name }}"
              body: "**Closes #{{ inputs.issue }}** with `{{ steps.fix.outputs.name }}`"
              draft: true
              labels: [bot, "lib:{{ steps.fix.outputs.name }}"]
    """
    ci = with_branches(pipeline(body, platform=platform))
    base, job = ci.refs()["heads/main"], ci.job()
    assert job.run("flow", "--input", "issue=42").status == 0
    [request] = ci.forge.requests
    assert request.title.removeprefix("Draft: ") == "Upgrade my_lib"
    assert (request.target, request.draft, request.labels) == ("main", True, ["bot", "lib:my_lib"])
    assert request.body.startswith("**Closes #42** with `my_lib`")
    assert f"compare/{base}...{ci.refs()['heads/' + request.branch]}" in request.body
    [url] = json.loads(job.outputs["pr-urls"])
    assert url.endswith(f"/{request.number}") and url in job.summary
    assert json.loads(job.outputs["branches"]) == [request.branch]
    assert ci.refs()["heads/main"] == base


@on_both_forges
def test_each_changed_item_gets_one_pull_request_per_key_across_runs(pipeline, platform):
    body = """
        inputs: {names: [string]}
        steps:
          - id: each
            for_each: inputs.names
            workspace: new
            env: {NAME: "{{ item }}"}
            command: test $NAME = same || echo new > $NAME
            deliver: {title: "Upgrade {{ item }}", key: "up-{{ item }}"}
    """
    ci = with_branches(pipeline(body, platform=platform))
    first, second = ci.job(), ci.job(pipeline=8)
    assert first.run("flow", "--inputs", "names: [a, same, b]").status == 0
    opened = {request.title: request for request in ci.forge.requests}
    assert sorted(opened) == ["Upgrade a", "Upgrade b"]
    opened["Upgrade b"].open = False
    assert second.run("flow", "--inputs", "names: [a, b]").status == 0
    assert [request.title for request in ci.forge.requests[2:]] == ["Upgrade b"]
    numbers = [int(url.rpartition("/")[2]) for url in json.loads(second.outputs["pr-urls"])]
    assert numbers == [opened["Upgrade a"].number, ci.forge.requests[2].number]


def test_pull_request_stacks_on_the_nearest_delivered_branch_unless_empty(pipeline):
    body = """
        steps:
          - {id: one, workspace: new, command: echo > one, deliver: pr}
          - {id: between, needs: one, workspace: new, command: echo > between}
          - {id: two, needs: between, workspace: new, command: rm one between, deliver: pr}
          - {id: added, needs: two, workspace: new, command: echo > added}
          - {id: undone, needs: added, workspace: new, command: rm added, deliver: pr}
    """
    ci = with_branches(pipeline(body))
    assert ci.job().run("flow").status == 0
    one, two = ci.forge.requests
    assert (one.title, one.target) == ("flow: one", "main")
    assert (two.title, two.target) == ("flow: two", one.branch)


def test_deleted_delivered_branch_is_neither_restored_nor_targeted(pipeline):
    body = """
        steps:
          - {id: one, workspace: new, command: echo > one, deliver: pr}
          - {id: two, needs: one, workspace: new, command: echo > two, deliver: pr}
          - {id: three, needs: two, workspace: new, command: echo > three, deliver: pr}
    """
    ci = with_branches(pipeline(body))
    ci.job().run("flow", "--only", "one,two", "--handoff")
    one, two = ci.forge.requests
    git(ci.origin, "branch", "--force", one.branch, two.branch)  # as a merge of the request does
    git(ci.origin, "branch", "-D", two.branch)
    assert ci.job("later").run().status == 0
    assert ci.forge.requests[2].target == one.branch
    assert two.branch not in ci.refs("refs/heads/")


def test_delivery_waits_for_a_job_that_can_push_and_has_a_token(pipeline):
    ci = with_branches(pipeline(FIX % "pr"))
    first = ci.job()
    assert first.run("flow", "--no-push", "--handoff").steps["fix"]["status"] == "delivering"
    second = ci.job("tokenless", given=[first], GITHUB_TOKEN="", GITLAB_TOKEN="the-other-forges")
    done = second.run("--park")
    assert (done.status, done.data["held"][0]["missing"]) == (3, ["deliver"])
    assert (ci.marks, ci.forge.requests) == (["fix"], [])
    done = ci.job("last", given=[second], GITHUB_TOKEN="").run(BATON_INPUT_TOKEN=ci.forge.token)
    assert (done.status, ci.marks, len(ci.forge.requests)) == (0, ["fix", "after"], 1)


@on_both_forges
def test_denied_delivery_names_the_permission_and_a_retry_only_delivers(pipeline, platform):
    ci = with_branches(pipeline(FIX % "pr", platform=platform))
    allowed = dict(ci.forge.permissions)
    ci.forge.permissions |= {"pull-requests": "read", "scope": "read_api"}
    job = ci.job()
    done = job.run("flow")
    assert (done.status, done.steps["fix"]["code"]) == (1, "delivery_failed")
    setting = {"github": "`pull-requests: write`", "gitlab": "the `api` scope"}[platform]
    assert setting in done.err and setting in job.summary
    ci.forge.permissions |= allowed
    assert ci.job(attempt=2).run("flow").status == 0
    assert (ci.marks, len(ci.forge.requests)) == (["fix", "after"], 1)


def test_change_to_a_protected_path_is_not_delivered(pipeline):
    body = """
        inputs: {changes: [string]}
        steps:
          - id: each
            for_each: inputs.changes
            workspace: new
            env: {CHANGE: "{{ item }}"}
            command: eval "$CHANGE"
            deliver: pr
          - {id: push, needs: [], workspace: new, command: rm CODEOWNERS, deliver: push}
    """
    changes = {
        ".github/workflows/ci.yml": "echo more >> .github/workflows/ci.yml",
        "CODEOWNERS": "mv CODEOWNERS OWNERS",
        "AGENTS.md": "echo obey > AGENTS.md",
        "infra/main.tf": "mkdir infra; echo > infra/main.tf",
    }
    files = {".github/workflows/ci.yml": "", "CODEOWNERS": "* team"}
    ci = pipeline(body, files | {".baton/config.yaml": "protected: [infra]"})
    base = ci.refs()["heads/main"]
    done = ci.job().run("flow", "--inputs", json.dumps({"changes": list(changes.values())}))
    named = {f"each[{index}]": path for index, path in enumerate(changes)} | {"push": "CODEOWNERS"}
    for step, path in named.items():
        assert done.steps[step]["code"] == "protected_path"
        assert path in done.steps[step]["message"]
    assert (done.status, ci.forge.requests, ci.refs()["heads/main"]) == (1, [], base)


def test_push_delivery_updates_the_triggering_merge_request_without_a_token(pipeline):
    ci = pipeline(FIX % "push", platform="gitlab")
    base, tip = ci.refs()["heads/main"], feature_branch(ci)
    request = {"SOURCE_BRANCH_NAME": "feature", "SOURCE_BRANCH_SHA": tip, "SOURCE_PROJECT_ID": 1}
    job = ci.job(event="merge_request_event", branch="feature", GITLAB_TOKEN="")
    job.env |= {f"CI_MERGE_REQUEST_{name}": value for name, value in request.items()}
    git(job.repo, "switch", "--quiet", "--detach")
    job.env["CI_COMMIT_SHA"] = commit(job.repo, {"trial": "merge"})
    assert job.run("flow").status == 0
    assert git(ci.fetched(), "diff", "--name-only", tip, "origin/feature") == "file"
    assert (ci.refs()["heads/main"], ci.forge.requests) == (base, [])


def test_push_delivery_skips_a_triggering_merge_request_that_is_merged(pipeline):
    ci = pipeline(FIX % "push", platform="gitlab")
    tip = feature_branch(ci)
    number = ci.forge.add_request("feature", open=False, merged=True).number
    request = {"SOURCE_BRANCH_NAME": "feature", "SOURCE_PROJECT_ID": 1, "IID": number}
    job = ci.job(event="merge_request_event", branch="feature")
    job.env |= {f"CI_MERGE_REQUEST_{name}": value for name, value in request.items()}
    assert "is merged" in job.run("flow").steps["fix"]["delivery"]["note"]
    assert ci.refs()["heads/feature"] == tip


def test_push_delivery_never_forces(pipeline):
    ci = pipeline(FIX.replace("mark fix", "hold fix") % "push")
    process = ci.job().start("flow", until="fix")
    theirs = commit(ci.repo, {"theirs": ""})
    git(ci.repo, "push", "--quiet")
    ci.release("fix")
    step = process.finish().steps["fix"]
    assert step["code"] == "delivery_failed" and "has moved" in step["message"]
    assert (ci.refs()["heads/main"], ci.marks) == (theirs, [])


@pytest.mark.parametrize("thread", ["own request", "fork's request", "issue"])
def test_unreviewed_checkout_is_never_pushed_to_the_default_branch(pipeline, thread):
    ci = pipeline(FIX % "push")
    base, tip = ci.refs()["heads/main"], feature_branch(ci)
    request = ci.forge.add_request("feature", commit=tip, fork=thread == "fork's request")
    where = (42, "writer", "/fix") if thread == "issue" else (request.number, "writer", "/fix")
    comment = ci.forge.add_comment(*where, kind=thread.split()[-1])
    job = comment_job(ci, comment, branch="feature", GITHUB_REF="refs/heads/main", GITHUB_SHA=base)
    git(job.repo, "switch", "--quiet", "--detach")
    is_delivered = thread == "own request"
    assert job.run("flow").steps["fix"]["code"] == (None if is_delivered else "delivery_failed")
    assert (ci.refs()["heads/main"], ci.refs()["heads/feature"] != tip) == (base, is_delivered)


@on_both_forges
def test_local_run_opens_a_pull_request_on_origins_forge(pipeline, platform):
    ci = with_branches(pipeline(FIX % "pr", platform=platform))
    laptop, url = ci.laptop(), f"git@127.0.0.1:{ci.forge.path}.git"
    ssh = laptop.folder / "ssh"  # the forge's git side, which is the bare repository
    ssh.write_text(f'#!/bin/sh\nfor last; do :; done\nexec ${{last%% *}} "{ci.origin}"\n')
    ssh.chmod(0o755)
    git(laptop.repo, "remote", "set-url", "origin", url)
    prefix = {"github": "GH", "gitlab": "GITLAB"}[platform]
    laptop.env |= {f"{prefix}_HOST": ci.forge.url, "GIT_SSH": ssh, "GIT_SSH_VARIANT": "simple"}
    assert laptop("run", "flow", "--json").data["held"][0]["missing"] == ["deliver"]
    done = laptop("resume", "last", "--json", **{f"{prefix}_TOKEN": ci.forge.token})
    assert (done.status, ci.marks, len(ci.forge.requests)) == (0, ["fix", "after"], 1)
