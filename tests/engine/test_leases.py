"""What a lease says of tools, models, sessions and built files."""

import pytest

from tests.engine.harness import DRIVER, Bench, offer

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
def test_the_tool_is_the_drivers_choice_then_the_projects_then_the_first_installed(
    agent, installed, chosen, tool
):
    bench = Bench([{"id": "a", "prompt": "x"} | ({"agent": agent} if agent else {})], files=FILES)
    lease = bench.take(offer(can={"tools": installed}, tool_names=chosen))
    assert lease["tool"] == tool
    assert lease["envScope"]["provide" if tool == "mine" else "withhold"] == ["MINE_KEY"]


def test_a_custom_tool_that_counts_no_tokens_is_held_under_a_budget():
    bench = Bench("[{id: a, prompt: x, agent: mine, budget: {tokens: 5}}]", files=FILES)
    assert bench.held() == {"a": ["tokens"]}


def test_the_model_is_the_steps_then_the_agents_then_the_nearest_default():
    flow = """
    defaults: {model: parents}
    steps:
      - {id: a, prompt: x, agent: reviewer, model: steps}
      - {id: b, needs: [], prompt: x, agent: reviewer}
      - {id: c, needs: [], workflow: own}
      - {id: d, needs: [], workflow: plain}
    """
    own = "{defaults: {model: childs}, steps: [{id: p, prompt: x}]}"
    bench = Bench(flow, files=FILES, own=own, plain="[{id: p, prompt: x}]")
    bench.take_all()
    assert [each["model"] for each in bench.leases.values()] == [
        "steps",
        "agents",
        "childs",
        "parents",
    ]
    assert bench.leases["b"]["instructions"].strip() == "Be brief."


def test_an_interactive_prompt_keeps_edits_unless_it_names_a_workspace():
    bench = Bench("""
    - {id: a, prompt: x, interactive: true}
    - {id: b, needs: [], prompt: x, interactive: true, workspace: checkout}
    """)
    bench.take_all(offer(can={"hitl": True}))
    assert [each["keepEdits"] for each in bench.leases.values()] == [True, False]


def test_continue_resumes_the_previous_pass_also_in_a_child_that_was_made_anew():
    flow = "{loop: {max_iterations: 3}, steps: [{id: call, workflow: w}]}"
    bench = Bench(flow, w="[{id: p, prompt: x, session: continue}]")
    assert "session" not in bench.take()
    bench.report("call.p", session=session("one") | {"handle": "h"})
    reference = {"step": "call.p", "tool": "claude", "id": "one", "driver": DRIVER.identity}
    assert bench.take()["session"] == reference | {"handle": "h"}
    bench.report("call.p", "failed")
    assert bench.take()["session"]["id"] == "one"


def test_from_resumes_another_step_and_a_retry_or_a_release_keeps_the_fork():
    bench = Bench("[{id: a, prompt: x}, {id: b, needs: a, prompt: x, session: {from: a}}]")
    bench.report(bench.take(), session=session("first"))
    assert bench.take()["session"]["id"] == "first"
    bench.report("b", "released", session=session("fork"))
    assert bench.take()["session"]["id"] == "fork"
    bench.report("b", "failed", session=session("fork"))
    bench.retry()
    assert bench.take()["session"]["id"] == "fork"


def test_from_is_resolved_within_the_item():
    inner = "{steps: [{id: a, prompt: x}, {id: b, needs: a, prompt: x, session: {from: a}}]}"
    flow = f"{{inputs: {{n: json}}, steps: [{{id: each, for_each: inputs.n, workflow: {inner}}}]}}"
    bench = Bench(flow, {"n": [1, 2]})
    for step in bench.take_all():
        bench.report(step, session=session(step))
    assert [bench.leases[b]["session"]["id"] for b in bench.take_all()] == [
        "each[0].a",
        "each[1].a",
    ]


def test_built_files_reach_the_steps_that_need_them_directly_or_not():
    flow = """
    inputs: {n: json}
    steps:
      - {id: build, command: x, artifacts: [dist/*]}
      - {id: each, needs: build, for_each: inputs.n, workflow: w}
      - {id: plain, needs: each, command: x}
      - {id: ship, needs: plain, command: x}
      - {id: apart, needs: [], command: x}
    """
    bench = Bench(flow, {"n": [1]}, w="[{id: pack, command: x, artifacts: ['*.tgz']}]")
    built = [{"path": "f", "mode": 0o755, "size": 1, "sha256": "0"}]
    assert bench.take()["artifacts"] == ["dist/*"]
    bench.report("build", artifacts=built)
    assert bench.take()["artifactsFrom"] == {"build": built}
    bench.report("each[0].pack", artifacts=built)
    bench.play()
    assert bench.leases["ship"]["artifactsFrom"] == {"build": built, "each/0/pack": built}
    assert "artifactsFrom" not in bench.leases["apart"]
