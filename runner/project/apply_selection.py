"""Fetch the commits that `baton apply` may take from a run, and reduce them to those to merge."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from runner.engine.finished_work import Reason, StepWork, finished_work
from runner.engine.heads import commits_under, watched_commits
from runner.engine.run import Run
from runner.errors import BatonError, Code
from runner.project.runs import is_from_ci
from runner.workspace.repository import Repository

_Parents = Mapping[str, Sequence[str]]


class Selection(NamedTuple):
    tips: list[StepWork]  # none contains another
    left_out: list[tuple[StepWork, Reason]]  # none is part of a tip


async def select_work(repository: Repository, run: Run, path: str | None) -> Selection:
    found, base = finished_work(run, path), run.base["commit"]
    if not (base and found.finished):
        return Selection([], _latest(found.left_out))
    wanted = {work.commit for work in found.finished}
    await _fetch(repository, run, base, wanted | found.reviewed)
    others = await repository.present({work.commit for work, _ in found.left_out})
    parents = await repository.visible_commits({*wanted, *found.reviewed, *others}, [base])
    refused = set(found.refused)
    for commit, before in parents.items():  # oldest first
        if not refused.isdisjoint(before):
            refused.add(commit)
    refused |= _with_ancestors(found.reviewed, parents)
    accepted = wanted - refused
    inside = _with_ancestors((p for commit in accepted for p in parents.get(commit, ())), parents)
    tips: dict[str, StepWork] = {}
    left_out = list(found.left_out)
    for work in found.finished:
        if work.commit in refused:
            left_out.append((work, "refused"))
        elif work.commit not in inside:
            tips.setdefault(work.commit, work)
    taken = inside | accepted
    return Selection([*tips.values()], _latest(e for e in left_out if e[0].commit not in taken))


async def _fetch(repository: Repository, run: Run, base: str, commits: set[str]) -> None:
    try:
        await repository.fetch_missing(base, *watched_commits(run))
        for commit in commits if run.waits else ():
            await repository.fetch_missing(commit, base=[*commits_under(run, commit), base][0])
        await repository.fetch_missing(*commits, base=base)
    except BatonError as error:
        if is_from_ci(run) or not await repository.missing_commits([base, *commits]):
            raise
        raise BatonError(
            Code.GIT_FAILED,
            f"The commits of run {run.id} are neither in this clone nor on origin. Apply it in the "
            "clone where it ran, unless `baton clean` has removed them.",
            cause=error,
        ) from None


def _with_ancestors(commits: Iterable[str], parents: _Parents) -> set[str]:
    found = set(commits)
    for commit in reversed(list(parents)):
        if commit in found:
            found.update(parents[commit])
    return found


def _latest(left_out: Iterable[tuple[StepWork, Reason]]) -> list[tuple[StepWork, Reason]]:
    """Keep each step's last pass, which is the one that naming the step would apply."""
    ordered = sorted(left_out, key=lambda each: each[0].number)
    return list({work.step: (work, reason) for work, reason in ordered}.values())
