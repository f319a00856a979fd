"""The crash trials' checks accept correct states and detect broken ones."""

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


def test_commit_is_lost_unless_a_ref_on_origin_reaches_it(server, repo):
    first, second = commit(repo, {"a": "1"}), commit(repo, {"a": "2"})
    history = reporting(first, second)
    git(repo, "push", "origin", "HEAD:refs/heads/work")
    assert checks.lost_commits(history, server.path, None) == []
    git(server.path, "update-ref", "refs/heads/work", first)  # its object and its reflog stay
    assert checks.lost_commits(history, server.path, None) == [
        f"{second}, which ('a', 1) reported, is lost"
    ]


def test_finally_may_run_again_only_after_a_retry():
    run = {"steps": [{"path": "loop", "pass": 3}, {"path": "finally.sweep", "pass": 2}]}
    assert list(checks.extra_teardowns(run, retries=1)) == []
    assert len(list(checks.extra_teardowns(run, retries=0))) == 1


def test_bundle_counts_only_if_origin_has_its_prerequisites(server, repo):
    first, second = commit(repo, {"a": "1"}), commit(repo, {"a": "2"})
    whole = handoff_with(repo, "main~2..main")
    assert checks.lost_commits(reporting(first, second), server.path, whole) == []
    assert checks.lost_commits(reporting(second), server.path, handoff_with(repo, "main~1..main"))


@pytest.mark.parametrize(
    ("strategy", "problem"),
    [("ort", None), ("ours", "was undone on main"), (None, "main was forced")],
)
def test_push_that_drops_a_persons_commit_or_its_file_is_detected(server, repo, strategy, problem):
    server.person_pushes("main")
    commit(repo, {"a": "1"})
    if strategy:
        git(repo, "pull", "--no-rebase", "--no-edit", f"--strategy={strategy}")
    git(repo, "push", "--force")
    found = "\n".join(checks.undone_commits(server.path))
    assert problem in found if problem else not found


def test_reverted_commit_is_detected_even_if_later_restored(server, repo):
    server.person_pushes("main")
    git(repo, "pull")
    for _ in range(2):
        git(repo, "revert", "--no-edit", "HEAD")
        git(repo, "push")
    assert list(checks.undone_commits(server.path))


def test_duplicate_delivery_is_detected(server, repo):
    commit(repo, {"a": "1"})
    git(repo, "push")
    assert list(checks.duplicate_deliveries(server.path, "main")) == []
    again = commit(repo, {"a": "1"})
    git(repo, "push")
    assert [again in each for each in checks.duplicate_deliveries(server.path, "main")] == [True]


def test_plain_text_is_detected_in_a_handoff_and_in_origins_history(server, repo, tmp_path):
    handoff = tmp_path / "handoff"
    write(handoff, {"history/0.seg": "gAAAAAB"})
    assert list(checks.plaintext_leaks(server.path, [handoff])) == []
    write(handoff, {"logs/0.seg": PRIVATE})
    commit(repo, {"history": PRIVATE})
    commit(repo, {"history": None})
    git(repo, "push", "origin", "HEAD:refs/baton/runs/r1")
    assert len(list(checks.plaintext_leaks(server.path, [handoff]))) == 2


def test_leftover_locks_and_temporary_folders_are_detected(tmp_path):
    machine = tmp_path / "machine"
    names = ("tmp/any/index", "home/baton/baton-tmp-1/in/a", "home/baton/worktrees/w/git/HEAD.lock")
    write(machine, dict.fromkeys(names, ""))
    assert len(list(checks.temporary_folders(machine))) == 2
    assert list(checks.leftover_locks(machine)) == [str(machine / names[2])]
