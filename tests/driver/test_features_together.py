"""Combinations of features: loops, fan-outs, budgets, artifacts, assets and external drivers."""

import json

from tests.rigs.baton import workflow
from tests.rigs.repos import git

# Runs the first line of its prompt, and outputs the passes that its session has seen.
TOOL = """#!/bin/sh -e
    file=$BATON_SESSION_DIR/seen; touch "$file"; seen=$(cat "$file"); echo $seen$BATON_PASS >"$file"
    echo '{"tokens": 10, "outputs": "'"$seen"'"}' > "$BATON_RESULT"; head -1 | sh -e
"""
FILES = {
    ".baton/config.yaml": "{tools: {default: t}, custom_tools: {t: {command: ./t, tokens: true}}}",
    "t": TOOL,
}


def test_loop_in_a_child_workflows_fan_out_resumes_after_a_budget_retry(project):
    child = """
        inputs: {tasks: json}
        steps:
          - id: each
            for_each: inputs.tasks
            workspace: new
            budget: {tokens: 45}
            workflow:
              steps:
                - {id: edit, prompt: "echo first > {{ item.id }}.txt"}
                - id: test
                  needs: edit
                  env: {FILE: "{{ item.id }}.txt"}
                  command: lines=$(grep -c . $FILE); echo saw $lines; test $lines = 3
                - id: mend
                  needs: test
                  if: steps.test.outcome == 'failed'
                  prompt: ">> {{ item.id }}.txt echo {{ steps.test.log }}"
                  session: {from: edit}
                  loop: {back_to: test, max_iterations: 3}
    """
    body = """
        steps:
          - {id: all, workflow: child, with: {tasks: [{id: a}, {id: b, after: [a]}]}}
          - {id: look, needs: all, workspace: read-only, command: mark $(cat a.txt b.txt)}
    """
    baton = project(body, FILES | workflow(child, "child"))
    stopped = baton.run().data
    assert (stopped["failure"]["code"], stopped["tokens"]) == ("budget_exceeded", 50)
    baton("retry", "last")
    done = baton.resume()
    assert (done.data["status"], done.data["tokens"]) == ("succeeded", 60)
    assert baton.marks == ["first saw 1 saw 2 first saw 1 saw 2"]
    mends = [each for each in done.steps["all.each[1].mend"]["passes"] if each["changes"]]
    assert [each["outputs"] for each in mends] == ["1", "11"]
    assert mends[0]["changes"]["to"] == mends[1]["changes"]["from"]


def test_workflow_steps_log_is_that_of_its_failed_steps_or_else_of_all(project):
    baton = project("""
        steps:
          - id: bad
            allow_failure: true
            workflow:
              steps:
                - {id: a, command: echo broken; false}
                - {id: b, needs: [], command: echo fine}
          - id: good
            needs: []
            workflow:
              steps: [{id: a, command: printf one}, {id: b, needs: a, command: echo two}]
          - id: read
            needs: [bad, good]
            env: {LOGS: "{{ steps.bad.log }}/ {{ steps.good.log }}"}
            command: mark $LOGS
    """)
    baton.run()
    assert baton.marks == ["broken / one two"]


def test_untracked_artifacts_and_assets_reach_later_steps_but_are_not_committed(project):
    body = """
        setup: {command: test ! -e style.md}
        steps:
          - id: build
            workspace: new
            command: mkdir out; cp style.md out/tool; echo more >> NOTES; touch source
            artifacts: [out, NOTES]
          - id: use
            needs: build
            workspace: read-only
            command: mark $(cat style.md $BATON_ARTIFACTS/build/out/tool)
    """
    baton = project(body, {".baton/assets/style.md": "plain\n", "NOTES": "Notes\n"})
    changes = baton.run().steps["build"]["changes"]
    committed = git(baton.repo, "diff", "--name-only", changes["from"], changes["to"])
    assert (committed.split(), baton.marks) == (["NOTES", "source"], ["plain plain"])


def test_retry_reclaims_a_worktree_from_a_vanished_external_driver(project):
    baton = project("""
        steps:
          - id: work
            workspace: new
            workflow:
              steps:
                - {id: write, workspace: continue, command: touch written}
                - {id: far, needs: write, requires: {labels: [gpu]}, command: mark written*}
    """)
    assert baton.run().status == 3
    can = {"workspace": ["read-only"], "labels": ["gpu"]}
    driver = {"kind": "farm", "machine": "m", "workspace": "/", "can": can}
    assert "lease" in baton("next", "last", "--json", json.dumps({"driver": driver})).data
    assert baton.resume("--labels", "gpu").status == 3
    baton("retry", "last", "work.far")
    assert (baton.resume("--labels", "gpu").status, baton.marks) == (0, ["written"])
