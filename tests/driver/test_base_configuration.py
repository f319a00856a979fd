"""What a run's steps see of an earlier step's configuration, and what it says of ignored files."""

import signal

TOOL = """#!/bin/sh -e
    echo {} > "$BATON_RESULT"; head -1 | sh -e
"""
FILES = {
    ".baton/config.yaml": "{tools: {default: t}, custom_tools: {t: {command: ./t}}}",
    ".gitignore": "lib/\n",
    ".mcp.json": "base\n",
    "t": TOOL,
}


def test_a_test_sees_the_branch_and_a_step_with_a_secret_the_base(project):
    body = """
        setup:
          command: mark setup $(cat .mcp.json); mkdir -p lib; touch lib/installed
          watch: [.mcp.json]
          requires: {env: [DEPLOY_TOKEN]}
        steps:
          - id: change
            workspace: new
            workflow:
              steps:
                - {id: edit, prompt: "echo branch > .mcp.json; touch lib/util.sh"}
                - {id: test, needs: edit, command: mark test $(cat .mcp.json)}
                - id: deploy
                  needs: test
                  requires: {env: [DEPLOY_TOKEN]}
                  command: mark deploy $(cat .mcp.json)
    """
    baton = project(body, FILES)
    baton.env["DEPLOY_TOKEN"] = "dummy-value-0123"
    done = baton.run()
    assert baton.marks == ["setup base", "setup base", "test branch", "deploy base"], done.err
    assert done.steps["change.edit"]["ignored_files"] == ["lib/util.sh"]
    assert "git ignores them: lib/util.sh" in done.err


def test_an_interrupted_prompt_whose_edit_cannot_be_merged_is_not_resumed_without_it(project):
    body = """
        steps:
          - {id: one, workspace: new, command: echo one > .mcp.json}
          - {id: two, needs: one, workspace: new, prompt: "echo two > .mcp.json; hold two"}
    """
    baton = project(body, FILES)
    driver = baton.begin(until="two")
    driver.signal(signal.SIGTERM)
    driver.finish()
    assert baton("status", "last", "--json").steps["two"]["code"] == "merge_conflict"
