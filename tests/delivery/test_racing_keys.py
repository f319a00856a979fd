"""Runs that deliver with the same `key` at the same time share one pull request."""

from providers.forge import Forge
from runner.git.remote import Origin
from tests.ci.forges import on_both_forges, with_branches
from tests.rigs.baton import wait_until
from tests.rigs.repos import git

FLOW = "steps: [{id: up, workspace: new, command: echo $V > v, deliver: {key: up}}]"


@on_both_forges
def test_racing_deliveries_with_one_key_share_a_pull_request(pipeline, platform, monkeypatch):
    ci = with_branches(pipeline(FLOW, platform=platform))
    opening, raced = ci.stage / "opening", ci.stage / "raced"
    (forge,) = (kind for kind in Forge.__subclasses__() if platform in kind.__module__)
    create, push = forge._create_pull_request, Origin.push

    def create_once_the_other_has_come(self, proposal):
        (raced if opening.exists() else opening).touch()
        wait_until(raced.exists, 60)
        return create(self, proposal)

    async def push_and_tell_of_a_race(self, *arguments, **options):
        results = await push(self, *arguments, **options)
        if any(result.stale for result in results.values()):
            raced.touch()
        return results

    monkeypatch.setattr(forge, "_create_pull_request", create_once_the_other_has_come)
    monkeypatch.setattr(Origin, "push", push_and_tell_of_a_race)
    first = ci.job(pipeline=1, V="first").start("flow")
    wait_until(opening.exists, 60)
    second = ci.job(pipeline=2, V="second").run("flow")
    assert (first.finish().status, second.status) == (0, 0)
    (request,) = ci.forge.requests
    assert git(ci.origin, "show", f"{request.branch}:v") == "second"
    assert ci.refs("refs/baton/locks/") == {}
