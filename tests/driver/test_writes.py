"""A command's `writes`: what it may change in the checkout."""

import json
import subprocess
from pathlib import Path

import pytest

from runner.workspace.writes import paths_inside
from tests.rigs.baton import COMMAND, Done, wait_until
from tests.rigs.container import CONTAINER, need_back_end
from tests.rigs.head_runs import HeadRun
from tests.rigs.repos import bare_origin, commit, git

FILES = {"docs/a.md": "old\n", "docs-old/b.md": "old\n", "code": "old\n"}
COMMIT = "git add -A; git commit -qm Work"


@pytest.fixture(autouse=True)
def _identity():
    git(Path.home(), "config", "--global", "user.name", "Test")
    git(Path.home(), "config", "--global", "user.email", "test@example.invalid")


def writing(command, writes="[docs, NEWS.md]"):
    return f"steps:\n  - {{id: w, writes: {writes}, command: {json.dumps(command)}}}\n"


@pytest.mark.parametrize(
    ("command", "blamed"),
    [
        ("echo new > docs/a.md; mkdir docs/api; touch docs/api/x NEWS.md", None),
        (f"git mv docs/a.md NEWS.md; {COMMIT}; touch docs/b; {COMMIT}; touch docs/c", None),
        ("echo new > docs-old/b.md", "docs-old/b.md"),
        ("ln -s .. docs/up; echo new > docs/up/code", "code"),
        (f"git mv code docs/code; {COMMIT}", ".git/HEAD"),
        (f"echo new > code; {COMMIT}; git revert --no-edit HEAD", ".git/HEAD"),
        ("touch docs/b; git add docs; git commit -q --amend --no-edit", ".git/HEAD"),
        (f"git switch -qc other; touch docs/b; {COMMIT}", ".git/HEAD"),
    ],
)
def test_only_changes_and_new_commits_under_writes_pass(project, command, blamed):
    baton = project(writing(command), FILES)
    step = baton.run().steps["w"]
    assert step["code"] == (blamed and "read_only_dirty")
    if blamed:
        assert f"ran: {blamed}. " in step["message"]
    else:
        assert (baton.repo / "NEWS.md").exists()


def test_a_dot_covers_every_file_but_no_switch_of_branch(project):
    assert project(writing(f"echo new > code; {COMMIT}", "[.]"), FILES).run().status == 0
    assert project(writing("git switch -qc other", "[.]"), FILES).run().status == 1


def test_absolute_paths_count_only_inside_the_checkout(tmp_path):
    (root := tmp_path / "repo").mkdir()
    (tmp_path / "way").symlink_to(root)
    (root / "link").symlink_to(tmp_path)
    given = ["way/docs/", "repo", "repo/link/x", "repo/../out", "repo-two/x", "repo/.git/hooks"]
    assert paths_inside([f"{tmp_path}/{each}" for each in given], root) == ["docs/", ".", "link/x"]


@pytest.mark.parametrize("ends", ["finishes", "times out"])
def test_a_step_beside_it_is_not_blamed(project, ends):
    baton = project(
        """
        steps:
          - {id: look, command: hold look}
          - {id: w, needs: [], timeout: 5m, writes: [docs], command: touch docs/b; hold w}
          - {id: then, needs: w, if: always(), command: hold then}
          - {id: late, needs: [look, then], if: always(), command: touch docs/c}
        """,
        FILES,
    )
    process = baton.begin(until="w")
    baton.release("w") if ends == "finishes" else baton.skip_minutes(6)
    baton.reach("then", process)
    baton.release("then")
    baton.release("look")
    steps = process.finish().steps
    assert [steps[name]["code"] for name in ("look", "then", "late")] == [
        *(None, None),
        "read_only_dirty",
    ]


