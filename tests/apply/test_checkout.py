"""`baton apply` changes the checkout all the way or not at all, and loses nothing of the user's."""

import os
import signal
import subprocess

import pytest

from tests.apply.rig import LINES, applied, editing, follow, read, refused, state, subjects
from tests.rigs import repos
from tests.rigs.repos import commit, git, write

FILES = {"a": LINES, "b": "b\n", "gone": "gone\n", "dir/f": "f\n"}
WORK = "sed -i s/1/one/ a; mkdir new; echo n > new/n; rm -r gone dir; echo file > dir"


def test_a_clean_checkout_fast_forwards_once_and_the_undo_keeps_staged_edits(project):
    baton = project(editing(WORK), FILES)
    assert "baton apply r" in baton("run", "flow").out
    before = state(baton.repo)
    planned = applied(baton, "--dry-run")
    assert planned["files"] == ["a", "dir", "dir/f", "gone", "new/n"]
    assert state(baton.repo) == before

    assert applied(baton) == planned | {"dry_run": False}
    assert (planned["result"], planned["to"]) == ("fast_forward", planned["work"][0]["commit"])
    assert git(baton.repo, "status", "--short", "--branch") == "## main"
    assert read(baton, "dir") == "file\n"
    assert applied(baton)["result"] == "already_applied"

    git(baton.repo, "reset", "--hard", planned["from"])
    write(baton.repo, {"b": "staged\n"})
    git(baton.repo, "add", "b")
    write(baton.repo, {"b": "unstaged\n", "untracked": "mine\n"})
    edited = state(baton.repo)
    done = baton("apply", "last")
    assert git(baton.repo, "status", "--short") == "MM b\n?? untracked"
    assert (follow(baton.repo, done.out), state(baton.repo)) == (0, edited)


def test_whatever_is_in_the_way_stops_it_and_stays(project):
    baton = project(editing(WORK), FILES)
    baton.run()
    repo = baton.repo
    git(repo, "config", "merge.autoStash", "true")
    ignore = "echo {} > .git/info/exclude; ".format
    cases = {
        "sed -i s/9/nine/ a": "your a,",
        "echo x >> gone; git add gone": "your gone,",
        "rm a": "your a,",
        "mkdir new; echo mine > new/n": "your new/n,",
        "echo mine > new": "your new,",
        "mkdir new; echo mine > new/n; git add new; rm -r new": "your new/n,",
        ignore("new") + "mkdir new; echo mine > new/n": "your new/n,",
        ignore("new") + "mkdir -p new/n; echo mine > new/n/deep": "your new/n/deep,",
        ignore("new") + "ln -s dir new": "your new,",
        ignore("cache") + "echo mine > dir/cache": "your dir/cache,",
        "git update-index --assume-unchanged a; echo hidden > a": "\ta\n",
    }
    for script, named in cases.items():
        subprocess.run(["sh", "-ec", script], cwd=repo, check=True)
        error = refused(baton)
        assert error["code"] == "local_changes" and named in error["message"], (script, error)
        git(repo, "reset", "--hard")
        git(repo, "clean", "-fdx")


def test_a_conflict_in_one_branch_applies_none_and_its_command_works(project):
    baton = project(editing("echo c > c", "sed -i s/1/one/ a", "echo d > d"), FILES)
    baton.run()
    commit(baton.repo, {"a": LINES.replace("1", "uno")})
    error = refused(baton)
    assert error["code"] == "merge_conflict" and "s1 conflicts with main" in error["message"]
    assert follow(baton.repo, error["message"]) == 1
    assert "`git merge` is in progress" in refused(baton)["message"]
    commit(baton.repo, {"a": "resolved\n"})
    assert applied(baton)["result"] == "merged"
    assert [read(baton, name) for name in "acd"] == ["resolved\n", "c\n", "d\n"]


def test_branches_that_conflict_with_each_other_can_be_taken_singly(project):
    baton = project(editing("echo 0 > b", "echo 1 > b"), FILES)
    baton.run()
    message = refused(baton)["message"]
    assert follow(baton.repo, message) == 1 and "<<<<<<<" in read(baton, "b")
    git(baton.repo, "reset", "--hard", "main~")
    assert applied(baton, "s1")["result"] == "fast_forward" and read(baton, "b") == "1\n"


def test_it_needs_a_branch_that_git_is_not_busy_with(project):
    baton = project(editing(WORK), FILES)
    baton.run()
    assert refused(baton, BATON_RUN="r0123456789ab")["code"] == "nested_workflow"
    assert refused(baton, "nope")["code"] == "step_not_found"
    (lock := baton.repo / ".git/index.lock").touch()
    assert "index.lock" in refused(baton)["message"]
    lock.unlink()
    git(baton.repo, "-c", "sequence.editor=sed -i s/^pick/edit/", "rebase", "-i", "--root")
    assert "`git rebase --abort`" in refused(baton)["message"]
    git(baton.repo, "rebase", "--abort")
    git(baton.repo, "switch", "--detach")
    assert "detached" in refused(baton)["message"]
    git(baton.repo, "checkout", "--orphan", "empty")
    assert "no commit yet" in refused(baton)["message"]


