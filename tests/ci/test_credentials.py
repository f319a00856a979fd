"""Secrets from the job's environment or from a step appear in nothing that the job publishes."""

import json
import subprocess

import pytest

from tests.ci.forges import on_both_forges
from tests.rigs.repos import git
from tests.secrets.variables import CREDENTIALS, HARMLESS, encoded


def published(ci, job, done):
    """Return the job's log without its mask commands, its handoff and all of origin's objects."""
    log = [line for line in done.err.splitlines() if not line.startswith("::add-mask::")]
    files = [path.read_bytes() for path in job.state.rglob("*") if path.is_file()]
    argv = ["git", "cat-file", "--batch-all-objects", "--batch"]
    stored = b"\n".join([*files, subprocess.check_output(argv, cwd=ci.origin)])
    return "\n".join([*log, done.out, stored.decode(errors="replace")])


def test_known_tool_credentials_are_masked_and_harmless_variables_are_not(pipeline):
    ci = pipeline(f"""
        inputs: {{text: string}}
        steps:
          - {{id: bare, command: env -0 > "$SEEN"}}
          - {{id: given, needs: [], command: env, requires: {{env: {json.dumps([*CREDENTIALS])}}}}}
          - id: writes
            needs: []
            workspace: new
            env: {{TEXT: "{{{{ inputs.text }}}}"}}
            command: printf %s "$TEXT" | tee text
    """)
    credentials = {name: value for name, (value, _) in CREDENTIALS.items()}
    job, text = ci.job(SEEN=ci.folder / "seen"), json.dumps(list(HARMLESS.values()))
    env = credentials | {name: value for name, value in HARMLESS.items() if name != "GITHUB_SHA"}
    done = job.run("flow", "--input", f"text={text}", "--env", ",".join(CREDENTIALS), **env)
    assert done.status == 0, done.err

    seen = dict(row.split("=", 1) for row in (ci.folder / "seen").read_text().split("\0")[:-1])
    assert [name for name in env if seen.get(name) != HARMLESS.get(name)] == []
    everything = published(ci, job, done)
    assert [name for name, (_, part) in CREDENTIALS.items() if part in everything] == []
    assert "PGPASSWORD=<REDACTED:PGPASSWORD>" in everything
    step = done.steps["writes"]
    assert (step["outputs"], text in done.err) == (json.loads(text), True)
    assert git(ci.origin, "show", f"{step['changes']['to']}:text") == text


def test_stored_git_credentials_are_masked_and_never_committed(pipeline):
    ci = pipeline("""
        steps:
          - {id: shows, command: git config --list; git remote -v}
          - {id: copies, needs: [], workspace: new, command: cp $CHECKOUT/.git/config .}
    """)
    job, basic = ci.job(), encoded("x-access-token:header-4711")
    included = job.folder / "credentials.config"
    included.write_text(f'[http "http://127.0.0.1/"]\nextraheader = AUTHORIZATION: basic {basic}\n')
    git(job.repo, "config", f"includeIf.gitdir:{job.repo}/.git.path", included)
    git(job.repo, "remote", "add", "mirror", "http://ci:userinfo-4711@127.0.0.1/demo.git")
    done = job.run("flow", CHECKOUT=job.repo)
    everything = published(ci, job, done)
    assert [each for each in (basic, "header-4711", "userinfo-4711") if each in everything] == []
    assert "basic <REDACTED:GIT_CREDENTIAL>" in everything
    assert done.steps["copies"]["code"] == "secret_in_commit"


@on_both_forges
def test_add_mask_value_is_a_secret_for_the_rest_of_the_run(pipeline, platform):
    config = """
        tools: {default: mine}
        custom_tools:
          mine:
            command: |
              V=$(printf tool-%s 4712); echo "::add-mask::$V"; echo "has $V"
              echo "{\\"outputs\\": \\"$V\\"}" > "$BATON_RESULT"
    """
    body = """
        steps:
          - id: fetch
            command: |
              V=$(printf fetched-%s 4711); echo start >&2
              echo "::add-mask::$V"; echo "got $V" >&2; echo "{\\"token\\": \\"$V\\"}"
          - {id: later, needs: fetch, command: printf 'again fetched-%s' 4711}
          - {id: commits, needs: fetch, workspace: new, command: printf fetched-%s 4711 > file}
          - {id: agent, needs: [], prompt: Look., output: string}
          - {id: reads, needs: agent, env: {T: "{{ steps.agent.outputs }}"}, command: mark}
    """
    ci = pipeline(body, {".baton/config.yaml": config}, platform=platform)
    job = ci.job()
    done = job.run("flow")
    everything = published(ci, job, done)
    assert ("fetched-4711" in everything, "tool-4712" in everything) == (False, False)
    for word in ("got", "again", "has"):
        assert f"{word} <REDACTED:ADD_MASK>" in done.err
    assert done.steps["fetch"]["outputs"] == {"token": "<REDACTED:ADD_MASK>"}
    assert done.steps["commits"]["code"] == "secret_in_commit"
    assert done.steps["reads"]["code"] == "masked_output"
    assert ("\n::add-mask::fetched-4711\n" in done.err) == (platform == "github")


def test_add_mask_value_survives_a_gate_and_is_deleted_with_the_run(pipeline):
    body = """
        steps:
          - id: change
            workspace: new
            workflow:
              steps:
                - id: fetch
                  command: V=$(printf fetched-%s 4711); echo "::add-mask::$V"; echo $V > .env
                - {id: ask, needs: fetch, approve: Go}
                - id: use
                  needs: ask
                  workspace: continue
                  command: cat .env; rm -f copy; test -n "$CAREFUL" || cp .env copy
    """
    laptop = pipeline(body, {".gitignore": ".env\n"}).laptop()
    laptop("run", "flow")
    [masks] = laptop.home.rglob("masks")
    assert masks.stat().st_mode & 0o077 == 0
    laptop("respond", "last", "change.ask", "yes")
    for _ in range(2):
        done = laptop("resume", "last", "--json")
        assert done.steps["change.use"]["code"] == "secret_in_commit"
        assert "<REDACTED:ADD_MASK>" in done.err and "fetched-4711" not in done.err
        laptop("retry", "last")
    assert (laptop("resume", "last", CAREFUL="1").status, masks.exists()) == (0, False)

    laptop("run", "flow", "--auto-approve")
    [masks] = laptop.home.rglob("masks")
    assert (laptop("clean", "--force").status, masks.exists()) == (0, False)


def test_masked_output_fails_the_step_that_reads_it_in_a_later_job(pipeline):
    ci = pipeline("""
        steps:
          - {id: a, command: 'echo "\\"$API_TOKEN\\""', requires: {env: [API_TOKEN]}}
          - {id: b, needs: a, env: {T: "{{ steps.a.outputs }}"}, command: mark}
    """)
    first = ci.job(API_TOKEN="token-4711")
    first.run("flow", "--only", "a", "--env", "API_TOKEN", "--handoff")
    assert (ci.job("next", given=[first]).run().steps["b"]["code"], ci.marks) == (
        "masked_output",
        [],
    )


@pytest.mark.parametrize("key", ["", " \n"])
def test_empty_state_key_is_refused_before_anything_is_stored(pipeline, key):
    ci = pipeline("steps: [{id: a, command: mark}]")
    job, before = ci.job(), ci.refs()
    error = job.run("flow", BATON_STATE_KEY=key).error
    assert (error["code"], "BATON_STATE_KEY" in error["message"]) == ("invalid_config", True)
    assert (ci.refs(), ci.marks, (job.state / "run.json").exists()) == (before, [], False)
