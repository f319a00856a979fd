"""A workflow's steps are shared among jobs, each with only the secrets and agents that it needs."""

import pytest

from runner.errors import BatonError
from runner.language.folder import folder_of
from runner.sync.plan import plan_workflows
from tests.rigs.baton import workflow


def plan(body, files=None, head="on: {comment: go}\ntimeout: 20m\n"):
    named = workflow(head + body) | (files or {})
    [found] = plan_workflows(folder_of({k.removeprefix(".baton/"): v for k, v in named.items()}))
    return found


def steps(*lines):
    return "steps:\n" + "".join(f"  - {{{line}}}\n" for line in lines)


def test_prompts_and_commands_share_one_job_with_the_default_agent():
    found = plan(steps("id: a, prompt: Hi", "id: b, needs: a, command: make"))
    [job] = found.jobs
    assert (job.name, job.only, job.secrets) == ("work", (), ())
    assert (job.install, job.agent_secrets) == (("claude",), ("ANTHROPIC_API_KEY",))
    assert (found.minutes, found.may_continue) == (30, False)


@pytest.mark.parametrize(
    ("step", "config", "install", "keys"),
    [
        ("needs: []", "tools: {default: codex}", ("codex",), ("OPENAI_API_KEY",)),
        ("agent: opencode, model: openrouter/x", "", ("opencode",), ("OPENROUTER_API_KEY",)),
        ("needs: []", "ci: {keys: {claude: OTHER, codex: []}}", ("claude",), ("OTHER",)),
        ("agent: opencode, model: amazon-bedrock/x", "", ("opencode",), ()),
        ("agent: mine", "custom_tools: {mine: {command: mine, env: [MY_KEY]}}", (), ("MY_KEY",)),
    ],
)
def test_the_tool_decides_what_is_installed_and_its_key(step, config, install, keys):
    [job] = plan(steps(f"id: a, prompt: Hi, {step}"), {".baton/config.yaml": config}).jobs
    assert (job.install, job.agent_secrets) == (install, keys)


@pytest.mark.parametrize(
    ("keys", "problem"),
    [("{cluade: []}", "ci.keys.cluade: is not a built-in"), ("{claude: sk-1}", "not their values")],
)
def test_ci_keys_takes_tools_and_the_names_of_secrets(keys, problem):
    with pytest.raises(BatonError, match=f"config.yaml:2: .*{problem}"):
        plan(steps("id: a, prompt: Hi"), {".baton/config.yaml": f"ci:\n  keys: {keys}"})


def test_the_tools_that_a_prompt_falls_back_on_are_installed_and_keyed():
    head = "on: {}\ndefaults: {fallback: [{tool: codex}]}\n"
    child = workflow(steps("id: b, prompt: Hi"), "child")
    [job] = plan(steps("id: a, workflow: child"), child, head).jobs
    assert job.install == ("claude", "codex")
    assert job.agent_secrets == ("ANTHROPIC_API_KEY", "OPENAI_API_KEY")
    own = "id: a, prompt: Hi, agent: opencode, model: openai/x, fallback: [{model: openrouter/y}]"
    [job] = plan(steps(own), head=head).jobs
    assert job.install == ("opencode",)
    assert job.agent_secrets == ("OPENAI_API_KEY", "OPENROUTER_API_KEY")


def test_a_wait_needs_no_work_job_and_the_work_after_it_may_need_a_new_pipeline():
    found = plan(steps("id: a, wait: {for: [feedback], up_to: 2h}"))
    assert (found.jobs, found.uses, found.waits) == ((), {"wait"}, {"feedback"})
    assert (found.may_park, found.may_continue, found.longest_wait) == (True, True, 7200)
    assert (found.minutes, found.watches_issues) == (30, True)
    assert not plan(steps("id: a, command: x")).may_park


