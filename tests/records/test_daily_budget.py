"""`daily_budget` refuses to start a run, and nothing else."""

import pytest

from runner.records import remote
from tests.ci.forges import on_both_forges
from tests.ci.generated import Generated
from tests.records.rig import config, flow, forget_records, spending
from tests.rigs.repos import git, write

REFUSED = "daily_budget_exceeded"
ASK = {"id": "ask", "approve": "Go on?"}
HOUR = 60


def test_a_start_is_refused_only_while_the_last_day_has_cost_more(pipeline):
    ci = pipeline(flow(spending("a", 0.1)), config(0.3), platform="generic")
    git(ci.repo, "remote", "remove", "origin")
    for _ in range(4):  # the fourth starts at exactly the limit
        assert ci.run().status == 0
        ci.skip_minutes(HOUR)
    for command in ("run", "start"):
        done = ci(command, "flow", "--json")
        assert (done.status, done.error["code"]) == (2, REFUSED)
    assert "have cost $0.40, and `daily_budget` is $0.30. Try again after" in done.error["message"]
    assert (ci.run("--dry-run").status, len(ci("runs", "--json").data["runs"])) == (0, 4)
    ci.skip_minutes(19.5 * HOUR)
    assert ci.run().error["code"] == REFUSED
    ci.skip_minutes(HOUR)
    assert ci.run().status == 0


def test_an_old_unfinished_run_counts_with_what_it_spent_today_and_may_go_on(pipeline):
    again = ASK | {"id": "again", "needs": "b"}
    steps = spending("a", 5), ASK | {"needs": "a"}, spending("b", 2, needs="ask"), again
    ci = pipeline(flow(*steps), config(1), platform="generic")
    run = ci.job().run("flow", "--park").data["run"]
    assert ci.job().run("flow").error["code"] == REFUSED
    ci.skip_minutes(72 * HOUR)
    laptop = ci.laptop()
    laptop("respond", run, "ask", "yes")
    assert laptop("resume", run).status == 3
    for done in (ci.job().run("flow"), laptop("run", "flow", "--json")):  # which has a copy, too
        assert "have cost $2.00" in done.error["message"]
    assert list(ci.refs("refs/baton/runs/")) == [run]
    laptop("respond", run, "again", "yes")
    assert ci.job().run("--run", run).status == 0


def test_runs_count_without_a_record_and_without_a_run_ref(pipeline, monkeypatch):
    monkeypatch.setattr(remote, "_FEW", 0)
    ci = pipeline(flow(spending("a", 0.75)), config(1), platform="generic")
    ci.job().run("flow")
    forget_records(ci)
    ci.job().run("flow")
    assert "have cost $1.50" in ci.job().run("flow").error["message"]
    ci.laptop()("clean", "--remote")
    assert "have cost $1.50" in ci.job().run("flow").error["message"]
    ci.skip_minutes(24.1 * HOUR)
    assert ci.job().run("flow").status == 0


def test_a_job_at_work_counts(pipeline):
    held = {"id": "b", "needs": "a", "once": True, "command": "hold b"}
    ci = pipeline(flow(spending("a", 2), held), config(1), platform="generic")
    process = ci.job().start("flow", until="b")
    assert ci.job().run("flow").error["code"] == REFUSED
    ci.release("b")
    assert process.finish().status == 0


def test_without_origin_a_job_is_refused_and_a_laptop_counts_its_own_runs(pipeline):
    ci = pipeline(flow(spending("a", 2)), config(1), platform="generic")
    job, laptop = ci.job(), ci.laptop()
    ci.origin.rename(ci.folder / "moved")
    error = job.run("flow").error
    assert (error["code"], "cannot be read from origin" in error["message"]) == ("git_failed", True)
    done = laptop("run", "flow")
    assert (done.status, "counts only this machine's runs" in done.err) == (0, True)
    assert laptop("run", "flow", "--json").error["code"] == REFUSED


def test_it_costs_nothing_when_it_is_not_set(pipeline):
    ci = pipeline("steps: [{id: a, command: 'true'}]", platform="generic")
    assert "ls-remote" not in ci.run("--verbose").err
    write(ci.repo, config(1))
    assert "ls-remote" in ci.run("--verbose").err


@on_both_forges
def test_whoever_asks_a_generated_pipeline_is_told_why_nothing_starts(pipeline, platform):
    body = flow(spending("a", 2), head="on: {comment: go, label: go}")
    project = Generated(pipeline(body, config(1), platform=platform))
    forge, issue = project.forge, project.forge.add_issue()
    assert project.pipeline(project.comment(issue, "/baton go")).play_all().status == 0
    forge.labels.append("go")
    events = (
        project.comment(issue, "/baton go"),
        forge.event_for("label", forge.add_label(issue, "go")),
    )
    for number, event in enumerate(events, 1):
        assert project.first_job(event).error["code"] == REFUSED
        assert sum("24 hours have cost" in each.body for each in forge.comments) == number
    assert (len(project.runs), project.next_pipeline()) == (1, None)


@pytest.mark.parametrize("value", ["5", "{usd: 0}", "{usd: 1, tokens: 5}"])
def test_a_malformed_budget_is_an_error(pipeline, value):
    files = {".baton/config.yaml": f"daily_budget: {value}\n"}
    done = pipeline("steps: [{id: a, command: 'true'}]", files, platform="generic")("check")
    assert done.status and "config.yaml:1" in done.out + done.err
