"""Checks a run's branches and pushes them to origin. The handoff that names them is untrusted."""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple

from providers.registry import join_for_all_forges
from runner.engine.messages import Base
from runner.errors import BatonError, Code
from runner.fs.file_info import format_paths
from runner.git.errors import FailureKind
from runner.git.remote import PushResult
from runner.secrets.masker import Masker
from runner.workspace import lfs
from runner.workspace.merging import merged_by_git
from runner.workspace.origin_branches import record_name
from runner.workspace.protected_paths import PathRules
from runner.workspace.repository import HEADS, Repository, batches, is_run_branch
from runner.workspace.secret_scan import find_leak_in_commits
from runner.workspace.unpushed import UnpushedCommits

if TYPE_CHECKING:
    from runner.workspace.commit_rules import CommitRules

_WORKFLOWS_HINT = join_for_all_forges(lambda provider: provider.workflows_permission_hint, " ")

Send = Callable[[Mapping[str, str]], Awaitable[dict[str, PushResult]]]


class PushPlan(NamedTuple):
    """Which branches to push. One with no commits, or already on origin, is in neither field."""

    ready: dict[str, str]  # branch -> commit
    refused: dict[str, str]  # branch -> why it may not be pushed


class WatchedWork(NamedTuple):
    """What the run's waits have changed about its branches. See engine/heads.py."""

    commits_under: Callable[[str], Sequence[str]] = lambda tip: ()  # a head, and any target
    landed: Callable[[], Collection[str]] = tuple  # branches that a pull request has taken in


