"""`event.pr.since` and `event.pr.new_diff`, as a pull request and its target move."""

import asyncio
import os
import re

import pytest

from providers.job import Revision, Thread
from providers.markers import marker
from providers.threads import PullRequestRefs
from runner.reading.new_diff import new_diff
from runner.secrets.masker import Masker
from runner.workspace.repository import Repository
from tests.reading.conftest import site  # noqa: F401
from tests.rigs.repos import bare_origin, commit, git, seeded_repo, shallow_clone

LOOK = """
    on: {pull_request: [opened, updated]}
    steps:
      - id: look
        env: {SINCE: "{{ event.pr.since }}", NEW: "{{ event.pr.new_diff }}"}
        command: test ! -e broken && printf 'since=%s\\n%s' "$SINCE" "$NEW" > SEEN
"""


def lines(name, **changed):
    return "".join(f"{changed.get(f'n{n}', f'{name} {n}')}\n" for n in range(30))


def changes(diff):
    return re.findall(r"(?m)^[-+](?!\+\+ |-- ).*", diff)


class Moving:
    """A pull request that has been seen at `since`, and whose target has then moved."""

    def __init__(self, folder, own, target):
        self.folder, self.origin = folder, bare_origin(folder / "origin")
        self.repo = seeded_repo(folder / "author", {"a": lines("a"), "b": lines("b")}, self.origin)
        git(self.repo, "switch", "-qc", "topic")
        self.since = commit(self.repo, own)
        git(self.repo, "switch", "-q", "main")
        self.target = commit(self.repo, target)
        git(self.repo, "push", "-q", "origin", "main", "topic")
        git(self.repo, "switch", "-q", "topic")

    def new_diff(self):
        git(self.repo, "push", "-qf", "origin", "topic")
        head = Revision("topic", git(self.repo, "rev-parse", "HEAD"))
        refs = PullRequestRefs(head, "refs/heads/topic", "main", None, draft=False)
        clone = shallow_clone(self.origin, self.folder / f"clone-{head.commit}")

        async def read():
            repository = await Repository.discover(clone, os.environ, self.folder / "home")
            masker = Masker([("KEY", "s3cr3t-value-0123456789")])
            return await new_diff(repository, masker, refs, self.target, self.since)

        return asyncio.run(read())


@pytest.mark.parametrize(
    ("how", "own", "target"),
    [
        ("merge", {"a": lines("a", n2="own")}, {"a": lines("a", n20="target"), "t": "y\n"}),
        ("rebase", {"a": None, "moved": lines("a", n2="own")}, {"a": lines("a", n20="target")}),
        ("rebase", {"a": lines("a", n2="own")}, {"a": None, "dir/moved": lines("a", n20="target")}),
        ("rebase", {"a": None, "a/inside": "x\n", "logo": b"\0"}, {"other": b"\0\1"}),
    ],
    ids=["same file", "own rename", "target's rename", "folder and binary"],
)
def test_the_targets_changes_are_not_new(tmp_path, how, own, target):
    moving = Moving(tmp_path, own, target)
    git(moving.repo, how, "-q", "main")
    assert moving.new_diff() == ""
    commit(moving.repo, {"b": lines("b", n5="s3cr3t-value-0123456789")})
    assert changes(moving.new_diff()) == ["-b 5", "+<REDACTED:KEY>"]


def test_a_conflict_shows_as_its_resolution(tmp_path):
    own, target = {"n2": "own", "n10": "seen"}, {"n2": "target", "n20": "target's"}
    moving = Moving(tmp_path, {"a": lines("a", **own)}, {"a": lines("a", **target)})
    git(moving.repo, "reset", "-q", "--hard", "main")
    commit(moving.repo, {"a": lines("a", **own | target | {"n2": "both"})})
    assert changes(moving.new_diff()) == ["-target", "+both"]


def test_an_amend_shows_what_it_took_back_and_a_lost_commit_gives_the_whole_diff(tmp_path):
    moving = Moving(tmp_path, {"a": lines("a", n2="kept", n20="dropped")}, {"t": "y\n"})
    git(moving.repo, "reset", "-q", "--hard", "HEAD~")
    commit(moving.repo, {"a": lines("a", n2="kept")})
    assert changes(moving.new_diff()) == ["-dropped", "+a 20"]
    git(moving.origin, "gc", "-q", "--prune=now")
    commit(moving.repo, {})
    assert changes(moving.new_diff()) == ["-a 2", "+kept"]


def test_a_squashed_commit_with_history_of_its_own_is_still_compared(tmp_path):
    moving = Moving(tmp_path, {"a": lines("a", n2="first")}, {"t": "y\n"})
    for n in range(40):
        moving.since = commit(moving.repo, {"count": f"{n}\n"})
    git(moving.repo, "push", "-q", "origin", "topic")
    git(moving.repo, "reset", "-q", "--hard", "main")
    commit(moving.repo, {"a": lines("a", n2="first"), "count": "39\n", "new": "new\n"})
    assert changes(moving.new_diff()) == ["+new"]


def test_only_a_run_that_succeeded_has_seen_a_commit(project, tmp_path):
    seen = tmp_path / "seen"
    team = project(LOOK.replace("SEEN", str(seen)), "gitlab")
    request = team.pull_request({"one": "1\n"})
    first = request.commit

    def look(files=None):
        if files:
            team.push("topic", files)
            team.forge.sync_heads()
        action = "updated" if files else "opened"
        event = team.forge.event_for("pull_request", request, action=action)
        return team.pipeline(event).play_all().data["status"]

    assert look() == "succeeded"
    assert seen.read_text().startswith("since=\n") and changes(seen.read_text()) == ["+1"]
    assert look({"two": "2\n", "broken": ""}) == "failed"
    assert look({"three": "3\n", "broken": None}) == "succeeded"
    assert seen.read_text().startswith(f"since={first}\n")
    assert changes(seen.read_text()) == ["+3", "+2"]


def test_a_laptop_goes_by_its_own_runs(site, tmp_path):  # noqa: F811
    request, seen = site.pull_request(), tmp_path / "seen"
    baton, first = site.baton(LOOK.replace("SEEN", str(seen))), request.commit
    baton("run", "flow", "--event", str(request.number))
    commit(site.author, {"more": "more\n"})
    git(site.author, "push", "-q", "origin", "HEAD:topic")
    site.forge.sync_heads()
    baton("run", "flow", "--event", str(request.number))
    assert seen.read_text().startswith(f"since={first}\n")
    assert changes(seen.read_text()) == ["+more"]
    assert not site.forge.git("for-each-ref", "refs/baton/records")


def test_the_whole_of_pr_has_no_second_diff(site):  # noqa: F811
    request = site.pull_request()
    pr = site.read(thread=request.number)["pr"]
    assert (pr["since"], pr["new_diff"]) == (None, None)


def test_a_pull_request_is_batons_by_its_account_and_its_marker(site):  # noqa: F811
    request, marked = site.pull_request(), marker("key", "k")
    found = []
    for author, body in (("writer", marked), (site.forge.login, ""), (site.forge.login, marked)):
        request.author, request.body = author, body
        found.append(site.event(thread=Thread("request", request.number), paths=[("pr", "own")]))
    assert [each["pr"]["own"] for each in found] == [False, False, True]