def test_a_wait_after_a_delivery_watches_no_issue():
    found = plan(
        steps(
            "id: a, prompt: Hi, workspace: new, deliver: pr",
            "id: b, needs: a, wait: {for: [feedback, checks_failed]}",
            "id: c, needs: b, prompt: Hi, workspace: new, deliver: push, "
            "loop: {back_to: b, max_iterations: 3}",
        )
    )
    assert [job.name for job in found.jobs] == ["work"]
    assert (found.waits_for_checks, found.watches_issues) == (True, False)


def test_each_set_of_secrets_and_labels_gets_a_job_in_a_workable_order():
    child = steps(
        "id: build, command: make", "id: sign, needs: build, command: sign, requires: {env: [SIGN]}"
    )
    found = plan(
        steps(
            "id: ping, command: ping, requires: {env: [SIGN]}",
            "id: think, needs: [], output: {all: [string]}, prompt: Hi, requires: {labels: [gpu]}",
            "id: each, needs: think, for_each: steps.think.outputs.all, workflow: child",
        ),
        workflow(child, "child"),
    )
    assert [(job.name, job.only, job.secrets, job.agent_secrets) for job in found.jobs] == [
        ("work-think", ("think",), (), ("ANTHROPIC_API_KEY",)),
        ("work-build", ("each[*].build",), (), ()),
        ("work-ping", ("ping", "each[*].sign"), ("SIGN",), ()),
    ]


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        (["id: a, command: x", "id: b, needs: a, post: {comment: Hi}"], False),
        (["id: a, post: {comment: Hi}", "id: b, needs: a, command: x"], False),
        (
            [
                "id: a, command: x",
                "id: b, needs: a, post: {comment: Hi}",
                "id: c, needs: b, command: x",
            ],
            True,
        ),
        (
            [
                "id: a, command: x",
                "id: b, needs: a, command: x, requires: {env: [K]}",
                "id: c, needs: b, command: x",
            ],
            True,
        ),
        (["id: a, command: x, approve: Go"], True),
    ],
)
def test_it_knows_when_one_pipeline_may_be_too_few(lines, expected):
    assert plan(steps(*lines)).may_continue is expected


def test_reads_and_posts_need_no_work_job():
    found = plan(steps("id: a, read: {pulls: {}}", "id: b, needs: a, post: {comment: Hi, to: 3}"))
    assert (found.jobs, found.uses) == ((), {"read_pulls", "comment", "to"})


@pytest.mark.parametrize(
    ("step", "install", "keys"),
    [
        ("tool: codex", ("codex",), ("OPENAI_API_KEY",)),
        ("tool: claude, agent: codex", ("claude",), ("ANTHROPIC_API_KEY",)),
        ("tool: gemini", ("gemini",), ("GEMINI_API_KEY",)),
        ("tool: copilot", ("copilot",), ("COPILOT_GITHUB_TOKEN",)),
        ("tool: opencode, model: strong", ("opencode",), ("OPENROUTER_API_KEY",)),
        ("tool: opencode, model: {name: openai/x}", ("opencode",), ("OPENAI_API_KEY",)),
        ("tool: opencode, model: 'openai/{{ event.text }}'", ("opencode",), ("OPENAI_API_KEY",)),
        (
            "tool: opencode, model: '{{ event.text }}'",
            ("opencode",),
            ("OPENCODE_API_KEY", "OPENROUTER_API_KEY"),
        ),
        (
            "tool: claude, model: strong, fallback: [{tool: opencode}]",
            ("claude", "opencode"),
            ("ANTHROPIC_API_KEY", "OPENROUTER_API_KEY"),
        ),
        ("tool: someone-elses", (), ()),
    ],
)
def test_a_steps_own_tool_and_model_decide_what_is_installed_and_its_key(step, install, keys):
    files = {
        ".baton/config.yaml": "tools: {default: opencode, claude: codex}",
        ".baton/models/aliases.yaml": "aliases: {strong: {claude: opus, opencode: openrouter/x}}",
    }
    [job] = plan(steps(f"id: a, prompt: Hi, {step}"), files).jobs
    assert (job.install, job.agent_secrets) == (install, keys)
