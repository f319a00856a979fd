"""The claim on the run ref allows one driver at a time, and the ref outlives that driver."""

import json
import signal
import time

from runner.store.handoff import read_handoff
from tests.ci.forges import comment_job, on_both_forges, thread_job
from tests.rigs.baton import wait_until
from tests.rigs.repos import git, write

CHAIN = """
steps:
  - {id: a, workspace: new, command: mark a; echo a > a}
  - {id: b, needs: a, command: mark b}
  - {id: c, needs: b, workspace: new, command: hold c; mark c; echo $JOB > c}
  - {id: d, needs: c, workspace: new, command: mark d; cat a c > d}
"""
WAITING = "which has the run"


def holder(ci):
    """Return the name of the job that holds the claim."""
    [ref] = ci.refs("refs/baton/runs/")
    git(ci.repo, "fetch", "--quiet", "origin", f"refs/baton/runs/{ref}")
    if "claim.json" not in git(ci.repo, "ls-tree", "FETCH_HEAD"):
        return None
    return json.loads(git(ci.repo, "show", "FETCH_HEAD:claim.json"))["holder"]["job"].split("-")[0]


def history_on_origin(ci, run):
    folder = f"refs/baton/runs/{run}:history"
    names = git(ci.origin, "ls-tree", "--name-only", folder).split()
    return git(ci.origin, "show", *(f"{folder}/{name}" for name in names)).splitlines()


def has_succeeded(step, lines):
    patches = (patch for line in lines[1:] for patch in json.loads(line)["nodes"])
    return any((key[0], facts.get("status")) == (step, "succeeded") for key, _, facts in patches)


def kill(ci, process):
    """Kill the job at step c, as if its machine were lost."""
    process.signal(signal.SIGKILL)
    process.finish()
    ci.close()
    ci.release("c")


def test_two_jobs_with_the_same_handoff_run_each_step_once(pipeline, gitea):
    url = gitea.new_repo()
    ci = pipeline(CHAIN, origin=gitea.with_token(url))
    (first := ci.job()).run("flow", "--only", "a", "--handoff")
    twins = [ci.job(name, given=[first], BATON_INPUT_TOKEN=gitea.token) for name in ("x", "y")]
    for job in twins:
        git(job.repo, "remote", "set-url", "origin", url)
    processes = [job.start() for job in twins]
    ci.reach("c")
    wait_until(lambda: any(WAITING in each.printed(2) for each in processes))
    ci.release("c")
    one, other = (process.finish() for process in processes)
    assert (one.status, other.status, ci.marks) == (0, 0, list("abcd"))
    assert one.data == other.data
    assert holder(ci) is None


def test_run_ref_keeps_the_reported_steps_of_a_killed_job(pipeline):
    """Step b has no branch to go with, and comes right after a write, so it waits longest."""
    ci = pipeline(CHAIN.replace("mark b", "hold b; mark b"))
    process = ci.job().start("flow", until="b")
    wait_until(lambda: ci.refs("refs/heads/baton/"))
    [run] = ci.refs("refs/baton/runs/")
    ci.release("b")
    ci.reach("c")
    started = time.monotonic()

    def has_b():
        time.sleep(0.2)
        return has_succeeded("b", history_on_origin(ci, run))

    wait_until(has_b)
    print(f"The report was on origin after {time.monotonic() - started:.1f} seconds.")
    kill(ci, process)
    process = ci.job(attempt=2).start("flow")
    wait_until(lambda: WAITING in process.printed(2))
    ci.skip_minutes(2)
    done = process.finish()
    assert (done.status, done.data["run"], ci.marks) == (0, run, list("abcd"))


def test_killed_jobs_handoff_lets_the_next_job_claim_without_waiting(pipeline):
    ci = pipeline(CHAIN)
    process = (first := ci.job()).start("flow", until="c")
    wait_until(lambda: has_succeeded("b", read_handoff(first.state, None).lines()))
    kill(ci, process)
    done = ci.job("next", given=[first]).run()
    assert (done.status, ci.marks, WAITING in done.err) == (0, list("abcd"), False)


def test_live_claim_blocks_a_job_and_takeover_stops_the_holders_pushes(pipeline):
    ci = pipeline(CHAIN.replace("hold c;", "hold $JOB;"))
    first = ci.job(JOB="first")
    process = first.start("flow", until="first")
    # A write that was still to come would tell it of the takeover before its step is done.
    log = ("log", "--patch", "--glob=refs/baton/runs/*")
    wait_until(lambda: all(each in git(ci.origin, *log) for each in ('"pushed"', '["c",1],null')))
    ci.timings = {"give_up": 0}
    error = ci.job("patient").run().error
    assert (error["code"], holder(ci)) == ("run_claimed", "work")
    ci.timings = {}

    taking = ci.job("second", JOB="second").start("--takeover", until="second")
    ci.release("second")
    assert taking.finish().status == 0
    before = ci.refs()
    ci.release("first")
    assert (process.finish().error["code"], ci.refs()) == ("claim_lost", before)

    # What it did meanwhile is not the run's, but is not thrown away either.
    done = ci.job("third", given=[first]).run()
    branches = ci.refs(f"refs/heads/baton/{done.data['run']}/")
    assert git(ci.fetched(), "show", f"{branches['d/p1']}:d") == "a\nsecond"
    aside = {name: tip for name, tip in branches.items() if name.startswith("set-aside/")}
    assert {git(ci.repo, "show", f"{tip}:c") for tip in aside.values()} == {"first"}
    assert all(name in done.err for name in aside)


