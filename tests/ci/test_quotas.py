"""Custom tools and external drivers that report `quota`, from the command line."""

import json

import pytest

from tests.ci.forges import statuses
from tests.ci.generated import Generated
from tests.ci.living import listed
from tests.rigs.repos import git

LIMIT = """echo '{"failure": {"code": "quota", "retry_after": %s}%s}' > "$BATON_RESULT"; exit 1"""
DONE = """echo '{"outputs": {"title": "Mend it"}}' > "$BATON_RESULT" """


def tool(first, then=":", seconds=3600, more=', "session": "s-1"'):
    """A tool that runs `first` and meets a limit. Once told to go on, it runs `then`."""
    script = f"""
        prompt=$(cat); mark "$BATON_SESSION" $prompt
        case $prompt in *"Go on from there"*) {then}; {DONE}; exit; esac
        {first}; {LIMIT % (seconds, more)}
    """
    config = {"tools": {"default": "mine"}, "custom_tools": {"mine": {"command": script}}}
    return {".baton/config.yaml": json.dumps(config)}


def test_short_pause_is_slept_and_the_last_commit_has_the_steps_message(pipeline):
    body = """
        steps:
          - {id: a, prompt: Work, workspace: new, commit: "{{ steps.a.outputs.title }}"}
    """
    ci = pipeline(body, tool("echo one > half", seconds=0.3), platform="generic")
    step = ci.job().run("flow").steps["a"]

    origin, tip = ci.fetched(), step["changes"]["to"]
    assert (step["status"], git(origin, "show", f"{tip}:half")) == ("succeeded", "one")
    assert git(origin, "log", "-1", "--format=%s", tip) == "Mend it"
    assert (ci.marks[0], ci.marks[1][:8]) == (" Work", "s-1 Work")


def test_retry_ends_a_pause_on_a_laptop(pipeline):
    ci = pipeline("steps: [{id: a, prompt: Work}]", tool(":"), platform="generic")
    assert ci.run().data["status"] == ci.resume().data["status"] == "waiting"
    assert len(ci.marks) == 1
    assert "mine met a usage limit" in ci("status", "last").out

    assert ci("retry", "last").status == 0
    step = ci.resume().steps["a"]
    assert (step["status"], step["pass"]) == ("succeeded", 1)


def test_half_done_merge_begins_again(pipeline):
    body = """
        steps:
          - {id: left, workspace: new, command: echo 1 > same}
          - {id: right, needs: [], workspace: new, command: echo 2 > same}
          - {id: a, needs: [left, right], workspace: new, prompt: Work}
    """
    ci = pipeline(body, tool("touch new", "echo 3 > same", 0), platform="generic")
    done = ci.job().run("flow")
    step = done.steps["a"]

    assert done.data["kept"] == []
    assert git(ci.fetched(), "show", f"{step['changes']['to']}:same") == "3"
    assert "were not kept. Make them again." in ci.marks[1]


def test_read_only_step_that_changed_the_checkout_fails_despite_the_limit(pipeline):
    ci = pipeline("steps: [{id: a, prompt: Work}]", tool("touch stray"), platform="generic")
    assert ci.run().steps["a"]["code"] == "read_only_dirty"


def test_once_step_whose_session_is_gone_does_not_start_over(pipeline):
    ci = pipeline("steps: [{id: a, prompt: Work, once: true}]", tool(":"), platform="generic")
    ci.run()
    for session in ci.home.rglob("sessions/*.json"):
        session.unlink()
    ci.skip_minutes(61)
    assert (ci.resume().steps["a"]["code"], len(ci.marks)) == ("interrupted", 1)


@pytest.mark.parametrize("seconds", ["-1", '"soon"'])
def test_custom_tools_bad_retry_after_is_named(pipeline, seconds):
    ci = pipeline("steps: [{id: a, prompt: Work}]", tool(":", seconds=seconds), platform="generic")
    step = ci.run().steps["a"]
    assert (step["code"], "`retry_after` must be" in step["message"]) == ("tool_failed", True)


def test_external_driver_needs_no_message(pipeline):
    ci = pipeline("steps: [{id: a, prompt: Work}]", platform="generic")
    run = ci("start", "flow").data["run"]
    request = {"driver": {"kind": "farm", "machine": "m1", "workspace": "/app"}}
    lease = ci("next", run, "--json", json.dumps(request)).data["lease"]

    def report(seconds):
        result = {"outcome": "failed", "failure": {"code": "quota", "retry_after": seconds}}
        held = {name: lease[name] for name in ("attempt", "revision")}
        return ci("report", run, "--json", json.dumps(request | held | result))

    assert "failure.retry_after" in report("soon").error["message"]
    assert report(600).data["ignored"] == []
    assert "wait" in ci("next", run, "--json", json.dumps(request)).data
    ci.skip_minutes(10)
    assert ci("next", run, "--json", json.dumps(request)).data["lease"]["pass"] == 1


@pytest.mark.parametrize("platform", ["github", "gitlab"])
def test_generated_pipeline_parks_and_the_poll_starts_another(pipeline, platform):
    body = """
        on: {comment: "*"}
        steps: [{id: a, prompt: Work, workspace: new, deliver: pr, timeout: 10m}]
    """
    files = tool("echo one > half", "cp half whole")
    project = Generated(pipeline(body, files, platform=platform))
    ci, forge, project.uploads = project.ci, project.forge, True
    issue = forge.add_issue()
    done = project.pipeline(project.comment(issue, "/baton do it")).play_all()
    assert (done.status, done.data["status"], forge.requests) == (0, "waiting", [])
    assert "mine met a usage limit" in statuses(ci)[-1].body

    project.wake()
    assert project.next_pipeline() is None
    ci.skip_minutes(61)
    project.wake()
    done = project.next_pipeline().play_all()

    step = done.steps["a"]
    assert (done.data["status"], step["session"]["how"], len(forge.requests)) == (
        "succeeded",
        "resumed",
        1,
    )
    assert git(ci.fetched(), "show", f"{step['changes']['to']}:whole") == "one"
    assert listed(ci) == []


def test_items_that_parked_in_their_shards_go_on_after_the_merge(pipeline):
    body = """
        steps:
          - {id: plan, command: "echo '[1, 2]'"}
          - {id: a, needs: plan, for_each: steps.plan.outputs, workspace: new, prompt: Work}
    """
    ci = pipeline(body, tool("echo one > half"))
    scatter = ci.job("scatter")
    scatter.run("flow", "--scatter", "--shards", 2)
    shards = [ci.job(f"shard-{index}", given=[scatter]) for index in range(2)]
    for shard, share in zip(shards, json.loads(scatter.outputs["shards"]), strict=True):
        assert shard.run("--shard", share).status == 0
    merge = ci.job("merge", given=[scatter, *shards])
    assert len(merge.run("--handoff").data["parked"]) == len(ci.marks) == 2

    ci.skip_minutes(61)
    done = ci.job("later", given=[merge]).run()
    assert (done.data["status"], done.steps["a[1]"]["session"]["how"]) == ("succeeded", "resumed")
