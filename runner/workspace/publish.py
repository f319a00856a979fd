"""Getting reported work to origin. Nothing here trusts the handoff that named it."""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable, Mapping
from typing import NamedTuple

from providers.registry import of_all_forges
from runner.engine.messages import Base
from runner.errors import BatonError, Code
from runner.fs.tree_files import naming
from runner.git.errors import FailureKind
from runner.git.remote import Pushed
from runner.secrets.masker import Masker
from runner.workspace import lfs
from runner.workspace.protected_paths import PathRules
from runner.workspace.push_records import record_name
from runner.workspace.repository import Repository, is_run_branch
from runner.workspace.secret_scan import leak_in_commits
from runner.workspace.unpushed import UnpushedCommits

_HEADS = "refs/heads/"
_WORKFLOWS_HINT = of_all_forges(lambda provider: provider.workflows_permission_hint, " ")

Send = Callable[[Mapping[str, str]], Awaitable[dict[str, Pushed]]]


class PushPlan(NamedTuple):
    """A branch with no commits, or that origin has, is in neither."""

    ready: dict[str, str]  # branch -> commit
    refused: dict[str, str]  # branch -> why it may not be pushed


class Publisher:
    """For one run. Every `branches` maps a branch to the last commit that a step reported on it."""

    def __init__(
        self,
        repository: Repository,
        run: str,
        base: str,
        rules: PathRules,
        masker: Masker,
        unpushed: UnpushedCommits | None = None,
    ) -> None:
        self.unpushed = unpushed or UnpushedCommits(repository, Base(ref=None, commit=base))
        self._repository = repository
        self._origin = repository.origin
        self._run = run
        self._base = base
        self._rules = rules
        self._masker = masker
        self.on_origin: dict[str, str] = {}  # branch -> a commit that origin was seen to have
        self._takes_records = True  # origin, as far as is known
        self._unsafe: dict[str, str | None] = {}  # by commit
        self._locks: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    def lock(self, branch: str) -> asyncio.Lock:
        """Held while a delivery updates that branch, so that this run's do not race."""
        return self._locks[branch]

    async def plan(self, branches: Mapping[str, str], *, ask_origin: bool = True) -> PushPlan:
        """Which branches origin lacks, and which of those may go there.

        An origin that cannot be read, or is not asked, is taken to have only what it was seen to.
        """
        open_ = self._not_on_origin(branches)
        tips = await self._tips() if open_ and ask_origin and self._origin.exists else {}
        plan = PushPlan({}, {})
        # Asked once for all, since each asking may go to origin.
        unpushed = await self._or_error(self.unpushed.in_base()) if open_ else None
        for branch, commit in open_.items():
            try:
                if await self._contains(tips.get(_HEADS + branch), commit):
                    self.on_origin[branch] = commit
                elif reason := unpushed or await self._refusal(branch, commit):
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
    ) -> dict[str, Pushed]:
        """Push a plan's `ready` branches, never by force. Results are by branch.

        `send` stands in for `Origin.push`, so that a record can go in the same push. `merges` go
        in place of their branches' commits, and add only what origin has.
        """
        results, updates = {}, {}
        for branch, commit in ready.items():
            try:
                await lfs.upload(self._repository, commit, self._base)
                updates[_HEADS + branch] = (merges or {}).get(branch, commit)
            except BatonError as error:
                results[branch] = Pushed(False, reason=error.message)
        refs = list(updates)
        at_once = 500  # so that the arguments fit
        for first in range(0, len(refs), at_once):
            group = {ref: updates[ref] for ref in refs[first : first + at_once]}
            pushed = await (send or self._origin.push)(group)
            results |= {ref.removeprefix(_HEADS): result for ref, result in pushed.items()}
        self.on_origin |= {branch: ready[branch] for branch in ready if results[branch].ok}
        return results

    async def send_with_records(
        self, send: Send | None, updates: Mapping[str, str]
    ) -> dict[str, Pushed]:
        """For a job that may be lost with its history. See `push_records`."""
        send = send or self._origin.push
        if not self._takes_records:
            return await send(updates)
        records = {record_name(ref.removeprefix(_HEADS), c): c for ref, c in updates.items()}
        results = await send({**records, **updates})
        if any(
            results[ref].failure in (FailureKind.DECLINED, FailureKind.REFUSED, FailureKind.UNKNOWN)
            for ref in records
        ):
            # A hook that allows only branches declines the whole push.
            results |= await send({r: updates[r] for r in updates if not results[r].ok})
            self._takes_records = not any(results[ref].ok for ref in updates)
        return {ref: results[ref] for ref in updates}

    async def check_delivery(self, commit: str) -> None:
        """Raises `protected_path` or `delivery_failed` unless the commit may be delivered."""
        await self._repository.ensure(commit, base=self._base)
        await self.check_paths(self._base, commit)
        if reason := await self.danger(commit):
            raise BatonError(Code.DELIVERY_FAILED, f"Not delivered. {reason}")
        if reason := await self.unpushed.in_work(commit):
            raise BatonError(Code.DELIVERY_FAILED, f"{reason} A retry then only delivers.")

    async def check_paths(self, old: str, new: str) -> None:
        """Raises `protected_path` if a protected file differs."""
        if paths := self._rules.protected(await self._repository.changed_paths(old, new)):
            raise BatonError(
                Code.PROTECTED_PATH,
                f"Not delivered, since it changes protected files: {naming(paths)}. Deliver it by "
                "hand, or list them under `unprotected` in config.yaml and start a new run. A "
                "retry runs the step again, under the same list.",
            )

    def _not_on_origin(self, branches: Mapping[str, str]) -> dict[str, str]:
        return {b: c for b, c in branches.items() if c not in (self._base, self.on_origin.get(b))}

    @staticmethod
    async def _or_error(reason: Awaitable[str | None]) -> str | None:
        """A fault in finding out is a reason too."""
        try:
            return await reason
        except BatonError as error:
            return error.message

    async def _tips(self) -> dict[str, str]:
        try:
            return await self._origin.ls_remote(f"{_HEADS}baton/{self._run}/*")
        except BatonError:
            return {}  # the push will then fail too, and give the reason for each branch

    async def _contains(self, tip: str | None, commit: str) -> bool:
        if tip is None or tip == commit:
            return tip == commit
        await self._repository.ensure(tip, base=self._base)
        absent = await self._repository.lacking([commit])  # then origin's tip does not have it
        return not absent and await self._repository.is_ancestor(commit, tip)

    async def _refusal(self, branch: str, commit: str) -> str | None:
        if not is_run_branch(branch, self._run):
            return f"Its name is not a valid one under baton/{self._run}/."
        await self._repository.ensure(commit, base=self._base)
        if reason := await self.danger(commit) or await self.unpushed.in_work(commit):
            return reason
        if paths := self._rules.ci_files(await self._repository.changed_paths(self._base, commit)):
            return (
                f"It changes CI files, which a push would run: {naming(paths)}. "
                "Push it yourself. To let later runs push them, list them under `unprotected` in "
                "config.yaml."
            )
        return None

    async def danger(self, commit: str) -> str | None:
        """Why this commit may not leave the machine, if that is so."""
        if commit not in self._unsafe:
            repository, reason = self._repository, None
            await repository.ensure(self._base)
            if not await repository.is_ancestor(self._base, commit):
                reason = "It did not grow from the run's base."
            elif leak := await leak_in_commits(
                repository, await repository.commits([commit], [self._base]), self._masker
            ):
                reason = f"The value of {leak.key} is in {leak.where}."
            self._unsafe[commit] = reason
        return self._unsafe[commit]


def explained(result: Pushed) -> str:
    """Why a push failed, with the cure where origin's own words would mislead."""
    return (
        f"{_WORKFLOWS_HINT}\n{result.reason}"
        if result.failure is FailureKind.WORKFLOWS
        else result.reason
    )
