"""Sharded items give the same results as one job would.

BATON_TEST_ITEMS=10000 BATON_TEST_SHARDS=16 pytest tests/ci/test_shards.py -k one_job --timeout 0
"""

import json
import os
import random

from tests.rigs.baton import wait_until
from tests.rigs.repos import git

ITEMS = int(os.getenv("BATON_TEST_ITEMS", "12"))
SHARDS = int(os.getenv("BATON_TEST_SHARDS", "3"))

MANY = """
outputs: {results: steps.each.results, last: steps.last.outcome}
steps:
  - {id: plan, command: cat items.json}
  - id: each
    needs: plan
    for_each: steps.plan.outputs
    env: {N: "{{ item.id }}"}
    command: echo $N >> $RAN; echo $((N * N)); test $((N % 500)) != 2
  - {id: last, needs: each, if: always(), command: "true"}
"""


def run_to_end(job, *arguments, **env):
    process = job.start(*arguments, **env)
    wait_until(process.has_ended, 120 + ITEMS)
    return process.finish()


def comparable(done):
    steps = [step | {"driver": None} for step in done.data["steps"]]
    return done.status, done.data | {"steps": steps, "run": None}


def test_shards_match_one_job_in_any_order_and_with_one_lost(pipeline):
    items = [{"id": str(n), "after": [str(n - 3)] * (n % 50 in (4, 5, 7))} for n in range(ITEMS)]
    ci = pipeline(MANY, {"items.json": json.dumps(items)})

    def run_job(name, *arguments, **options):
        job = ci.job(name, RAN=ci.stage / name, **options)
        job.ran = ci.stage / name
        job.ran.write_text("")
        job.done = run_to_end(job, *arguments)
        job.ran = [int(n) for n in job.ran.read_text().split()]
        return job

    alone = run_job("alone", "flow", pipeline=6)
    assert (alone.done.status, alone.done.steps["each[5]"]["status"]) == (1, "skipped")
    scatter = run_job("scatter", "flow", "--scatter", "--shards", SHARDS)
    assert (scatter.done.status, scatter.ran) == (0, [])
    shards = [
        run_job(f"shard-{index}", "--shard", share, given=[scatter])
        for index, share in enumerate(json.loads(scatter.outputs["shards"]))
    ]
    assert [shard.done.status for shard in shards] == [0] * SHARDS
    assert sorted(n for shard in shards for n in shard.ran) == sorted(alone.ran)
    assert all(abs(len(shard.ran) - ITEMS / SHARDS) <= 1 + ITEMS / 500 for shard in shards)
    assert any({1, 4, 7} <= set(shard.ran) for shard in shards)

    shuffled = random.Random(1).sample(shards, SHARDS)
    for number, given in enumerate([[scatter, *shards], shards[::-1]]):
        merge = run_job(f"merge-{number}", "--no-push", given=given)
        assert (merge.ran, comparable(merge.done)) == ([], comparable(alone.done))
    lost, *rest = shuffled
    merge = run_job("merge", given=[*rest, scatter])
    assert sorted(merge.ran) == sorted(lost.ran)
    assert comparable(merge.done) == comparable(alone.done)
    after = run_job("after", given=[lost, merge])
    assert (after.ran, after.done.data) == ([], merge.done.data)


BRANCHES = """
inputs: {names: [string]}
steps:
  - id: each
    for_each: inputs.names
    workspace: new
    env: {NAME: "{{ item }}"}
    command: mark $NAME; test "$BREAKS" != $NAME; echo $JOB > $NAME.txt; echo $NAME > out
    artifacts: [out]
  - id: gather
    needs: each
    workspace: new
    command: mark $(cat *.txt) $(find $BATON_ARTIFACTS -type f | sort | xargs cat)
"""
START = ("flow", "--scatter", "--inputs", '{"names": ["a", "b", "c"]}')


def scattered(pipeline, **options):
    ci = pipeline(BRANCHES, {".gitignore": "out\n"}, **options)
    scatter = ci.job("scatter")
    assert scatter.run(*START).status == 0
    return ci, scatter


def test_merge_replaces_a_lost_shards_branch_and_a_late_shard_does_nothing(pipeline):
    ci, scatter = scattered(pipeline)
    lost, kept = (ci.job("shard", given=[scatter], JOB=name) for name in ("lost", "kept"))
    lost.run("--shard", "2/2")
    output = kept.run("--shard", "1/2", "--no-push", "--max-parallel", "1", as_json=False).out
    assert "each[0]" in output
    assert not any(word in output for word in ("each[1]", "held", "baton resume"))
    assert "held" not in kept.summary

    merge = ci.job("merge", given=[scatter, kept], JOB="merge")
    done = merge.run("--only", "each*", "--handoff")
    assert (done.status, done.data["unpushed"], ci.marks) == (0, [], list("bacb"))
    branch = done.steps["each[1]"]["changes"]["branch"]
    assert git(ci.fetched(), "show", f"origin/{branch}:b.txt") == "merge"

    before, late = ci.refs(), ci.job("shard", given=[scatter], attempt=2, JOB="late")
    done = late.run("--shard", "2/2")
    assert (done.status, "nothing to do" in done.err, ci.refs()) == (0, True, before)
    assert ci.job("last", given=[late, lost, merge]).run().status == 0
    assert ci.marks[4:] == ["kept merge kept a b c"]


def test_each_item_gets_one_pull_request_even_if_its_shard_is_lost(pipeline):
    ci = pipeline("""
    inputs: {names: [string]}
    steps: [{id: each, for_each: inputs.names, workspace: new, deliver: pr, command: echo $JOB > x}]
    """)
    scatter = ci.job("scatter")
    scatter.run(*START)
    lost, kept = (ci.job("shard", given=[scatter], JOB=name) for name in ("lost", "kept"))
    lost.run("--shard", "2/2")
    kept.run("--shard", "1/2")
    assert len(ci.forge.requests) == 3
    merge = ci.job("merge", given=[kept], JOB="merge")
    assert merge.run().status == 0
    assert len(ci.forge.requests) == len(json.loads(merge.outputs["pr-urls"])) == 3
    files = [git(ci.origin, "show", f"{request.branch}:x") for request in ci.forge.requests]
    assert files == ["merge", "kept", "kept"]


def test_rerun_shard_retries_failures_and_its_latest_attempt_wins(pipeline):
    ci, scatter = scattered(pipeline, platform="gitlab")
    first = ci.job("shard 1/2", given=[scatter], JOB="first", BREAKS="c")
    assert first.run("--shard", "1/2", "--max-parallel", "1").status == 0
    again = ci.job("shard 1/2", given=[scatter, first], JOB="again")
    assert again.run("--shard", "1/2").status == 0
    # This one's second attempt is not given what its first did.
    others = [ci.job("shard 2/2", given=[scatter], JOB=name) for name in ("old", "new")]
    assert [job.run("--shard", "2/2").data["unpushed"] for job in others] == [[], []]
    assert ci.marks == list("accbb")

    given = [again, *others[::-1], first, scatter]
    assert ci.job("merge", given=given).run("--only", "none", "--handoff").status == 0
    # That job's handoff is lost, so the built files have to come from the shards' again.
    done = ci.job("last", given=given).run()
    assert (done.status, ci.marks[5:]) == (0, ["first new again a b c"]), done
    assert done.steps["each[2]"]["pass"] == 2
