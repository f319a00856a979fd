"""Commits survive the loss of a runner, and origin stores each only once."""

import re
import signal

from tests.rigs.baton import wait_until
from tests.rigs.repos import commit, git

SIZE = 300_000
LARGE = f"head -c {SIZE} /dev/urandom"
KEY = "a-value-that-must-stay-here"
# A read-only step that writes has its files saved under refs/baton/kept/.
SCRIBBLES = "workspace: read-only, allow_failure: true"


def run_ref_bytes(ci):
    return int(git(ci.origin, "rev-list", "--objects", "--disk-usage", "--glob=refs/baton/runs/*"))


def named_ref(step):
    return re.search(r"refs/baton/kept/[\w-]+", step["message"])[0]


def test_kept_work_passes_through_jobs_and_shards_unless_it_holds_a_secret(pipeline):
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
    by_hand = ci.laptop().repo
    git(by_hand, "fetch", "--quiet", shard.state / "branches.bundle", "refs/baton/kept/*:refs/k/*")
    assert len(git(by_hand, "for-each-ref", "refs/k").splitlines()) == 2
    merge = ci.job("merge", given=[shard])
    done = merge.run()
    notes = {each["ref"]: each["note"] for each in done.data["kept"]}
    assert "The value of KEY is in the file note" in notes[named_ref(done.steps["leak"])]
    assert f"`baton diff {done.data['run']}`" in notes[named_ref(done.steps["first"])]
    laptop = ci.laptop()
    assert laptop("diff", done.data["run"]).status == 0
    for clone in (merge.repo, laptop.repo):
        refs = git(clone, "for-each-ref", "--format=%(refname)", "refs/baton/kept").split()
        assert {ref: git(clone, "show", f"{ref}:note") for ref in refs} == {
            named_ref(done.steps["first"]): "first",
            named_ref(done.steps["each[0]"]): "item",
        }


def test_pushed_commits_are_not_bundled_in_the_run_ref(pipeline):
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


def test_held_branch_is_stored_once_in_the_run_ref(pipeline):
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


def test_run_ref_never_has_a_report_without_its_commit(pipeline):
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


def test_late_shards_work_is_set_aside_until_a_job_can_push(pipeline):
    ci = pipeline("""
        steps:
          - {id: list, command: "echo '[1]'"}
          - {id: each, needs: list, for_each: steps.list.outputs, workspace: new,
             command: echo $JOB > by}
    """)
    scatter = ci.job("scatter")
    scatter.run("flow", "--scatter")
    late, merge = ci.job("shard", given=[scatter], JOB="late"), ci.job("merge", given=[scatter])
    late.run("--shard", "1/1", "--no-push")
    assert merge.run(JOB="merge").status == 0
    reader = ci.job("reader", given=[merge, late])
    done = reader.run("--no-push", as_json=False)
    assert "Work on no branch is kept as refs/baton/kept/set-aside-" in done.out
    assert "branches.bundle" in done.out
    last = ci.job("last", given=[reader])
    done = last.run()
    [(name, tip)] = ci.refs(f"refs/heads/baton/{done.data['run']}/set-aside/").items()
    assert git(ci.origin, "show", f"{tip}:by") == "late"
    assert name in done.data["kept"][0]["note"]
    assert not (last.state / "branches.bundle").exists()


def test_late_commit_of_a_stopped_step_is_kept(pipeline):
    ci = pipeline("""
        steps:
          - id: w
            workspace: new
            workflow:
              ends: {done: succeeded}
              steps:
                - {id: slow, workspace: continue, command: echo half > file; hold slow}
                - {id: quick, needs: [], workspace: checkout, command: hold quick, end: done}
    """)
    process = ci.job().start("flow", until="slow")
    ci.reach("quick", process)
    ci.release("quick")
    done, laptop = process.finish(), ci.laptop()
    assert laptop("diff", done.data["run"]).status == 0
    [kept] = done.data["kept"]
    assert git(laptop.repo, "rev-parse", kept["ref"]) == done.steps["w.slow"]["changes"]["to"]


def test_lost_artifacts_are_rebuilt_from_the_original_commits(pipeline):
    ci = pipeline(
        """
        steps:
          - {id: tool, command: mark tool; echo tool > built, artifacts: [built]}
          - id: bump
            needs: tool
            workspace: new
            command: mark bump; echo + >> version; cat $BATON_ARTIFACTS/tool/built version > app
            artifacts: [app]
          - {id: test, needs: bump, command: mark test}
          - {id: ship, needs: test, workspace: read-only, once: true, requires: {labels: [late]},
             command: 'mark "$(cat $BATON_ARTIFACTS/bump/app version | xargs | tr -d " ")"'}
        """,
        {".gitignore": "built\n", "version": "1\n"},
    )
    first = ci.job().run("flow", "--handoff")
    branches = ci.refs("refs/heads/")
    done = ci.job("second").run("--labels", "late")  # with no handoff
    assert done.status == 0
    assert ci.marks == ["tool", "bump", "test", "tool", "bump", "tool1+1+"]
    assert (done.steps["bump"], ci.refs("refs/heads/")) == (first.steps["bump"], branches)
    assert done.data["kept"] == []


