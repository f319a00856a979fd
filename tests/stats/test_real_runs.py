"""`baton stats` over real runs. Every expected figure is worked out by hand from the workflows."""

import json
import signal
import time
from datetime import datetime
from pathlib import Path

import pytest

from tests.formats.opening import Opened
from tests.records.rig import forget_records
from tests.rigs.baton import workflow
from tests.rigs.jobs import Ci
from tests.rigs.repos import commit, git, write
from tests.scoring import samples

pytestmark = pytest.mark.slow

# A prompt is "TOKENS DOLLARS", and then "fail" if it is to. The model `busy` is at its limit.
TOOL = {
    ".baton/config.yaml": "{tools: {default: mine}, custom_tools: {mine: {command: ./tool}}}",
    "tool": r"""#!/bin/sh
        read tokens usd fate
        test "$fate" = fail && more=', "failure": {"code": "max_turns", "message": "No."}'
        test "$fate" = hold && hold prompt
        test "$fate" = repair && touch repaired
        test "$BATON_MODEL" = busy && tokens=7 usd=0.01 more=', "failure": {"code": "quota"}'
        test "$usd" = unknown || more="$more, \"usage\": {\"cost_usd\": $usd}"
        test "$tokens" = silent && echo {} > "$BATON_RESULT" && exit
        echo "{\"tokens\": $tokens $more}" > "$BATON_RESULT"
    """,
}
SHIP = """
inputs: {items: [string]}
steps:
  - {id: plan, PLAN}
  - {id: lint, needs: plan, command: exit 1, allow_failure: true}
  - {id: each, needs: plan, for_each: inputs.items, model: large, prompt: "{{ item }}"}
  - id: tidy
    needs: each
    workspace: new
    workflow:
      steps:
        - {id: test, command: test -e repaired}
        - id: fix
          needs: test
          if: steps.test.outcome == 'failed'
          workspace: continue
          model: large
          prompt: 1000 1 repair
          loop: {back_to: test, max_iterations: 3}
"""
OLD = SHIP.replace("PLAN", "model: small, prompt: 100 0.25")
NEW = SHIP.replace("PLAN", "model: busy, fallback: [{model: small}], prompt: 200 0.5")
ASK = workflow("inputs: {text: string}\nsteps: [{id: ask, prompt: '{{ inputs.text }}'}]", "ask")
COUNTS = ("runs", "succeeded", "failed", "cancelled", "tokens", "cost_usd", "cost_complete")


def stats(baton, *arguments):
    return baton("stats", "--json", *arguments).data


def rows(baton, by, *more):
    groups = stats(baton, "--by", by, *more)["groups"]
    return {group[by]: tuple(group[name] for name in COUNTS) for group in groups}


def failures(group):
    return [tuple(each.values()) for each in group["failures"]]


