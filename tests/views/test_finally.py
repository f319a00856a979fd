"""What the views say about `finally`, a shared limit, a file's own worktree and an `answer`."""

import re

from runner.engine import history
from runner.store.database import read_lines
from runner.store.home import RunFolder
from runner.views.tree import LiveTree
from tests.driver.test_end_turn import FILES
from tests.rigs.repos import git

TWO = """
    steps:
      - {id: a, command: 'true'}
      - {id: b, needs: a, command: 'false'}
      - {id: c, needs: [], command: 'true'}
    finally: [{id: drop, command: mark drop, requires: {labels: [db]}}]
"""
SHARED = """
    steps:
      - id: all
        workspace: new
        budget: {tokens: 100}
        on_limit: end_turn
        deliver: pr
        workflow:
          steps:
            - id: first
              prompt: >-
                touch first; echo '{"tokens": 500}' > "$BATON_RESULT"
            - {id: second, needs: first, prompt: touch second}
"""
OWN = """
    workspace: new
    steps:
      - {id: a, workspace: continue, command: echo a > a}
      - {id: b, needs: a, workspace: continue, command: cp a b}
    finally: [{id: drop, command: mark drop}]
"""


def test_a_run_in_its_teardown_says_how_it_ended_and_what_is_left(project):
    baton = project(TWO)
    done = baton("run", "flow")
    assert done.status == 3 and 'outcome is "failed"' in done.err
    assert "failed, and its finally steps are left to run." in done.out
    assert "b failed:" in done.out and "Left to run: finally.drop." in done.out
    assert "--labels db" in done.out and "baton retry" not in done.out
    page = baton("page", "last").out
    assert "<code>failed</code>, and its finally steps are left" in page
    assert "Left to run: finally.drop." in page
    folder = RunFolder(next(baton.home.rglob(baton("status", "last", "--json").data["run"])))
    run = history.load(read_lines(folder.database))
    heading, *rows = (line.plain for line in LiveTree(lambda: run, 0).lines(100, 20, 0))
    assert "failed, finally is left" in heading
    assert [re.findall(r"[a-z]+", row)[0] for row in rows] == ["a", "b", "c", "finally", "drop"]


def test_a_graph_draws_it_after_every_last_step(project):
    body = TWO.replace("[], command: 'true'", "[], answer: Why, output: {text: string}")
    graph = project(body)("graph", "flow").out
    assert set(re.findall(r"(s_\d) --> s_3\b", graph)) == {"s_1", "s_2"}
    assert "finally · however the run ends" in graph and "c<br>answer" in graph


def test_it_is_listed_after_every_round_of_the_files_loop(pipeline):
    body = """
        loop: {max_iterations: 2}
        steps: [{id: a, command: 'true'}]
        finally: [{id: drop, command: 'true'}]
    """
    ci = pipeline(body)
    (job := ci.job()).run("flow")
    rows = re.findall(r"(?m)^\| \W*(a|finally)\b", job.summary)
    assert rows == ["a", "a", "finally", "finally"], job.summary


def test_a_failed_teardown_is_listed_with_the_command_that_repeats_it(project):
    baton = project("""
        steps: [{id: a, command: mark a}]
        finally: [{id: drop, command: 'mark drop; test -n "$MENDED"'}]
    """)
    done = baton("run", "flow")
    assert done.status == 0 and "finally.drop did not succeed" in done.out
    assert "finally.drop did not succeed" in baton("page", "last").out
    [(retry, resume)] = re.findall(r"baton (retry \w+ finally) && baton (resume \w+)", done.out)
    assert baton(*retry.split()).status == 0
    done = baton(*resume.split(), MENDED="yes")
    assert (done.status, baton.marks) == (0, ["a", "drop", "drop"])
    assert "did not succeed" not in done.out


def test_a_workflow_step_at_its_limit_names_what_it_skipped_everywhere(pipeline):
    ci = pipeline(SHARED, FILES)
    ci.release("stopping")
    done, said = (job := ci.job()).run("flow", as_json=False), "stopped at its budget, before all"
    assert done.status == 0, done
    texts = (
        done.out,
        job.summary,
        ci.forge.requests[0].body,
        (job.state / "page.html").read_text(),
    )
    assert [said in text for text in texts] == [True] * 4
    assert "reached its limit first" in texts[-1]


def test_a_files_own_branch_can_be_merged_as_the_summary_says_and_then_cleaned(project):
    baton = project(OWN)
    done = baton("run", "flow")
    [run] = re.findall(r"baton apply (\w+)", done.out)
    branch = f"baton/{run}/_run"
    assert f"The run's work is on {branch}" in done.out
    assert branch in baton("clean", "--json").out and git(baton.repo, "branch", "--list", branch)
    assert baton("apply", run).status == 0
    assert (baton.repo / "b").read_text() == "a\n"
    assert baton("clean").status == 0 and not git(baton.repo, "branch", "--list", branch)


def test_its_worktree_is_named_when_it_is_kept(project):
    done = project(OWN.replace("cp a b", "exit 1"))("run", "flow")
    assert "The worktree of the run is kept at" in done.out and "baton apply" not in done.out


def test_a_files_own_branch_goes_through_handoffs_to_origin(pipeline):
    ci = pipeline(OWN)
    (first := ci.job()).run("flow", "--only", "a", "--no-push", "--handoff")
    (second := ci.job("second", given=[first])).run("flow", "--no-push")
    done = (last := ci.job("last", given=[second])).run("flow", "--only", "none")
    branch = f"baton/{done.data['run']}/_run"
    assert (done.status, last.outputs["branches"], ci.marks) == (0, f'["{branch}"]', ["drop"])
    assert f"git fetch origin {branch} && git merge FETCH_HEAD" in last.summary
    git(ci.repo, "fetch", "origin", branch)
    git(ci.repo, "merge", "FETCH_HEAD")
    git(ci.repo, "push", "origin", "main")
    assert ci("clean", "--remote").status == 0
    assert list(ci.refs()) == ["heads/main"]
