"""Records on origin: they are written, outlast `clean`, are packed, and are read with care."""

import json
import os
import re

import pytest

from runner.ci import records
from runner.records import packing, remote
from runner.records.envelope import LINE_LIMIT
from runner.records.layout import PREFIX
from tests.ci.generated import Generated
from tests.records.rig import (
    REFUSE_RECORDS,
    added,
    config,
    flow,
    forget_records,
    listed,
    put_added,
    spending,
    stored_lines,
    stored_statuses,
)
from tests.rigs.baton import wait_until, workflow
from tests.rigs.repos import git

ONE_STEP = "steps: [{id: a, command: '$ENDING'}]"
GATED = "steps: [{id: ask, approve: 'Go on?'}]"


def run_job(ci, *arguments, **env):
    return ci.job(**env).run("flow", *arguments).data["run"]


def files_of(clone):
    return {path: path.read_bytes() for path in clone.repo.rglob("*") if path.is_file()}


@pytest.mark.slow
def test_fifty_jobs_that_end_at_once_leave_fifty_records(pipeline, monkeypatch):
    ci = pipeline("steps: [{id: a, command: 'mark here; read _ < \"$GO\"'}]", platform="generic")
    go = ci.folder / "go"
    os.mkfifo(go)
    with go.open("r+b", buffering=0) as gate:
        processes = [ci.job(GO=go).start("flow") for _ in range(45)]
        monkeypatch.setattr(records, "PACK_AT", 0)  # these also race to pack the records
        processes += [ci.job(GO=go).start("flow") for _ in range(5)]
        wait_until(lambda: len(ci.marks) == 50)
        gate.write(b"\n" * 50)
        done = [process.finish() for process in processes]

    runs = {each.data["run"]: "succeeded" for each in done}
    assert (len(runs), {each.status for each in done}) == (50, {0})
    assert [each.err for each in done if "warning" in each.err] == []
    assert stored_statuses(ci) == runs
    assert listed(ci.laptop()) == runs


def test_a_record_costs_a_job_no_push_and_one_start_of_git(pipeline):
    ci = pipeline(ONE_STEP, platform="generic")
    calls = re.findall(r"git ([a-z-]+) (.*): exit", ci.job().run("flow", "--verbose").err)
    [with_record] = [rest for name, rest in calls if name == "push" and PREFIX in rest]
    assert "--atomic" in with_record and "refs/baton/runs/" in with_record
    assert [name for name, rest in calls if "4b825dc6" in rest and "-m" not in rest] == [
        "commit-tree"
    ]
    git(ci.origin, "fsck", "--strict")


def test_a_refused_record_fails_no_run_and_is_counted_and_written_later(pipeline):
    ci = pipeline(ONE_STEP, platform="generic")
    ci.hook(REFUSE_RECORDS)
    done, failed, laptop = ci.job().run("flow"), run_job(ci, ENDING="false"), ci.laptop()
    runs = {done.data["run"]: "succeeded", failed: "failed"}
    assert (done.status, "record is left for later" in done.err) == (0, True)
    assert (ci.refs(PREFIX), listed(laptop)) == ({}, runs)

    kept = laptop("clean", "--remote", "--json").data["kept"]
    assert any("did not take the run's record" in each["reason"] for each in kept)
    assert set(ci.refs("refs/baton/runs/")) == set(runs)
    ci.hook(None)
    assert laptop("clean", "--remote").status == 0
    assert (list(ci.refs("refs/baton/runs/")), stored_statuses(ci)) == ([failed], runs)
    before = ci.refs(PREFIX)
    assert (laptop("clean", "--remote").status, ci.refs(PREFIX)) == (0, before)
    assert (len(stored_lines(ci)), listed(laptop)) == (2, runs)


def test_a_later_job_packs_the_records_and_writes_the_missing_ones(pipeline, monkeypatch):
    monkeypatch.setattr(records, "PACK_AT", 2)
    ci = pipeline(ONE_STEP, platform="generic")
    runs = [run_job(ci)]
    forget_records(ci)
    runs += [run_job(ci) for _ in range(3)]
    assert (added(ci), sorted(line["run"] for line in stored_lines(ci))) == ({}, sorted(runs))
    git(ci.origin, "fsck", "--strict")


