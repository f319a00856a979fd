"""A delivery with the same `key` updates the open pull request, as does a later `deliver: push`."""

from itertools import product

import pytest

from providers.markers import read_provenance
from tests.ci.forges import on_both_forges, with_branches
from tests.rigs.forge_server import Reply
from tests.rigs.repos import commit, git

UP = """
    inputs: {do: string, repair: string}
    steps:
      - id: up
        workspace: new
        env: {DO: "{{ inputs.do }}"}
        command: eval "$DO"
        deliver: {title: "{{ inputs.do }}", body: "Does `{{ inputs.do }}`", key: up, draft: true}
      - id: repair
        needs: up
        workspace: new
        env: {DO: "{{ inputs.repair }}"}
        command: eval "$DO"
        deliver: push
"""
REPAIR = """
    steps:
      - {id: change, workspace: new, command: echo 1 > change, deliver: pr}
      - {id: repair, needs: change, workspace: new, command: echo 2 > change, deliver: push}
      - {id: again, needs: repair, workspace: new, command: echo 3 > again, deliver: push}
"""
FORMAT_1_BODY = """Made by Baton in run `r0123456789ab` of flow.

| Step | Outcome | Time | Changes |
| :-- | :-- | --: | :-- |
| up | ✅ succeeded | 0.1s | `{}` |"""


class Team:
    """Runs in fresh shallow clones, on an origin that refuses force."""

    def __init__(self, ci):
        self.ci, self.forge, self._pipelines = with_branches(ci), ci.forge, 10
        git(ci.origin, "config", "receive.denyNonFastForwards", "true")

    def run(self, do, repair="true", *arguments, **options):
        self._pipelines += 1
        self.job = self.ci.job(pipeline=self._pipelines, **options)
        inputs = ("--input", f"do={do}", "--input", f"repair={repair}")
        return self.job.run("flow", *inputs, *arguments)

    def rerun(self):
        return self.ci.job(pipeline=self._pipelines, attempt=2).run("flow")

    def push(self, branch, files, *before):
        """A person's commit, under Baton's own name and address."""
        repo = self.ci.fetched()
        git(repo, "switch", "--quiet", "--detach", f"origin/{branch}")
        if before:
            git(repo, *before)
        commit(repo, files)
        name = ("-c", "user.name=Baton", "-c", "user.email=baton@localhost")
        git(repo, *name, "commit", "--amend", "--no-edit", "--reset-author", "--allow-empty")
        git(repo, "push", "--quiet", "origin", f"HEAD:refs/heads/{branch}")
        return git(repo, "rev-parse", "HEAD")

    def tip(self, request):
        return git(self.ci.origin, "rev-parse", request.branch)

    def proposed(self, request):
        """What the forge shows as the pull request's changes: each file's new text."""
        origin, span = self.ci.origin, f"{request.target}...{request.branch}"
        rows = map(
            str.split, git(origin, "diff", "--name-status", "--no-renames", span).splitlines()
        )
        return {
            path: None if how == "D" else git(origin, "show", f"{request.branch}:{path}")
            for how, path in rows
        }


@pytest.fixture
def team(pipeline):
    return lambda body=UP, files=None, **options: Team(pipeline(body, files, **options))


def result(done, step="up"):
    assert done.steps[step]["status"] == "succeeded", done.steps[step]["message"]
    return done.steps[step]["delivery"]["result"]


@on_both_forges
def test_update_replaces_batons_work_and_keeps_a_persons_while_the_target_moves(team, platform):
    team = team(platform=platform)
    own_commit = "git add -A; git -c user.name=A -c user.email=a@example.invalid commit -qm Own"
    assert result(team.run(f"echo 1 > lock; echo > old; {own_commit}")) == "opened"
    [request] = team.forge.requests
    team.push(request.branch, {"theirs": "kept"})
    team.push("main", {"moved": "once"})
    team.push("main", {"moved": "twice"})  # so a shallow clone has a gap
    done = team.run("echo 2 > lock", "echo > fixed")
    assert (result(done), result(done, "repair")) == ("updated", "updated")
    assert done.steps["repair"]["delivery"]["commit"] == team.tip(request)
    assert done.steps["up"]["changes"]["pr_url"].endswith(f"/{request.number}")
    assert team.proposed(request) == {"lock": "2", "theirs": "kept", "fixed": ""}
    assert request.title.endswith("echo 2 > lock") and request.draft
    assert "echo 2" in request.body and done.data["run"] in request.body
    assert result(team.run("echo 3 > lock")) == "updated"  # the repair was Baton's too
    assert team.proposed(request) == {"lock": "3", "theirs": "kept"}
    assert team.forge.requests == [request]


