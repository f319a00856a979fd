"""Count the runs that have started each other with their commits, and stop a long chain."""

import re

from runner.ci.own_events import NothingToStart
from runner.engine.events import RunHeader
from runner.project.project import Project
from runner.project.remote import parked
from runner.project.remote.sources import state_key
from runner.workspace.repository import Repository
from runner.workspace.trailers import workflow_of

_MOST_COMMITS = 50


async def depth_after(project: Project, commit: str) -> int:
    """Return the depth of a run that this commit of Baton's starts. A person's run has 1."""
    from runner.ci.waking.rules import next_depth

    assert project.repository
    repository = project.repository
    run, _ = await _run_and_parent(repository, commit)
    if run and project.has_origin:
        for parent in await parked.read_runs(project, repository.origin, [run], state_key(project)):
            return next_depth(parent)
    return 1 + await _runs_in_a_row(repository, commit)


def record_depth(header: RunHeader, depth: int) -> None:
    header["origin"].pop("depth", None)
    if depth > 1:
        header["origin"]["depth"] = depth


def refuse_long_chain(header: RunHeader) -> None:
    if depth := header["origin"].get("depth"):
        from runner.ci.waking.rules import MAX_CHAIN

        if depth > MAX_CHAIN:
            raise NothingToStart(
                f"No run was started: {MAX_CHAIN} runs have already started each other, with no "
                "person's act between them. A person's push or comment starts one again."
            )


async def _runs_in_a_row(repository: Repository, tip: str) -> int:
    """Count the runs that made the latest commits, for a run that has no ref to say its depth."""
    runs = set[str | None]()
    commit: str | None = tip
    for _ in range(_MOST_COMMITS):
        if commit:
            await repository.fetch_missing(commit)
        if not (commit and await workflow_of(repository.git, commit)):
            break
        run, commit = await _run_and_parent(repository, commit)
        runs.add(run)
    return len(runs)


async def _run_and_parent(repository: Repository, commit: str) -> tuple[str | None, str | None]:
    text = await repository.git.text("cat-file", "commit", commit)
    headers, _, message = text.partition("\n\n")
    runs = re.findall(r"(?m)^Baton-Run: (r[0-9a-f]{12})$", message)
    parent = re.search(r"(?m)^parent ([0-9a-f]+)$", headers)
    return runs[-1] if runs else None, parent[1] if parent else None