class Publisher:
    """Pushes one run's work. `branches` always maps a branch to its last reported commit."""

    def __init__(
        self,
        repository: Repository,
        run: str,
        base: str,
        rules: PathRules,
        masker: Masker,
        unpushed: UnpushedCommits | None = None,
        commit_rules: "CommitRules | None" = None,
        watched: WatchedWork | None = None,
    ) -> None:
        self._watched = watched or WatchedWork()
        self.unpushed = unpushed or UnpushedCommits(repository, Base(ref=None, commit=base))
        self._repository = repository
        self._origin = repository.origin
        self._run = run
        self._base = base
        self._rules, self._commit_rules = rules, commit_rules
        self._masker = masker
        self.on_origin: dict[str, str] = {}  # branch -> a commit that origin was seen to have
        self.needs_workflows: set[str] = set()  # branches refused for their workflow files
        self._accepts_records = True  # until origin rejects a push record
        self._unsafe: dict[tuple[str, ...], str | None] = {}  # cache for `unsafe_reason`
        self._locks: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    def lock(self, branch: str) -> asyncio.Lock:
        """Return the lock that stops this run's deliveries to a branch from racing."""
        return self._locks[branch]

    def bases_of(self, commit: str) -> Sequence[str]:
        """Return the commit that the work grew from, and any target that it may have merged."""
        return self._watched.commits_under(commit) or [self._base]

    async def fetch(self, commit: str) -> Sequence[str]:
        """Fetch the commit with its history down to its bases, and return those."""
        bases = self.bases_of(commit)
        await self._repository.fetch_missing(*bases)
        await self._repository.fetch_missing(commit, base=bases[0])
        return bases

    async def plan(self, branches: Mapping[str, str], *, ask_origin: bool = True) -> PushPlan:
        """Work out which branches origin lacks, and which of those may be pushed.

        If origin is unreachable or not asked, it is assumed to have only what `on_origin` lists.
        """
        pending = self.pending(branches)
        tips, unpushed, plan = {}, None, PushPlan({}, {})
        if pending and ask_origin and self._origin.exists:
            with suppress(BatonError):  # the push will fail too, with a reason for each branch
                tips = await self._origin.ls_remote(f"{HEADS}baton/{self._run}/*")
        try:  # once for all branches, since it may contact origin
            unpushed = await self.unpushed.in_base() if pending else None
        except BatonError as error:
            unpushed = error.message
        for branch, commit in pending.items():
            try:
                if await self._contains(tips.get(HEADS + branch), commit):
                    self.on_origin[branch] = commit
                elif reason := unpushed or await self._skip_reason(branch, commit):
                    plan.refused[branch] = reason
                else:
                    plan.ready[branch] = commit
            except BatonError as error:
                plan.refused[branch] = error.message
        return plan

    async def push(
        self,
        ready: Mapping[str, str],
        send: Send | None = None,
        merges: Mapping[str, str] | None = None,
    ) -> dict[str, PushResult]:
        """Push a plan's `ready` branches, never by force. Return the results by branch.

        `send` replaces `Origin.push`, so that other refs can go in the same push. A commit in
        `merges` is pushed instead of its branch's commit, to which it adds only what origin has.
        """
        results, updates = {}, {}
        for branch, commit in ready.items():
            try:
                await lfs.upload(self._repository, commit, *self.bases_of(commit))
                updates[HEADS + branch] = (merges or {}).get(branch, commit)
            except BatonError as error:
                results[branch] = PushResult(False, reason=error.message)
        for batch in batches(list(updates)):
            pushed = await (send or self._origin.push)({ref: updates[ref] for ref in batch})
            results |= {ref.removeprefix(HEADS): result for ref, result in pushed.items()}
        self.needs_workflows -= set(results)
        self.needs_workflows |= {b for b in results if results[b].failure is FailureKind.WORKFLOWS}
        self.on_origin |= {branch: ready[branch] for branch in ready if results[branch].ok}
        return results

    async def send_with_records(
        self, send: Send | None, updates: Mapping[str, str]
    ) -> dict[str, PushResult]:
        """Push the updates together with their push records, if origin accepts those."""
        send = send or self._origin.push
        if not self._accepts_records:
            return await send(updates)
        records = {record_name(ref.removeprefix(HEADS), c): c for ref, c in updates.items()}
        results = await send({**records, **updates})
        rejected = (FailureKind.DECLINED, FailureKind.REFUSED, FailureKind.UNKNOWN)
        if any(results[ref].failure in rejected for ref in records):
            # A hook that allows only branches declines the whole push.
            results |= await send({r: updates[r] for r in updates if not results[r].ok})
            self._accepts_records = not any(results[ref].ok for ref in updates)
        return {ref: results[ref] for ref in updates}

    async def check_delivery(self, commit: str, bases: Sequence[str] = ()) -> None:
        """Raise `protected_path` or `delivery_failed` unless the commit may be delivered.

        `bases` are as for `bases_of`, and take the place of those that the history names.
        """
        bases = bases or await self.fetch(commit)
        self._refuse_protected(await self._changed_paths(bases, commit))
        reason = await self.unsafe_reason(commit, bases) or await self._broken_rule(commit, bases)
        if reason:
            raise delivery_failed(f"Not delivered. {reason}")
        if reason := await self.unpushed.in_work(commit, bases):
            raise delivery_failed(f"{reason} A retry then only delivers.")

    async def check_paths(self, old: str, new: str) -> None:
        """Raise `protected_path` if a protected file differs between the commits."""
        self._refuse_protected(await self._repository.changed_paths(old, new))

    async def _changed_paths(self, bases: Sequence[str], commit: str) -> list[str]:
        """Return the paths where the commit has what neither its bases nor their merge has."""
        repository, (head, *targets) = self._repository, bases
        paths = set(await repository.changed_paths(head, commit))
        for target in targets:
            if await repository.is_ancestor(target, commit):
                paths.intersection_update(await repository.changed_paths(target, commit))
                tree, conflicts = await merged_by_git(repository, head, target)
                paths &= {*conflicts, *await repository.changed_paths(tree, commit)}
        return sorted(paths)

    def _refuse_protected(self, changed: list[str]) -> None:
        if paths := self._rules.protected(changed):
            raise BatonError(
                Code.PROTECTED_PATH,
                f"Not delivered, since it changes protected files: {format_paths(paths)}. "
                "Deliver it by "
                "hand, or list them under `unprotected` in config.yaml and start a new run. A "
                "retry runs the step again, under the same list.",
            )

    def pending(self, branches: Mapping[str, str]) -> dict[str, str]:
        """Return the branches that have commits and are not known to be on origin."""
        landed = self._watched.landed()
        return {
            branch: commit
            for branch, commit in branches.items()
            if commit not in (self._base, self.on_origin.get(branch), *self.bases_of(commit))
            and branch not in landed
        }

    async def _contains(self, tip: str | None, commit: str) -> bool:
        if tip is None or tip == commit:
            return tip == commit
        await self._repository.fetch_missing(tip, base=self.bases_of(commit)[0])
        missing = await self._repository.missing_commits(
            [commit]
        )  # then origin's tip does not have it
        return not missing and await self._repository.is_ancestor(commit, tip)

    async def _skip_reason(self, branch: str, commit: str) -> str | None:
        if not is_run_branch(branch, self._run):
            return f"Its name is not a valid one under baton/{self._run}/."
        bases = await self.fetch(commit)
        if reason := await self.unsafe_reason(commit) or await self.unpushed.in_work(commit, bases):
            return reason
        if paths := self._rules.ci_files(await self._changed_paths(bases, commit)):
            return (
                f"It changes CI files, which a push would run: {format_paths(paths)}. "
                "Push it yourself. To let later runs push them, list them under `unprotected` in "
                "config.yaml."
            )
        return await self._broken_rule(commit, bases)

    async def _broken_rule(self, commit: str, bases: Sequence[str]) -> str | None:
        rules = self._commit_rules
        return await rules.broken_by(self._repository, bases, commit) if rules else None

    async def unsafe_reason(self, commit: str, bases: Sequence[str] = ()) -> str | None:
        """Return the reason that this commit must not leave the machine, if there is one."""
        bases = bases or self.bases_of(commit)
        if (key := (commit, *bases)) not in self._unsafe:
            repository, reason = self._repository, None
            await repository.fetch_missing(*bases)
            if not await repository.is_ancestor(bases[0], commit):
                start = "the run's base" if bases[0] == self._base else "its pull request's head"
                reason = f"It did not grow from {start}."
            elif leak := await find_leak_in_commits(
                repository, await repository.commits([commit], bases), self._masker
            ):
                reason = f"The value of {leak.secret} is in {leak.where}."
            self._unsafe[key] = reason
        return self._unsafe[key]


def failure_reason(result: PushResult) -> str:
    """Return why a push failed, with a hint where origin's own message is misleading."""
    hint = f"{_WORKFLOWS_HINT}\n" if result.failure is FailureKind.WORKFLOWS else ""
    return hint + result.reason


def delivery_failed(message: str) -> BatonError:
    return BatonError(Code.DELIVERY_FAILED, message)
