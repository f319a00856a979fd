"""The protocol's commands: JSON envelopes, payload validation and errors."""

import json
import os
from pathlib import Path

import pytest

from tests.protocol.terminal import DRIVER, baton, data, project, success

FLOW = """
- {id: a, command: x}
- {id: ask, needs: a, approve: "Go?"}
- {id: b, needs: ask, prompt: "{{ steps.a.outputs }} {{ steps.a.log }} {{ steps.ask.note }}"}
"""
ASK = {"driver": DRIVER}


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(project(tmp_path / "repo", FLOW))
    return data("start", "main")["run"]


def test_retry_and_cancel_revoke_an_outside_drivers_lease(run):
    lease = data("next", run, "--json", ASK)["lease"]
    assert data("retry", run, "a", "--json")["steps"] == ["a"]
    assert baton("report", run, "--json", success(lease))["error"]["code"] == "lease_cancelled"
    data("cancel", run, "--json")
    answer = data("next", run, "--json", ASK | {"running": [lease["attempt"]]})
    assert (answer["done"]["outcome"], answer["cancelled"]) == ("cancelled", [lease["attempt"]])


def test_a_payload_may_come_on_standard_input_and_unknown_fields_are_listed(run):
    request = {
        "driver": DRIVER | {"can": {"fly": True}},
        "running": [{"attempt": "x", "y": 1}],
        "z": 1,
    }
    answer = data("next", run, "--json", "-", stdin=b"\xef\xbb\xbf" + json.dumps(request).encode())
    assert answer["ignored"] == ["driver.can.fly", "running[0].y", "z"]
    sent = success(answer["lease"]) | {"outputs": {"any": [{"thing": 1}]}, "mood": "fine"}
    assert data("report", run, "--json", sent)["ignored"] == ["mood"]


