"""The `on` and `if` of the workflow that wakes parked runs.

It has no `concurrency`, since a group drops all but one of the runs that wait. Events that would
run a fork's copy of the file start no job, so the schedule serves a fork's pull request.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from providers.github import pipeline_events as events
from providers.github.payloads import JOB_ACCOUNT
from providers.github.pipeline_text import indented, literal, scalar
from providers.plan import ProjectPlan, WorkflowPlan
from providers.times import cron_every

_DEFAULT_BRANCH = "github.event.repository.default_branch"
# With an App, what Baton does is an event too.
_BY_A_PERSON = "github.event.sender.type != 'Bot'"


class _Trigger(NamedTuple):
    event: str
    lines: list[str]
    terms: list[str]  # All must hold for the job to start.


def triggers_and_condition(plan: ProjectPlan, root: Path) -> tuple[list[str], list[str]]:
    found = list(_triggers(plan, root))
    cases = [[f"github.event_name == '{each.event}'", *each.terms] for each in found]
    return ["on:", *indented(line for each in found for line in each.lines)], events.when(cases)


def _triggers(plan: ProjectPlan, root: Path) -> Iterator[_Trigger]:
    waiting = [flow for flow in plan.workflows if "wait" in flow.uses]
    on_pulls = [flow for flow in waiting if _may_watch_a_pull_request(flow)]
    if listening := [flow for flow in on_pulls if "feedback" in flow.waits]:
        yield _on_review(listening)
    if any(flow.waits_for_checks for flow in on_pulls):
        yield from _on_checks(root)
    if on_pulls:
        is_news = f"(github.event.pull_request.merged || {_BY_A_PERSON})"
        yield _simple("pull_request", "types: [closed]", events.NOT_A_FORK, is_news)
    if any(flow.watches_issues for flow in waiting):
        yield _simple("issues", "types: [closed, deleted, transferred]", _BY_A_PERSON)
    if any("conflict" in flow.waits for flow in on_pulls):
        # A filter cannot name the default branch, which may be renamed.
        is_default = f"github.ref == format('refs/heads/{{0}}', {_DEFAULT_BRANCH})"
        is_ours = f"contains(github.event.head_commit.committer.email, '{JOB_ACCOUNT}@')"
        is_news = f"({_BY_A_PERSON} || !{is_ours})"
        yield _simple("push", 'branches-ignore: ["baton/**"]', is_default, is_news)
    cron = scalar(cron_every(plan.poll_minutes))
    yield _Trigger("schedule", ["schedule:", f"  - cron: {cron}"], [])
    yield _Trigger("workflow_dispatch", ["workflow_dispatch:"], [])


def _may_watch_a_pull_request(flow: WorkflowPlan) -> bool:
    on = flow.events
    return bool(
        "pr" in flow.uses or on.comments or on.labels or on.pull_request or on.checks_failed
    )


def _simple(event: str, filters: str, *terms: str) -> _Trigger:
    return _Trigger(event, [f"{event}: {{ {filters} }}"], list(terms))


def _on_review(flows: list[WorkflowPlan]) -> _Trigger:
    """A lone inline comment or reply comes as a review too. `/baton` goes to the commands job."""
    # An organization's private members look like outsiders here.
    may_write = events.any_of(
        [
            "github.event.repository.owner.type != 'User'",
            "github.event.review.author_association == 'OWNER'",
            "github.event.review.author_association == 'COLLABORATOR'",
        ]
    )
    accounts = sorted({login for flow in flows for login in flow.events.accounts})
    listed = (f"github.event.sender.login == {literal(login)}" for login in accounts)
    return _simple(
        "pull_request_review",
        "types: [submitted]",
        events.NOT_A_FORK,
        "github.event.pull_request.state == 'open' && github.event.review.state != 'approved'",
        events.any_of([f"({_BY_A_PERSON} && {may_write})", *listed]),
    )


def _on_checks(root: Path) -> Iterator[_Trigger]:
    """These run the default branch's file. GitHub lists no fork's pull request or branch there."""
    if names := events.other_workflows(root):
        run = "github.event.workflow_run"
        terms = [f"{run}.pull_requests[0] && {run}.conclusion != 'skipped'", *events.OTHERS_RUN]
        yield _Trigger("workflow_run", events.workflow_run_trigger(names), terms)
    # GitHub sends this only for other services' checks.
    yield _simple("check_suite", "types: [completed]", "github.event.check_suite.pull_requests[0]")
    terms = [
        "github.event.state != 'pending' && github.event.branches[0]",
        f"!contains(github.event.branches.*.name, {_DEFAULT_BRANCH})",
    ]
    yield _Trigger("status", ["status:"], terms)
