"""A mistake in a case is an error with its line, its cause and a fix."""

import pytest

from tests.cases.rig import expects, read

FLOW = """
    inputs: { issue: number }
    ends: { too-large: succeeded }
    outputs: { verdict: steps.judge.outputs }
    steps:
      - { id: judge, prompt: x, output: { size: small | large, tags: [{ name: string }] } }
      - { id: decline, needs: judge, if: "steps.judge.outputs.size == 'large'", end: too-large }
      - { id: fix, needs: judge, workflow: { steps: [{ id: test, command: x }] } }
      - { id: each, needs: judge, for_each: steps.judge.outputs.tags, command: x }
      - { id: ship, needs: fix, approve: Ship?, command: x }
      - { id: say, needs: ship, post: { comment: Hello } }
      - { id: news, needs: ship, wait: { for: [feedback], up_to: 1d } }
"""
TRUE = expects("run.status == 'succeeded'")


def only_error(case):
    [error] = read(FLOW, case).diagnostics
    assert (error.file, error.severity) == ("t.yaml", "error")
    return error


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("asume: {}", 'did you mean "assume"'),
        ("assume: [judge]", "must be a map"),
        ("assume: { jugde: failed }", 'did you mean "judge"'),
        ("assume: { test: failed }", 'did you mean "fix.test"'),
        ("assume: { fix.tset: failed }", 'did you mean "test"'),
        ("assume: { judge.size: large }", "`judge: { size: … }`"),
        ("assume: { 'fix[0].test': failed }", "has no `for_each`"),
        ("assume: { 'each[x]': failed }", "is not a step's path"),
        ("assume: { 'each[1]': failed, 'each[01]': failed }", "is the same step"),
        ("assume: { judge: faild }", 'did you mean "failed"'),
        ("assume: { judge: }", "the choices are success"),
        ("assume: { judge: [1] }", "must be an object"),
        ("assume: { judge: { sise: large } }", 'did you mean "size"'),
        ("assume: { judge: { size: lage } }", 'did you mean "large"'),
        ("assume: { judge: { size: null } }", "not null"),
        ("assume: { judge: { tags: [{ nam: x }] } }", 'did you mean "name"'),
        ("assume: { judge: { outcome: failed, size: large } }", "under `outputs`"),
        ("assume: { judge: { passes: [] } }", "one pass or more"),
        ("assume: { judge: { passes: [failed], log: x } }", "move it into each pass"),
        ("assume: { judge: { passes: [{ passes: [failed] }] } }", "is not a known key"),
        ("assume: { judge: { commits: true } }", "must be a number"),
        ("assume: { judge: { commits: 101 } }", "from 0 to 100"),
        ("assume: { judge: { limit: timeout } }", "goes with `on_limit`"),
        ("assume: { judge: { delivery: failed } }", "goes with `deliver`"),
        ("assume: { fix.test: { outcome: failed, lgo: x } }", 'did you mean "log"'),
        ("assume: { fix.test: { outcom: failed } }", 'did you mean "outcome"'),
        ("assume: { fix.test: { pases: [failed] } }", 'did you mean "passes"'),
        ("assume: { fix.test: { code: 3 } }", "write `outputs: { code: … }`"),
        ("assume: { fix.test: { outcome: failed, code: comand_failed } }", '"command_failed"'),
        ("assume: { fix.test: no }", "is not an outcome"),
        ("assume: { fix: { test: failed } }", "as in fix.test"),
        ("assume: { decline: failed }", "runs and asks nothing"),
        ("assume: { ship: false }", "the choices are yes, no"),
        ("assume: { news: { reason: conflict } }", "not in the step's `for`"),
        ("inputs: { isue: 1 }", 'did you mean "issue"'),
        ("inputs: { issue: x }", "must be a number"),
        ("event: { knid: issue }", 'did you mean "kind"'),
        ("event: issue", "must be a map"),
    ],
)
def test_a_mistake_in_what_is_given(line, words):
    error = only_error(line + TRUE)
    assert error.line == 4 and words in error.message, error


@pytest.mark.parametrize(
    ("expression", "words"),
    [
        ("steps.jugde.outcome != 'failed'", 'did you mean "judge"'),
        ("steps.test.outcome != 'failed'", 'did you mean "fix.test"'),
        ("steps.fix.tset.outcome != 'failed'", 'did you mean "test"'),
        ("steps.judge.outcom != 'failed'", 'did you mean "outcome"'),
        ("steps.judge.outcome != 'faild'", 'did you mean "failed"'),
        ("steps.judge.code != 'tool_faild'", 'did you mean "tool_failed"'),
        ("steps.judge.size != 'large'", "steps.judge.outputs.size?"),
        ("!steps.judge.outputs.sise", 'did you mean "size"'),
        ("!steps.judge.passes[0].promt", 'did you mean "prompt"'),
        ("run.status != 'success'", "can never be 'success'"),
        ("run.end != 'too-larg'", 'did you mean "too-large"'),
        ("!run.outputs.verdict.sise", 'did you mean "size"'),
        ("!run.ended", 'did you mean "end"'),
        ("!inputs.isue", 'did you mean "issue"'),
        ("!steps.ship.prompt", "is not a prompt"),
        ("!steps.judge.deliver", "has no `deliver`"),
        ("!steps.each.env", "as in steps.each[0].env"),
        ("!steps.say.post.review", "the choices are comment, to"),
        ("steps.say.post.comment != 'Hello'", "such as .body"),
        ("!contains(steps.say.post.comment, 'x')", "such as .body"),
        ("contains(steps.judge.prompt, '')", "some text to look for"),
        ("steps.judge.prompt != true", "never equal"),
        ("item == 1 && run.end", "only a step reads `item`"),
        ("steps.fix.test", "is not a value"),
        ("steps.fix.steps", "is not a value"),
        ("steps.each.items != []", "use length"),
        ("steps.fix.outcome", "compare it with =="),
        ("steps.judge.passes", "length()"),
        ("filter(steps.each.items, .code)", "length()"),
        ("any(steps.each.items, .outcome)", "compare it with =="),
        ("true", "reads nothing of the run"),
        ("event.kind == 'issue'", "reads nothing of the run"),
        ("run.end || true", "always true"),
        ("run.end || !run.end", "always true"),
        ("run.end == run.end", "always true"),
        ("run.status != 'failed' || run.status != 'succeeded'", "always true"),
        ("length(steps.each.items) >= 0", "always true"),
        ("always() && run.end", "no meaning here"),
        ("run.status = 'failed'", "compare with =="),
        ('run.status == "failed"', "single quotes"),
    ],
)
def test_a_mistake_in_an_expectation(expression, words):
    error = only_error(expects(expression))
    assert error.line == 5 and words in error.message, error


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("inputs: {}", "could never fail"),
        ("expect:", "could never fail"),
        ("expect: []", "could never fail"),
        ("expect: { run.status: failed }", "must be a list of expressions"),
        ("expect: [null]", "must be an expression"),
        ("expect:\n  - steps.judge.prompt == 'a: b'", "put quotes around it"),
        ("expect:\n  - !run.end", "put quotes around it"),
        ("expect:\n  - steps.judge.prompt == 'a #1'", "` #` starts a comment"),
        ("expect: run.end\nname: again", "is repeated"),
    ],
)
def test_an_expect_that_lists_nothing_usable(text, words):
    assert words in only_error(text).message
