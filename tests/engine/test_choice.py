"""Which tool, model and effort a prompt's lease names."""

import pytest

from tests.engine.harness import DRIVER, Harness, make_driver

ALIASES = """
aliases:
  strong:
    claude: {model: opus, effort: high}
    codex: [{model: gpt-6, effort: xhigh}]
  fast: {claude: haiku, cursor: auto}
"""
FILES = {
    "models/aliases.yaml": ALIASES,
    "agents/thinker.md": "---\nmodel: strong\n---\nThink.",
    "config.yaml": "tools: {default: claude}\ntool_args: {codex: [--enable, x y, '', 5]}",
}
BOTH = make_driver(can={"tools": ["claude", "codex"]})
QUOTA = {"code": "quota", "message": "No more"}


def one(keys, defaults="{}", given="", **options):
    text = f"{{inputs: {{m: json}}, defaults: {defaults}, steps: [{{id: a, prompt: Go, {keys}}}]}}"
    return Harness(text, {"m": given}, FILES, **options)


def choice(h, driver=BOTH):
    lease = h.take(driver)
    return lease.get("tool"), lease["model"], lease.get("effort")


@pytest.mark.parametrize(
    ("keys", "defaults", "expected"),
    [
        ("model: strong", "{}", ("claude", "opus", "high")),
        ("model: strong, tool: codex", "{}", ("codex", "gpt-6", "xhigh")),
        ("model: fast", "{model: strong}", ("claude", "haiku", None)),
        ("model: sonnet", "{}", ("claude", "sonnet", None)),
        ("model: {name: strong}", "{}", ("claude", "strong", None)),
        ("model: {name: x, effort: low}, agent: thinker", "{}", ("claude", "x", "low")),
        ("model: sonnet, agent: thinker", "{}", ("claude", "sonnet", None)),
        ("agent: thinker, tool: codex", "{model: fast}", ("codex", "gpt-6", "xhigh")),
        ("agent: claude, tool: codex", "{model: strong}", ("codex", "gpt-6", "xhigh")),
        ("", "{model: {name: x, effort: low}}", ("claude", "x", "low")),
    ],
)
def test_the_nearest_model_is_looked_up_for_the_steps_tool(keys, defaults, expected):
    assert choice(one(keys, defaults)) == expected


def test_tool_outranks_the_jobs_tools_and_is_held_for_a_driver_that_lists_it():
    h = one("tool: codex")
    assert h.held(DRIVER) == h.held(make_driver(can={"tools": ["claude"]})) == {"a": ["tool.codex"]}
    lease = h.take(BOTH._replace(tool_names={"default": "claude", "codex": "claude"}))
    assert (lease["tool"], lease["toolArgs"]) == ("codex", ["--enable", "x y", "", "5"])


def test_a_forks_code_is_read_without_tool_args():
    h = one("tool: codex", origin={"fork": True, "config": "trusted"})
    lease = h.take(BOTH._replace(identity=BOTH.identity | {"kind": "local"}))
    assert ("toolArgs" in lease, lease["unenforced"]) == (False, ["tool_args"])


def test_an_alias_without_the_tool_fails_the_step_before_any_lease():
    h = one("tool: codex, model: fast")
    assert h.held(DRIVER) == {"a": ["tool.codex"]}
    assert "done" in h.next(BOTH)
    assert (h.state("a"), h["a"].attempts) == ("failed:model_unavailable", ())
    assert '"fast", which has no model for codex' in h["a"].failure["message"]


def test_an_alias_is_held_while_no_tool_is_known():
    h = Harness("[{id: a, prompt: Go, model: fast}]", files={"models/aliases.yaml": ALIASES})
    assert h.held(DRIVER) == {"a": ["tools"]}
    assert choice(h) == ("claude", "haiku", None)


@pytest.mark.parametrize(
    ("given", "agent", "expected", "is_filled"),
    [
        ("strong", "claude", ("opus", "high"), False),
        (
            " us.anthropic/claude-4:0@v1[1m]\n",
            "thinker",
            ("us.anthropic/claude-4:0@v1[1m]", None),
            True,
        ),
        ("", "claude", (None, None), False),
        (None, "thinker", ("opus", "high"), False),
    ],
)
def test_a_template_gives_an_alias_a_name_or_nothing(given, agent, expected, is_filled):
    lease = one(f"model: '{{{{ inputs.m }}}}', agent: {agent}", "{model: fast}", given).take(BOTH)
    assert (lease["model"], lease.get("effort")) == expected
    assert lease.get("modelIsFilled", False) == is_filled


@pytest.mark.parametrize(
    "given", ["--help", "a b", "a\nb", "$(id)", "{file:~/x}", "a\0", "../x", "x" * 300, ["a"], "é"]
)
def test_a_template_cannot_give_more_than_a_name(given):
    h = one("model: '{{ inputs.m }}'", given=given)
    h.next(BOTH)
    assert (h.state("a"), h["a"].attempts) == ("failed:model_unavailable", ())
    assert h["a"].failure["message"].isprintable()


def test_each_item_fills_in_its_own_model_from_an_earlier_step():
    h = Harness("""
        - {id: pick, command: x}
        - {id: a, needs: pick, for_each: steps.pick.outputs, prompt: Go, model: "m-{{ item }}"}
    """)
    h.report(h.take(), outputs=[1, "b"])
    assert [choice(h)[1] for _ in range(2)] == ["m-1", "m-b"]


def test_fallbacks_take_aliases_and_maps_and_the_steps_alias_follows_to_another_tool():
    entries = "{model: fast}, {tool: codex, model: fast}, {tool: codex}"
    h, tried = one(f"model: strong, fallback: [{entries}, {{model: {{name: x, effort: low}}}}]"), []
    for _ in range(4):
        tried.append(choice(h))
        h.report("a", "failed", BOTH, failure=QUOTA)
    assert tried == [
        ("claude", "opus", "high"),
        ("claude", "haiku", None),
        ("codex", "gpt-6", "xhigh"),
        ("claude", "x", "low"),
    ]


def test_a_usage_limit_is_known_by_the_real_model_whatever_names_it():
    steps = """
        - {id: a, prompt: Go, model: strong}
        - {id: b, needs: [], prompt: Go, model: opus, fallback: [{model: fast}]}
    """
    h = Harness(steps, files=FILES)
    h.report(h.take(BOTH), "failed", BOTH, failure=QUOTA | {"retry_after": 3600})
    assert choice(h) == ("claude", "haiku", None)
