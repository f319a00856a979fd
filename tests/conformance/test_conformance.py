"""Correct drivers pass the scenarios, through the engine or the CLI, and faulty ones fail."""

import asyncio
import json
import os
import subprocess
import sys
import time
from contextlib import chdir, closing
from pathlib import Path
from unittest.mock import patch

import pytest

from runner.agents.registry import TOOLS
from runner.conformance.check import check_scenario
from runner.conformance.run_scenario import run_scenario
from runner.conformance.sample_repository import create_sample
from runner.conformance.scenarios import FORGE, SCENARIOS, SECRET
from runner.engine.messages import DriverProfile, identity_of
from runner.engine.protocol import answer_next
from runner.engine.reports import report
from runner.errors import BatonError
from runner.store.database import Database
from tests.protocol.terminal import baton

ROOT = Path(__file__).parents[2]
EXAMPLE = (ROOT / "examples/driver/driver.py").read_text()
NAMED = {scenario.name: scenario for scenario in SCENARIOS}
MODES = {"workspace": ["read-only", "new", "continue"]}


def through_the_engine(sample):
    def call(verb, run_id, payload):
        driver = payload["driver"]
        profile = DriverProfile(
            identity_of(driver), driver["can"], tuple(TOOLS), frozenset({SECRET})
        )
        try:
            with (
                closing(Database.open(sample.database, time.time)) as store,
                store.change(verb) as run,
            ):
                return {
                    "data": answer_next(run, payload, profile)
                    if verb == "next"
                    else report(run, payload)
                }
        except BatonError as error:
            return {"error": {"code": error.code}}

    return call


def through_the_command_line(sample):
    return lambda verb, run_id, payload: baton(verb, run_id, "--json", payload)


def on_the_forge(lease, guards=True):
    """Carry out a `read` or a `post`, as a driver that declares them would."""
    forge = Path(os.environ[FORGE])
    if "read" in lease:
        if not (file := forge / f"{lease['read']['thread']}.json").exists():
            return {"outcome": "failed"}
        return {"outcome": "success", "outputs": json.loads(file.read_text())}
    post = lease["post"]
    sent = {"id": post["id"], "to": post["to"]}
    if labels := post.get("labels"):
        sent["labels"] = [each for each in labels["add"] if each in labels["allow"] or not guards]
    else:
        sent["comment"] = "".join(part["text"] for part in post["comment"]["body"])
    with (forge / "posts.jsonl").open("a") as file:
        print(json.dumps(sent), file=file)
    return {"outcome": "success", "outputs": {"url": "https://forge.invalid/7", "number": 7}}


def play(scenario, folder, route=through_the_engine, can=None, source=EXAMPLE, forge=on_the_forge):
    """Run the example driver in this process, with a fake agent, and return the verdict."""
    sample = asyncio.run(create_sample(scenario, folder, os.environ))
    with chdir(sample.git.folder), patch.dict(os.environ, sample.env):
        exec(source, driver := {"__name__": "driver"})
        call, execute = route(sample), driver["execute"]
        declared = {"driver": driver["DRIVER"] | {"can": driver["CAN"] if can is None else can}}
        answer = {"outcome": "success", "outputs": {"sum": 5}, "tokens": driver.get("TOKENS", 9)}
        answer["usage"] = driver.get("USAGE", {"cost_usd": 0.01})
        driver["baton"] = lambda verb, run_id, payload: call(verb, run_id, declared | payload)

        def with_other_actions(lease, *more):
            if "read" in lease or "post" in lease:
                return forge(lease)
            return answer if "prompt" in lease else execute(lease, *more)

        driver["execute"] = with_other_actions
        driver["drive"](sample.run)
    return asyncio.run(check_scenario(scenario, sample))


@pytest.mark.parametrize("route", [through_the_engine, through_the_command_line])
@pytest.mark.parametrize(
    ("can", "declined"),
    [
        (MODES | dict.fromkeys(("env", "tokens", "setup", "hitl", "read", "post"), True), {}),
        (MODES | {"tokens": True, "hitl": True, "read": True}, {"keys": "env", "post": "post"}),
        (
            {},
            {
                "branches": "workspace.new",
                "conflict": "workspace.new",
                "keys": "env",
                "tokens": "tokens",
                "cost": "tokens",
                "read": "read",
                "post": "post",
            },
        ),
    ],
    ids=["full", "run-by-an-agent", "without-tokens-or-env"],
)
def test_a_driver_passes_what_it_declares_and_declines_the_rest(tmp_path, route, can, declined):
    found = {each.name: play(each, tmp_path / each.name, route, can)[1:] for each in SCENARIOS}
    expected = {
        name: ("declined", [f"It does not declare {word}."]) for name, word in declined.items()
    }
    assert found == dict.fromkeys(NAMED, ("passed", [])) | expected


