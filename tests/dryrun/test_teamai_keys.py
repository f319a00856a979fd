"""The dry run shows teamai's keys, and the pipeline linter knows what they ask of a job."""

import pytest

from tests.dryrun import test_pipeline
from tests.dryrun.test_pipeline import START, both, github
from tests.rigs import repos
from tests.rigs.baton import workflow

plan = test_pipeline.plan
EVERY_KEY = """
    invoke: ask
    alias: go
    workspace: new
    inputs: {names: [string], width: number}
    defaults: {inputs: {names: [x], width: 2}}
    steps:
      - id: each
        for_each: {items: inputs.names, max_parallel: "{{ inputs.width }}"}
        command: x
      - {id: ask, needs: each, answer: Why, output: {text: string}}
      - id: edit
        needs: ask
        prompt: Edit
        permissions: unattended
        requires: {isolation: sandbox, network: false, strict: true, host: true}
        deliver: pr
      - {id: gen, needs: [], workspace: checkout, command: x, writes: [docs]}
      - id: all
        needs: edit
        timeout: 5m
        on_limit: end_turn
        workflow: {steps: [{id: one, prompt: More}]}
    finally: [{id: drop, command: x}]
"""
# For each key: its step, its field and value in the JSON, and its line in the text.
SHOWN = {
    "defaults.inputs": ("", "defaults", {"names": ["x"], "width": 2}, "default: width=2"),
    "workspace": ("", "workspace", "new", "workspace: new"),
    "invoke": ("", "invoke", "ask", "invoke: ask"),
    "alias": ("", "alias", "go", "alias: go"),
    "finally": ("finally", "finally", "last, however the run ends", "finally: last, however"),
    "deliver": ("edit", "deliver", "pr", "deliver: pr"),
    "max_parallel": ("each", "max_parallel", "inputs.width (2)", "max_parallel: inputs.width (2)"),
    "answer": ("ask", "answer", True, "answer: true"),
    "writes": ("gen", "writes", ["docs"], "writes: docs"),
    "strict": ("edit", "strict", ["isolation", "network"], "strict: isolation, network"),
    "host": ("edit", "host", True, "host: true"),
    "permissions": ("edit", "permissions", "unattended", "permissions: unattended"),
    "on_limit": ("all", "on_limit", "end_turn", "on_limit: end_turn"),
}


def test_the_plan_shows_every_key_as_json_and_as_text(baton):
    repos.write(baton.repo, workflow(EVERY_KEY))
    done = baton.run("--dry-run")
    data = {"": done.data, **done.steps}
    header, *parts = baton("run", "flow", "--dry-run").out.split("\n\n")
    text = {"": header} | {part.split()[0]: part for part in parts}
    for key, (step, field, value, line) in SHOWN.items():
        assert data[step].get(field) == value, key
        assert line in " ".join(text[step].split()), key
    assert list(done.steps)[-2:] == ["finally", "finally.drop"]


DELIVERS = """
    steps: [{id: a, workspace: new, command: x, deliver: pr}]
    finally: [{id: drop, command: x, requires: {env: [KEY]}}]
"""
WORK = {**START, "push": False}
PUBLISH = {"needs": ["work"], "only": "none", "handoff": True}


@both
def test_a_finally_that_no_job_can_do_is_an_error(plan, forge):
    found = plan(DELIVERS, forge(work={"workflow": "flow"}))
    assert "no job can take finally.drop. This one lacks env.KEY" in found.messages
    found = plan(DELIVERS, forge(work={**WORK, "env": "KEY"}, publish=PUBLISH))
    assert "no job is left to take finally.drop" in found.messages
    assert "with `only: finally`" in found.messages
    last = {"needs": ["publish"], "only": "finally", "env": "KEY"}
    found = plan(DELIVERS, forge(work=WORK, publish=PUBLISH, last=last))
    assert (found.status, found.took[-1]) == (0, ("last", ["finally.drop"]))


def test_a_job_that_may_write_is_warned_of_finally_after_an_agent(plan):
    body = DELIVERS.replace("command: x, deliver", "prompt: Hi, deliver")
    publish = {"needs": ["work"], "only": "a", "env": "KEY"}
    found = plan(body, github(work={**WORK, "install": "claude"}, publish=publish))
    assert "would run the commands of `finally`" in found.messages


@pytest.mark.parametrize("forge", ["github", "gitlab"])
def test_a_generated_pipeline_gives_finally_a_job(baton, forge):
    repos.seeded_repo(baton.repo, workflow("    on: {comment: go}" + DELIVERS))
    source = "https://github.com/OWNER/baton#v2"
    [file] = [
        path
        for path in baton("sync", f"--{forge}", "--source", source, "--json").data["written"]
        if path.endswith("flow.yml")
    ]
    data = baton.run("--dry-run", "--pipeline", file).data
    took = [(job["name"], job["pipeline"]) for job in data["jobs"] if "finally.drop" in job["took"]]
    assert (took, data["diagnostics"]) == ([("work-finally", 2)], [])


STRICT = """
    steps:
      - id: a
        prompt: Hi
        permissions: unattended
        requires: {isolation: sandbox, network: false, strict: true, host: true}
"""


def test_a_strict_step_needs_a_job_with_a_sandbox_even_with_best_effort(plan):
    job = {"workflow": "flow", "install": "claude", "best-effort": True}
    assert "no_job" not in plan(STRICT, github(work=job)).codes
    found = plan(STRICT, github(work=job | {"sandbox": False}))
    assert "This one lacks network: run it on Linux with bubblewrap" in found.messages
    found = plan(STRICT, github(work=job).replace("ubuntu-latest", "macos-15"))
    assert "isolation" in found.messages and "no_job" in found.codes


def test_a_job_may_leave_out_an_input_with_a_default_or_leave_it_empty(plan):
    body = """
        inputs: {n: number}
        defaults: {inputs: {n: 3}}
        steps: [{id: a, env: {N: "{{ inputs.n }}"}, command: x}]
    """
    for given in ({}, {"input": "n="}):
        found = plan(body, github(work={"workflow": "flow", **given}))
        assert (found.codes, found.data["steps"][0]["env"]) == ([], {"N": "3"})
