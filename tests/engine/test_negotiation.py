"""Negotiation: which driver may run a step, and the order in which requirements are checked."""

import pytest

from tests.engine.harness import Harness, make_driver

SECRETS = {"env/secrets.yaml": "secrets: [{key: S, description: signs, url: 'https://k.test'}]"}
SETUP = "setup: {command: make, watch: [lock], requires: {env: [K]}}"
WITH_SECRETS = {"secrets": {"K", "L"}}


def single_step(step, head=""):
    return Harness(f"{head}\nsteps: [{{id: a, {step}}}]")


@pytest.mark.parametrize(
    ("step", "head", "driver", "missing"),
    [
        ("command: x, requires: {env: [K]}", "", make_driver(without=["env"]), "env"),
        ("prompt: x, requires: {env: [K]}", "", make_driver(can={"env": "commands"}), "env"),
        ("command: x, requires: {env: [K, L]}", "", make_driver(can={"env": ["L"]}), "env.K"),
        ("command: x, workspace: new", SETUP, make_driver(can={"env": []}), "env.K"),
        ("command: x, workspace: new", SETUP, make_driver(without=["setup"]), "setup"),
        ("command: x, workspace: new", "", make_driver(without=["workspace"]), "workspace.new"),
        (
            "command: x, workspace: read-only",
            "",
            make_driver(can={"workspace": ["new"]}),
            "workspace.read-only",
        ),
        ("command: x, requires: {labels: [gpu]}", "", make_driver(), "label.gpu"),
        ("prompt: x, agent: codex", "", make_driver(can={"tools": ["claude"]}), "tool.codex"),
        ("prompt: x, interactive: true", "", make_driver(), "hitl"),
        ("command: x", "", make_driver(can={"only": ["b*"]}), "only"),
        ("prompt: x", "budget: {tokens: 5}", make_driver(without=["tokens"]), "tokens"),
        ("command: x, requires: {env: [K]}", "", make_driver(allow_env=("L",)), "policy.env"),
        ("command: x, workspace: new", SETUP, make_driver(allow_env=()), "policy.env"),
        (
            "command: x, requires: {network: true}",
            "",
            make_driver(allow_network=False),
            "policy.network",
        ),
        (
            "command: x, requires: {network: [a.test]}",
            "",
            make_driver(allow_network=False),
            "policy.network",
        ),
    ],
)
def test_missing_capability_holds_the_step_for_another_driver(step, head, driver, missing):
    harness = single_step(step, head)
    assert harness.held(driver) == {"a": [missing]}
    assert harness.summary()["held"][0]["missing"] == [missing]
    assert (
        harness.take(make_driver("m2", {"labels": ["gpu"], "hitl": True}, **WITH_SECRETS))["step"]
        == "a"
    )
    assert harness.summary()["held"] == []


@pytest.mark.parametrize(
    ("step", "head", "driver", "word"),
    [
        ("command: x, requires: {network: false}", "", make_driver(without=["network"]), "network"),
        ("command: x", "", make_driver(without=["network"], allow_network=False), "network"),
        (
            "command: x, requires: {isolation: sandbox}",
            "",
            make_driver(can={"isolation": "worktree"}),
            "isolation",
        ),
        ("prompt: x, max_turns: 3", "", make_driver(without=["max_turns"]), "max_turns"),
        (
            "prompt: x, agent: codex, max_turns: 3",
            "",
            make_driver(can={"max_turns": ["claude"]}),
            "max_turns",
        ),
        ("command: x", SETUP, make_driver(without=["env"]), "env"),
        ("prompt: x", SETUP, make_driver(can={"env": "commands"}), "env"),
        (
            "prompt: x, interactive: true",
            "budget: {tokens: 5}",
            make_driver(can={"hitl": True}),
            "budget",
        ),
    ],
)
def test_unenforceable_limit_is_reported_or_holds_the_step_under_strict(step, head, driver, word):
    harness = single_step(step, head)
    assert harness.held(driver._replace(strict=True)) == {"a": [word]}
    lease = harness.take(driver)
    assert "maxTurns" not in lease
    assert lease["unenforced"] == harness.report(lease)["unenforced"] == [word]
    assert (harness.state(), harness.summary()["steps"][0]["unenforced"]) == ("succeeded", [word])


