"""A run that outsiders can start sandboxes its agents, and the steps that use their work."""

import pytest

from tests.ci.forges import on_both_forges, thread_job
from tests.rigs.container import need_back_end
from tests.rigs.repos import git, write

FLOW = """
    steps:
      - {id: before, command: ./look}
      - {id: agent, needs: before, workspace: new, prompt: Work.}
      - {id: test, needs: agent, command: ./look}
"""
FILES = {
    "look": '#!/bin/sh\n{ cat "$DIARY" 2> /dev/null || echo false; } > "$BATON_OUTPUT"\n',
    ".baton/config.yaml": """
        tools: {default: mine}
        custom_tools: {mine: {command: 'cat "$DIARY" > read || true; echo {} > "$BATON_RESULT"'}}
    """,
}


@pytest.fixture(autouse=True)
def _bubblewrap():
    need_back_end("bubblewrap")


def run(job, *arguments):
    write(job.home, {"diary": "true"})
    return job.run(*arguments, DIARY=job.home / "diary")


@on_both_forges
@pytest.mark.parametrize("outsider", [True, False])
def test_outsider_event_sandboxes_agents_in_later_jobs_too(pipeline, platform, outsider):
    ci = pipeline(FLOW, FILES, platform=platform)
    first = thread_job(ci) if outsider else ci.job()
    assert run(first, "flow", "--only", "before", "--handoff").status == 0
    done = run(ci.job("rest", given=[first]))
    assert done.status == 0, done.err
    assert [done.steps[name]["outputs"] for name in ("before", "test")] == [True, not outsider]
    read = git(ci.fetched(), "show", f"{done.steps['agent']['changes']['to']}:read")
    assert read == ("" if outsider else "true")
