"""`baton run --dirty`, and applying its work afterwards."""

import os

import pytest

from tests.apply.rig import LINES, applied, editing, follow, read, refused, state, subjects
from tests.rigs import repos
from tests.rigs.repos import commit, git, write

FILES = {"a": LINES, "b": "b\n", "gone": "gone\n", ".gitignore": "*.log\n"}
MINE = LINES.replace("1", "mine")


def test_every_kind_of_edit_is_taken_untouched_kept_from_gc_and_removed_by_clean(project):
    baton = project(
        """
        steps:
          - { id: ask, approve: Go on }
          - { id: see, needs: ask, workspace: new, command: 'mark $(ls) $(cat b)' }
          - { id: here, needs: see, workspace: checkout, command: mark $(ls *.log) }
        """,
        FILES,
    )
    repo = baton.repo
    clean = baton.run("--dirty")
    assert "no uncommitted edits" in clean.err and not clean.data["dirty"]
    git(repo, "update-index", "--split-index")
    write(repo, {"b": "staged\n", "forced.log": "", "x.log": "", "gone": None, "-new": ""})
    git(repo, "add", "--force", "b", "forced.log")
    write(repo, {"b": "on disk\n"})
    repos.seeded_repo(repo / "nested")
    assert "--dirty" in baton.run().err
    before, index = state(repo), (repo / ".git/index").read_bytes()
    objects = git(repo, "count-objects")
    assert "would start from" in baton.run("--dirty", "--dry-run").err
    assert git(repo, "count-objects") == objects

    done = baton.run("--dirty")
    base = done.data["base"]
    assert done.data["dirty"] and base["ref"] == "main" and "another repository: nested" in done.err
    assert git(repo, "rev-parse", f"{base['commit']}~") == git(repo, "rev-parse", "HEAD")
    assert (repo / ".git/index").read_bytes() == index
    git(repo, "gc", "--prune=now")
    baton("respond", "last", "ask", "yes")
    assert baton.resume(LC_ALL="C").status == 0
    assert baton.marks == ["-new a b forced.log on disk", "forced.log x.log"]
    assert baton("diff", "last", "--json").data["diffs"] == []
    assert baton("clean", "last", "--json").data["kept"] == []
    assert git(repo, "for-each-ref", f"--contains={base['commit']}") == ""
    assert state(repo) == before


def test_a_secret_or_too_much_is_refused_before_git_stores_it(project):
    token = "s3cret-value-0123456789"
    baton = project(editing("true"), {"old": f"{token}\n"})
    baton.env["GH_TOKEN"] = token
    objects = git(baton.repo, "count-objects")
    write(baton.repo, {".env": f"T={token}\n"})
    error = baton.run("--dirty").error
    assert error["code"] == "secret_in_commit" and "the file .env" in error["message"]
    write(baton.repo, {".env": None, "huge": "", "old": f"{token}\nan edit\n"})
    os.truncate(baton.repo / "huge", 2**30)
    assert "The largest is huge" in baton.run("--dirty").error["message"]
    assert git(baton.repo, "count-objects") == objects
    write(baton.repo, {"huge": None})
    first, second = (baton("start", "flow", "--dirty").data["run"] for _ in range(2))
    assert (
        len(
            set(
                git(baton.repo, "rev-parse", *(f"baton/bases/{r}" for r in (first, second))).split()
            )
        )
        == 1
    )


def test_the_edits_never_reach_origin(project, tmp_path):
    origin = repos.bare_origin(tmp_path / "origin.git")
    flow = "steps: [{ id: fix, workspace: new, command: echo fix > fix, deliver: push }]"
    baton = project(flow, FILES, origin)
    write(baton.repo, {"private": "mine\n"})
    before = git(origin, "count-objects")
    assert "--push" in baton.run("--dirty", "--push").error["message"]
    assert "--no-push" in baton.run("--dirty").error["message"]
    held = baton("run", "flow", "--dirty", "--no-push")
    assert held.status == 3 and "baton apply" in held.out and "resume" not in held.out
    assert "uncommitted edits" in baton.resume("--push").steps["fix"]["message"]
    assert git(origin, "count-objects") == before

    assert applied(baton)["result"] == "copied"
    git(baton.repo, "push")
    assert "private" not in git(origin, "rev-list", "--objects", "--all")


