"""Setup runs once in each worktree, with its own secrets, and its failure prevents the step."""

import pytest

FILES = {".gitignore": "deps/\n", ".baton/env/secrets.yaml": "secrets: [{key: FEED}, {key: SIGN}]"}
SECRETS = {"FEED": "feed-value", "SIGN": "sign-value"}


def test_setup_runs_once_per_worktree_and_again_when_a_watched_file_changes(project):
    body = """
        setup: {command: mark setup $(cat needs.txt); mkdir -p deps, watch: ["*.txt"]}
        steps:
          - {id: outside, command: mark outside}
          - id: work
            needs: outside
            workspace: new
            workflow:
              steps:
                - {id: a, workspace: continue, command: test -d deps; mark a; touch other}
                - {id: b, needs: a, workspace: continue, command: mark b; echo two > needs.txt}
                - {id: c, needs: b, command: mark c}
    """
    baton = project(body, FILES | {"needs.txt": "one\n"})
    assert baton.run().status == 0
    assert baton.marks == ["outside", "setup one", "a", "b", "setup two", "c"]


def test_setup_and_its_step_each_get_only_their_own_secrets(project):
    body = """
        setup: {command: 'mark setup ${FEED-no} ${SIGN-no}', requires: {env: [FEED]}}
        steps:
          - {id: a, workspace: new, command: 'mark ${FEED-no} ${SIGN-no}', requires: {env: [SIGN]}}
    """
    baton = project(body, FILES)
    assert baton.run(**SECRETS).status == 0
    assert baton.marks == ["setup feed-value no", "no sign-value"]


@pytest.mark.parametrize(
    ("script", "code", "cause"),
    [
        ("printenv SIGN", "setup_failed", "It may need SIGN, which Baton withheld"),
        ("exit 3", "setup_failed", "status 3. Its output is in the step's log."),
        ("touch generated", "setup_dirty", "generated"),
        ("mkdir -p deps; echo token=$FEED > deps/rc", "setup_secret", "FEED in deps/rc"),
    ],
)
def test_failed_setup_prevents_the_step_and_runs_again_on_retry(project, script, code, cause):
    body = f"""
        setup:
          command: |
            mark setup; test -z "$FIXED" || exit 0
            {script}
          requires: {{env: [FEED]}}
        steps: [{{id: a, workspace: new, command: mark a}}]
    """
    baton = project(body, FILES)
    done = baton.run(**SECRETS)
    step = done.steps["a"]
    assert (done.status, step["code"], step["worktree"], baton.marks) == (1, code, None, ["setup"])
    assert cause in step["message"]
    assert list(baton.home.rglob(".gitignore")) == []
    baton("retry", "last")
    assert (baton.resume(**SECRETS, FIXED=1).status, baton.marks) == (0, ["setup", "setup", "a"])
