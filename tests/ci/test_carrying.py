"""No commit dies with a runner, and none goes to origin twice."""

import re
import signal

from tests.ci.forges import hasty  # noqa: F401
from tests.rigs.baton import wait_until
from tests.rigs.repos import git

SIZE = 300_000
LARGE = f"head -c {SIZE} /dev/urandom"
KEY = "a-value-that-must-stay-here"
# A read-only step that writes has its files saved under refs/baton/kept/.
SCRIBBLES = "workspace: read-only, allow_failure: true"


def run_ref_bytes(ci):
    return int(git(ci.origin, "rev-list", "--objects", "--disk-usage", "--glob=refs/baton/runs/*"))


def named_ref(step):
    return re.search(r"refs/baton/kept/[\w-]+", step["message"])[0]


def test_kept_work_goes_from_job_to_job_and_through_shards_but_not_with_a_secret(pipeline):
    ci = pipeline(f"""
        steps:
          - {{id: edit, workspace: new, command: echo x > x}}
          - {{id: first, needs: edit, {SCRIBBLES}, command: echo first > note}}
          - {{id: leak, needs: edit, {SCRIBBLES}, requires: {{env: [KEY]}},
             command: echo $KEY > note}}
          - {{id: list, needs: [first, leak], command: "echo '[1]'"}}
          - {{id: each, needs: list, for_each: steps.list.outputs, {SCRIBBLES},
             command: echo item > note}}
    """)
    scatter = ci.job("scatter", KEY=KEY)
    assert scatter.run("flow", "--scatter", "--no-push", "--env", "KEY").status == 0
    shard = ci.job("shard", given=[scatter])
    assert shard.run("--shard", "1/1", "--no-push").status == 0
    merge = ci.job("merge", given=[shard])
    done = merge.run()
    laptop = ci.laptop()
    assert laptop("diff", done.data["run"]).status == 0
    for clone in (merge.repo, laptop.repo):
        refs = git(clone, "for-each-ref", "--format=%(refname)", "refs/baton/kept").split()
        assert {ref: git(clone, "show", f"{ref}:note") for ref in refs} == {
            named_ref(done.steps["first"]): "first",
            named_ref(done.steps["each[0]"]): "item",
        }


def test_commits_that_are_pushed_stay_out_of_the_run_ref(pipeline):
    ci = pipeline(f"""
        steps:
          - {{id: a, workspace: new, command: {LARGE} > a}}
          - {{id: b, needs: [], workspace: new, command: {LARGE} > b}}
          - {{id: gate, needs: [a, b], approve: Go on?}}
          - {{id: c, needs: gate, workspace: new, command: {LARGE} > c}}
          - {{id: d, needs: c, workspace: read-only, once: true, command: "true"}}
    """)
    first = ci.job()
    assert first.run("flow", "--handoff", "--no-push").status == 0
    done = ci.job("second", given=[first]).run("--respond", "gate=yes")
    assert (done.status, done.data["unpushed"]) == (0, [])
    assert run_ref_bytes(ci) < SIZE / 3


def test_a_held_branch_is_stored_once_and_outlives_its_runner(pipeline):
    ci = pipeline(f"""
        steps:
          - id: change
            workspace: new
            workflow:
              steps:
                - {{id: a, workspace: continue, command: "{LARGE} > a; touch .gitlab-ci.yml"}}
                - {{id: b, needs: a, workspace: continue, once: true, command: echo b > b}}
                - {{id: gate, needs: b, approve: Go on?}}
                - {{id: c, needs: gate, workspace: continue, command: echo c > c}}
    """)
    run = ci.job().run("flow", "--handoff").data["run"]
    job = ci.job("second")  # with no handoff
    done = job.run("--respond", "change.gate=yes")
    assert done.data["status"] == "succeeded"
    assert SIZE < run_ref_bytes(ci) < SIZE * 1.2
    assert re.findall(r"(?m)^\+(\w)$", ci.laptop()("diff", run, "change.c").out) == ["c"]


def test_a_report_waits_for_its_push_and_is_never_in_the_run_ref_without_its_commit(pipeline):
    ci = pipeline("steps: [{id: a, workspace: new, command: mark a; echo a > a}]")
    stuck = ci.stage / "stuck"
    ci.hook(f"if grep -q refs/heads/; then touch {stuck}; sleep 60; fi")
    process = ci.job().start("flow")
    wait_until(stuck.exists)
    process.signal(signal.SIGTERM)
    run = process.finish().data["run"]
    ci.hook(None)
    done = ci.job("second").run("--takeover")
    assert (done.status, ci.marks) == (0, ["a"])
    assert git(ci.origin, "show", f"baton/{run}/a/p1:a") == "a"
