"""Transient API errors never duplicate a pull request or a comment."""

from collections import Counter

import pytest

from providers import api
from tests.ci.forges import NO_PAUSES, comment_job, on_both_forges, statuses, thread_job

FLOW = """
    steps:
      - {id: plan, approve: {message: Go, required: true}}
      - id: fix
        needs: plan
        workspace: new
        command: mark fix; echo fixed > file
        deliver: {labels: [bot], key: fix}
"""


@on_both_forges
@pytest.mark.parametrize("error", ["502", "429", "timeout", "lost"])
def test_transient_api_errors_cause_no_duplicates(pipeline, monkeypatch, platform, error):
    if error == "timeout":
        monkeypatch.setattr(api, "RetryPolicy", lambda: NO_PAUSES._replace(timeout=1))
    ci, tries = pipeline(FLOW, platform=platform), Counter()

    def first_try(call):
        key = call.verb, call.path, str(call.query)
        tries[key] += 1
        # Real timeouts are slow, so each kind of call times out only once.
        return error if (tries[key] == 1 if error == "timeout" else tries[key] % 2) else None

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
