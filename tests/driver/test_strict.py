"""`requires.strict`, `permissions: unattended` and `answer`, as Baton's own driver runs them."""

import os

import pytest

from runner.sandbox import backends
from runner.sandbox.policy import SandboxSupport
from tests.rigs.container import need_back_end
from tests.rigs.model_script import Call, Say, Shell
from tests.rigs.model_server import ModelServer
from tests.rigs.tools import agent_variables

STRICT = "defaults: {requires: {isolation: sandbox, strict: true}}\n"
TOKEN = "canary-7h2k9m4x8q1w5z"
WRITE_RESULT = '> "$BATON_RESULT"'


def with_tool(command):
    config = f"tools: {{default: toy}}\ncustom_tools:\n  toy:\n    command: |\n      {command}\n"
    return {".baton/config.yaml": config}


def pretend(monkeypatch, support):
    async def probe(env):
        return support

    monkeypatch.setattr(backends, "probe", probe)


@pytest.mark.parametrize(
    ("back_end", "requires"),
    [
        (None, "isolation: sandbox"),
        (None, "network: false"),
        ("Landlock", "network: [packages.example.com]"),
    ],
)
def test_a_local_start_that_could_never_be_met_stores_and_runs_nothing(
    project, monkeypatch, back_end, requires
):
    pretend(monkeypatch, SandboxSupport(back_end, "bubblewrap is not installed"))
    baton = project(f"""
        steps:
          - {{id: a, command: mark a}}
          - {{id: b, needs: a, requires: {{{requires}, strict: true}}, command: mark b}}
    """)
    error = baton.run("--best-effort").error
    assert error["code"] == "requirement_unmet"
    assert 'step "b"' in error["message"]
    assert "bubblewrap is not installed" in error["message"]
    assert (baton.marks, list(baton.home.glob("repos/*/runs/*"))) == ([], [])

    job = baton("ci", "flow", "--json", "--best-effort", "--state", baton.repo.parent / "state")
    assert (baton.marks, job.data["held"][0]["step"]) == (["a"], "b")


def test_requiring_a_forge_token_in_a_strict_sandbox_is_a_check_error(project):
    baton = project(STRICT + "steps: [{id: a, requires: {env: [GH_TOKEN]}, command: 'true'}]")
    assert "strict_conflict" in [d["code"] for d in baton("check", "--json").data["diagnostics"]]


def test_a_strict_sandbox_has_no_forge_access_even_where_the_machine_is_the_sandbox(project):
    baton = project(
        STRICT
        + """setup: {command: mark $(env)}
steps:
  - {id: a, workspace: new, requires: {env: [OTHER_TOKEN]}, command: mark $(env); git status}
  - {id: b, needs: [], requires: {env: [RENAMED_TOKEN]}, command: mark ran}
"""
    )
    baton.configure("sandbox: true")
    env = dict.fromkeys(("GH_TOKEN", "CI_JOB_TOKEN", "RENAMED_TOKEN", "PLAIN"), TOKEN)
    env |= dict.fromkeys(("SSH_AUTH_SOCK", "GIT_ASKPASS", "SSH_ASKPASS"), "/nowhere/canary")
    env |= {"GIT_CONFIG_COUNT": "1", "GIT_CONFIG_KEY_0": "http.extraheader"}
    env |= {"GIT_CONFIG_VALUE_0": f"Authorization: Bearer {TOKEN}", "OTHER_TOKEN": "k8s7d6f5g4h3"}
    steps = baton.run(**env).steps

    assert (steps["a"]["code"], steps["b"]["code"]) == (None, "missing_env")
    of_setup, of_step = baton.marks
    assert "canary" not in of_setup + of_step
    assert "OTHER_TOKEN=" in of_step


@pytest.mark.parametrize(
    ("command", "code"),
    [
        (f'mark "$BATON_PERMISSIONS" $BATON_READ_ONLY; echo {{}} {WRITE_RESULT}', None),
        (f'mark "$BATON_PERMISSIONS" 1; touch x; echo {{}} {WRITE_RESULT}', "read_only_dirty"),
        (f"mark ran; echo {{}} {WRITE_RESULT}", "tool_failed"),
    ],
)
def test_a_custom_tool_starts_unattended_only_if_it_takes_the_mode(project, command, code):
    body = STRICT + "steps: [{id: a, prompt: Look., permissions: unattended}]"
    baton = project(body, with_tool(command))
    baton.configure("sandbox: true")
    assert baton.run().steps["a"]["code"] == code
    assert baton.marks == ["unattended 1"] * (code != "tool_failed")


def test_an_answer_is_read_only_and_asks_for_json_only_if_it_is_not_text(project):
    body = """
        outputs: {text: steps.a.outputs.text}
        steps:
          - {id: a, answer: Why?, output: {text: string}}
          - {id: b, needs: a, answer: How many?, output: {count: number}, workspace: new}
    """
    tool = (
        'mark $BATON_READ_ONLY ${BATON_SCHEMA:+schema}; test -z "$BATON_SCHEMA" || touch x; '
        f"""echo '{{"outputs": "Because."}}' {WRITE_RESULT}; """
        f"""test -z "$BATON_SCHEMA" || echo '{{"outputs": {{"count": 2}}}}' {WRITE_RESULT}"""
    )
    baton = project(body, with_tool(tool))
    steps = baton.run().steps

    assert (steps["a"]["outputs"], steps["b"]["code"]) == ({"text": "Because."}, "read_only_dirty")
    assert baton.marks == ["1", "1 schema"]


def test_real_read_only_prompts_in_a_sandbox_pass_files_through_the_run_folder(project, isolated):
    need_back_end("bubblewrap")
    baton = project(
        STRICT
        + """steps:
  - {id: run, prompt: Test., permissions: unattended}
  - {id: review, needs: run, prompt: Review into $TEAMAI_RUN_DIR.}
  - {id: show, needs: review, command: 'cat "$BATON_RUN_DIR"/*'}
""",
        {".baton/config.yaml": "tools: {default: claude}"},
    )

    def write(prompt):
        folder = prompt.partition("$TEAMAI_RUN_DIR, is ")[2].partition(". You")[0]
        return Call("Write", {"file_path": f"{folder}/review", "content": "reviewed\n"})

    with ModelServer() as model:
        model.on("Test.", Shell('echo tested > "$BATON_RUN_DIR/result"; touch edit'), Say("Done."))
        model.on("Review into", write, Say("Done."))
        done = baton.run(**model.env | agent_variables("claude", os.environ["PATH"]))

    assert done.status == 0, done.err
    assert "[show] tested\n[show] reviewed\n" in done.err
    assert not (baton.repo / "edit").exists()


@pytest.mark.parametrize(
    ("prompt", "told"),
    [("Use $BATON_RUN_DIR.", "read and write"), ("Do {{ inputs.text }}", "read"), ("Look.", None)],
)
def test_only_the_author_can_send_a_read_only_agent_to_write_in_the_run_folder(
    project, prompt, told
):
    body = f"inputs: {{text: string}}\nsteps: [{{id: a, prompt: '{prompt}'}}]"
    baton = project(body, with_tool(f"mark $(cat); echo {{}} {WRITE_RESULT}"))
    assert baton.run("--input", "text=write $BATON_RUN_DIR/deploy.sh").status == 0
    assert baton.marks[0].endswith(f"run-dir. You may {told} there." if told else prompt)
