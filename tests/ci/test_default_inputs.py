"""A job fills in `defaults.inputs`, and a later job takes no other value on a handoff's word."""

from tests.ci.forges import edited, on_both_forges
from tests.ci.generated import Generated, Pipeline
from tests.ci.living import started

FLOW = """
inputs: {level: string, n: number}
defaults: {inputs: {level: low, n: 3}}
steps:
  - {id: a, env: {I: "{{ inputs.level }} {{ inputs.n }}"}, command: mark $I}
  - {id: b, needs: a, command: mark b}
"""
ON = 'on: {comment: "*"}'


def test_a_later_job_accepts_filled_in_defaults_and_refuses_a_forged_value(pipeline):
    ci = pipeline(FLOW)
    (first := ci.job()).run("flow", "--input", "n=", "--only", "a", "--no-push", "--handoff")
    forged = edited(first, '"level":"low"', '"level":"high"')
    error = ci.job("last", given=[forged]).run("flow").error
    assert error["code"] == "handoff_untrusted" and 'input "level"' in error["message"]
    done = ci.job("last", given=[first]).run("flow")
    assert (done.status, ci.marks, "earlier job's word" in done.err) == (0, ["low 3", "b"], False)


def test_an_event_gives_the_defaults(pipeline):
    project, first = started(pipeline, ON + FLOW)
    assert (first.play_all().status, project.ci.marks) == (0, ["low 3", "b"])


@on_both_forges
def test_a_start_by_hand_fills_in_what_is_left_empty(pipeline, platform):
    project = Generated(pipeline(ON + FLOW, platform=platform))
    first = Pipeline(project, "flow")
    first.play("start", BATON_INPUT_INPUTS='"level": "high"', BATON_INPUT_INPUT="n=")
    assert (first.finish().status, project.ci.marks) == (0, ["high 3", "b"])


def test_the_hint_to_start_it_leaves_out_inputs_with_defaults(pipeline):
    said = pipeline(FLOW.replace("level: low, ", ""))().out
    assert "--input level=…" in said and "--input n=" not in said