@pytest.mark.parametrize(
    ("scenario", "right", "wrong", "words"),
    [
        ("commands", 'lease["env"] | ', "", "command_failed"),
        ("commands", "output.read_bytes() if output.exists() else printed", "printed", "outputs"),
        ("commands", "        reply = ", "        return\n        reply = ", "left its lease"),
        ("failure", '"-e", ', "", "should be command_failed"),
        ("read-only", '"It changed files.") if dirty', '"") if False', "should be read_only_dirty"),
        (
            "read-only",
            '    if place["mode"] not',
            "    git('.', 'clean', '-f')\n    if place[\"mode\"] not",
            "never cleans",
        ),
        ("deadline", "timeout=seconds", "", "expiresAt"),
        (
            "gate",
            "    return answer\n",
            "    run(['baton', 'respond', run_id, 'release', 'no'])\n",
            "should be waiting",
        ),
        ("branches", 'in place["merge"]', "in []", "command_failed"),
        ("branches", '{"from": start,', '{"from": place["start"],', "do not list"),
        ("branches", '"--force", place["branch"]', '"--force", "other"', "not on the branch"),
        ("branches", 'if place["start"]:', "if False:", "HEAD"),
        ("conflict", '"--no-edit", ', '"--no-edit", "-Xours", ', "should be merge_conflict"),
        ("keys", 'if k not in lease["envScope"]["withhold"]', "", '"lacks"'),
        ("tokens", '"tools": []}', '"tokens": True}; TOKENS = 0', "no tokens"),
        ("cost", '"tools": []}', '"tokens": True}; TOKENS = 0; USAGE = {}', "no cost"),
        ("cost", '"tools": []}', '"tokens": True}; USAGE = {"cost_usd": 6}', "budget_exceeded"),
    ],
)
def test_a_driver_with_a_bug_fails_the_scenario_that_covers_it(
    tmp_path, scenario, right, wrong, words
):
    assert EXAMPLE.count(right) == 1
    quicker = NAMED[scenario]._replace(steps=NAMED[scenario].steps.replace("sleep 8", "sleep 1"))
    verdict = play(quicker, tmp_path, source=EXAMPLE.replace(right, wrong))
    assert (verdict.result, words in " ".join(verdict.notes)) == ("failed", True), verdict


@pytest.mark.parametrize(
    ("scenario", "forge", "words"),
    [
        ("read", lambda _: {"outcome": "success", "outputs": {"thread": 7}}, "invalid_output"),
        ("post", lambda _: {"outcome": "success", "outputs": {"number": "7"}}, "invalid_output"),
        ("post", lambda lease: on_the_forge(lease, guards=False), '"labels":["bug","release"]'),
    ],
)
def test_a_driver_that_reads_or_posts_wrongly_fails(tmp_path, scenario, forge, words):
    verdict = play(NAMED[scenario], tmp_path, can={scenario: True}, forge=forge)
    assert (verdict.result, words in " ".join(verdict.notes)) == ("failed", True), verdict


def test_a_driver_that_counts_only_tokens_declines_the_cost(tmp_path):
    verdict = play(NAMED["cost"], tmp_path, can={"tokens": True}, source=f"{EXAMPLE}\nUSAGE = {{}}")
    assert verdict[1:] == ("declined", ["It reports tokens, but no cost."])


def conformance(*words):
    command = [sys.executable, "-m", "runner", "conformance", *words]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)


def test_the_example_driver_passes_conformance_as_a_subprocess():
    done = conformance("--", sys.executable, "examples/driver/driver.py")
    assert (done.returncode, done.stdout.splitlines()[-1]) == (0, "8 passed, 4 declined."), (
        done.stdout
    )


def test_a_driver_that_does_nothing_fails_every_scenario_with_its_output_shown():
    done = conformance("--json", "--", "sh", "-c", "echo no such thing; exit 7")
    found = json.loads(done.stdout)["data"]
    assert (done.returncode, {each["result"] for each in found["scenarios"]}) == (1, {"failed"})
    assert found["scenarios"][0]["notes"][-2:] == [
        "It exited with status 7.",
        "It last printed:\nno such thing",
    ]


def test_conformance_exits_2_for_a_missing_driver_command():
    done = conformance("--", "no-such-driver")
    assert (done.returncode, "no-such-driver" in done.stderr) == (2, True)


def test_a_driver_that_never_exits_is_stopped():
    verdict = asyncio.run(run_scenario(SCENARIOS[0], ["sh", "-c", "sleep 60"], os.environ, 0.1))
    assert (verdict.result, "had not exited" in verdict.notes[0]) == ("failed", True)