@pytest.mark.parametrize("since", ["kept", "committed", "stashed"])
def test_work_beside_the_edits_is_committed_without_them(project, since):
    baton = project(editing("echo work > b", "echo c > c"), FILES)
    write(baton.repo, {"a": MINE, "notes": "mine\n"})
    baton.run("--dirty")
    assert baton("clean", "--json").data["kept"]
    if since == "committed":
        commit(baton.repo, {}, "Mine")
    elif since == "stashed":
        git(baton.repo, "stash", "--include-untracked")
    edits = git(baton.repo, "status", "--short")
    assert applied(baton)["files"] == ["b", "c"]
    assert subjects(baton)[:2] == ["Apply step s1", "Apply step s0"]
    assert git(baton.repo, "status", "--short") == edits
    assert applied(baton)["result"] == "already_applied"
    assert baton("clean", "--json").data["kept"] == []


def test_work_on_the_edits_joins_them_also_after_they_have_changed(project):
    baton = project(editing("sed -i s/mine/better/ a; mv notes moved; echo work > b"), FILES)
    repo = baton.repo
    write(repo, {"a": MINE, "notes": "notes\n"})
    git(repo, "add", "a")
    baton.run("--dirty")
    write(repo, {"a": MINE.replace("9", "since"), "other": "other\n"})
    before = state(repo)
    done = baton("apply", "last")
    assert read(baton, "a") == LINES.replace("1", "better").replace("9", "since")
    assert git(repo, "status", "--short") == "MM a\n M b\n?? moved\n?? other"
    assert state(repo)[1:] == before[1:]
    assert applied(baton)["result"] == "already_applied"
    assert (follow(repo, done.out), state(repo)) == (0, before)

    write(repo, {"a": LINES.replace("1", "other way")})
    error = refused(baton)
    assert error["code"] == "merge_conflict" and follow(repo, error["message"]) == 1
    assert "other way\n=======\nbetter" in read(baton, "a") and read(baton, "moved") == "notes\n"


def test_work_in_a_folder_that_the_edits_rename_joins_them(project):
    baton = project(editing("echo work > new/added"), {"old/a": LINES})
    git(baton.repo, "mv", "old", "new")
    baton.run("--dirty")
    assert applied(baton)["result"] == "uncommitted"
    assert git(baton.repo, "status", "--short") == "R  old/a -> new/a\n?? new/added"


@pytest.mark.parametrize("committed", [False, True])
def test_the_rest_of_a_run_can_follow_one_of_its_steps(project, committed):
    flow = """
        steps:
          - { id: one, workspace: new, command: sed -i s/mine/one/ a }
          - { id: two, needs: one, workspace: new, command: sed -i s/one/two/ a }
    """
    baton = project(flow, FILES)
    write(baton.repo, {"a": MINE})
    baton.run("--dirty")
    if committed:
        commit(baton.repo, {}, "Mine")
    results = {applied(baton, "one")["result"], applied(baton)["result"]}
    assert results == {"copied" if committed else "uncommitted"}
    assert read(baton, "a") == LINES.replace("1", "two")
    commit(baton.repo, {})
    assert baton("clean", "--json").data["kept"] == []


def test_a_step_with_writes_goes_on_in_the_checkout_once_the_edits_are_committed(project):
    baton = project("""
        steps:
          - { id: ask, approve: Go on }
          - { id: write, needs: ask, writes: [out], command: cp notes out }
    """)
    write(baton.repo, {"notes": "mine\n"})
    baton.run("--dirty")
    commit(baton.repo, {})
    baton("respond", "last", "ask", "yes")
    assert baton.resume().status == 0 and read(baton, "out") == "mine\n"
