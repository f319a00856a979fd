"""A server's keys are strict needs of its step, and are provided to no step."""

import pytest

from tests.engine.harness import Harness, make_driver
from tests.engine.test_waits import ON_PR

CONFIG = """
mcp:
  docs: {command: serve, env: [K], network: [d.test]}
  plain: {command: serve}
  open: {url: "https://o.test"}
  web: {url: "https://w.test/${TEAM:-}", bearer: W}
"""


def run(steps, head="", **options):
    return Harness(f"{head}\nsteps: {steps}", files={"config.yaml": CONFIG}, **options)


def driver(can=None, **rules):
    return make_driver(can={"mcp": True} | (can or {}), **{"secrets": {"K", "W"}} | rules)


@pytest.mark.parametrize(
    ("name", "profile", "missing"),
    [
        ("plain", make_driver(), "mcp"),
        ("docs", driver({"env": ["W"]}), "env.K"),
        ("docs", driver({"env": "commands"}), "env"),
        ("web", driver(allow_env=("K",)), "policy.env"),
        ("open", driver(allow_network=False), "policy.network"),
        ("docs", driver(allow_network=False), "policy.network"),
    ],
)
def test_a_driver_that_cannot_give_a_server_what_it_needs_holds_the_step(name, profile, missing):
    harness = run(f"[{{id: a, prompt: x, mcp: [{name}]}}]")
    assert harness.held(profile) == {"a": [missing]}
    assert [each["name"] for each in harness.take(driver())["mcp"]] == [name]


@pytest.mark.parametrize(
    ("keys", "in_worktree"),
    [
        ("mcp: [plain]", True),
        ("mcp: [plain], workspace: read-only", True),
        ("mcp: [plain], workspace: checkout", False),
        ("mcp: [open], workspace: read-only", False),
    ],
)
def test_a_server_that_is_a_program_gets_the_checkout_only_on_request(keys, in_worktree):
    lease = run(f"[{{id: a, prompt: x, {keys}}}]").take(driver())
    assert bool(lease["workspace"]["start"]) == in_worktree


def test_an_unset_key_fails_the_step():
    harness = run("[{id: a, prompt: x, mcp: [docs]}]")
    harness.next(driver(secrets=set()))
    assert harness["a"].failure["code"] == "missing_env"


def test_the_nearest_list_applies_and_no_step_is_given_the_keys():
    steps = """[
        {id: a, prompt: x}, {id: b, needs: [], prompt: x, mcp: []}, {id: c, needs: [], command: x},
        {id: d, needs: [], prompt: x, mcp: [plain]}, {id: e, needs: [], workflow: child}]"""
    harness = run(steps, "defaults: {mcp: [docs]}", child="[{id: f, prompt: x}]")
    leases = [harness.take(driver()) for _ in range(5)]

    names = {each["step"]: [spec["name"] for spec in each.get("mcp", ())] for each in leases}
    assert names == {"a": ["docs"], "b": [], "c": [], "d": ["plain"], "e.f": ["docs"]}
    for lease in leases:
        assert lease["envScope"] == {"provide": [], "withhold": ["K", "TEAM", "W"]}


@pytest.mark.parametrize(
    ("profile", "keys"),
    [(driver(), ["W", "TEAM"]), (driver({"env": ["W"]}), ["W"]), (driver(allow_env=("W",)), ["W"])],
)
def test_an_optional_key_is_given_only_where_it_is_allowed(profile, keys):
    assert run("[{id: a, prompt: x, mcp: [web]}]").take(profile)["mcp"][0]["keys"] == keys


@pytest.mark.parametrize(("name", "fails"), [("plain", True), ("web", True), ("open", False)])
def test_on_a_fork_only_a_url_without_a_key_is_allowed(name, fails):
    harness = run(f"[{{id: a, prompt: x, mcp: [{name}]}}]", origin=ON_PR | {"fork": True})
    harness.next(driver())
    assert (harness["a"].failure or {}).get("code") == ("fork_code" if fails else None)