def test_runs_with_known_figures_give_exactly_those(pipeline):
    baton = pipeline(OLD, TOOL | ASK, platform="generic")
    began, commits = time.time(), [git(baton.repo, "rev-parse", "HEAD")]

    def ship(*items):
        return baton.run("--inputs", json.dumps({"items": items})).data["status"]

    assert ship("10 0.1", "20 0.2") == "succeeded"  # 100 + 30 + 1,000 tokens, and $1.55
    assert ship("40 0.4 fail") == "failed"  # 100 + 40, and $0.65
    baton.skip_minutes(3 * 24 * 60)
    commits.append(commit(baton.repo, workflow(NEW)))
    assert ship("50 0.5") == "succeeded"  # 7 + 200 + 50 + 1,000, and $2.01
    assert baton("run", "ask", "--input", "text=5 unknown").status == 0

    assert rows(baton, "workflow") == {
        "ask": (1, 1, 0, 0, 5, None, False),
        "flow": (3, 2, 1, 0, 2527, 4.21, True),
    }
    assert rows(baton, "step", "flow") == {
        "plan": (3, 3, 0, 0, 407, 1.01, True),
        "lint": (3, 0, 3, 0, 0, 0, True),
        "each": (4, 3, 1, 0, 120, 1.2, True),
        "tidy": (2, 2, 0, 0, 0, 0, True),
        "tidy.test": (4, 2, 2, 0, 0, 0, True),
        "tidy.fix": (2, 2, 0, 0, 2000, 2, True),
    }
    assert rows(baton, "model") == {
        None: (1, 1, 0, 0, 5, None, False),
        "busy": (0, 0, 0, 0, 7, 0.01, True),
        "small": (3, 3, 0, 0, 400, 1, True),
        "large": (6, 5, 1, 0, 2120, 3.2, True),
    }
    old, new = stats(baton, "flow", "--by", "version")["groups"]
    assert [tuple(each[name] for name in COUNTS) for each in (old, new)] == [
        (2, 1, 1, 0, 1270, 2.2, True),
        (1, 1, 0, 0, 1257, 2.01, True),
    ]
    assert (old["success_rate"], old["cost_per_run_usd"], new["success_rate"]) == (0.5, 1.1, 1)
    assert [(each["version_number"], each["commit"]) for each in (old, new)] == [
        *enumerate(commits, 1)
    ]
    days = [
        (datetime.fromisoformat(v["first_run"]).timestamp() - began) / 86400 for v in (old, new)
    ]
    assert days == pytest.approx([0, 3], abs=0.01)

    found = stats(baton)
    assert tuple(found["total"][name] for name in COUNTS) == (4, 3, 1, 0, 2532, 4.21, False)
    assert failures(found["groups"][1]) == [
        ("each", "max_turns", 1, 1),
        ("lint", "command_failed", 3, 0),  # tolerated
        ("tidy.test", "command_failed", 2, 0),  # repaired
    ]
    steps = stats(baton, "flow", "--by", "step")["groups"]
    assert [each["step"] for each in steps[:3]] == ["lint", "tidy.test", "each"]
    assert {each["step"]: each["skipped"] for each in steps if each["skipped"]} == {
        "tidy": 1,
        "tidy.fix": 2,
    }
    [recent] = stats(baton, "flow", "--by", "version", "--since", "1d")["groups"]
    assert recent == new

    text = [" ".join(line.split()) for line in baton("stats").out.splitlines()]
    assert text[0] == (
        "4 runs on this machine: 3 succeeded, 1 failed, using 2,532 tokens "
        "(about $4.21, and more that is unknown)."
    )
    assert text[3].endswith(" 5 unknown unknown") and text[4].endswith(" 2,527 ~$4.21 ~$1.40")
    assert text[4].startswith("flow 3 1 67% ") and "flow each max_turns 1 1" in text


def test_ci_runs_labels_are_shown_by_version_and_by_model_also_after_clean(pipeline):
    step = "{id: fix, for_each: inputs.items, model: MODEL, prompt: 'true', scorers: [quality]}"
    body = f"inputs: {{items: [string]}}\nsteps: [{step}]"
    verdict = 'read label < "$VERDICT" || exit 1; result=$(echo "$result" | sed "s/good/$label/")'
    ci = pipeline(None, samples.FILES, platform="generic")
    label = ci.folder / "label"
    write(ci.repo, samples.scorer(run=verdict.replace("$VERDICT", str(label))))
    for model, runs in ("old", {"good": 1, "weak": 3}), ("new", {"good": 2, "": 1}):
        commit(ci.repo, workflow(body.replace("MODEL", model)))
        git(ci.repo, "push", "--quiet", "origin", "HEAD:main")
        for answer, items in runs.items():
            label.write_text(answer and f"{answer}\n")  # with none, the judge fails
            inputs = json.dumps({"items": ["item"] * items})
            assert ci.job().run("flow", "--inputs", inputs).status == 0
    laptop = ci.laptop()
    assert laptop("clean", "--remote", "--force").status == 0
    assert stats(laptop)["groups"] == []

    names = ("judged", "pass_rate", "mean_score", "not_judged")
    for by in "version", "model":
        groups = stats(laptop, "--remote", "--by", by)["groups"]
        [old], [new] = (g["scores"] for g in sorted(groups, key=lambda g: g["tokens"] == 21))
        assert [[each[name] for name in names] for each in (old, new)] == [
            [4, 0.25, 0.625, 0],
            [2, 1, 1, 1],
        ]
        assert old["labels"] == [{"label": "good", "count": 1}, {"label": "weak", "count": 3}]
        assert (old["tokens"], old["cost_usd"]) == (160, 1)
    assert [(each["model"], each["tokens"]) for each in groups] == [("new", 21), ("old", 28)]
    assert "good 1, weak 3" in laptop("stats", "--remote", "--page").out


