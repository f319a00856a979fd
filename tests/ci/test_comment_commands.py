"""Parsing a `/baton` comment's arguments, and replying to a comment that is not applied."""

import pytest

from providers.comment_command import is_similar, parse_command
from runner.ci.comment_arguments import other_gate_error, parse_arguments
from tests.ci.forges import answers, comment_job, on_both_forges, read_only_token, replies, statuses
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


def parse_for_prod(line):
    """Parse a comment as it would apply to the gate `prod`, unless it names another."""
    parsed = parse_arguments(parse_command(1, f"/baton {line}"), Scene(STEPS).run)
    return parsed._replace(problem=parsed.problem or other_gate_error(parsed, "prod", "prod"))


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
def test_comment_words_that_name_no_run_or_step_become_the_note(line, step, note):
    assert parse_for_prod(line)[:3] == (step, note, None)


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
def test_comment_typo_is_an_error_and_not_a_note(line, reason):
    assert reason in parse_for_prod(line).problem


def test_short_name_is_similar_only_with_a_swapped_or_repeated_letter():
    pairs = (("okk", "ok"), ("aks", "ask"), ("no", "go"), ("fit", "fix"))
    assert [is_similar(*pair) for pair in pairs] == [True, True, False, False]


@pytest.mark.parametrize("body", ["/batonapprove", "/baton: reject", "/batn approve"])
def test_misspelled_baton_prefix_is_parsed_as_a_malformed_command(body):
    assert "first word" in parse_command(1, body).problem


@on_both_forges
def test_invalid_comment_gets_one_reply_only_if_its_author_is_a_writer(pipeline, platform):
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


def test_later_job_replies_to_a_comment_for_a_read_only_job(pipeline):
    ci = pipeline(RELEASE)
    parked(ci)
    early = ci.forge.add_comment(42, "writer", "/baton approve", posted=0)
    work = comment_job(ci, early, **read_only_token(ci))
    done = work.run("flow", "--no-push", "--handoff")
    assert (done.status, replies(ci)) == (0, []) and "got no reply" in done.err
    assert comment_job(ci, early, "publish", given=[work]).run("--park").status == 0
    assert ["posted before" in reply for reply in replies(ci)] == [True]


def test_step_name_of_one_run_is_not_a_note_for_another_run(pipeline):
    ci = pipeline(RELEASE)
    parked(ci)
    commit(ci.repo, workflow("steps: [{id: wipe, approve: Wipe, command: mark wipe}]"))
    git(ci.repo, "push", "--quiet")
    parked(ci, pipeline=8)
    assert comment_job(ci, "/baton reject release").run("flow").status == 0
    for line in ("release", "relase", "the release"):
        assert comment_job(ci, f"/baton approve {line}").run("flow").status == 2
    assert (ci.marks, len(replies(ci))) == (["build"], 3)


def test_long_question_continues_in_extra_comments_until_answered(pipeline):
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
