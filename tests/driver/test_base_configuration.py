"""Which steps see an earlier step's agent configuration, and how ignored files are reported."""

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


def test_only_steps_without_secrets_see_edited_agent_configuration(project):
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
                - {id: edit, prompt: "echo branch > .mcp.json"}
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


def test_ignored_files_that_a_prompt_wrote_are_reported_without_those_of_setup(project):
    body = """
        setup: {command: mkdir -p lib; touch lib/installed}
        steps: [{id: edit, workspace: new, prompt: touch lib/util.sh}]
    """
    done = project(body, FILES).run()
    assert done.steps["edit"]["ignored_files"] == ["lib/util.sh"]
    assert "git ignores them: lib/util.sh" in done.err


def test_interrupted_prompt_fails_if_its_configuration_edit_conflicts(project):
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