def test_shard_reruns_an_agent_once_to_rebuild_a_lost_artifact(pipeline):
    config = """
        tools: {default: agent}
        custom_tools:
          agent:
            command: |
              mark agent; echo line >> code; git add code; git commit -qm Edit
              wc -l < code > report; echo {} > "$BATON_RESULT"
    """
    body = """
        steps:
          - {id: write, workspace: new, prompt: Write it., artifacts: [report]}
          - {id: list, needs: write, command: "echo '[1, 2, 3]'"}
          - {id: each, needs: list, for_each: steps.list.outputs, workspace: new,
             command: test -s $BATON_ARTIFACTS/write/report -a ! -e report; wc -l < code}
    """
    ci = pipeline(body, {".baton/config.yaml": config})
    ci.job().run("flow", "--only", "write,list", "--handoff")
    scatter = ci.job("scatter")  # with no handoff
    scatter.run("--scatter")
    shard = ci.job("shard", given=[scatter])
    assert shard.run("--shard", "1/1").status == 0
    done = ci.job("merge", given=[shard]).run()
    assert (done.status, ci.marks, done.data["kept"]) == (0, ["agent"] * 2, [])
    assert [done.steps[f"each[{n}]"]["outputs"] for n in range(3)] == [1, 1, 1]


def test_local_resume_keeps_the_run_refs_kept_work_and_adds_none(pipeline):
    ci = pipeline(f"""
        steps:
          - {{id: edit, workspace: new, command: echo x > x}}
          - {{id: job, needs: edit, {SCRIBBLES}, command: echo job > note}}
          - {{id: home, needs: job, {SCRIBBLES}, command: echo home > note}}
    """)
    run = ci.job().run("flow", "--only", "edit,job", "--handoff").data["run"]
    done, other = ci.laptop()("resume", run, "--json"), ci.laptop()
    assert ["only in the clone" in each["note"] for each in done.data["kept"]] == [False, True]
    assert other("diff", run).status == 0
    refs = git(other.repo, "for-each-ref", "--format=%(refname)", "refs/baton/kept")
    assert refs == named_ref(done.steps["job"])


def test_local_resume_keeps_private_branches_out_of_the_run_ref(pipeline):
    ci = pipeline("""
        steps:
          - {id: edit, workspace: new, command: echo x > x}
          - {id: home, needs: edit, workspace: new, command: git merge --no-edit mine}
    """)
    run = ci.job().run("flow", "--only", "edit", "--handoff").data["run"]
    laptop = ci.laptop()
    git(laptop.repo, "switch", "--quiet", "--create", "mine")
    commit(laptop.repo, {"private": "notes"})
    git(laptop.repo, "switch", "--quiet", "main")
    assert laptop("resume", run, "--json").data["status"] == "succeeded"
    assert "bundle" not in git(ci.origin, "log", "--name-only", f"refs/baton/runs/{run}")


def test_rebuilt_artifact_with_different_content_is_reported(pipeline):
    ci = pipeline(
        f"""
        steps:
          - {{id: build, command: {LARGE} > app; echo > same, artifacts: [app, same]}}
          - {{id: ship, needs: build, requires: {{labels: [late]}}, command: mark ship}}
        """,
        {".gitignore": "app\nsame\n"},
    )
    run = ci.job().run("flow", "--handoff").data["run"]
    done = ci.job().run("--run", run, "--labels", "late")
    assert (done.status, "build built app again, with other content" in done.err) == (0, True)


def test_clean_removes_a_run_once_its_kept_work_is_merged(pipeline):
    ci = pipeline(f"""
        steps:
          - {{id: edit, workspace: new, command: echo x > x, deliver: push}}
          - {{id: note, needs: edit, {SCRIBBLES}, command: echo kept > note}}
    """)
    done = ci.job().run("flow")
    laptop = ci.laptop()
    assert laptop("diff", done.data["run"], "edit").status == 0
    laptop("clean", "--remote")
    assert ci.refs("refs/baton/runs/")
    git(laptop.repo, "cherry-pick", named_ref(done.steps["note"]))
    git(laptop.repo, "push", "--quiet")
    laptop("clean", "--remote")
    assert ci.refs("refs/baton/runs/") == {}