def test_the_merge_follows_the_users_settings_and_runs_no_hook(project, tmp_path):
    baton = project(editing(WORK), FILES)
    baton.run()
    repo, key = baton.repo, tmp_path / "key"
    hooks = ("pre-merge-commit", "post-merge", "reference-transaction", "post-index-change")
    settings = {"merge.ff": "false", "user.name": "Ada", "commit.gpgSign": "true"}
    for name, value in (settings | {"gpg.format": "ssh", "user.signingKey": key}).items():
        git(repo, "config", name, value)
    assert refused(baton)["code"] == "commit_failed"
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key], check=True)
    write(repo, {f".git/hooks/{name}": "#!/bin/sh\nmark hook\n" for name in hooks})
    assert (applied(baton)["result"], baton.marks) == ("merged", [])
    made = git(repo, "cat-file", "commit", "HEAD")
    assert "committer Ada" in made and "SSH SIGNATURE" in made and "Baton-Workflow" not in made

    write(repo, {f".git/hooks/{name}": None for name in hooks})
    git(repo, "reset", "--hard", "HEAD~")
    git(repo, "config", "merge.ff", "only")
    commit(repo, {"b": "moved on\n"}, "Mine")
    git(repo, "config", "merge.verifySignatures", "true")
    assert "no valid signature" in refused(baton)["message"]
    git(repo, "config", "--unset", "merge.verifySignatures")
    assert applied(baton)["result"] == "copied"
    assert subjects(baton) == ["Apply step s0", "Mine", "Start"]


def test_files_that_git_or_an_agent_would_obey_need_an_option(project):
    script = "printf '#!/bin/sh\\nmark hook\\n' > $f; chmod +x $f"
    command = f"mkdir hooks; for f in hooks/post-merge lint CLAUDE.md shared; do {script}; done"
    baton = project(editing(command), {"lint": "", "shared": ""})
    baton.run()
    git(baton.repo, "config", "include.path", "../shared")
    write(baton.repo, {"shared": "[core]\nquotePath = false\n"})
    (baton.repo / ".git/hooks/pre-push").symlink_to("../../lint")
    assert "CLAUDE.md, lint, shared." in refused(baton)["message"]
    git(baton.repo, "config", "--unset", "include.path")
    git(baton.repo, "restore", "shared")
    git(baton.repo, "config", "core.hooksPath", "hooks")
    error = refused(baton)
    assert error["code"] == "protected_path" and "CLAUDE.md, hooks/post-merge." in error["message"]
    assert applied(baton, "--allow-protected")["protected"] == ["CLAUDE.md", "hooks/post-merge"]
    assert baton.marks == []


@pytest.mark.parametrize("dirty", [(), ("--dirty",)])
def test_a_filter_or_a_signal_that_stops_git_halfway_is_undone(project, dirty):
    baton = project(editing(f"{WORK}; echo z > z"), FILES | {".gitattributes": "z filter=slow\n"})
    write(baton.repo, {"a": LINES + "mine\n" * len(dirty)})
    baton.run(*dirty)
    for name, value in {"smudge": "false", "clean": "cat", "required": "true"}.items():
        git(baton.repo, "config", f"filter.slow.{name}", value)
    assert refused(baton)["code"] == "git_failed"

    git(baton.repo, "config", "filter.slow.smudge", "hold smudge; cat")
    before = state(baton.repo)
    baton.reach("smudge", process := baton.fork("apply", "last"))
    assert read(baton, "a").startswith("one")
    process.signal(signal.SIGINT)
    assert (process.finish().status, state(baton.repo)) == (130, before)
    baton.release("smudge")
    assert applied(baton)["files"][-1] == "z" and read(baton, "z") == "z\n"


def test_a_running_run_gives_only_a_finished_step_and_not_while_one_is_in_the_checkout(project):
    baton = project("""
        steps:
          - { id: edit, workspace: new, command: echo a > a }
          - { id: look, needs: edit, workspace: checkout, command: hold look }
          - { id: more, needs: look, workspace: new, command: hold more }
    """)
    process = baton.begin(until="look")
    assert "look of run" in refused(baton, "edit")["message"]
    baton.release("look")
    baton.reach("more", process)
    assert refused(baton)["code"] == "driver_running"
    assert applied(baton, "edit")["files"] == ["a"]
    baton.release("more")
    assert process.finish().status == 0


def test_a_submodule_is_moved_but_never_emptied(project, tmp_path):
    inner = repos.seeded_repo(tmp_path / "inner")
    newer = commit(inner, {"more": "more\n"})
    baton = project(editing(f"git -C sub checkout -q {newer}", "git rm -qf sub; echo f > sub"))
    git(baton.repo, "-c", "protocol.file.allow=always", "submodule", "add", inner, "sub")
    git(baton.repo / "sub", "checkout", "HEAD~")
    commit(baton.repo, {})
    assert baton.run().status == 0
    write(baton.repo, {"sub/mine": "mine\n"})
    assert "sub/mine" in refused(baton, "s1")["message"]
    assert "git submodule update" in baton("apply", "last", "s0").out
    assert git(baton.repo, "rev-parse", "HEAD:sub") == newer and read(baton, "sub/mine")


def test_a_sparse_linked_worktree_stays_sparse(project, tmp_path):
    baton = project(editing("echo x > dir/f; echo x > a"), FILES)
    baton.run()
    main, baton.repo = baton.repo, tmp_path / "linked"
    git(main, "worktree", "add", "-b", "side", baton.repo)
    git(baton.repo, "sparse-checkout", "set", "--sparse-index", ".baton")
    assert applied(baton)["branch"] == "side"
    assert read(baton, "a") == "x\n" and not os.path.lexists(baton.repo / "dir")
    assert git(baton.repo, "status", "--short") == "" and (main / "a").read_text() == LINES
