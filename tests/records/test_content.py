"""Real runs' records hold none of their content, and every stored format is counted."""

import json
from pathlib import Path

import pytest

from runner.records.envelope import decode_line, read_label
from runner.store.encryption import StateKey
from tests.formats.opening import STATE_KEY, Opened
from tests.records.rig import config, flow, listed, spending, stored_lines
from tests.rigs.jobs import Ci

FORMATS = Path(__file__).parents[1] / "formats"
TELLING = """
    inputs: {text: string, list: json}
    outputs: {said: steps.say.outputs}
    steps:
      - {id: say, output: string, env: {TEXT: "{{ inputs.text }}"}, command: echo $TEXT telltale}
      - id: ask
        needs: say
        for_each: inputs.list
        model: "{{ item }}"
        prompt: '{"usage": {"cost_usd": 1}, "telltale": "{{ item }}" }'
      - id: edit
        needs: ask
        workspace: new
        command: echo telltale > telltale
        commit: telltale
        deliver: pr
      - id: stop
        needs: edit
        workspace: checkout
        requires: {env: [KEY]}
        command: echo "$KEY" telltale; false
"""
LEAKING = """
tools: {default: mine}
custom_tools:
  mine:
    env: [KEY]
    command: printf '{"usage":{"model":"%s"} }' "$KEY" > "$BATON_RESULT"
"""
SECRETS = {".baton/env/secrets.yaml": "secrets: [{key: KEY}]"}
KEY = "telltale-0123456789"


def test_no_record_holds_a_prompt_input_output_item_or_secret(pipeline):
    ci = pipeline(TELLING, config() | SECRETS)
    inputs = json.dumps({"text": "a telltale", "list": ["telltale-1", "telltale-2"]})
    done = ci.job(KEY=KEY).run("flow", "--inputs", inputs, "--env", "KEY")
    assert done.steps["stop"]["code"] == "command_failed", done
    [line] = stored_lines(ci)
    steps = {step["step"]: step for step in line["record"]["steps"]}
    assert (steps["ask"]["passes"], steps["ask"]["cost_usd"]) == (2, 2)
    assert steps["edit"]["pull_requests"] == [done.steps["edit"]["changes"]["pr_url"]]
    assert "telltale" not in json.dumps(line)


def test_a_secret_that_a_tool_gives_as_its_model_stays_out(pipeline):
    files = {".baton/config.yaml": LEAKING} | SECRETS
    ci = pipeline("steps: [{id: a, prompt: x, requires: {env: [KEY]}}]", files, platform="generic")
    assert ci.job(KEY=KEY).run("flow", "--env", "KEY").status == 0
    assert [step["model"] for step in stored_lines(ci)[0]["record"]["steps"]] == ["other"]


def test_a_local_record_follows_its_run_and_survives_a_damaged_cache(pipeline):
    steps = spending("a", 1), {"id": "b", "needs": "a", "command": "$ENDING"}
    ci = pipeline(flow(*steps), config(), platform="generic")
    laptop = ci.laptop()

    def figures():
        [group] = laptop("stats", "--json").data["groups"]
        return group["runs"], group["succeeded"], group["cost_usd"]

    laptop("run", "flow", ENDING="false")
    assert figures() == (1, 0, 1)
    laptop("retry", "last")
    laptop("resume", "last")
    assert figures() == (1, 1, 1)
    [cache] = laptop.home.rglob("record.jsonl")
    cache.write_bytes(cache.read_bytes()[:-20])
    assert figures() == (1, 1, 1)


@pytest.mark.parametrize(
    ("name", "status"), [("run-ref", "waiting"), ("run-ref-claimed", "running")]
)
def test_run_refs_of_release_1_0_are_listed(tmp_path, name, status):
    with Ci(tmp_path, None, platform="generic") as ci:
        fixture = Opened(ci, FORMATS / "1" / f"{name}.tar.gz")
        assert listed(fixture.baton) == {fixture.run: status}


def test_records_of_format_1_are_read():
    plain, sealed = (FORMATS / "records-1.jsonl").read_bytes().splitlines()
    record = decode_line(plain, None)
    assert decode_line(sealed, StateKey(STATE_KEY)) == record
    assert json.loads(json.dumps(record)) == json.loads(plain)["record"]
    assert read_label(sealed)["run"] == record["run"]