def test_same_change_on_a_newer_target_delivers_nothing(team):
    team = team()
    team.run("echo 1 > lock")
    [request] = team.forge.requests
    tip = team.push(request.branch, {"lock": "mended"})
    team.push("main", {"moved": "on"})
    done = team.run("echo 1 > lock")
    assert (result(done), team.tip(request)) == ("nothing", tip)
    assert "has this work already" in done.steps["up"]["delivery"]["note"]
    assert result(team.run("echo 1 > lock", "echo > fixed"), "repair") == "updated"
    assert team.proposed(request) == {"lock": "mended", "fixed": ""}


def test_conflict_with_a_persons_commit_fails_and_a_retry_only_delivers(team):
    team = team()
    team.run("echo 1 > lock")
    [request] = team.forge.requests
    tip, title = team.push(request.branch, {"lock": "theirs\n"}), request.title
    step = team.run("mark work; echo 2 > lock").steps["up"]
    assert (step["code"], team.tip(request), request.title) == ("delivery_failed", tip, title)
    assert "in lock" in step["message"] and step["delivery"] is None
    team.push(request.branch, {"lock": "1\n"})
    assert result(team.rerun()) == "updated"
    assert (team.proposed(request), team.ci.marks) == ({"lock": "2"}, ["work"])


def test_conflict_is_resolved_by_merging_the_steps_branch_manually(team):
    team = team()
    team.run("echo 1 > lock")
    [request] = team.forge.requests
    team.push(request.branch, {"lock": "theirs\n"})
    branch = team.run("echo 2 > lock").steps["up"]["changes"]["branch"]
    team.push(request.branch, {"lock": "both\n"}, "merge", "-X", "ours", f"origin/{branch}")
    assert result(team.rerun()) == "updated"
    assert team.proposed(request) == {"lock": "both"}
    assert result(team.run("echo 2 > lock; echo > more")) == "updated"
    assert team.proposed(request) == {"lock": "both", "more": ""}


@pytest.mark.parametrize("how", ["merge", "rebase"])
def test_update_works_after_a_person_merges_or_rebases_the_branch(team, how):
    team = team(files={"shared": "0\n"})
    team.run("echo 1 > lock; echo > old")
    [request] = team.forge.requests
    team.push("main", {"shared": "1\n"})
    repo = team.ci.fetched()
    git(repo, "switch", "--quiet", "--detach", f"origin/{request.branch}")
    git(repo, how, "origin/main")
    commit(repo, {"theirs": "kept"})
    git(repo, "push", "--quiet", "origin", "HEAD:refs/heads/aside")
    git(team.ci.origin, "branch", "--force", request.branch, "aside")
    team.push("main", {"shared": "2\n"})
    assert result(team.run("echo 2 > lock")) == "updated"
    assert team.proposed(request) == {"lock": "2", "theirs": "kept"}


def test_update_from_an_older_commit_does_not_revert_the_target(team):
    team = team()
    old = team.ci.job(pipeline=3)
    team.push("main", {"moved": "on"})
    team.run("echo 1 > lock")
    assert (
        result(old.run("flow", "--input", "do=echo 2 > lock", "--input", "repair=true"))
        == "updated"
    )
    assert team.proposed(team.forge.requests[0]) == {"lock": "2"}


