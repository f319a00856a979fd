"""`clean --remote` removes finished runs, and never leaves a branch without its run ref."""

import pytest

from tests.rigs.repos import commit, git

TWO_STEPS = """
steps:
  - {id: draft, workspace: new, command: echo draft > text}
  - {id: final, needs: draft, workspace: new, command: echo final > text; touch new; $ENDING}
"""


def on_origin(ci):
    return ci.refs("refs/heads/baton/") | ci.refs("refs/baton/")


def kept(done):
    return {row["name"].removesuffix(" on origin"): row["reason"] for row in done.data["kept"]}


@pytest.mark.parametrize("how", ["squash", "rebase"])
def test_clean_detects_a_squash_or_rebase_merge_in_a_shallow_clone(pipeline, how):
    ci = pipeline(TWO_STEPS, platform="generic")
    merged = ci.job().run("flow").steps["final"]["changes"]
    other = ci.job(ENDING="touch more").run("flow").data["run"]
    commit(ci.fetched(), {"unrelated": "1"})
    if how == "squash":
        git(ci.repo, "merge", "--quiet", "--squash", merged["to"])
        commit(ci.repo, {})
    else:
        git(ci.repo, "cherry-pick", f"{merged['base']}..{merged['to']}")
    commit(ci.repo, {"text": "rewritten since", "new": None})
    git(ci.repo, "push", "--quiet", "origin", "HEAD:main", f":{merged['branch']}")

    laptop, before = ci.laptop(), on_origin(ci)
    trial = laptop("clean", "--remote", "--dry-run", "--json")
    assert on_origin(ci) == before
    assert laptop("clean", "--remote", "--json").data == trial.data
    # A rebase also brought the other run's first step, whose work is the same.
    left = {f"runs/{other}", f"{other}/final/p1", *[f"{other}/draft/p1"] * (how == "squash")}
    assert set(on_origin(ci)) == left
    assert laptop("clean", "--remote", "--force").status == 0
    assert on_origin(ci) == {}


def test_clean_removes_a_squash_merged_local_run_without_force(pipeline):
    ci = pipeline(TWO_STEPS, platform="generic")
    tip = ci.run().steps["final"]["changes"]["to"]
    assert len(kept(ci("clean", "--json"))) == 2
    git(ci.repo, "merge", "--quiet", "--squash", tip)
    commit(ci.repo, {})
    commit(ci.repo, {"text": "rewritten since"})
    assert "Would remove refs/heads/baton/" in ci("clean", "--dry-run").out
    assert ci("clean", "--older-than", "1d", "--json").data["removed"] == []
    assert len(git(ci.repo, "branch", "--list", "baton/*").split()) == 2
    assert kept(ci("clean", "--json")) == {}
    assert git(ci.repo, "branch", "--list", "baton/*") == ""


def test_clean_keeps_a_failed_run_until_forced_and_old_enough(pipeline):
    ci = pipeline("steps: [{id: a, workspace: new, command: 'false'}]", platform="generic")
    run = ci.job().run("flow").data["run"]
    laptop, before = ci.laptop(), on_origin(ci)
    assert "failed" in kept(laptop("clean", "--remote", "--json"))[f"refs/baton/runs/{run}"]
    sweep = ("clean", "--remote", "--force", "--older-than", "2h")
    ci.skip_minutes(110)
    assert (laptop(*sweep).status, on_origin(ci)) == (0, before)
    ci.skip_minutes(20)
    assert (laptop(*sweep).status, on_origin(ci)) == (0, {})
    assert laptop("clean", "--older-than", "soon", "--json").error["code"] == "invalid_usage"


def test_clean_removes_orphaned_step_branches_but_not_a_persons_branch(pipeline):
    ci = pipeline(TWO_STEPS, platform="generic")
    done = ci.job().run("flow")
    run, draft = done.data["run"], done.steps["draft"]["changes"]["to"]
    updates = (f":refs/baton/runs/{run}", f"{draft}:main", f"{draft}:refs/heads/baton/{run}/mine")
    git(ci.fetched(), "push", "--quiet", "origin", *updates)
    laptop = ci.laptop()
    assert laptop("clean", "--remote", "--force", "--older-than", "1d", "--json").data == {
        "removed": [],
        "kept": [],
    }
    assert list(kept(laptop("clean", "--remote", "--json"))) == [f"refs/heads/baton/{run}/final/p1"]
    assert laptop("clean", run[:6], "--remote", "--force").status == 0
    assert list(on_origin(ci)) == [f"{run}/mine"]


def test_forced_clean_keeps_the_branch_of_an_open_pull_request(pipeline):
    ci = pipeline("steps: [{id: a, workspace: new, deliver: pr, command: touch a}]")
    run = ci.job().run("flow").data["run"]
    laptop, before = ci.laptop(), on_origin(ci)
    reasons = kept(laptop("clean", "--remote", "--force", "--json"))
    assert f"baton clean {run} --remote --force" in reasons[f"refs/heads/baton/{run}/a/p1"]
    assert on_origin(ci) == before
    assert (laptop("clean", run, "--remote", "--force").status, on_origin(ci)) == (0, {})


def test_rerun_after_clean_does_not_repeat_a_once_step(pipeline):
    """Before 19.3, GitLab does not tell a job that it is a retry."""
    ci = pipeline("steps: [{id: pay, once: true, command: mark pay}]", platform="gitlab")
    (first := ci.job("first")).run("flow", "--only", "none", "--handoff")
    assert ci.job(given=[first]).run("flow").status == 0
    for given in ([first], []):
        ci.laptop()("clean", "--remote", "--force")
        assert [name.split("/")[0] for name in on_origin(ci)] == ["markers"]
        assert ci.job(given=given).run("flow").steps["pay"]["code"] == "interrupted"
    assert ci.marks == ["pay"]


def test_status_omits_branches_and_kept_refs_after_clean(pipeline):
    script = "echo >a; git add a; git commit -qm A; git tag v2; echo b >a; git stash"
    baton = pipeline(f"steps: [{{id: a, workspace: new, command: '{script}'}}]").laptop()
    done = baton("run", "flow", "--json")
    assert (len(done.data["unpushed"]), len(done.data["kept"])) == (1, 1)
    assert "are not delivered: v2." in done.err
    baton("clean", "--force")
    after = baton("status", "last", "--json").data
    assert (after["unpushed"], after["kept"]) == ([], [])
