"""The tool, model, session and artifacts that a lease specifies."""

import pytest

from tests.engine.harness import DRIVER, Harness, make_driver

CONFIG = """
tools: {reviewer: codex}
custom_tools: {mine: {command: ./mine, env: [MINE_KEY]}}
"""
FILES = {"config.yaml": CONFIG, "agents/reviewer.md": "---\nmodel: agents\n---\nBe brief.\n"}
FILES["agents/unmapped.md"] = "Be thorough."


def session(name):
    return {"tool": "claude", "id": name, "how": "fresh"}


@pytest.mark.parametrize(
    ("agent", "installed", "chosen", "tool"),
    [
        (None, ["opencode", "codex"], {}, "codex"),
        (None, ["opencode", "codex"], {"default": "opencode"}, "opencode"),
        ("reviewer", ["claude", "codex"], {"default": "claude"}, "codex"),
        ("reviewer", ["claude", "codex"], {"reviewer": "claude"}, "claude"),
        ("unmapped", ["claude", "codex"], {"default": "codex"}, "codex"),
        ("mine", [], {}, "mine"),
    ],
)
def test_tool_precedence_is_driver_then_project_then_first_installed(
    agent, installed, chosen, tool
):
    harness = Harness(
        [{"id": "a", "prompt": "x"} | ({"agent": agent} if agent else {})], files=FILES
    )
    lease = harness.take(make_driver(can={"tools": installed}, tool_names=chosen))
    assert lease["tool"] == tool
    assert lease["envScope"]["provide" if tool == "mine" else "withhold"] == ["MINE_KEY"]


def test_budgeted_prompt_is_held_if_its_custom_tool_counts_no_tokens():
    harness = Harness("[{id: a, prompt: x, agent: mine, budget: {tokens: 5}}]", files=FILES)
    assert harness.held() == {"a": ["tokens"]}


def test_model_precedence_is_step_then_agent_then_nearest_default():
    flow = """
    defaults: {model: parents}
    steps:
      - {id: a, prompt: x, agent: reviewer, model: steps}
      - {id: b, needs: [], prompt: x, agent: reviewer}
      - {id: c, needs: [], workflow: own}
      - {id: d, needs: [], workflow: plain}
    """
    own = "{defaults: {model: childs}, steps: [{id: p, prompt: x}]}"
    harness = Harness(flow, files=FILES, own=own, plain="[{id: p, prompt: x}]")
    harness.take_all()
    assert [each["model"] for each in harness.leases.values()] == [
        "steps",
        "agents",
        "childs",
        "parents",
    ]
    assert harness.leases["b"]["instructions"].strip() == "Be brief."


def test_interactive_prompt_keeps_edits_unless_it_names_a_workspace():
    harness = Harness("""
    - {id: a, prompt: x, interactive: true}
    - {id: b, needs: [], prompt: x, interactive: true, workspace: checkout}
    """)
    harness.take_all(make_driver(can={"hitl": True}))
    assert [each["keepEdits"] for each in harness.leases.values()] == [True, False]


def test_session_continue_resumes_the_previous_pass_across_workflow_rounds():
    flow = "{loop: {max_iterations: 3}, steps: [{id: call, workflow: w}]}"
    harness = Harness(flow, w="[{id: p, prompt: x, session: continue}]")
    assert "session" not in harness.take()
    harness.report("call.p", session=session("one") | {"handle": "h"})
    reference = {"step": "call.p", "tool": "claude", "id": "one", "driver": DRIVER.identity}
    assert harness.take()["session"] == reference | {"handle": "h", "background": "## This run"}
    harness.report("call.p", "failed")
    assert harness.take()["session"]["id"] == "one"


def test_session_from_resumes_another_step_and_keeps_the_fork_on_release_or_retry():
    harness = Harness("[{id: a, prompt: x}, {id: b, needs: a, prompt: x, session: {from: a}}]")
    harness.report(harness.take(), session=session("first"))
    assert harness.take()["session"]["id"] == "first"
    harness.report("b", "released", session=session("fork"))
    assert harness.take()["session"]["id"] == "fork"
    harness.report("b", "failed", session=session("fork"))
    harness.retry()
    assert harness.take()["session"]["id"] == "fork"


def test_session_from_is_resolved_within_the_same_item():
    inner = "{steps: [{id: a, prompt: x}, {id: b, needs: a, prompt: x, session: {from: a}}]}"
    flow = f"{{inputs: {{n: json}}, steps: [{{id: each, for_each: inputs.n, workflow: {inner}}}]}}"
    harness = Harness(flow, {"n": [1, 2]})
    for step in harness.take_all():
        harness.report(step, session=session(step))
    assert [harness.leases[b]["session"]["id"] for b in harness.take_all()] == [
        "each[0].a",
        "each[1].a",
    ]


def test_artifacts_reach_direct_and_indirect_dependents_only():
    flow = """
    inputs: {n: json}
    steps:
      - {id: build, command: x, artifacts: [dist/*]}
      - {id: each, needs: build, for_each: inputs.n, workflow: w}
      - {id: plain, needs: each, command: x}
      - {id: ship, needs: plain, command: x}
      - {id: apart, needs: [], command: x}
    """
    harness = Harness(flow, {"n": [1]}, w="[{id: pack, command: x, artifacts: ['*.tgz']}]")
    built = [{"path": "f", "mode": 0o755, "size": 1, "sha256": "0"}]
    assert harness.take()["artifacts"] == ["dist/*"]
    harness.report("build", artifacts=built)
    assert harness.take()["artifactsFrom"] == {"build": built}
    harness.report("each[0].pack", artifacts=built)
    harness.play()
    assert harness.leases["ship"]["artifactsFrom"] == {"build": built, "each/0/pack": built}
    assert "artifactsFrom" not in harness.leases["apart"]