def test_repeated_update_is_applied_once_and_never_over_a_later_one(team):
    team = team()
    team.run("echo 1 > lock")
    [request] = team.forge.requests
    team.run("echo 2 > lock", "true", "--no-push", "--handoff")
    worked = team.job

    def deliver():
        for ref in team.ci.refs("refs/baton/"):
            git(team.ci.origin, "update-ref", "-d", f"refs/baton/{ref}")
        return result(team.ci.job("publish", given=[worked], pipeline=12).run())

    first, tip = deliver(), team.tip(request)
    assert (first, deliver(), team.tip(request)) == ("updated", "updated", tip)
    team.run("echo 3 > lock")
    assert (deliver(), team.proposed(request)) == ("nothing", {"lock": "3"})
    assert request.title == "echo 3 > lock"


def test_commit_pushed_during_an_update_is_kept(team):
    team = team()
    team.run("echo 1 > lock")
    [request] = team.forge.requests
    before, theirs = team.tip(request), team.push(request.branch, {"theirs": "kept"})
    ref = f"refs/heads/{request.branch}"
    git(team.ci.origin, "update-ref", ref, before)
    outside = "env -u GIT_QUARANTINE_PATH -u GIT_OBJECT_DIRECTORY"
    team.ci.hook(f"if grep -q {ref}; then {outside} git update-ref {ref} {theirs} {before}; fi; :")
    assert result(team.run("echo 2 > lock")) == "updated"
    assert team.proposed(request) == {"lock": "2", "theirs": "kept"}


def test_update_keeps_a_persons_edits_to_the_title_and_body(team):
    team = team(platform="gitlab")  # where a draft is one by its title
    team.run("echo 1 > lock")
    [request] = team.forge.requests
    request.title, request.draft = "My title", False
    request.body = request.body.replace("\n", "\r\n") + "\r\n\r\nMind the cache."
    assert result(team.run("echo 2 > lock")) == "updated"
    assert (request.title, request.draft) == ("My title", False)
    assert request.body.endswith("Mind the cache.")


def test_failed_description_update_is_noted_and_later_updates_still_work(team):
    team = team()
    team.run("echo 1 > lock")
    team.forge.fault = lambda call: call.verb == "PATCH" and Reply(403, {"message": "No"})
    done = team.run("echo 2 > lock; echo > old")
    assert result(done) == "updated" and "out of date" in done.steps["up"]["delivery"]["note"]
    team.run("echo 3 > lock")
    assert team.proposed(team.forge.requests[0]) == {"lock": "3"}


def test_pull_request_without_provenance_is_updated_only_from_its_format_1_table(team):
    team = team()
    team.run("echo 1 > lock; echo > old")
    [request] = team.forge.requests
    team.push(request.branch, {"theirs": "kept"})
    key, tip = request.body.partition("\n")[0], team.tip(request)
    span = "..".join(
        each[:10] for each in git(team.ci.origin, "rev-parse", "main", f"{tip}~").split()
    )
    request.body = key
    step = team.run("echo 2 > lock").steps["up"]
    assert "no record" in step["message"] and team.tip(request) == tip
    request.body = f"{key}\n\n" + FORMAT_1_BODY.format(span)
    assert result(team.rerun()) == "updated"
    assert team.proposed(request) == {"lock": "2", "theirs": "kept"}
    assert read_provenance(request.body).base == "main"


def test_delivery_key_is_not_shared_between_base_branches(team):
    team = team()
    team.run("echo 1 > lock")
    git(team.ci.origin, "branch", "release", "main")
    assert result(team.run("echo 2 > lock", branch="release")) == "opened"
    shown = [(each.target, team.proposed(each)) for each in team.forge.requests]
    assert shown == [("main", {"lock": "1"}), ("release", {"lock": "2"})]


def test_delivery_key_is_shared_by_loop_passes_but_not_by_two_steps(team):
    team = team("""
        steps:
          - id: up
            workspace: new
            command: echo x >> passes; wc -l < passes > $BATON_OUTPUT
            output: number
            deliver: {key: up}
            loop: {back_to: up, while: steps.up.outputs < 2, max_iterations: 2}
          - {id: other, needs: [], workspace: new, command: hold other; ls > a, deliver: {key: up}}
          - {id: done, needs: up, command: hold done}
    """)
    process = team.ci.job().start("flow", until="done")
    team.ci.release("other")
    team.ci.release("done")
    done = process.finish()
    [request] = team.forge.requests
    assert (request.target, team.proposed(request)) == ("main", {"passes": "x\nx"})
    assert "same `key`" in done.steps["other"]["message"]


