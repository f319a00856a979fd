"""Whatever the network does to a job's calls, there is one request and one comment."""

from collections import Counter

import pytest

from providers import api
from tests.ci.forges import HASTY, comment_job, hasty, on_both, statuses, thread_job  # noqa: F401

FLOW = """
    steps:
      - {id: plan, approve: {message: Go, required: true}}
      - id: fix
        needs: plan
        workspace: new
        command: mark fix; echo fixed > file
        deliver: {labels: [bot], key: fix}
"""


@on_both
@pytest.mark.parametrize("fault", ["502", "429", "timeout", "lost"])
def test_every_call_of_two_pipelines_fails_before_it_works(pipeline, monkeypatch, platform, fault):
    if fault == "timeout":
        monkeypatch.setattr(api, "RetryPolicy", lambda: HASTY._replace(timeout=1))
    ci, tries = pipeline(FLOW, platform=platform), Counter()

    def first_try(call):
        key = call.verb, call.path, str(call.query)
        tries[key] += 1
        # Real timeouts are slow, so of those each kind of call gets one.
        return fault if (tries[key] == 1 if fault == "timeout" else tries[key] % 2) else None

    ci.forge.fault = first_try
    first = thread_job(ci)
    assert first.run("flow", "--park", "--artifact", "baton-work").status == 0
    first.upload("baton-work")
    if platform == "github":
        done = comment_job(ci, "/baton approve").run()
    else:
        done = ci.job(pipeline=8).run("--run", first.outputs["run"], "--respond", "plan=yes")
    assert (done.status, ci.marks, "warning" in done.err) == (0, ["fix"], False), done.err
    [request], [comment] = ci.forge.requests, statuses(ci)
    assert request.labels == ["bot"] and f"/{request.number})" in comment.body
    assert len(ci.forge.store_calls) >= 2  # the artifact was fetched, in spite of it
