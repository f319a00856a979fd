"""Each check of a trial passes what is right and fails what is wrong."""

import json

import pytest

from tests.crash import checks
from tests.crash.flow import PRIVATE
from tests.crash.origin import Server
from tests.rigs.repos import bare_origin, commit, git, seeded_repo, write


@pytest.fixture
def server(tmp_path):
    return Server(bare_origin(tmp_path / "origin.git"), tmp_path / "stage")


@pytest.fixture
def repo(tmp_path, server):
    return seeded_repo(tmp_path / "repo", origin=server.path)


def reporting(*commits):
    return [{"nodes": [[["a", 1], None, {"changes": {"to": each}}]]} for each in commits]


def handoff_with(repo, revisions):
    folder = repo.parent / "handoff"
    folder.mkdir(exist_ok=True)
    git(repo, "bundle", "create", folder / "branches.bundle", revisions)
    bundle = {"name": "branches.bundle", "size": (folder / "branches.bundle").stat().st_size}
    write(folder, {"run.json": json.dumps({"bundle": [bundle]})})
    return folder


def test_a_commit_is_lost_unless_a_ref_of_origins_leads_to_it(server, repo):
    first, second = commit(repo, {"a": "1"}), commit(repo, {"a": "2"})
    history = reporting(first, second)
    git(repo, "push", "origin", "HEAD:refs/heads/work")
    assert checks.lost_commits(history, server.path, None) == []
    git(server.path, "update-ref", "refs/heads/work", first)  # its object and its reflog stay
    assert checks.lost_commits(history, server.path, None) == [
        f"{second}, which ('a', 1) reported, is lost"
    ]


def test_a_bundle_counts_only_if_origin_has_what_it_grew_from(server, repo):
    first, second = commit(repo, {"a": "1"}), commit(repo, {"a": "2"})
    whole = handoff_with(repo, "main~2..main")
    assert checks.lost_commits(reporting(first, second), server.path, whole) == []
    assert checks.lost_commits(reporting(second), server.path, handoff_with(repo, "main~1..main"))


@pytest.mark.parametrize(
    ("way", "complaint"),
    [("ort", None), ("ours", "was undone on main"), (None, "main was forced")],
)
def test_a_persons_commit_must_be_merged_with_its_files(server, repo, way, complaint):
    server.person_pushes("main")
    commit(repo, {"a": "1"})
    if way:
        git(repo, "pull", "--no-rebase", "--no-edit", f"--strategy={way}")
    git(repo, "push", "--force")
    found = "\n".join(checks.undone(server.path))
    assert complaint in found if complaint else not found


def test_a_note_that_was_undone_and_put_back_was_still_undone(server, repo):
    server.person_pushes("main")
    git(repo, "pull")
    for _ in range(2):
        git(repo, "revert", "--no-edit", "HEAD")
        git(repo, "push")
    assert list(checks.undone(server.path))


def test_work_that_lands_twice_is_noticed(server, repo):
    commit(repo, {"a": "1"})
    git(repo, "push")
    assert list(checks.landed_again(server.path, "main")) == []
    again = commit(repo, {"a": "1"})
    git(repo, "push")
    assert [again in each for each in checks.landed_again(server.path, "main")] == [True]


def test_plain_text_is_noticed_in_a_handoff_and_in_an_old_commit_of_origins(server, repo, tmp_path):
    handoff = tmp_path / "handoff"
    write(handoff, {"history/0.seg": "gAAAAAB"})
    assert list(checks.readable(server.path, [handoff])) == []
    write(handoff, {"logs/0.seg": PRIVATE})
    commit(repo, {"history": PRIVATE})
    commit(repo, {"history": None})
    git(repo, "push", "origin", "HEAD:refs/baton/runs/r1")
    assert len(list(checks.readable(server.path, [handoff]))) == 2


def test_locks_and_temporary_folders_are_noticed_anywhere_on_a_machine(tmp_path):
    machine = tmp_path / "machine"
    names = ("tmp/any/index", "home/baton/baton-tmp-1/in/a", "home/baton/worktrees/w/git/HEAD.lock")
    write(machine, dict.fromkeys(names, ""))
    assert len(list(checks.temporary_folders(machine))) == 2
    assert list(checks.locks(machine)) == [str(machine / names[2])]
