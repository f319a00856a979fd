"""The `on` of a generated workflow, and the `if` that starts its first job only for a match."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import yaml

from providers.comment_command import VERBS
from providers.errors import ProviderError
from providers.github.pipeline_text import flow_list, indented, literal, scalar
from providers.markers import MARKER_PREFIX
from providers.plan import GENERATED, ProjectPlan, WorkflowPlan

RUN_INPUT = "baton-run"
MAX_INPUTS = 25
DEPENDABOT = "dependabot[bot]"
NOT_A_FORK = "github.event.pull_request.head.repo.full_name == github.repository"
# The workflow run is neither a fork's nor Baton's.
OTHERS_RUN = (
    "github.event.workflow_run.head_repository.full_name == github.repository",
    "!startsWith(github.event.workflow_run.path, '.github/workflows/baton-')",
    "!startsWith(github.event.workflow_run.path, '.github/workflows/baton_')",
)

# Only one of the two is set. Baton's own comments start with its marker, so they never match.
_TEXT = "github.event.comment.body || github.event.review.body"
_DANGEROUS = " # zizmor: ignore[dangerous-triggers] no fork's code is run"
_REQUEST_TYPES = {"opened": ("opened", "reopened", "ready_for_review"), "updated": ("synchronize",)}


def comment_triggers(*, in_reviews: bool = True) -> list[str]:
    lines = ["issue_comment: { types: [created] }" + _DANGEROUS]
    if in_reviews:
        lines.append("pull_request_review: { types: [submitted] }")
        lines.append("pull_request_review_comment: { types: [created] }")
    return lines


def triggers(flow: WorkflowPlan, root: Path) -> list[str]:
    """Return the lines of `on`."""
    on = flow.events
    lines = comment_triggers() if on.comments else []
    if types := ["opened"] * on.issue + ["labeled"] * bool(on.labels):
        lines.append(f"issues: {{ types: {flow_list(types)} }}")
    types = [each for action in on.pull_request for each in _REQUEST_TYPES[action]]
    if types := types + ["labeled"] * bool(on.labels):
        lines.append(f"pull_request: {{ types: {flow_list(types)} }}")
    if on.labels:  # Unlike pull_request, it gives a writer's label on a fork the secrets.
        lines.append("pull_request_target: { types: [labeled] }" + _DANGEROUS)
    if on.checks_failed:
        names = other_workflows(root) if "*" in on.checks_failed else on.checks_failed
        lines += workflow_run_trigger(names)
    if on.push:
        lines.append(f"push: {{ branches: {flow_list(on.push)} }}")
    if on.schedule:
        lines += ["schedule:", *(f"  - cron: {scalar(cron)}" for cron in on.schedule)]
    lines += ["workflow_dispatch:", "  inputs:", *indented(_inputs(flow), 2)]
    return ["on:", *indented(lines)]


def workflow_run_trigger(names: Iterable[str]) -> list[str]:
    # GitHub reads these as globs. `**` would also wake it for each skipped run of Baton's.
    globs = [re.sub(r"[][*?+!\\]", r"\\\g<0>", name) for name in names] or ["**"]
    return [
        "workflow_run:" + _DANGEROUS,
        f"  workflows: {flow_list(globs)}",
        "  types: [completed]",
    ]


def concurrency(flow: WorkflowPlan) -> list[str]:
    """Let new commits cancel the pipeline at work on a pull request's older ones."""
    if not flow.events.pull_request:
        return []
    # A group keeps only one waiting run, and does not ask whether a run starts any job. So every
    # other event gets a group to itself, and so does a re-run, which may be about an older commit.
    terms = [*_is_ready(flow), "github.run_attempt == 1", "github.event.number"]
    key = f"{' && '.join(terms)} || github.run_id"
    return [
        "concurrency:",
        f"  group: ${{{{ github.workflow }}}} ${{{{ github.event_name }}}} ${{{{ {key} }}}}",
        "  cancel-in-progress: ${{ github.event.action == 'synchronize' }}",
    ]


def admits_dependabot(flow: WorkflowPlan) -> bool:
    return flow.events.anyone or DEPENDABOT in map(str.lower, flow.events.accounts)


def _is_ready(flow: WorkflowPlan) -> list[str]:
    terms = ["github.event_name == 'pull_request' && !github.event.pull_request.draft"]
    return terms + ["github.event.action != 'labeled'"] * bool(flow.events.labels)


def start_condition(flow: WorkflowPlan, plan: ProjectPlan) -> list[str]:
    """Return the lines of the first job's `if`. That job checks the event again, and its actor."""
    on = flow.events
    names = ["workflow_dispatch"] + ["push"] * bool(on.push) + ["schedule"] * bool(on.schedule)
    cases = [[f"github.event_name == '{name}'"] for name in names]
    if "*" in on.comments:
        others = [word for word in (*VERBS, *_words(plan)) if word not in on.comments]
        cases.append(_comment_case([""], others))
    elif on.comments:
        cases.append(_comment_case(on.comments, ()))
    if on.labels:
        labels = any_of(f"github.event.label.name == {literal(name)}" for name in on.labels)
        # Public repositories block pull_request_target by default. If both come, they share a run.
        is_needed = f"{NOT_A_FORK} && !github.event.repository.private"
        once = f"(github.event_name != 'pull_request' || {is_needed})"
        cases.append(["github.event.action == 'labeled'", labels, once])
    if on.issue:
        is_ours = f"startsWith(github.event.issue.body, {literal(MARKER_PREFIX)})"
        opened = "github.event_name == 'issues' && github.event.action == 'opened'"
        cases.append([opened, f"!{is_ours}"])
    if on.pull_request:
        # Dependabot's events get none of the secrets, so making an App's token would fail the job.
        others = [f"github.event.sender.login != '{DEPENDABOT}'"] * (not admits_dependabot(flow))
        cases.append([*_is_ready(flow), NOT_A_FORK, *others])
    if on.checks_failed:
        run = "github.event.workflow_run"
        has_failed = any_of(f"{run}.conclusion == '{end}'" for end in ("failure", "timed_out"))
        cases.append([has_failed, *OTHERS_RUN])
    return when(cases)


