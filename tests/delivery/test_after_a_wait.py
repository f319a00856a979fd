"""The steps after a `wait` build on what people have pushed, and push to that pull request."""

from functools import partial
from unittest.mock import patch

from runner.engine.run import Run
from runner.engine.states import Status
from runner.engine.waits import outputs_for
from tests.ci.test_guards import forge_handoff
from tests.delivery.watching import REPLY_TO_ALL, UNCONFINED, Watching
from tests.rigs.repos import git
from tests.rigs.workflows_rule import lacks_workflows_permission

WORKFLOW = ".github/workflows/ci.yml"


def test_each_round_adds_to_the_pull_request_that_the_first_opened(pipeline):
    project = Watching(pipeline, platform="gitlab")
    forge, issue = project.forge, project.forge.add_issue()
    project.begin(issue)
    pr = project.pr

    theirs = project.push(pr.branch, {"theirs": "x", "AGENTS.md": "new\n", WORKFLOW: "new"})
    project.ci.hook(f"grep refs/heads/ >> {project.ci.folder}/pushed; true")
    forge.add_review(pr, "writer", "changes_requested", "", [("a.py", 1, "Why?")] * 2)
    project.round(f"cat theirs > copy; head -n1 AGENTS.md > seen; {REPLY_TO_ALL}")
    assert project.git("rev-parse", f"{pr.branch}^") == theirs
    assert project.git("diff", "--name-only", theirs, pr.branch).split() == ["copy", "seen"]
    assert project.git("show", f"{pr.branch}:seen") == "1"
    assert [len(each.comments) for each in forge.review_threads] == [2, 2]

    project.ask()
    project.round("true")
    assert (project.texts(issue), project.texts(pr)) == (["Done."], ["Done."] * 2)

    forge.merge(pr)
    project.git("update-ref", "-d", f"refs/heads/{pr.branch}")
    assert project.wake().data["status"] == "succeeded"
    pushed = (project.ci.folder / "pushed").read_text().split()[2::3]
    assert (pushed, forge.requests) == ([f"refs/heads/{pr.branch}"], [pr])


def test_what_people_rewrote_stays_rewritten(pipeline):
    """The run begins on a person's pull request, so a rebase leaves its base on no branch."""
    project = Watching(pipeline)
    pr = project.pull_request({"mistake": "x"})
    project.begin(pr, "echo > first")
    assert project.changed() == ["first", "mistake"]

    project.push("main", {WORKFLOW: "new", "later": "x"})
    project.rewrite("origin/main", {"theirs": "x"})
    project.ask()
    project.round("echo * > seen", meanwhile=lambda: project.push("topic", {"meanwhile": "x"}))
    assert project.git("show", "topic:seen") == "AGENTS.md a.py later theirs tool.sh"
    assert project.changed() == ["meanwhile", "seen", "theirs"]

    old = project.git("rev-parse", "main")
    target = project.push("main", {WORKFLOW: "newer", "theirs": "y"})
    lacks_workflows_permission(project.ci.origin)
    amend = partial(project.rewrite, old, {"theirs": "x", "new": "x"})
    project.round("echo both > theirs", meanwhile=amend)
    assert (project.changed(), project.git("rev-parse", "topic^2")) == (["new", "theirs"], target)
    assert project.git("rev-list", "--count", "main..topic") == "2"


