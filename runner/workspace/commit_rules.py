"""What the commits of a run that an event started may say. A handoff's bundle can hold any."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from providers.commit_message import actions_in
from runner.git.objects import read_blobs
from runner.workspace.repository import HEADS, Repository
from runner.workspace.trailers import workflow_of


class CommitRules(NamedTuple):
    run: str
    workflow: str | None  # if the run delivers: its tips have that workflow's trailers
    allowed: Collection[str]  # the actions that the workflow's own `commit` texts have
    target: str | None  # the branch that the run's pull request targets

    async def broken_by(self, repository: Repository, bases: Sequence[str], tip: str) -> str | None:
        """Return why `tip` may not be pushed. Commits that origin has already are exempt."""
        problems = {}
        found = await read_blobs(repository.git, await repository.commits([tip], bases))
        for commit, data in found.items():
            message = data.partition(b"\n\n")[2].decode(errors="replace")
            for action in sorted(actions_in(message).difference(self.allowed)):
                problems[commit] = f"The message of commit {commit[:12]} would {action}."
        if self.workflow and await workflow_of(repository.git, tip) != self.workflow:
            problems[tip] = (
                f"Commit {tip[:12]} lacks the trailers that keep it from starting a run."
            )
        if not problems:
            return None
        refs = (
            "HEAD",
            f"{HEADS}baton/{self.run}/*",
            *([HEADS + self.target] if self.target else ()),
        )
        known = (await repository.origin.ls_remote(*refs)).values()
        await repository.fetch_missing(*known, base=bases[0])
        new = await repository.commits([tip], [*bases, *known])
        problem = next((problems[commit] for commit in new if commit in problems), None)
        return problem and f"{problem} Review the branch and push it yourself, or start a new run."