def commands_condition(plan: ProjectPlan) -> list[str]:
    """Take the commands, and every other `/baton` comment unless "*" alone takes it."""
    if "feedback" not in plan.waits and any("*" in f.events.comments for f in plan.workflows):
        return when([_comment_case(VERBS, ())])
    return when([_comment_case([""], _words(plan))])


def _words(plan: ProjectPlan) -> list[str]:
    return sorted({word for flow in plan.workflows for word in flow.events.comments} - {"*"})


def _comment_case(prefixes: Sequence[str], except_words: Sequence[str]) -> list[str]:
    """Match by prefix but exclude only whole words, so that no comment falls between two files."""
    starts = (literal(f"/baton {prefix}".strip()) for prefix in prefixes)
    terms = [any_of(f"startsWith({_TEXT}, {start})" for start in starts)]
    # On a fork, a review's event gets no secrets, and runs the fork's copy of this file.
    terms.append(f"(github.event_name == 'issue_comment' || {NOT_A_FORK})")
    for word in except_words:
        # The word is followed by a space or nothing, or else by a line break, which JSON escapes.
        spaced, escaped = literal(f"/baton {word} "), literal(f'"/baton {word}\\')
        terms.append(f"!startsWith(format('{{0}} ', {_TEXT}), {spaced})")
        terms.append(f"!startsWith(toJSON({_TEXT}), {escaped})")
    return terms


def any_of(terms: Iterable[str]) -> str:
    first, *rest = terms
    return "(" + "\n|| ".join([first, *rest]) + ")" if rest else first


def when(cases: list[list[str]]) -> list[str]:
    """Join the terms of each case with &&, and the cases with ||."""
    texts = ["\n&& ".join(terms) for terms in cases]
    if len(cases) > 1:
        texts = [f"({text})" if "&&" in text else text for text in texts]
    lines = "\n|| ".join(texts).split("\n")
    return ["if: >-", *indented(lines)] if lines[1:] else [f"if: {lines[0]}"]


def _inputs(flow: WorkflowPlan) -> Iterator[str]:
    """None is required, since a pipeline that goes on with a run gets only that run's id."""
    names = [RUN_INPUT, *(name.lower() for name in flow.inputs)]
    if len(names) > MAX_INPUTS or len(set(names)) < len(names):
        raise ProviderError(
            f'GitHub cannot ask for the inputs of "{flow.name}"',
            f"Keep to {MAX_INPUTS - 1}, with names that differ in more than case, and none named "
            f"{RUN_INPUT}.",
        )
    for name, kind in flow.inputs.items():
        if not re.fullmatch(r"[A-Za-z_][\w-]*", name, re.ASCII):
            reason = f'GitHub cannot ask for the input "{name}" of "{flow.name}"'
            raise ProviderError(reason, "Start its name with a letter.")
        yield f"{scalar(name)}: {{ {_field(flow, name, kind)} }}"
    yield f"{RUN_INPUT}: {{ type: string, description: Leave empty. It is for resuming a run. }}"


def _field(flow: WorkflowPlan, name: str, kind: str) -> str:
    """Return an input's settings, with its default if the form can hold that unchanged."""
    settings = "type: string, description: As JSON" if kind == "json" else f"type: {kind}"
    if name in flow.choices:
        settings = f"type: choice, options: {flow_list(flow.choices[name])}"
    if name not in flow.defaults:
        return settings
    default = flow.defaults[name]
    shown = json.dumps(default, ensure_ascii=False)
    text = default if kind == "string" else shown
    if default is not None and text.isprintable() and text == text.strip() and "${{" not in text:
        return f"{settings}, default: {scalar(text) if kind in ('string', 'json') else text}"
    # A box to tick or a list to choose from could not be left empty.
    about = f"Leave empty for {shown if len(shown) < 100 and '${{' not in shown else 'its default'}"
    return f"type: string, description: {scalar(about)}"


def other_workflows(root: Path) -> list[str]:
    names = set()
    for path in (root / ".github/workflows").glob("*.y*ml"):
        with suppress(OSError, ValueError, RecursionError, yaml.YAMLError):
            text = path.read_text("utf-8-sig")
            document = yaml.load(text, yaml.BaseLoader)
            if isinstance(document, dict) and not text.startswith(GENERATED):
                name = document.get("name")
                names.add(
                    name if name and isinstance(name, str) else f".github/workflows/{path.name}"
                )
    return sorted(names)
