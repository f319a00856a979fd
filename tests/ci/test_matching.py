"""Matching events and `/baton` comments against `on`."""

import pytest

from providers.job import Revision
from providers.triggers import ForgeEvent
from runner.ci.triggers.matching import is_listed, matches, matches_branch
from runner.language.definition import Trigger
from runner.waiting.comment_route import route_comment

TRIGGERS = {
    "fix": Trigger(comments=("*",)),
    "review": Trigger(comments=("review",)),
    "audit": Trigger(comments=("review", "audit")),
}


@pytest.mark.parametrize(
    ("body", "text"),
    [
        ("/baton review", ""),
        ("  /BATON Review: the tests\r\n\r\n  - and docs", "the tests\r\n\r\n  - and docs"),
        ("/baton\nreview it", "it"),
    ],
)
def test_a_word_starts_each_workflow_that_has_it(body, text):
    route = route_comment(body, TRIGGERS)
    assert (route.workflows, route.text, route.problem) == (("review", "audit"), text, "")


@pytest.mark.parametrize(
    "text",
    [
        "change the title",
        "change",
        "choice of colours is poor",
        "retries should back off",
        "approach this from the other side",
        "reviewers are not notified",
        "reviews are listed twice",
        "preview the page first",
        "rejected items need a log",
        "revert",
        "what's this?\nIt says 'x",
        "a" * 60_000,
    ],
    ids=lambda text: text[:30],
)
def test_prose_reaches_the_catch_all(text):
    route = route_comment(f"/baton {text}", TRIGGERS)
    assert (route.workflows, route.text) == (("fix",), text)


@pytest.mark.parametrize(
    ("body", "hint"),
    [
        ("/baton aprove", '/baton approve"?'),
        ("/baton approved, looks good to me", '/baton approve"?'),
        ("/baton approval", '/baton approve"?'),
        ("/baton cancelled", '/baton cancel"?'),
        ("/baton cancle this run please", '/baton cancel"?'),
        ("/baton rety", '/baton retry"?'),
        ("/baton reveiw this", '/baton review"?'),
        ("/baton reviews", '/baton review"?'),
        ("/baton choose", "needs an option"),
        ("/baton\napprove", "names no command"),
        ("/batn approve", "first word"),
        ("/baton: fix it", "first word"),
    ],
)
def test_a_near_miss_does_nothing_even_with_a_catch_all(body, hint):
    route = route_comment(body, TRIGGERS)
    assert (route.is_command, route.workflows) == (False, ())
    assert hint in route.problem


def test_commands_and_other_comments_start_nothing():
    assert route_comment("/baton Approve looks good", TRIGGERS) == (True, (), "", "", False)
    assert route_comment("see /baton review", TRIGGERS) is None
    assert route_comment("> /baton review", TRIGGERS) is None
    assert "names no command" in route_comment("/baton fix", {"a": TRIGGERS["review"]}).problem


@pytest.mark.parametrize(
    ("on", "fields", "others"),
    [
        ({"labels": ("Agent",)}, {"kind": "label", "label": "agent"}, {"label": "agents"}),
        ({"issue": True}, {"kind": "issue"}, {"kind": "label"}),
        (
            {"pull_request": ("opened",)},
            {"kind": "pull_request", "action": "opened"},
            {"action": "updated"},
        ),
        (
            {"checks_failed": ("CI",)},
            {"kind": "checks_failed", "pipeline_name": "CI"},
            {"pipeline_name": "Docs"},
        ),
        ({"checks_failed": ("*",)}, {"kind": "checks_failed"}, {"kind": "issue"}),
        (
            {"push": ("v*",)},
            {"kind": "push", "head": Revision("v1", "a")},
            {"head": Revision("v1", "a", tag=True)},
        ),
        ({"schedule": ("0 6 * * 1",)}, {"kind": "schedule", "schedule": "flow"}, {"schedule": ""}),
        (
            {"schedule": ("0 6 * * 1",)},
            {"kind": "schedule", "schedule": "0 6 * * 1"},
            {"schedule": "0 7 * * 1"},
        ),
        ({}, {"kind": "manual"}, {"kind": "schedule", "schedule": "flow"}),
    ],
)
def test_an_event_matches_only_its_key(on, fields, others):
    assert matches("flow", Trigger(**on), ForgeEvent(**fields))
    assert not matches("flow", Trigger(**on), ForgeEvent(**fields | others))


def test_branch_globs():
    globs = ("main", "release/*", "team/**", "!team/old/*")
    wanted = ["main", "release/1.0", "team/a/b"]
    others = ["main/x", "domain", "release/1/fix", "team/old/a"]
    assert [name for name in wanted + others if matches_branch(name, globs)] == wanted
    assert not matches_branch("baton/r1/edit/p1", ("**",))


def test_from_names_whole_accounts():
    on = Trigger(accounts=("Renovate[bot]",))
    assert is_listed(on, "renovate[bot]")
    assert not is_listed(on, "renovate")
    assert is_listed(Trigger(anyone=True), "stranger")


@pytest.mark.parametrize("body", ["/baton", "/baton help", "/baton Help?", "/baton --help"])
def test_help_lists_the_words_and_commands(body):
    route = route_comment(body, TRIGGERS)
    assert route.is_help and not route.workflows
    assert "`/baton review` starts review and audit" in route.problem


def test_help_may_be_a_workflows_word_or_begin_a_request():
    own = TRIGGERS | {"desk": TRIGGERS["fix"]._replace(comments=("help",))}
    assert route_comment("/baton help", own).workflows == ("desk",)
    assert route_comment("/baton help me with this", TRIGGERS).workflows == ("fix",)