def test_cancel_comment_takes_over_the_claim_unless_it_is_invalid(pipeline):
    ci = pipeline("steps: [{id: a, once: true, command: hold a}]")  # so the ref has its start
    process = thread_job(ci).start("flow", until="a")
    assert (comment_job(ci, "/baton cancel typo").run().status, holder(ci)) == (2, "work")
    assert comment_job(ci, "/baton cancel").run().data["status"] == "cancelled"
    ci.skip_minutes(0.5)
    assert process.finish().error["code"] == "claim_lost"


def test_job_that_cannot_renew_its_claim_stops_and_hands_off(pipeline):
    ci = pipeline(CHAIN)
    process = (first := ci.job()).start("flow", until="c")
    ci.hook("exit 1")
    ci.skip_minutes(2)
    error = process.finish().error
    assert (error["code"], ci.survivors()) == ("claim_lost", [])
    assert "could not be renewed" in error["message"]
    ci.hook(None)
    ci.release("c")
    assert (ci.job("next", given=[first]).run().status, ci.marks) == (0, list("abcd"))


def test_job_that_cannot_write_the_run_ref_warns_once_and_continues(pipeline):
    ci = pipeline(CHAIN)
    ci.release("c")
    ci.job().run("flow", "--only", "a", "--handoff")
    before = ci.refs("refs/baton/")
    done = (second := ci.job("second")).run("--no-checkpoint", "--only", "b,c", "--handoff")
    assert (done.status, done.err.count("nothing stops a second job")) == (0, 1)
    ci.hook("! grep -q refs/baton/")
    done = ci.job("third", given=[second]).run()
    assert (done.status, done.err.count("nothing stops a second job")) == (0, 1)
    assert (ci.marks, ci.refs("refs/baton/")) == (list("abcd"), before)
    assert len(ci.refs("refs/heads/baton/")) == 3


def test_job_waits_out_an_origin_outage_or_fails_without_running_steps(pipeline):
    """Its handoff is stale, and only the ref knows that."""
    ci = pipeline(CHAIN.replace("mark a;", "mark a; exit;"))
    (first := ci.job()).run("flow", "--only", "a", "--handoff")
    ci.job("second").run("--only", "b", "--handoff")
    job, away = ci.job("third", given=[first]), ci.stage / "away"
    server = f'#!/bin/sh\ntest -e {away} && echo >> {away} && exit 1\nexec git-upload-pack "$@"\n'
    write(ci.stage, {"server": server, "away": ""})
    git(job.repo, "config", "remote.origin.uploadpack", ci.stage / "server")
    for ends in (False, True):
        away.write_text("")
        process = job.start("--only", "b", "--handoff")
        wait_until(lambda: away.read_text().count("\n") >= 3)
        away.unlink() if ends else ci.skip_minutes(2)
        done = process.finish()
        assert done.status == 0 if ends else "--no-checkpoint" in done.error["message"]
    assert ci.marks == ["a", "b"]


def test_diverged_handoffs_are_an_error_that_takeover_resolves(pipeline):
    ci = pipeline(CHAIN)
    ci.release("c")
    (first := ci.job()).run("flow", "--only", "a,b", "--handoff")
    ways = [ci.job(name, given=[first], JOB=name) for name in ("left", "right")]
    for job in ways:
        job.run("--no-push", "--only", "c", "--handoff")
    error = ci.job("join", given=[first, *ways]).run().error
    assert (error["code"], holder(ci)) == ("state_diverged", None)
    assert "'left-" in error["message"] and "'right-" in error["message"]
    done = ci.job("join", given=[first, ways[1]]).run("--takeover")
    assert git(ci.fetched(), "show", f"{done.steps['d']['changes']['to']}:d") == "a\nright"


@on_both_forges
def test_later_pipeline_fetches_built_files_from_the_named_artifact(pipeline, platform):
    flow = """
    steps:
      - {id: build, command: echo built > out, artifacts: [out]}
      - {id: pack, needs: build, command: "true"}
      - {id: ship, needs: [build, pack], command: mark $(cat $BATON_ARTIFACTS/build/out)}
    """
    ci = pipeline(flow, {".gitignore": "out\n"}, platform=platform)
    first = ci.job()
    first.run("flow", "--only", "build", "--handoff", "--no-push", "--artifact", "one")
    first.upload("one")
    # This one writes the ref, but its upload is lost.
    ci.job("second", given=[first]).run("--only", "pack", "--handoff", "--artifact", "two")
    done = ci.job(pipeline=8).run("--run", first.outputs["run"][:7])
    assert (done.status, ci.marks) == (0, ["built"]), done
