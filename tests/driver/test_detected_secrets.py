"""Variables that look like secrets are withheld or masked, but never silently change a result."""

import json

from tests.rigs.baton import workflow
from tests.rigs.repos import git

EXTERNAL_DRIVER = {"kind": "script", "machine": "m", "workspace": "w", "can": {}}


def test_weak_password_and_required_variable_are_masked_only_in_logs(project):
    baton = project("""
        inputs: {issue: string}
        steps:
          - id: a
            env: {I: "{{ inputs.issue }}"}
            command: echo "\\"$I ${POSTGRES_PASSWORD:-withheld} $SITE\\""
            requires: {env: [SITE]}
          - id: b
            needs: a
            workspace: new
            env: {I: "{{ steps.a.outputs }}"}
            command: echo "$I" | tee built > postgres.txt
            artifacts: [built]
    """)
    done = baton.run("--input", "issue=postgres:16", POSTGRES_PASSWORD="postgres", SITE="acme-4711")
    text = "postgres:16 withheld acme-4711"
    assert (done.status, done.steps["a"]["outputs"]) == (0, text)
    assert git(baton.repo, "show", f"{done.steps['b']['changes']['to']}:postgres.txt") == text
    assert text in baton("diff", "last", POSTGRES_PASSWORD="postgres").out
    logged = '"<REDACTED:POSTGRES_PASSWORD>:16 withheld <REDACTED:SITE>"\n'
    assert (baton("logs", "last", "a").out, logged in done.err) == (logged, True)


def test_a_script_that_uses_a_withheld_variable_does_not_run(project):
    body = """
        setup: {command: mark setup $CACHE_KEY}
        steps:
          - {id: uses, command: 'mark ran; rm -rf "cache/$CACHE_KEY"'}
          - {id: setup, needs: [], workspace: new, command: mark ran}
          - {id: tool, needs: [], prompt: Look.}
          - {id: asks, needs: [], command: mark $CACHE_KEY, requires: {env: [CACHE_KEY]}}
          - {id: sets, needs: asks, command: mark $CACHE_KEY, env: {CACHE_KEY: own}}
          - {id: default, needs: sets, command: 'mark ${CACHE_KEY:-none} $UNSET_TOKEN'}
          - {id: unnamed, needs: [], command: 'echo "no $(echo PG)PASSWORD" >&2; exit 1'}
    """
    config = "custom_tools: {mine: {command: mark $PGPASSWORD}}\ntools: {default: mine}"
    baton = project(body, {".baton/config.yaml": config})
    steps = baton.run(CACHE_KEY="linux-4711", PGPASSWORD="pass-w0rd").steps
    assert baton.marks == ["linux-4711", "own", "none"]
    assert {steps[name]["code"] for name in ("uses", "setup", "tool")} == {"missing_env"}
    assert "`env: [CACHE_KEY]` under `requires`" in steps["uses"]["message"]
    assert "under `setup.requires`" in steps["setup"]["message"]
    assert "under `custom_tools.mine`" in steps["tool"]["message"]
    assert "PGPASSWORD, which Baton withheld" in steps["unnamed"]["message"]


def test_command_that_would_receive_a_masked_output_fails(project):
    body = """
        steps:
          - id: a
            command: |
              echo "{\\"url\\": [\\"x?$API_TOKEN\\"], \\"name\\": \\"shop\\"}"
            requires: {env: [API_TOKEN]}
          - {id: direct, needs: a, env: {V: "at {{ steps.a.outputs.url }}"}, command: mark}
          - {id: each, needs: a, for_each: steps.a.outputs.url, env: {V: "{{item}}"}, command: mark}
          - {id: child, needs: a, workflow: child, with: {v: "{{ steps.a.outputs }}"}}
          - {id: other, needs: a, env: {V: "{{ steps.a.outputs.name }}"}, command: mark $V}
          - {id: log, needs: [a, other], env: {V: "{{ steps.a.log }}"}, command: mark log}
          - {id: quotes, needs: log, command: 'echo "\\"<REDACTED:OLD>\\""'}
          - {id: quoted, needs: quotes, env: {V: "{{ steps.quotes.outputs }}"}, command: mark $V}
    """
    child = 'inputs: {v: json}\nsteps: [{id: b, env: {V: "{{ inputs.v }}"}, command: mark}]'
    baton = project(body, workflow(child, "child"))
    steps = baton.run(API_TOKEN="token-4711").steps
    assert baton.marks == ["shop", "log", "<REDACTED:OLD>"]
    assert {steps[name]["code"] for name in ("direct", "each[0]", "child.b")} == {"masked_output"}
    assert "{{ steps.a.outputs.url }} held the secret API_TOKEN" in steps["direct"]["message"]


def test_external_drivers_report_is_masked_like_a_built_in_one(project):
    baton = project("""
        steps:
          - {id: a, command: mark}
          - {id: b, needs: a, env: {V: "{{ steps.a.outputs }}"}, command: mark}
    """)
    baton("start", "flow")
    lease = baton("next", "last", "--json", json.dumps({"driver": EXTERNAL_DRIVER})).data["lease"]
    report = {"driver": EXTERNAL_DRIVER, "outcome": "success", "log": "postgres"}
    report |= {key: lease[key] for key in ("attempt", "revision")}
    report |= {"outputs": ["postgres", "token-4711"]}
    baton("report", "last", "--json", json.dumps(report), DB_PASS="postgres", A_TOKEN="token-4711")
    steps = baton.resume().steps
    assert steps["a"]["outputs"] == ["postgres", "<REDACTED:A_TOKEN>"]
    assert baton("logs", "last", "a").out == "<REDACTED:DB_PASS>\n"
    assert steps["b"]["code"] == "masked_output"
