"""What the job input `verbose` traces."""

import re

from tests.ci.forges import on_both_forges, thread_job


@on_both_forges
def test_verbose_input_traces_git_api_and_claim_calls(pipeline, platform):
    ci = pipeline("steps: [{id: a, command: 'mark ${BATON_INPUT_VERBOSE:-no}'}]", platform=platform)
    errors = iter(["502"])
    ci.forge.fault = lambda call: next(errors, None)
    done = thread_job(ci).run("flow", BATON_INPUT_VERBOSE="true")
    assert (done.data["status"], ci.marks) == ("succeeded", ["no"])
    for trace in (
        r"git push .*: exit 0 in [\d.]+ s",
        r"api: GET /\S+: 502 in [\d.]+ s\ndebug: api: retry 1 in 0.0 s",
        r"api: POST /\S+: 201 in [\d.]+ s",
        r"claim: took run r\w+",
        r"claim: released run r\w+",
    ):
        assert re.search(f"(?m)^debug: {trace}$", done.err), trace
    assert not [token for token in ci.forge.tokens if token in done.err]
