"""The user's files, index, HEAD, stash and worktrees stay the same, byte for byte."""

import signal

from tests.rigs import repos
from tests.rigs.repos import git

FLOW = """
    inputs: { ending: string }
    steps:
      - { id: look, command: cat a.txt }
      - { id: first, needs: look, workspace: new, command: echo one > a.txt }
      - id: second
        needs: first
        workspace: new
        env: { ENDING: "{{ inputs.ending }}" }
        command: echo two > b.txt; $ENDING
"""


def snapshot(*folders):
    """Read every file, except those that git adds for Baton's commits, branches and worktrees."""
    files = (path for folder in folders for path in folder.rglob("*") if path.is_file())
    batons = ("/.git/objects/", "/baton/", "/.git/worktrees/baton-")
    return {path: path.read_bytes() for path in files if not any(n in str(path) for n in batons)}


def test_a_dirty_checkout_is_untouched_by_success_failure_ctrl_c_and_clean(project, tmp_path):
    origin = repos.bare_origin(tmp_path / "origin.git")
    baton = project(FLOW, {"a.txt": "a\n", "b.txt": "b\n"}, origin)
    repo, own = baton.repo, tmp_path / "own"
    git(repo, "worktree", "add", "--quiet", "-b", "baton/mine", own)
    repos.write(repo, {"a.txt": "stashed\n"})
    git(repo, "stash")
    repos.write(repo, {"a.txt": "staged\n"})
    git(repo, "add", "a.txt")
    repos.write(repo, {"a.txt": "edited\n", "new.txt": "untracked\n"})
    repos.write(own, {"b.txt": "edited there\n"})
    before = snapshot(repo, own)

    pushed = baton.run("--input", "ending=true", "--push")
    assert (pushed.status, snapshot(repo, own)) == (0, before)
    failed = baton.run("--input", "ending=false")
    assert (failed.status, snapshot(repo, own)) == (1, before)
    process = baton.begin("--input", "ending=hold second", until="second")
    process.signal(signal.SIGINT)
    stopped = process.finish()
    assert (stopped.status, snapshot(repo, own)) == (130, before)

    def runs_with_branches():
        names = git(repo, "branch", "--list", "--format=%(refname:short)", "baton/*").split()
        return {name.split("/")[1] for name in names}

    assert baton("clean", "--json").data["kept"]
    assert runs_with_branches() == {"mine", failed.data["run"], stopped.data["run"]}
    baton("cancel", "last")
    assert baton("clean", "--force", "--json").data["kept"] == []
    assert runs_with_branches() == {"mine"}
    assert len(git(repo, "worktree", "list").splitlines()) == 2
    assert snapshot(repo, own) == before