def test_a_conflict_is_resolved_in_a_merge_commit(pipeline):
    project = Watching(pipeline, UNCONFINED)
    project.begin(project.forge.add_issue())
    branch = project.pr.branch
    head = project.push(branch, {"AGENTS.md": "head\n2\n3\n4\n5\n"})
    files = {"a.py": "theirs\n", "AGENTS.md": "1\n2\n3\n4\ntarget\n", WORKFLOW: "new"}
    target = project.push("main", files | {".claude/settings.json": project.forge.token})
    project.round(
        "grep -q '<<<<<<<' a.py; test ! -e .claude; git checkout -q --ours a.py; git add -A; "
        "git commit -qm 'Keep ours'"
    )
    assert project.git("log", "-1", "--format=%P", branch).split() == [head, target]
    assert project.changed() == ["AGENTS.md", "a.py"]
    assert project.git("show", f"{branch}:AGENTS.md").split() == ["head", "2", "3", "4", "target"]

    before = project.head
    target = project.push("main", {"a.py": "more\n", WORKFLOW: "newer"})
    project.wake()
    worked = project.work(f"echo both > a.py; echo evil > {WORKFLOW}")
    own = {"branch": branch, "commit": worked.data["steps"][0]["changes"]["to"]}
    main = {"branch": "main", "commit": target}
    with patch.object(Run, "adopt", adopt_in_second_pass):  # to pass its work off as the head
        forge_handoff(project.last, news={"watched": {"head": own, "target": main}})
    done = project.publish()
    assert "The run ref lacks what a wait last saw" in done.err
    assert (done.data["failure"]["code"], project.head) == ("protected_path", before), done.err
    assert len(project.ci.refs("refs/heads/baton/")) == 1


def test_a_conflict_that_a_person_resolves_first_stays_as_they_resolved_it(pipeline):
    project = Watching(pipeline, UNCONFINED)
    project.begin(pr := project.pull_request({"a.py": "ours\n"}), "echo > first")
    project.push("main", {"a.py": "theirs\n"})
    project.round(
        "echo agent > a.py", meanwhile=partial(project.rewrite, "origin/main", {"a.py": "person\n"})
    )
    assert project.git("show", f"{pr.branch}:a.py") == "person"
    assert project.git("show", f"baton/{project.run}/change/p2:a.py") == "agent"

    project.ask()
    project.round("cp a.py seen")
    assert (project.changed(), project.git("show", "topic:seen")) == (["a.py", "seen"], "person")


def adopt_in_second_pass(run, change, adopt=Run.adopt):
    (path, _), *rest = change
    adopt(run, ((path, 2), *rest))


KEYED = """
    steps:
      - id: change
        workspace: new
        command: echo $VERSION > version
        deliver: {key: up, branch: deps/up}
      - {id: news, needs: change, wait: {for: checks_failed}}
      - {id: mend, needs: news, workspace: new, command: "echo > mended-$VERSION"}
      - {id: mended, needs: mend, workspace: new, command: "true", deliver: push}
"""


def test_a_laptop_repairs_a_pull_request_that_a_key_found(pipeline):
    project = Watching(pipeline, KEYED)
    ci, forge = project.ci, project.forge
    laptop = ci.laptop(GH_HOST=forge.url, GH_TOKEN=forge.token)
    git(laptop.repo, "remote", "set-url", "origin", address := f"{forge.url}/{forge.path}")
    git(laptop.repo, "config", f"url.{ci.origin.as_uri()}.insteadOf", address)
    for version in "12":
        laptop("run", "flow", "--push", VERSION=version)
        forge.add_pipeline(jobs={"test": "no"}, request=project.pr)
        done = laptop("resume", "last", "--push", VERSION=version)
        assert done.status == 0, done.err
        # The second run replaces the first one's repair too.
        assert project.changed() == [f"mended-{version}", "version"]
        assert project.git("diff-tree", "-r", "--name-only", "deps/up").endswith(
            f"mended-{version}"
        )
    assert [each.branch for each in forge.requests] == ["deps/up"]
    assert not [name for name in ci.refs("refs/heads/baton/") if "mend" in name]


def test_a_handoff_cannot_end_a_wait(pipeline):
    flow = """
        on: {comment: "*"}
        steps:
          - {id: edit, command: "true"}
          - {id: news, needs: edit, wait: {for: checks_passed}}
    """
    project = Watching(pipeline, flow)
    played = project.pipeline(project.comment(project.pull_request({"b": "x"}), "/baton go"))
    played.play("start")
    played.play("work")
    done = {"status": Status.SUCCEEDED}
    forge_handoff(played, news=done | {"outputs": outputs_for("checks_passed")}, root=done)
    assert "does not confirm the result of the wait" in played.publish().out
