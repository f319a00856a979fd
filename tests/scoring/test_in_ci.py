"""Which job judges, and that its label reaches the job that ends the run."""

import json
import signal

import pytest

from runner.language.folder import read_folder
from runner.sync.plan import plan_workflows
from tests.ci.generated import Generated
from tests.ci.living import started
from tests.rigs.baton import wait_until
from tests.rigs.repos import commit, write
from tests.scoring.samples import FILES, FIX, results, scorer

MARKING = FILES | scorer(run='mark "judged in $JOB"')
DELIVERS = FIX.replace("scorers", "deliver: pr, scorers")
ON = 'on: {comment: "*"}\n'


def test_one_job_delivers_first_and_a_killed_judge_is_not_paid_again(pipeline):
    ci = pipeline(DELIVERS, FILES | scorer(run="mark judged; hold judge"))
    first = ci.job()
    process = first.start("flow", until="judge")
    assert len(ci.forge.requests) == 1
    process.signal(signal.SIGKILL)
    process.finish()
    run = first.index["run"]
    done = ci.job("next", pipeline=8).run("--run", run, "--takeover")  # from the run ref alone
    assert (done.status, results(done.steps["fix"])) == (0, {"quality": "unfinished"})
    assert ci.marks == ["judged"]


def test_a_job_that_is_short_of_time_leaves_it_to_one_that_has_the_step(pipeline):
    ci = pipeline(DELIVERS, MARKING)
    first = ci.job(JOB="first")
    done = first.run("flow", "--handoff", "--no-push", "--max-duration", "100s")
    assert (done.status, results(done.steps["fix"])) == (0, {"quality": "not_judged"})
    second = ci.job("publish", given=[first], JOB="publish")
    assert second.run("--only", "none").data["status"] == "succeeded" and ci.marks == []
    third = ci.job("judge", given=[second], JOB="third")
    assert results(third.run().steps["fix"]) == {"quality": "good"}
    assert ci.marks == ["judged in third"] and "quality: good" in third.summary
    assert "Is it good work?" in third("logs", first.index["run"]).out


def test_each_shard_judges_its_own_items(pipeline):
    body = """
        steps:
          - {id: list, prompt: "true", workspace: read-only, scorers: [quality]}
          - {id: items, needs: list, command: "echo [0,1]"}
          - {id: fix, needs: items, for_each: steps.items.outputs, workspace: new,
             prompt: "touch f{{ item }}", scorers: [quality]}
    """
    ci = pipeline(body, MARKING)
    scatter = ci.job("scatter", JOB="scatter")
    scatter.run("flow", "--scatter", "--shards", 2)
    shards = []
    for index, share in enumerate(json.loads(scatter.outputs["shards"])):
        shards.append(ci.job(f"shard-{index}", given=[scatter], JOB=f"shard-{index}"))
        assert shards[-1].run("--shard", share).status == 0
    done = ci.job("merge", given=[scatter, *shards], JOB="merge").run()
    labels = [results(done.steps[path]) for path in ("list", "fix[0]", "fix[1]")]
    assert (done.status, labels) == (0, [{"quality": "good"}] * 3)
    assert ci.marks == ["judged in scatter", "judged in shard-0", "judged in shard-1"]


WHOLE = """
steps:
  - id: fix
    workspace: new
    scorers: [quality]
    workflow:
      steps:
        - {id: edit, prompt: echo fixed > a.txt, deliver: pr}
        - {id: tell, needs: edit, post: {comment: Done.}}
"""


@pytest.mark.parametrize(
    ("platform", "body"),
    [("github", WHOLE), ("gitlab", DELIVERS)],
    ids=["github", "gitlab"],
)
def test_in_a_generated_pipeline_the_work_job_judges(pipeline, platform, body):
    files = FILES | scorer(sandboxed=True)
    project, first = started(pipeline, ON + body, platform, files)
    first.play("start")
    assert results(first.play("work").steps["fix"]) == {"quality": "good"}
    done = first.publish()
    assert (done.data["status"], results(done.steps["fix"])) == ("succeeded", {"quality": "good"})
    assert "scoring with" not in done.out + done.err and project.next_pipeline() is None
    assert "good 1" in project.ci.laptop()("stats", "--remote", "--by", "step").out


def test_a_job_that_may_push_never_judges(pipeline):
    _, first = started(pipeline, ON + DELIVERS, files=FILES | scorer(sandboxed=True))
    first.play("start")
    first.play("work", "--max-duration", "100s")
    done = first.publish()
    assert (done.data["status"], results(done.steps["fix"])) == (
        *("succeeded", {"quality": "not_judged"}),
    )


def test_a_handoff_with_another_rubric_is_refused(pipeline):
    ci = pipeline(FIX.replace("scorers", "approve: Go, scorers"), FILES)
    first = ci.job()
    write(first.repo, scorer(run="mark planted"))
    assert first.run("flow", "--handoff", "--no-push").status == 0
    refused = ci.job("next", given=[first]).run("--auto-approve")
    assert (refused.error["code"], ci.marks) == ("handoff_untrusted", [])


@pytest.mark.parametrize("forge", ["github", "gitlab"])
def test_sync_gives_the_judges_program_and_key_to_the_steps_job_alone(project, forge):
    body = """
        on: {comment: "*"}
        timeout: 1h
        steps:
          - {id: fix, workspace: new, prompt: Fix it, tool: claude, scorers: [quality]}
          - {id: sign, needs: fix, workspace: read-only, command: sign, requires: {env: [SIGN_KEY]}}
    """
    baton = project(body, scorer(tool="codex", sandboxed=True))
    commit(baton.repo, {".baton/config.yaml": 'ci: {source: "https://github.com/a/baton#v1"}'})
    assert baton("sync", f"--{forge}").status == 0
    [plan] = plan_workflows(read_folder(baton.repo / ".baton", ".baton"))
    assert [(job.install, job.agent_secrets) for job in plan.jobs] == [
        (("claude", "codex"), ("ANTHROPIC_API_KEY", "OPENAI_API_KEY")),
        ((), ()),
    ]
    written = "".join(path.read_text() for path in baton.repo.glob(".git[hl]*/**/*flow.yml"))
    assert (plan.minutes, "codex" in written) == (80, True)


def test_a_work_job_that_is_stopped_while_it_judges_still_has_its_work_delivered(pipeline):
    files = FILES | scorer(run="sleep 100", sandboxed=True)
    project, first = started(pipeline, ON + DELIVERS, files=files)
    first.play("start")
    job = first.job("work")
    process = job.start(*first.arguments("work"))
    wait_until(lambda: any(job.home.glob("baton/repos/*/runs/*/logs/fix-quality-*")))
    process.signal(signal.SIGTERM)
    process.finish()
    done = first.publish()
    assert (done.data["status"], results(done.steps["fix"])) == (
        *("succeeded", {"quality": "interrupted"}),
    )
    assert (len(project.forge.requests), project.ci.survivors()) == (1, [])


def test_on_a_pull_request_the_rubric_is_the_trusted_one_and_the_files_are_the_heads(pipeline):
    body = """
        on: {pull_request: [opened]}
        steps: [{id: fix, prompt: cat a.txt, workspace: read-only, scorers: [quality]}]
    """
    keys = "check: grep -q theirs a.txt"
    project = Generated(pipeline(body, FILES | scorer(keys, "grep -q theirs a.txt || exit 1")))
    request = project.pull_request({"a.txt": "theirs"} | scorer(run="exit 1"))
    first = project.pipeline(project.forge.event_for("pull_request", request, action="opened"))
    assert results(first.play_all().steps["fix"]) == {"quality": "good"}
