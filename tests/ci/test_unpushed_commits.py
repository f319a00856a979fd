"""Work based on an unpushed commit stays off origin until its author pushes that commit."""

import json
import subprocess

import pytest

from tests.ci.forges import with_branches
from tests.rigs.repos import commit, git

FIX = "steps: [{id: fix, workspace: new, command: 'mark fix; echo fixed > file'%s}]"


def origin_has(origin, name):
    """Whether origin has that object at all, or a file that names it, as a bundle would."""
    everything = ["git", "cat-file", "--batch-all-objects", "--batch"]
    objects = subprocess.run(everything, cwd=origin, capture_output=True, check=True).stdout
    return f"{name} commit".encode() in objects or b"git bundle" in objects


def own_clone(ci):
    """The author's whole clone, whose origin is also the forge."""
    url = f"{ci.forge.url}/{ci.forge.path}.git"
    git(ci.repo, "config", "remote.origin.url", url)
    git(ci.repo, "config", f"url.{ci.origin.as_uri()}.insteadOf", url)
    prefix = {"github": "GH", "gitlab": "GITLAB"}[ci.platform]
    env = {f"{prefix}_HOST": ci.forge.url, f"{prefix}_TOKEN": ci.forge.token}
    return lambda *arguments: ci.fork(*arguments, "--json", **env).finish()


@pytest.mark.parametrize(
    ("platform", "kind"), [("github", "pr"), ("gitlab", "pr"), ("github", "push")]
)
def test_delivery_warns_and_fails_until_the_base_is_pushed(pipeline, platform, kind):
    ci = with_branches(pipeline(FIX % f", deliver: {kind}", platform=platform))
    baton, private = own_clone(ci), commit(ci.repo, {"private": "notes"})
    done = baton("run", "flow")
    assert done.err.index("have not pushed") < done.err.index("[fix] started")
    assert (done.steps["fix"]["code"], origin_has(ci.origin, private)) == ("delivery_failed", False)
    git(ci.repo, "push", "--quiet")
    baton("retry", "last")
    done = baton("resume", "last")
    assert (done.status, ci.marks, "warning" in done.err) == (0, ["fix"], False)
    assert git(ci.origin, "show", f"{done.steps['fix']['delivery']['branch']}:file") == "fixed"


def test_base_pushed_while_steps_run_allows_the_delivery(pipeline):
    ci = pipeline(FIX.replace("mark", "hold") % ", deliver: push")
    commit(ci.repo, {"private": "notes"})
    process = ci.fork("run", "flow", "--json")
    ci.reach("fix", process)
    git(ci.repo, "push", "--quiet")
    ci.release("fix")
    assert process.finish().status == 0


def test_step_branches_wait_for_the_base_despite_a_stale_tracking_branch(pipeline):
    ci = pipeline(FIX % "")
    baton, public = own_clone(ci), ci.refs()["heads/main"]
    private = commit(ci.repo, {"private": "notes"})
    git(ci.repo, "update-ref", "refs/remotes/origin/main", private)
    assert "warning" not in baton("run", "flow").err  # it was not asked to push
    done = baton("resume", "last", "--push")
    assert "have not pushed" in done.data["unpushed"][0]["reason"]
    assert (done.status, ci.refs()) == (3, {"heads/main": public})
    git(ci.repo, "push", "--quiet", "origin", "main:elsewhere")
    assert baton("resume", "last", "--push").data["unpushed"] == []


def test_base_counts_as_pushed_on_a_branch_that_moved_since_the_last_fetch(pipeline):
    ci = pipeline(FIX % "")
    git(ci.repo, "switch", "--quiet", "--create", "shared")
    commit(ci.repo, {"shared": "1"})
    git(ci.repo, "push", "--quiet", "origin", "shared")
    git(ci.repo, "switch", "--quiet", "--create", "mine")
    other = ci.laptop("shared").repo
    commit(other, {"shared": "2"})
    git(other, "push", "--quiet")
    done = own_clone(ci)("run", "flow", "--push")
    assert (done.status, done.data["unpushed"], "warning" in done.err) == (0, [], False)


def test_target_branch_missing_on_origin_is_reported_before_any_step(pipeline):
    ci = with_branches(pipeline(FIX % ", deliver: pr"))
    git(ci.repo, "switch", "--quiet", "--create", "mine")
    done = own_clone(ci)("run", "flow")
    assert done.err.index("no branch mine") < done.err.index("[fix] started")
    assert "Push it, then retry" in done.steps["fix"]["message"]


@pytest.mark.parametrize("kind", ["push", "pr"])
def test_outdated_checkout_is_reported_before_any_step_only_for_push_delivery(pipeline, kind):
    ci = with_branches(pipeline(FIX % f", deliver: {kind}"))
    other = ci.laptop().repo
    commit(other, {"later": "x"})
    git(other, "push", "--quiet")
    done = own_clone(ci)("run", "flow")
    warned = "your checkout lacks" in done.err.partition("[fix] started")[0]
    assert (warned, done.status) == ((True, 1) if kind == "push" else (False, 0))


def test_local_branch_merged_by_a_step_is_not_published(pipeline):
    ci = pipeline("steps: [{id: fix, workspace: new, command: git merge wip, deliver: push}]")
    git(ci.repo, "switch", "--quiet", "--create", "wip")
    private = commit(ci.repo, {"private": "notes"})
    git(ci.repo, "switch", "--quiet", "main")
    baton = own_clone(ci)
    assert private[:12] in baton("run", "flow", "--push").steps["fix"]["message"]
    assert not origin_has(ci.origin, private)
    git(ci.repo, "push", "--quiet", "origin", "wip")
    baton("retry", "last")
    assert baton("resume", "last").status == 0


def test_unpushed_commits_stay_out_of_the_run_ref_but_in_the_handoff(pipeline):
    ci = pipeline("""
        steps:
          - {id: fix, workspace: new, command: mark fix; echo fixed > file}
          - {id: ask, needs: fix, approve: Sure?}
          - {id: more, needs: ask, workspace: new, command: test -f file}
    """)
    job = ci.job()
    private = commit(job.repo, {"private": "notes"})
    job.env["GITHUB_SHA"] = private
    done = job.run("flow", "--handoff")
    assert "have not pushed" in json.dumps(done.data["unpushed"])
    assert ci.refs("refs/baton/runs/") and not origin_has(ci.origin, private)
    git(job.repo, "push", "--quiet")
    assert ci.laptop()("respond", done.data["run"], "ask", "yes").status == 0  # the ref is ahead
    done = ci.job("later", given=[job]).run()
    assert (done.status, done.data["unpushed"], ci.marks) == (0, [], ["fix"])