def test_clean_packs_more_records_than_one_push_takes(pipeline, monkeypatch):
    monkeypatch.setattr(packing, "MAX_MOVED", 2)
    ci = pipeline(ONE_STEP, platform="generic")
    run_job(ci)
    [line] = stored_lines(ci)
    for number in range(4):
        put_added(ci, str(number), json.dumps(line).replace(line["run"], f"r{number:012}"))
    assert ci.laptop()("clean", "--remote").status == 0
    assert (set(ci.refs(PREFIX)), len(listed(ci.laptop()))) == ({"archive", "index"}, 5)
    assert git(ci.origin, "rev-list", "--count", f"{PREFIX}archive") == "3"


def test_a_retried_run_has_one_record_which_is_the_latest_even_if_that_was_refused(pipeline):
    ci = pipeline(ONE_STEP, platform="generic")
    run = run_job(ci, ENDING="false")
    assert listed(ci.laptop()) == {run: "failed"}
    ci.hook(REFUSE_RECORDS)
    assert ci.job().run("--run", run, "--retry-failed").status == 0
    assert listed(ci.laptop()) == {run: "succeeded"}
    ci.hook(None)
    ci.laptop()("clean", "--remote")
    assert (ci.refs("refs/baton/runs/"), listed(ci.laptop())) == ({}, {run: "succeeded"})


def test_unfinished_runs_are_listed_and_a_cancel_or_resume_in_a_clone_is_recorded(pipeline):
    ci = pipeline(GATED, workflow("steps: [{id: a, command: hold a}]", "slow"), platform="generic")
    first, second, laptop = run_job(ci, "--park"), run_job(ci, "--park"), ci.laptop()
    process = ci.job().start("slow", until="a")
    wait_until(lambda: sorted(listed(laptop).values()) == ["running", "waiting", "waiting"])
    ci.release("a")
    slow = process.finish().data["run"]
    laptop("cancel", first)
    laptop("respond", second, "ask", "yes")
    laptop("resume", second)
    assert stored_statuses(ci) == {first: "cancelled", second: "succeeded", slow: "succeeded"}


def test_a_job_without_a_run_ref_leaves_a_record_only_if_it_may_push(pipeline):
    ci = pipeline(ONE_STEP, platform="generic")
    run_job(ci, "--no-push")
    run = run_job(ci, "--no-checkpoint")
    assert (stored_statuses(ci), ci.refs("refs/baton/runs/")) == ({run: "succeeded"}, {})
    ci.hook("false")
    assert ci.job().run("flow", "--no-checkpoint").status == 0


def test_generated_pipelines_record_an_end_a_cancel_and_a_replaced_run(pipeline):
    body = "on: {comment: go, pull_request: [opened, updated]}\nsteps: [{id: a, command: 'true'}]"
    project = Generated(pipeline(body))
    forge, issue = project.forge, project.forge.add_issue()
    whole = project.pipeline(project.comment(issue, "/baton go"))
    whole.play("start")
    whole.play("work", "--best-effort")
    assert added(project.ci) == {}
    whole.publish()
    cancelled = project.pipeline(project.comment(issue, "/baton go"))
    cancelled.play("start")
    project.shared_job(project.comment(issue, "/baton cancel"))
    request = project.pull_request({"a": "1"})
    replaced = project.pipeline(forge.event_for("pull_request", request))
    replaced.play("start")
    request.commit = project.push("topic", {"a": "2"})
    project.pipeline(forge.event_for("pull_request", request, action="updated")).play("start")

    ends = {whole.run: "succeeded", cancelled.run: "cancelled", replaced.run: "cancelled"}
    assert stored_statuses(project.ci) == ends
    assert sorted(listed(project.ci.laptop()).values()).count("running") == 1


