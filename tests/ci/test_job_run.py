"""A job finds the right run, or explains why there is none."""

from tests.rigs.baton import workflow
from tests.rigs.repos import git

FLOW = """
inputs: {word: string}
steps:
  - {id: a, env: {WORD: "{{ inputs.word }}"}, command: mark a $WORD; echo $WORD}
  - {id: b, needs: a, env: {WORD: "{{ inputs.word }}"}, command: mark b $WORD}
"""
HALF = ("flow", "--only", "a", "--handoff", "--input")


def test_job_without_a_workflow_or_with_an_unknown_run_id_starts_nothing(pipeline):
    ci = pipeline(FLOW)
    job = ci.job()
    for arguments in [(), ("--run", "r0123456789ab"), ("flow", "--run", "r01"), ("--shard", "1/2")]:
        assert job.run(*arguments).error["code"] == "run_not_found"
    assert (list(ci.refs()), job.state.exists()) == (["heads/main"], False)


def test_no_run_starts_from_a_baton_branch(pipeline):
    ci = pipeline(FLOW)
    git(ci.repo, "push", "--quiet", "origin", "main:baton/r0123456789ab/a/p1")
    error = ci.job(branch="baton/r0123456789ab/a/p1").run(*HALF, "word=x").error
    assert (error["code"], ci.refs("refs/baton/"), ci.marks) == ("nested_workflow", {}, [])


def test_key_input_keeps_the_runs_of_one_pipeline_apart(pipeline):
    ci = pipeline(FLOW, workflow("steps: [{id: a, command: mark other}]", "other"))
    jobs = {key: ci.job(key) for key in ("x", "y")}
    for key, job in jobs.items():
        job.run(*HALF, f"word={key}", "--key", key, "--no-push")
    later = ci.job("later", given=jobs.values())
    assert later.run("--no-push").error["code"] == "run_not_found"
    assert "its own `key`" in later.run("other", "--key", "y", "--no-push").error["message"]
    assert later.run("--key", "y", "--no-push").data["run"] == jobs["y"].outputs["run"]
    assert "of its own" in later.run("--key", "x", "--no-push").error["message"]
    assert ci.marks == ["a x", "a y", "b y"]


def test_next_job_continues_a_run_resumed_from_an_earlier_pipeline(pipeline):
    ci = pipeline(FLOW, platform="gitlab")
    run = ci.job().run(*HALF, "word=x").data["run"]
    first = ci.job(pipeline=8)
    assert first.run("--run", run, "--only", "none", "--handoff", "--no-push").status == 0
    done = ci.job("second", pipeline=8, given=[first]).run()
    assert (done.status, done.data["run"], ci.marks) == (0, run, ["a x", "b x"])


def test_encrypted_run_opens_only_with_its_state_key(pipeline):
    ci = pipeline(FLOW)
    first = ci.job(BATON_STATE_KEY="the right state key")
    first.run(*HALF, "word=telltale")
    before = ci.refs()
    stored = b"".join(path.read_bytes() for path in first.state.rglob("*") if path.is_file())
    assert b"telltale" not in stored
    assert "telltale" not in git(ci.origin, "log", "--all", "--patch", "--text")
    with_handoff, without = ci.job("b", given=[first]), ci.job("c")
    missing = ({}, "Set BATON_STATE_KEY")
    wrong = ({"BATON_STATE_KEY": "a wrong one"}, "is not the key")
    for job, cases in ((with_handoff, [wrong]), (without, [missing, wrong])):
        for key, cause in cases:
            error = job.run("flow", "--input", "word=anew", **key).error
            assert (error["code"], cause.lower() in error["message"].lower()) == (
                "run_unreadable",
                True,
            ), error
    assert (ci.refs(), ci.marks) == (before, ["a telltale"])
    assert without.run(BATON_STATE_KEY="the right state key").status == 0
    assert ci.marks == ["a telltale", "b telltale"]