def test_steps_that_must_see_the_base_never_see_its_changes(project, tmp_path):
    body = """
        steps:
          - {id: early, command: hold early; mark early $(cat docs/a.md)}
          - {id: pause, needs: [], workspace: checkout, command: hold pause}
          - {id: w, needs: pause, writes: [docs], command: echo new > docs/a.md}
          - {id: late, needs: w, command: mark late $(cat docs/a.md)}
          - {id: own, needs: late, workspace: checkout, command: mark own $(cat docs/a.md)}
          - {id: ship, needs: own, workspace: new, deliver: push, command: "true"}
    """
    baton = project(body, FILES, bare_origin(tmp_path / "origin.git"))
    process = baton.begin(until="early")
    baton.release("pause")
    wait_until(lambda: "[w] started" in process.printed(2))
    baton.release("early")
    assert process.finish().status == 0
    assert baton.marks == ["early old", "late old", "own new"]


GATED = f"""
steps:
  - {{id: first, writes: [docs], command: touch docs/b; {COMMIT}}}
  - {{id: second, needs: first, approve: Go, writes: [docs], command: cp docs/b docs/c}}
"""


def test_a_resumed_run_goes_on_in_the_checkout_only_on_its_own_branch(project):
    baton = project(GATED, FILES)
    baton.run()
    baton("respond", "last", "second", "yes")
    git(baton.repo, "switch", "-qc", "other")
    commit(baton.repo, {"mine": "work"})
    assert baton.resume().steps["second"]["code"] == "workspace_base"

    git(baton.repo, "switch", "-q", "main")
    baton("retry", "last", "--json")
    assert baton.resume("--auto-approve").status == 0
    assert (baton.repo / "docs/c").exists()


@pytest.mark.parametrize(
    ("command", "code"),
    [(f"touch docs/b; {COMMIT}; touch docs/c", None), ("touch docs/c other", "read_only_dirty")],
)
def test_on_a_pull_requests_head_the_changes_are_kept_under_a_ref(
    tmp_path, monkeypatch, command, code
):
    run = HeadRun(tmp_path, writing(command), FILES)
    done = run.open(monkeypatch, {"code": "head\n"}).run()

    assert done.steps["w"]["code"] == code
    (ref,) = git(run.clone, "for-each-ref", "--format=%(refname)", "refs/baton/kept").split()
    assert ref in done.err
    assert "docs/c" in git(run.clone, "ls-tree", "-r", "--name-only", ref)
    assert git(run.clone, "status", "--porcelain") == ""


@pytest.mark.parametrize("back_end", ["bubblewrap", "Landlock"])
def test_a_sandbox_opens_just_those_paths_even_if_they_are_new(project, isolated, back_end):
    need_back_end(back_end)
    body = """
        inputs: {far: string}
        defaults: {requires: {isolation: sandbox}}
        steps:
          - id: w
            writes: [docs, out/site, NEWS.md, unused/x.txt, "{{ inputs.far }}"]
            env: {FAR: "{{ inputs.far }}"}
            command: |
              rm docs/a.md; touch out/site/page; echo news > NEWS.md
              for path in code out/ignored .git/config $FAR/x; do
                if (echo no >> $path) 2> /dev/null; then exit 1; fi
              done
          - {id: link, needs: w, writes: [link/x], command: "true"}
    """
    baton = project(body, FILES | {".gitignore": "ignored\nlink\n"})
    (far := baton.repo.parent / "far").mkdir()
    (baton.repo / "link").symlink_to(far)
    prefix = CONTAINER if back_end == "Landlock" else ()
    argv = [*prefix, *COMMAND, "run", "flow", "--json", "--input", f"far={far}"]
    ran = subprocess.run(argv, cwd=baton.repo, capture_output=True, text=True)
    steps = Done(ran.returncode, ran.stdout, ran.stderr).steps

    assert (steps["w"]["code"], steps["link"]["code"]) == (None, "sandbox_failed"), ran.stderr
    changed = git(baton.repo, "status", "--porcelain", "-uall").split()[1::2]
    assert changed == ["docs/a.md", "NEWS.md", "out/site/page"]
    assert not (baton.repo / "unused").exists()
    assert list(far.iterdir()) == []
