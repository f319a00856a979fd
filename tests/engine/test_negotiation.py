"""Which driver may take a step: every need, and the order in which they are weighed."""

import pytest

from tests.engine.harness import Bench, offer

SECRETS = {"env/secrets.yaml": "secrets: [{key: S, description: signs, url: 'https://k.test'}]"}
SETUP = "setup: {command: make, watch: [lock], requires: {env: [K]}}"
KEYS = {"keys": {"K", "L"}}


def one(step, head=""):
    return Bench(f"{head}\nsteps: [{{id: a, {step}}}]")


@pytest.mark.parametrize(
    ("step", "head", "lacking", "missing"),
    [
        ("command: x, requires: {env: [K]}", "", offer(without=["env"]), "env"),
        ("prompt: x, requires: {env: [K]}", "", offer(can={"env": "commands"}), "env"),
        ("command: x, requires: {env: [K, L]}", "", offer(can={"env": ["L"]}), "env.K"),
        ("command: x, workspace: new", SETUP, offer(can={"env": []}), "env.K"),
        ("command: x, workspace: new", SETUP, offer(without=["setup"]), "setup"),
        ("command: x, workspace: new", "", offer(without=["workspace"]), "workspace.new"),
        (
            "command: x, workspace: read-only",
            "",
            offer(can={"workspace": ["new"]}),
            "workspace.read-only",
        ),
        ("command: x, requires: {labels: [gpu]}", "", offer(), "label.gpu"),
        ("prompt: x, agent: codex", "", offer(can={"tools": ["claude"]}), "tool.codex"),
        ("prompt: x, interactive: true", "", offer(), "hitl"),
        ("command: x", "", offer(can={"only": ["b*"]}), "only"),
        ("prompt: x", "budget: {tokens: 5}", offer(without=["tokens"]), "tokens"),
        ("command: x, requires: {env: [K]}", "", offer(allow_env=("L",)), "policy.env"),
        ("command: x, workspace: new", SETUP, offer(allow_env=()), "policy.env"),
        ("command: x, requires: {network: true}", "", offer(allow_network=False), "policy.network"),
        (
            "command: x, requires: {network: [a.test]}",
            "",
            offer(allow_network=False),
            "policy.network",
        ),
    ],
)
def test_a_strict_gap_holds_the_step_for_a_later_driver(step, head, lacking, missing):
    bench = one(step, head)
    assert bench.held(lacking) == {"a": [missing]}
    assert bench.summary()["held"][0]["missing"] == [missing]
    assert bench.take(offer("m2", {"labels": ["gpu"], "hitl": True}, **KEYS))["step"] == "a"
    assert bench.summary()["held"] == []


@pytest.mark.parametrize(
    ("step", "head", "driver", "word"),
    [
        ("command: x, requires: {network: false}", "", offer(without=["network"]), "network"),
        ("command: x", "", offer(without=["network"], allow_network=False), "network"),
        (
            "command: x, requires: {isolation: sandbox}",
            "",
            offer(can={"isolation": "worktree"}),
            "isolation",
        ),
        ("prompt: x, max_turns: 3", "", offer(without=["max_turns"]), "max_turns"),
        (
            "prompt: x, agent: codex, max_turns: 3",
            "",
            offer(can={"max_turns": ["claude"]}),
            "max_turns",
        ),
        ("command: x", SETUP, offer(without=["env"]), "env"),
        ("prompt: x", SETUP, offer(can={"env": "commands"}), "env"),
        (
            "prompt: x, interactive: true",
            "budget: {tokens: 5}",
            offer(can={"hitl": True}),
            "budget",
        ),
    ],
)
def test_a_best_effort_gap_is_listed_everywhere_or_held_under_strict(step, head, driver, word):
    bench = one(step, head)
    assert bench.held(driver._replace(strict=True)) == {"a": [word]}
    lease = bench.take(driver)
    assert "maxTurns" not in lease
    assert lease["unenforced"] == bench.report(lease)["unenforced"] == [word]
    assert (bench.state(), bench.summary()["steps"][0]["unenforced"]) == ("succeeded", [word])


