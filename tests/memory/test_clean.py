"""`clean --remote` removes records and parked refs only once nothing needs them."""

from tests.ci.generated import named
from tests.ci.test_clean_remote import kept
from tests.memory.test_sessions import ASK
from tests.rigs.repos import git


def cleaner(team):
    """Return a function that cleans from a clone whose origin is the forge."""
    laptop, forge = team.ci.laptop(), team.forge
    address = f"{forge.url}/{forge.path}"
    git(laptop.repo, "remote", "set-url", "origin", address)
    git(laptop.repo, "config", f"url.{forge.origin.as_uri()}.insteadOf", address)
    env = {"GH_HOST": forge.url, "GH_TOKEN": forge.token}
    return lambda *more: laptop("clean", *more, "--remote", "--json", **env)


def test_a_threads_sessions_stay_until_it_is_closed(project):
    team = project(ASK)
    issue, clean = team.forge.add_issue(), cleaner(team)
    run = team.ask_one_job(issue, "one").data["run"]
    before = team.ci.refs("refs/baton/")
    assert "a later run would resume" in kept(clean())[f"refs/baton/runs/{run}"]

    team.forge.close(issue)
    trial = clean("--dry-run")
    assert team.ci.refs("refs/baton/") == before
    assert clean().data == trial.data
    assert (len(before), team.ci.refs("refs/baton/")) == (2, {})


def test_a_parked_run_keeps_its_refs_and_the_finished_runs_branch_that_it_follows(project):
    opener = "on: {comment: open}\nsteps: [{id: a, workspace: new, command: touch a, deliver: pr}]"
    follower = "on: {comment: fix}\nsteps: [{id: news, wait: {for: [feedback]}}]"
    team = project(follower, files=named("opener", opener))
    first = team.ask_one_job(team.forge.add_issue(), "it", workflow="opener", word="open")
    team.forge.sync_heads()
    [request], clean = team.forge.requests, cleaner(team)
    run = team.start(request, "follow").run
    before = team.ci.refs()
    assert f"baton/parked/v1-request-{request.number}/{run}" in before
    git(team.ci.origin, "update-ref", "refs/baton/parked/v1-none/r000000000000", request.commit)

    assert f"run {run} follows it" in str(kept(clean(first.data["run"], "--force")))
    assert "refs/baton/parked/v1-none/r000000000000 on origin" in clean("--force").data["removed"]
    assert team.ci.refs() == {name: tip for name, tip in before.items() if "/issue-" not in name}