def test_a_judge_that_reports_nothing_is_not_free(pipeline):
    answer = """result='{"outputs": {"reason": "Fine.", "label": "good"}}'"""
    config = {".baton/config.yaml": samples.CONFIG.replace("judge.sh, tokens: true", "judge.sh")}
    files = samples.FILES | config | samples.scorer(run=answer)
    baton = pipeline(samples.FIX, files, platform="generic")
    baton.run()
    [scores] = stats(baton)["groups"][0]["scores"]
    assert (scores["judged"], scores["cost_usd"], scores["cost_complete"]) == (1, None, False)


def test_what_a_rerun_reused_is_counted_once(pipeline):
    body = "steps: [{id: a, prompt: 100 1}, {id: b, needs: a, prompt: 10 0.5 fail}]"
    baton = pipeline(body, TOOL, platform="generic")
    assert baton.run().data["status"] == "failed"
    write(baton.repo, workflow(body.replace(" fail", "")))
    assert baton("rerun", "last").status == 0
    assert list(rows(baton, "version").values()) == [
        (1, 0, 1, 0, 110, 1.5, True),
        (1, 1, 0, 0, 10, 0.5, True),
    ]
    [both], (_, new) = stats(baton)["groups"], stats(baton, "--by", "version")["groups"]
    assert (both["reruns"], both["cost_usd"], both["cost_per_run_usd"]) == (1, 2, 1.5)
    assert (new["reruns"], new["median_seconds"], new["cost_per_run_usd"]) == (1, None, None)
    assert rows(baton, "step") == {"a": (1, 1, 0, 0, 100, 1, True), "b": (2, 1, 1, 0, 20, 1, True)}


def test_a_workflow_step_whose_steps_were_all_kept_has_not_run_again(pipeline):
    inner = "{id: w, workflow: {steps: [{id: a, prompt: 100 1}]}}"
    baton = pipeline(f"steps: [{inner}]", TOOL, platform="generic")
    assert (baton.run().status, baton("rerun", "last").status) == (0, 0)
    assert [row[0] for row in rows(baton, "step").values()] == [1, 1]
    assert [row[0] for row in rows(baton, "model").values()] == [1]


def test_a_refusal_is_no_success_and_an_exhausted_loop_adds_no_run(pipeline):
    body = """
        inputs: {way: string}
        ends: {declined: succeeded}
        steps:
          - {id: stop, if: "inputs.way == 'end'", end: declined}
          - {id: ask, needs: [], if: "inputs.way == 'ask'", approve: Good?}
          - id: spin
            needs: []
            if: inputs.way == 'loop'
            command: "true"
            loop: {back_to: spin, max_iterations: 2}
    """
    baton = pipeline(body, platform="generic")
    for way in ("end", "loop", "none", "ask"):
        baton.run("--input", f"way={way}")
    baton("respond", "last", "ask", "no")
    [group] = stats(baton)["groups"]
    assert [group[key] for key in ("succeeded", "refused", "success_rate")] == [3, 1, 0.5]
    assert (group["ends"], group["failures"][0]["code"]) == ({"declined": 1}, "loop_exhausted")
    assert rows(baton, "step")["spin"][:3] == (2, 2, 0)
    assert "3 succeeded (1 with a refused approval), 1 failed" in baton("stats").out