def test_lease_includes_the_limits_that_the_driver_can_enforce():
    harness = single_step(
        "prompt: x, max_turns: 3, requires: {network: [a.test], isolation: sandbox}"
    )
    lease = harness.take(make_driver(strict=True))
    assert (lease["maxTurns"], lease["unenforced"]) == (3, [])
    assert lease["confine"] == {"network": ["a.test"], "isolation": "sandbox"}
    assert single_step("command: x").take(make_driver(allow_network=False))["confine"] == {
        "network": False
    }


def test_resent_lease_is_negotiated_again():
    harness = single_step("command: x, requires: {network: false}")
    harness.take()
    assert harness.next(make_driver(without=["network"]), running=[])["lease"]["unenforced"] == [
        "network"
    ]
    assert harness["a"].unenforced == ["network"]


def test_negotiation_checks_env_conflict_then_policy_then_capabilities_then_secrets():
    step = "command: x, requires: {env: [K], labels: [gpu]}"
    conflicting = single_step(step + ", env: {K: v}")
    conflicting.next(make_driver(allow_env=()))
    assert conflicting.state("a") == "failed:env_conflict"
    harness = single_step(step)
    assert harness.held(make_driver(allow_env=())) == {"a": ["policy.env"]}
    assert harness.held(make_driver()) == {"a": ["label.gpu"]}
    harness.next(make_driver(can={"labels": ["gpu"]}))
    assert harness.state("a") == "failed:missing_env"
    assert "baton env set K" in harness["a"].failure["message"]


def test_step_env_cannot_set_a_declared_secret():
    harness = Harness("[{id: a, command: x, env: {S: v}}]", files=SECRETS)
    assert "done" in harness.next()
    assert harness.state("a") == "failed:env_conflict"


def test_missing_secret_error_says_where_to_get_it():
    harness = Harness("[{id: b, command: x, requires: {env: [S]}}]", files=SECRETS)
    assert "done" in harness.next()
    assert harness.state("b") == "failed:missing_env"
    assert "https://k.test" in harness["b"].failure["message"]


def test_held_step_does_not_block_independent_steps():
    harness = Harness(
        "[{id: a, command: x, requires: {labels: [gpu]}}, {id: b, needs: [], command: x}]"
    )
    assert (harness.play(), harness.state()) == (["b"], "running")


def test_nearest_requirement_wins_while_secrets_and_labels_add_up():
    flow = """
    defaults: {requires: {env: [K], labels: [one], network: false, isolation: sandbox}}
    steps: [{id: a, workflow: w, requires: {labels: [two], network: [a.test]}}]
    """
    child = "[{id: x, command: x, requires: {env: [L], isolation: worktree}}]"
    harness = Harness(flow, w=child)
    assert harness.held() == {"a.x": ["label.one", "label.two"]}
    lease = harness.take(make_driver(can={"labels": ["one", "two"]}, **WITH_SECRETS))
    assert lease["envScope"]["provide"] == ["K", "L"]
    assert lease["confine"] == {"network": ["a.test"], "isolation": "worktree"}


def test_setup_is_inherited_runs_only_in_worktrees_and_withholds_its_secrets():
    flow = SETUP + "\nsteps: [{id: a, command: x}, {id: b, needs: [], workspace: new, workflow: w}]"
    harness = Harness(flow, files=SECRETS, w="[{id: x, command: x}]")
    harness.take_all(make_driver(**WITH_SECRETS))
    assert "setup" not in harness.leases["a"]
    assert harness.leases["b.x"]["setup"] == {"command": "make", "env": ["K"], "watch": ["lock"]}
    assert harness.leases["b.x"]["envScope"] == {"provide": [], "withhold": ["K", "S"]}


@pytest.mark.parametrize(
    ("globs", "taken"),
    [(["each[1]"], ["each[1].x"]), (["each"], ["each[0].x", "each[1].x"]), (["*.y"], []), ([], [])],
)
def test_only_globs_match_a_step_or_its_ancestors(globs, taken):
    flow = "{inputs: {n: json}, steps: [{id: each, for_each: inputs.n, workflow: w}]}"
    harness = Harness(flow, {"n": [1, 2]}, w="[{id: x, command: x}]")
    assert harness.take_all(make_driver(can={"only": globs})) == taken