def test_keys_may_be_missing_changed_or_mixed(pipeline):
    ci = pipeline(flow(spending("telltale", 0.5)), config(), platform="generic")
    plain, old, new = run_job(ci), *(run_job(ci, BATON_STATE_KEY=key) for key in ("old", "new"))
    ci.laptop()("clean", plain, "--remote")
    shown = {line["run"] for line in stored_lines(ci) if "telltale" in json.dumps(line)}
    assert (len(stored_lines(ci)), shown) == (3, {plain})

    done = ci.laptop()("runs", "--remote", "--json", BATON_STATE_KEY="new")
    assert {run["run"] for run in done.data["runs"]} == {plain, new}
    assert f"left out {old}: its record is encrypted with another BATON_STATE_KEY." in done.err
    done = ci.laptop()("runs", "--remote")
    assert plain in done.out and f"{', '.join(sorted([old, new]))}: its record is encr" in done.err
    forget_records(ci)
    done = ci.laptop()("runs", "--remote", "--json", BATON_STATE_KEY="new")
    assert ([run["run"] for run in done.data["runs"]], done.data["unread"][0]["name"]) == (
        [new],
        old,
    )


def test_a_damaged_oversized_or_newer_record_is_skipped_and_named(pipeline):
    ci = pipeline(ONE_STEP, platform="generic")
    good = run_job(ci)
    [line] = stored_lines(ci)

    def forged(number, label=None, **fields):
        name = {"run": f"r{number:012}"}
        text = json.dumps(line | name | {"record": line["record"] | name | fields} | (label or {}))
        put_added(ci, str(number), text)

    forged(1, {"format": 2})
    forged(2, cost_usd=float("nan"))
    forged(3, started=1)
    forged(4, {"padding": "x" * LINE_LIMIT})
    forged(5, {"run": good, "revision": 99})  # the run ref is believed instead
    forged(6, workflow="\x1b[2J")
    forged(7, ended=None)
    put_added(ci, "deep", "[" * 100_000)
    blob = git(ci.origin, "hash-object", "-w", "/dev/null")
    for ref in (f"{PREFIX}added/blob", "refs/baton/runs/r000000000009"):
        git(ci.origin, "update-ref", ref, blob)

    for _ in ("as they were added", "packed"):
        done = ci.laptop()("runs", "--remote")
        assert (done.status, done.out.count("succeeded"), "\x1b" in done.out) == (0, 2, False), done
        assert "r000000000001: its record has format 2" in done.err and good in done.out
        for name in ("000002", "r000000000003", "added/4", "r000000000007", "/deep", "added/blob"):
            assert name in done.err
        git(ci.origin, "update-ref", "-d", "refs/baton/runs/r000000000009")
        ci.laptop()("clean", "r0f", "--remote")
    assert set(added(ci)) == {"4", "deep", "blob"}


@pytest.mark.parametrize("option", ["--depth=1", "--filter=blob:none"])
def test_reading_changes_nothing_in_the_clone(pipeline, option, monkeypatch):
    monkeypatch.setattr(remote, "_FEW", 0)
    ci = pipeline(flow(spending("a", 2)), config(1), platform="generic")
    git(ci.origin, "config", "uploadpack.allowFilter", "true")
    run = run_job(ci)
    laptop = ci.laptop()
    laptop.repo = laptop.folder / "own"
    git(laptop.folder, "clone", "--quiet", option, ci.origin.as_uri(), laptop.repo)
    assert git(laptop.repo, "for-each-ref", "refs/baton") == ""
    before = files_of(laptop)
    for _ in ("from its record", "from its run ref"):
        assert listed(laptop) == {run: "succeeded"}
        assert laptop("run", "flow", "--json").error["code"] == "daily_budget_exceeded"
        forget_records(ci)
    assert (files_of(laptop), list(laptop.home.rglob("baton-tmp-*"))) == (before, [])


def test_remote_needs_an_origin_that_answers(pipeline):
    ci = pipeline(ONE_STEP, platform="generic")
    assert "no CI run" in ci("runs", "--remote").out
    git(ci.repo, "remote", "set-url", "origin", ci.folder / "gone")
    assert ci("runs", "--remote", "--json").error["code"] == "git_failed"
    git(ci.repo, "remote", "remove", "origin")
    assert "not in a clone that has one" in ci("runs", "--remote").err