def test_time_leaves_out_gates_and_what_was_cancelled(pipeline):
    steps = "steps: [{id: go, approve: Go?}, {id: work, needs: go, command: 'hold $NAME'}]"
    baton = pipeline(steps, platform="generic")
    for minutes in 10, 20, 60, 500:
        assert baton.run().data["status"] == "waiting"
        baton.skip_minutes(1000)
        name = f"for-{minutes}"
        process = baton.fork("resume", "last", "--auto-approve", NAME=name)
        baton.reach(name, process)
        baton.skip_minutes(minutes)
        baton("cancel", "last") if minutes == 500 else baton.release(name)
        process.finish()
    [run] = stats(baton)["groups"]
    [step] = [each for each in stats(baton, "--by", "step")["groups"] if each["step"] == "work"]
    for group in run, step:
        assert (group["runs"], group["cancelled"], group["success_rate"]) == (4, 1, 1)
        assert (group["median_seconds"] // 60, group["worst_seconds"] // 60) == (20, 60)


def test_a_failure_is_counted_where_it_happened(pipeline):
    body = """
        inputs: {fail: boolean}
        ends: {declined: failed}
        steps:
          - {id: outer, if: inputs.fail, workflow: {steps: [{id: inner, command: exit 1}]}}
          - {id: stop, needs: [], if: "!inputs.fail", end: declined}
    """
    baton = pipeline(body, platform="generic")
    baton.run("--input", "fail=true")
    code = baton.run("--input", "fail=false").data["failure"]["code"]
    [group] = stats(baton)["groups"]
    assert failures(group) == [(None, code, 1, 1), ("outer.inner", "command_failed", 1, 1)]


def test_a_prompt_that_reports_nothing_is_not_free(pipeline):
    baton = pipeline(None, TOOL | ASK, platform="generic")
    baton("run", "ask", "--input", "text=0 0")
    assert rows(baton, "workflow") == {"ask": (1, 1, 0, 0, 0, 0, True)}
    baton("run", "ask", "--input", "text=silent")
    for by in "workflow", "step", "version", "model":
        assert list(rows(baton, by).values()) == [(2, 2, 0, 0, 0, None, False)]
    assert "2 succeeded, at an unknown cost." in baton("stats").out


def test_a_prompt_whose_driver_died_has_cost_more_than_is_known(pipeline):
    baton = pipeline("steps: [{id: ask, prompt: 10 1 hold}]", TOOL, platform="generic")
    process = baton.begin(until="prompt")
    process.signal(signal.SIGKILL)
    process.finish()
    baton.release("prompt")
    assert baton.resume().status == 0
    assert rows(baton, "workflow") == {"flow": (1, 1, 0, 0, 10, 1, False)}


def test_nothing_to_count_and_bad_input_are_explained(pipeline):
    baton = pipeline("steps: [{id: a, command: 'true'}]", platform="generic")
    done = baton("stats")
    assert (done.status, stats(baton)["groups"]) == (0, [])
    assert "no run on this machine to count." in done.out and "--remote" in done.out
    baton.run()
    assert "Did you mean flow?" in baton("stats", "flwo").out
    assert "None of them has a model" in baton("stats", "--by", "model").out
    assert "such as 500ms" in baton("stats", "--since", "month", "--json").error["message"]
    assert "'version'" in baton("stats", "--by", "day", "--json").error["message"]
    assert stats(baton, "--since", "999999d")["total"]["runs"] == 1


def test_a_damaged_run_is_named_and_the_rest_is_counted(pipeline):
    baton = pipeline("steps: [{id: a, command: 'true'}]", platform="generic")
    baton.run()
    damaged = baton("start", "flow", "--json").data["run"]
    [database] = baton.home.rglob(f"{damaged}/run.db")
    write(database.parent, {database.name: "not a database"})
    found = stats(baton)
    assert (found["total"]["runs"], found["unread"]) == (1, 1)
    assert damaged in found["notes"][0]


def test_encrypted_records_need_the_key_and_say_so(pipeline):
    ci = pipeline("steps: [{id: a, command: 'true'}]", platform="generic")
    ci.job(BATON_STATE_KEY="a passphrase").run("flow")
    assert stats(ci.laptop(BATON_STATE_KEY="a passphrase"), "--remote")["total"]["runs"] == 1
    found = stats(ci.laptop(), "--remote")
    assert (found["groups"], found["unread"]) == ([], 1) and "BATON_STATE_KEY" in found["notes"][0]


@pytest.mark.parametrize(
    ("name", "where", "tokens"), [("store", (), 140), ("run-ref", ("--remote",), 70)]
)
def test_a_run_that_release_1_stored_is_counted(tmp_path, name, where, tokens):
    with Ci(tmp_path, None, platform="generic") as ci:
        fixture = Opened(ci, Path(__file__).parents[1] / f"formats/1/{name}.tar.gz")
        baton = ci.laptop() if where else fixture.baton
        before = stats(baton, *where)
        assert (before["groups"], before["unfinished"]) == ([], 1)
        assert before["notes"][0] == "Not counted: 1 unfinished run. Cost so far: unknown."
        assert fixture.finish().status == 0
        forget_records(ci)  # which leaves only the run ref
        assert rows(baton, "workflow", *where) == {"flow": (1, 1, 0, 0, tokens, None, False)}
        steps = rows(baton, "step", *where)
        assert steps["draft"] == (1, 1, 0, 0, 70, None, False)
        assert (steps["lint"][:3], steps["grow.edit"][:3]) == ((1, 0, 1), (2, 2, 0))