@pytest.mark.parametrize(
    ("command", "payload", "words"),
    [
        ("next", b"{", "line 1"),
        ("next", b"\xff", "not JSON"),
        ("next", b"[]", "the payload"),
        ("next", b"[" * 500 + b"]" * 500, "100 levels"),
        ("next", {"driver": {"kind": "k", "machine": "m"}}, "driver.workspace"),
        ("next", ASK | {"canTakeLease": "no"}, "canTakeLease"),
        ("next", ASK | {"running": [{"attempt": "a", "tokens": "9"}]}, "running[0].tokens"),
        ("next", {"driver": DRIVER | {"can": {"workspace": ["old"]}}}, "driver.can.workspace[0]"),
        ("report", ASK | {"attempt": "a", "revision": True, "outcome": "success"}, "revision"),
        ("report", ASK | {"attempt": "a", "revision": 1, "outcome": "done"}, "outcome"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_malformed_payload_names_the_field(run, command, payload, words):
    sent = payload if isinstance(payload, bytes) else json.dumps(payload).encode()
    error = baton(command, run, "--json", "-", stdin=sent)["error"]
    assert (error["code"], words in error["message"]) == ("invalid_json", True), error


@pytest.mark.parametrize("kind", ["local", "github"])
def test_next_rejects_an_outside_driver_with_a_built_in_kind(run, kind):
    """Its leases would be mistaken for a crashed driver's, and their timeouts would pause."""
    error = baton("next", run, "--json", {"driver": DRIVER | {"kind": kind}})["error"]
    assert (error["code"], "driver.kind" in error["message"]) == ("invalid_json", True)


def test_next_rejects_a_missing_or_damaged_run_without_changing_it(run):
    assert baton("next", run + "0", "--json", ASK)["error"]["code"] == "run_not_found"
    (database,) = Path(os.environ["BATON_HOME"]).glob("repos/*/runs/*/run.db")
    database.write_bytes(b"junk" * 1000)
    assert baton("next", run, "--json", ASK)["error"]["code"] == "run_unreadable"
    assert database.read_bytes() == b"junk" * 1000


def test_a_step_cannot_change_its_own_run(run, monkeypatch):
    lease = data("next", run, "--json", ASK)["lease"]
    monkeypatch.setenv("BATON_RUN", run)
    calls = [("next", run, "--json", ASK), ("report", run, "--json", success(lease))]
    calls += [("respond", run, "ask", "yes"), ("retry", run, "--json"), ("cancel", run, "--json")]
    assert {baton(*call)["error"]["code"] for call in calls} == {"nested_workflow"}


def test_a_secret_in_a_report_or_a_note_is_never_stored(run, monkeypatch):
    monkeypatch.setenv("API_TOKEN", secret := "hunter2hunter2")
    lease = data("next", run, "--json", ASK)["lease"]
    data("report", run, "--json", success(lease) | {"outputs": secret, "log": secret})
    data("respond", run, "ask", "yes", "--note", secret)
    prompt = data("next", run, "--json", ASK)["lease"]["prompt"]
    assert prompt.split() == ["<REDACTED:API_TOKEN>"] * 3
    stored = [path for path in Path(os.environ["BATON_HOME"]).rglob("*") if path.is_file()]
    assert not any(secret.encode() in path.read_bytes() for path in stored)


def test_machine_config_applies_to_an_outside_driver(run):
    config = Path(os.environ["BATON_HOME"], "config.yaml")
    config.write_text("alow: {network: false}")
    assert baton("next", run, "--json", ASK)["error"]["code"] == "invalid_config"
    config.write_text("auto_approve: true\nallow: {network: false}")
    data("report", run, "--json", success(data("next", run, "--json", ASK)["lease"]))
    assert data("next", run, "--json", ASK)["lease"]["unenforced"] == ["network"]


def test_a_reported_log_that_no_expression_reads_is_stored_outside_the_database(run):
    data("report", run, "--json", success(data("next", run, "--json", ASK)["lease"]))
    data("respond", run, "ask", "yes")
    lease = data("next", run, "--json", ASK)["lease"]
    data("report", run, "--json", success(lease) | {"log": "what \x1b[1mb\x1b(B printed"})
    assert data("logs", run, "b", "--json")["logs"][0]["log"] == "what b printed"
    (database,) = Path(os.environ["BATON_HOME"]).glob("repos/*/runs/*/run.db")
    assert not any(b"what b printed" in each.read_bytes() for each in database.parent.glob("*.db*"))


def test_a_report_may_give_tokens_in_parts_and_a_session_as_text(tmp_path, monkeypatch):
    steps = "[{id: a, prompt: x}, {id: b, needs: a, prompt: x, session: {from: a}}]"
    monkeypatch.chdir(project(tmp_path / "repo", steps))
    run = data("start", "main")["run"]
    lease = data("next", run, "--json", ASK)["lease"]
    data("next", run, "--json", ASK | {"running": [{**lease, "tokens": {"input": 2}}]})
    assert data("status", run, "--json")["tokens"] == 2
    wrong = baton("report", run, "--json", success(lease) | {"tokens": {"inputs": 3}})["error"]
    assert wrong["code"] == "invalid_json" and "tokens.inputs" in wrong["message"]
    parts = {"tokens": {"input": 3, "output": 2, "cachedInput": 90}, "model": "m"}
    sent = success(lease) | parts | {"session": "s1", "tool": "codex"}
    assert data("report", run, "--json", sent)["ignored"] == []
    step = data("status", run, "--json")["steps"][0]
    assert (step["tokens"], step["usage"]["cache_reads"], step["usage"]["model"]) == (5, 90, "m")
    session = data("next", run, "--json", ASK)["lease"]["session"]
    assert (session["tool"], session["id"]) == ("codex", "s1")


def test_a_driver_may_decline_commands_and_list_teamais_workspaces(run):
    driver = DRIVER | {"can": {"exec": False, "workspace": ["clone", "new", "team"]}}
    [held] = data("next", run, "--json", {"driver": driver})["wait"]["held"]
    assert (held["step"], held["missing"]) == ("a", ["exec"])
