"""What the words of a comment mean, and the reply to one that is not applied."""

import pytest

from providers.comment_command import is_similar, parse_command
from runner.ci.comment_arguments import meaning_of, other_gate_named
from tests.ci.forges import (  # noqa: F401
    answers,
    comment_job,
    hasty,
    on_both,
    reading_token,
    replies,
    statuses,
)
from tests.ci.test_gates import RELEASE, parked
from tests.engine.harness import RUN
from tests.rigs.baton import workflow
from tests.rigs.repos import commit, git
from tests.views.scenes import Scene

STEPS = [
    {"id": "build", "command": "x"},
    {"id": "prod", "needs": [], "approve": "Go?"},
    {"id": "staging", "approve": "Go?", "needs": "build"},
    {"id": "change", "needs": [], "workflow": {"steps": [{"id": "signoff", "approve": "Go?"}]}},
]


def read(line):
    """As it would be applied to the gate `prod`, unless it names another."""
    meaning = meaning_of(parse_command(1, f"/baton {line}"), Scene(STEPS).run)
    return meaning._replace(problem=meaning.problem or other_gate_named(meaning, "prod", "prod"))


@pytest.mark.parametrize(
    ("line", "step", "note"),
    [
        ("reject not safe", None, "not safe"),
        ("reject don't, it's \"odd\"\nSee above", None, "don't, it's \"odd\"\nSee above"),
        ("approve, looks good to me!", None, "looks good to me!"),
        ("approve please", None, "please"),
        ("approve 👍", None, "👍"),
        ("approve good for prod at 1a2b3c4", None, "good for prod at 1a2b3c4"),
        ("reject this breaks the build, please retry", None, "this breaks the build, please retry"),
        ("approve prod, as staging went well", "prod", "as staging went well"),
        (f"approve {RUN[:5]} 'change.signoff' fine", "change.signoff", "fine"),
        (f"cancel build {RUN}", "build", ""),
    ],
)
def test_words_that_name_no_run_or_step_are_the_note(line, step, note):
    assert read(line)[:3] == (step, note, None)


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        *((f"approve {word}", 'mean "prod"') for word in ("prd", "prdo", "Prod", "production")),
        ("approve signoff", 'mean "change.signoff"'),
        ("approve change.signof", 'mean "change.signoff"'),
        ("approve only for stagign", 'may mean the step "staging"'),
        ("approve prod staging", "a second gate"),
        ("reject build is broken", "asks nothing"),
        ("approve rejct", "the command `reject`"),
        ("approve r9f8e7d", "looks like a run's id"),
        (f"approve prod in {RUN[:-1]}z", "looks like a run's id"),
        ("cancel now", "is no step"),
        ("cancel build prod", "a second step"),
    ],
)
def test_a_slip_is_never_taken_for_a_note(line, reason):
    assert reason in read(line).problem


def test_only_a_swap_or_a_repeat_is_a_slip_for_a_short_name():
    pairs = (("okk", "ok"), ("aks", "ask"), ("no", "go"), ("fit", "fix"))
    assert [is_similar(*pair) for pair in pairs] == [True, True, False, False]


@pytest.mark.parametrize("body", ["/batonapprove", "/baton: reject", "/batn approve"])
def test_a_misspelled_address_is_a_command_with_a_problem(body):
    assert "first word" in parse_command(1, body).problem


@on_both
def test_a_writer_gets_one_reply_and_a_reader_or_a_bot_none(pipeline, platform):
    ci = pipeline(RELEASE, platform=platform)
    parked(ci)
    post = ci.forge.add_comment
    for author in ("reader", "robot"):
        assert comment_job(ci, post(42, author, "/baton aprove")).run("flow").status == 2
    assert replies(ci) == []

    typo = post(42, "writer", "/baton approve relase")
    assert comment_job(ci, typo).run("flow", "--no-comment").status == 2
    assert replies(ci) == []
    for name in ("work", "publish"):
        assert comment_job(ci, typo, name).run("flow").error["code"] == "invalid_response"
    typo.body, typo.edits = "/baton approve release", 1
    comment_job(ci, typo, payload={"action": "edited"}).run("flow")
    comment_job(ci, post(43, "writer", "/baton aprove")).run("flow")
    reasons = ('Did you mean "release"?', "has been edited", "Write `/baton approve`, `/baton")
    assert [why in text for why, text in zip(reasons, replies(ci), strict=True)] == [True] * 3

    own = comment_job(ci, ci.forge.comments[-1]).run("flow", "--allow-any-actor")
    assert (own.status, own.data["status"]) == (0, "skipped")
    job = comment_job(ci, "/baton reject not safe")
    job.run("flow")
    assert answers(job) == [("release", "no", "comment", "writer", "not safe")]
    assert (ci.marks, len(replies(ci)), len(statuses(ci))) == (["build"], 3, 1)
    [status] = statuses(ci)
    assert "### ⛔ Run" in status.body and " release`, or run " in status.body
    for line, way in (("retry", "name that step"), ("approve", "/baton retry release")):
        comment_job(ci, f"/baton {line}").run("flow")
        assert way in replies(ci)[-1]
    again = comment_job(ci, "/baton retry release").run("flow")
    assert again.steps["release"]["status"] == "waiting"


def test_the_job_that_may_comment_replies_for_the_one_that_may_not(pipeline):
    ci = pipeline(RELEASE)
    parked(ci)
    early = ci.forge.add_comment(42, "writer", "/baton approve", posted=0)
    work = comment_job(ci, early, **reading_token(ci))
    done = work.run("flow", "--no-push", "--handoff")
    assert (done.status, replies(ci)) == (0, []) and "got no reply" in done.err
    assert comment_job(ci, early, "publish", given=[work]).run("--park").status == 0
    assert ["posted before" in reply for reply in replies(ci)] == [True]


def test_one_runs_step_is_no_note_for_another_run(pipeline):
    ci = pipeline(RELEASE)
    parked(ci)
    commit(ci.repo, workflow("steps: [{id: wipe, approve: Wipe, command: mark wipe}]"))
    git(ci.repo, "push", "--quiet")
    parked(ci, pipeline=8)
    assert comment_job(ci, "/baton reject release").run("flow").status == 0
    for line in ("release", "relase", "the release"):
        assert comment_job(ci, f"/baton approve {line}").run("flow").status == 2
    assert (ci.marks, len(replies(ci))) == (["build"], 3)


def test_a_question_too_long_for_a_comment_goes_on_in_more_until_it_is_answered(pipeline):
    ci = pipeline(
        "inputs: {plan: string}\nsteps: [{id: go, approve: '{{ inputs.plan }}', command: mark go}]"
    )
    lines = [f"{number}. Change module {number}." for number in range(4000)]
    job = parked(ci, "--input", "plan=" + "\n".join(lines))
    status, *continued = (comment.body for comment in ci.forge.comments)
    assert "in 2 comments below" in status and lines[0] not in status
    for text in ("\n".join(continued), job.summary):
        assert [line for line in text.splitlines() if "Change module" in line] == lines
    comment_job(ci, "/baton approve").run("flow")
    assert (ci.marks, len(ci.forge.comments)) == (["go"], 2)