def test_stacked_pull_requests_are_updated_level_by_level(team):
    team = team(UP.replace("deliver: push", "deliver: {key: top}"))
    team.run("echo 1 > lock")
    team.push("main", {"moved": "on"})
    team.run("echo 1 > lock", "echo > old")  # on a request that has this work as other commits
    low, top = team.forge.requests
    team.run("echo 1 > lock", "echo top >> lock")
    assert (top.target, team.proposed(top)) == (low.branch, {"lock": "1\ntop", "moved": "on"})
    team.run("echo 2 > lock", "echo a > top")
    assert (team.proposed(low), team.proposed(top)) == ({"lock": "2"}, {"top": "a"})
    low.open = False
    team.run("echo 3 > other", "echo a > top")
    assert (top.target, team.proposed(top)) == (team.forge.requests[2].branch, {"top": "a"})


def test_push_delivery_updates_the_pull_request_and_keeps_a_persons_commit(team):
    team = team(REPAIR)
    main = team.ci.refs()["heads/main"]
    done = team.ci.job().run("flow", "--only", "change,repair", "--handoff")
    [request] = team.forge.requests
    assert (result(done, "repair"), team.tip(request)) == (
        "updated",
        done.steps["repair"]["changes"]["to"],
    )
    team.push(request.branch, {"theirs": "kept"})
    assert result(team.ci.job("later").run(), "again") == "updated"
    assert team.proposed(request) == {"change": "2", "again": "3", "theirs": "kept"}
    assert team.ci.refs()["heads/main"] == main


@pytest.mark.parametrize(
    ("platform", "fate"),
    [*product(("github", "gitlab"), ("is merged", "is closed")), ("github", "has no branch")],
)
def test_push_delivery_skips_a_merged_closed_or_deleted_pull_request(team, platform, fate):
    team = team(REPAIR, platform=platform)
    team.ci.job().run("flow", "--only", "change", "--handoff")
    [request] = team.forge.requests
    request.open, request.merged = fate == "has no branch", fate == "is merged"
    if request.open:
        git(team.ci.origin, "branch", "-D", request.branch)
    before = team.ci.refs("refs/heads/")
    done = team.ci.job("later").run()
    for step in "repair", "again":
        assert result(done, step) == "nothing" and fate in done.steps[step]["delivery"]["note"]
    after = team.ci.refs("refs/heads/")
    assert [after.get(name) for name in ("main", request.branch)] == [
        before.get(name) for name in ("main", request.branch)
    ]


def test_pull_request_is_not_stacked_on_a_merged_one(team):
    team = team(REPAIR.replace("push", "pr"))
    team.ci.job().run("flow", "--only", "change", "--handoff")
    team.forge.requests[0].open = False
    team.ci.job("later").run()
    assert team.forge.requests[1].target == "main"


def test_push_delivery_fails_if_the_pull_request_was_never_opened(team):
    team = team(REPAIR.replace("deliver: pr", "deliver: pr, allow_failure: true"))
    main, team.forge.actions_may_open_requests = team.ci.refs()["heads/main"], False
    step = team.ci.job().run("flow").steps["repair"]
    assert step["code"] == "delivery_failed" and "without review" in step["message"]
    assert team.ci.refs()["heads/main"] == main


def test_push_delivery_refuses_a_pull_request_branch_that_is_not_batons(team):
    team = team(REPAIR)
    team.ci.job().run("flow", "--only", "change", "--handoff")
    git(team.ci.origin, "branch", "release", "main")
    team.forge.requests[0].branch = "release"
    assert "not a branch of Baton's" in team.ci.job("later").run().steps["repair"]["message"]
    assert team.ci.refs()["heads/release"] == team.ci.refs()["heads/main"]