def test_what_a_driver_can_enforce_is_asked_of_it():
    bench = one(
        "prompt: x, max_turns: 3, scorers: [s], requires: {network: [a.test], isolation: sandbox}"
    )
    lease = bench.take(offer(strict=True))
    assert (lease["maxTurns"], lease["unenforced"]) == (3, ["scorers"])
    assert lease["confine"] == {"network": ["a.test"], "isolation": "sandbox"}
    assert one("command: x").take(offer(allow_network=False))["confine"] == {"network": False}


def test_a_handed_back_lease_is_negotiated_anew():
    bench = one("command: x, requires: {network: false}")
    bench.take()
    assert bench.next(offer(without=["network"]), running=[])["lease"]["unenforced"] == ["network"]
    assert bench["a"].unenforced == ["network"]


def test_the_order_is_conflict_then_policy_then_strict_needs_then_an_unset_key():
    step = "command: x, requires: {env: [K], labels: [gpu]}"
    conflicting = one(step + ", env: {K: v}")
    conflicting.next(offer(allow_env=()))
    assert conflicting.state("a") == "failed:env_conflict"
    bench = one(step)
    assert bench.held(offer(allow_env=())) == {"a": ["policy.env"]}
    assert bench.held(offer()) == {"a": ["label.gpu"]}
    bench.next(offer(can={"labels": ["gpu"]}))
    assert bench.state("a") == "failed:missing_env"
    assert "baton env set K" in bench["a"].failure["message"]


def test_a_declared_secret_cannot_be_set_and_says_where_to_get_it():
    flow = (
        "[{id: a, command: x, env: {S: v}}, {id: b, needs: [], command: x, requires: {env: [S]}}]"
    )
    bench = Bench(flow, files=SECRETS)
    assert "done" in bench.next()
    assert bench.state("a", "b") == "failed:env_conflict failed:missing_env"
    assert "https://k.test" in bench["b"].failure["message"]


def test_a_held_step_holds_up_no_other():
    bench = Bench(
        "[{id: a, command: x, requires: {labels: [gpu]}}, {id: b, needs: [], command: x}]"
    )
    assert (bench.play(), bench.state()) == (["b"], "running")


def test_the_nearer_value_wins_while_keys_and_labels_add_up():
    flow = """
    defaults: {requires: {env: [K], labels: [one], network: false, isolation: sandbox}}
    steps: [{id: a, workflow: w, requires: {labels: [two], network: [a.test]}}]
    """
    child = "[{id: x, command: x, requires: {env: [L], isolation: worktree}}]"
    bench = Bench(flow, w=child)
    assert bench.held() == {"a.x": ["label.one", "label.two"]}
    lease = bench.take(offer(can={"labels": ["one", "two"]}, **KEYS))
    assert lease["envScope"]["provide"] == ["K", "L"]
    assert lease["confine"] == {"network": ["a.test"], "isolation": "worktree"}


def test_setup_is_for_worktrees_is_inherited_and_keeps_its_keys():
    flow = SETUP + "\nsteps: [{id: a, command: x}, {id: b, needs: [], workspace: new, workflow: w}]"
    bench = Bench(flow, files=SECRETS, w="[{id: x, command: x}]")
    bench.take_all(offer(**KEYS))
    assert "setup" not in bench.leases["a"]
    assert bench.leases["b.x"]["setup"] == {"command": "make", "env": ["K"], "watch": ["lock"]}
    assert bench.leases["b.x"]["envScope"] == {"provide": [], "withhold": ["K", "S"]}


@pytest.mark.parametrize(
    ("globs", "taken"),
    [(["each[1]"], ["each[1].x"]), (["each"], ["each[0].x", "each[1].x"]), (["*.y"], []), ([], [])],
)
def test_only_matches_a_path_or_what_encloses_it(globs, taken):
    flow = "{inputs: {n: json}, steps: [{id: each, for_each: inputs.n, workflow: w}]}"
    bench = Bench(flow, {"n": [1, 2]}, w="[{id: x, command: x}]")
    assert bench.take_all(offer(can={"only": globs})) == taken
