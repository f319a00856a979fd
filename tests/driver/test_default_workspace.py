"""A step with no `workspace` runs against the commit that will be delivered."""

from tests.rigs import repos
from tests.rigs.repos import git

SHIP = "  - {id: ship, needs: test, workspace: new, deliver: push, command: cp app RELEASE}\n"
FILES = {"app": "broken\n", ".gitignore": "installed\n"}


def project_that_delivers(project, tmp_path, steps):
    origin = repos.bare_origin(tmp_path / "origin.git")
    return project(steps + SHIP, FILES, origin), origin


def was_delivered(origin):
    return "RELEASE" in git(origin, "ls-tree", "--name-only", "main")


def test_step_without_a_workspace_sees_earlier_work_and_setup(project, tmp_path):
    flow = """
setup: {command: touch installed}
steps:
  - {id: fix, workspace: new, command: echo fixed > app}
  - {id: test, needs: fix, command: grep -q fixed app && test -e installed}
"""
    baton, origin = project_that_delivers(project, tmp_path, flow)
    assert (baton.run().status, was_delivered(origin)) == (0, True)


def test_uncommitted_edits_are_hidden_from_steps_that_gate_a_delivery(project, tmp_path):
    baton, origin = project_that_delivers(
        project, tmp_path, "steps:\n  - {id: test, command: grep fixed app}\n"
    )
    repos.write(baton.repo, {"app": "fixed\n"})
    done = baton.run()
    assert (done.status, was_delivered(origin)) == (1, False)
    assert "The checkout has uncommitted changes (app)" in done.err


def test_uncommitted_changes_warning_omits_workflow_files(project):
    baton = project("steps: [{id: fix, workspace: new, command: 'true'}]", FILES)
    flow = baton.repo / ".baton/workflows/flow.yaml"
    flow.write_text(flow.read_text().replace("'true'", "touch new"))
    repos.write(baton.repo, {"app": "edited\n"})
    assert "will not have your uncommitted changes to app." in baton.run().err


def test_checkout_edits_during_the_run_are_hidden_from_steps_that_gate_a_delivery(
    project, tmp_path
):
    flow = """
steps:
  - {id: away, workspace: new, command: 'echo fixed > "$CHECKOUT/app"; sleep 0.3'}
  - {id: test, needs: away, command: grep fixed app}
"""
    baton, origin = project_that_delivers(project, tmp_path, flow)
    done = baton.run(CHECKOUT=str(baton.repo))
    assert (done.steps["test"]["code"], was_delivered(origin)) == ("command_failed", False)


def test_clean_checkout_is_used_with_its_ignored_files(project, tmp_path):
    baton, origin = project_that_delivers(
        project, tmp_path, "steps:\n  - {id: test, command: ls installed}\n"
    )
    repos.write(baton.repo, {"installed": "", ".baton/prompts/draft.md": "Not committed"})
    assert (baton.run().status, was_delivered(origin)) == (0, True)
