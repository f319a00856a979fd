"""Check a driver's result in a scenario, using only the stored run and the git repository."""

import time
from collections.abc import AsyncIterator, Iterator
from contextlib import closing
from pathlib import Path
from typing import Literal, NamedTuple

from runner.conformance.sample_repository import SampleRepository
from runner.conformance.scenarios import FORGE, LATE_REF, Scenario
from runner.engine.node import Node
from runner.engine.run import Run
from runner.engine.summary import still_held
from runner.errors import Code
from runner.git.client import Git
from runner.language.values import parse_json, to_text
from runner.store.database import Database


class Verdict(NamedTuple):
    scenario: str
    result: Literal["passed", "declined", "failed"]
    notes: list[str]  # what went wrong, or what the driver did not declare


async def check_scenario(scenario: Scenario, sample: SampleRepository) -> Verdict:
    with closing(Database.open(sample.database, time.time)) as store:
        run = store.run
    problems = [problem async for problem in _checkout_problems(scenario, run, sample.git)]
    problems += (f"It left its lease on {node.title} open." for node in run.leased.values())
    missing = sorted({word for held in still_held(run) for word in held["missing"]})
    failures = (node for node in run.root.descendants() if node.failure)
    has_failed = any(_state(node) != scenario.states.get(node.path) for node in failures)
    if scenario.optional and missing and not (problems or has_failed):
        return Verdict(scenario.name, "declined", [f"It does not declare {', '.join(missing)}."])
    if not problems and any(map(_gave_only_tokens, run.root.descendants())):
        return Verdict(scenario.name, "declined", ["It reports tokens, but no cost."])
    problems += _run_problems(scenario, run)
    problems += _post_problems(scenario, Path(sample.env[FORGE], "posts.jsonl"))
    for path, files in scenario.ranges.items():
        if path in run.latest and (
            problem := await _range_problem(run.latest[path], files, sample.git)
        ):
            problems.append(f'The `changes` of step "{path}" {problem}.')
    return Verdict(scenario.name, "failed" if problems else "passed", problems)


def _state(node: Node) -> str:
    return node.failure["code"] if node.failure else str(node.status)


def _gave_only_tokens(node: Node) -> bool:
    """No capability promises a cost, so a driver that counts tokens need not know one."""
    return bool(node.spent) and _state(node) == Code.BUDGET_UNMEASURED


def _run_problems(scenario: Scenario, run: Run) -> Iterator[str]:
    for path, expected in scenario.states.items():
        node = run.latest.get(path)
        if node is None:
            yield f'The run never reached step "{path}".'
        elif _state(node) != expected:
            cause = f" {node.failure['message']}" if node.failure else ""
            yield f'Step "{path}" should be {expected}, but is {_state(node)}.{cause}'
        elif path in scenario.outputs and node.outputs != scenario.outputs[path]:
            wanted, given = to_text(scenario.outputs[path]), to_text(node.outputs) or "none"
            yield f'Step "{path}" should have the outputs {wanted}, but has {given}.'
        elif (budget := node.step.budget) and budget.tokens and not node.spent:
            yield f'Step "{path}" was reported as using no tokens.'
        elif budget and budget.usd and "cost_usd" not in (node.usage or {}):
            yield f'Step "{path}" was reported with no cost.'


def _post_problems(scenario: Scenario, file: Path) -> Iterator[str]:
    try:
        posts = [parse_json(line) for line in file.read_text("utf-8").splitlines() if line]
    except (OSError, ValueError) as error:
        yield f"{file.name} should have one JSON value on each line: {error}."
        return
    if posts != list(scenario.posts):
        yield f"It should post {to_text(list(scenario.posts))}, but posted {to_text(posts)[:1000]}."


async def _checkout_problems(scenario: Scenario, run: Run, git: Git) -> AsyncIterator[str]:
    head = await git.attempt("rev-parse", "HEAD", "--symbolic-full-name", "HEAD")
    if head.stdout.decode().split() != [run.base["commit"], "refs/heads/main"]:
        yield "It moved the checkout's HEAD."
    changed = await git.items("status", "--porcelain", "-z")
    if scenario.dirties_checkout and not changed:
        yield "The step's change is not in the checkout. A driver never cleans the checkout."
    elif changed and not scenario.dirties_checkout:
        yield f"It changed the checkout: {', '.join(entry[3:] for entry in changed[:5])}."
    if await git.text("for-each-ref", LATE_REF):
        yield "It let a step run on long after its `expiresAt`."


async def _range_problem(node: Node, files: list[str], git: Git) -> str | None:
    changes = node.changes
    if changes is None:
        return "are missing"
    start, end, branch = changes["from"], changes["to"], changes["branch"]
    if (await git.attempt("merge-base", "--is-ancestor", end, f"refs/heads/{branch}")).returncode:
        return f"end at {end}, which is not on the branch {branch}"
    listed = await git.attempt("rev-list", "--reverse", f"{start}..{end}")
    if listed.returncode or listed.stdout.decode().split() != changes["commits"]:
        return "do not list the commits from `from` to `to`, oldest first"
    found = await git.items("diff", "--name-only", "-z", start, end)
    if found != files:
        return f"should span {', '.join(files)} alone, but span {', '.join(found) or 'nothing'}"
    return None
