"""The trailers by which a CI job knows a commit that its own workflow made.

A squash, rebase, cherry-pick or amend copies a message, but is a person's act. Each of them gives
the commit another committer line, so the trailers hold a digest of the original one.
"""

import hashlib
import re
from typing import NamedTuple

from runner.git.client import Git
from runner.git.objects import checked


class Stamp(NamedTuple):
    git: Git  # make the commit with this one, which fixes its time
    trailers: str  # whole lines, for the end of its message


async def stamp(git: Git, workflow: str | None) -> Stamp:
    """For one commit. `git` must have a committer's identity."""
    if workflow is None:
        return Stamp(git, "")
    committer = await git.run("var", "GIT_COMMITTER_IDENT")
    date = committer.rpartition(b"> ")[2].decode().strip()
    trailers = f"Baton-Workflow: {workflow}\nBaton-Committer: {_digest(committer)}\n"
    return Stamp(git.using({"GIT_COMMITTER_DATE": f"@{date}"}), trailers)


async def workflow_of(git: Git, commit: str) -> str | None:
    """The workflow that made this very commit, which must be in the repository."""
    headers, _, message = (await git.run("cat-file", "commit", checked(commit))).partition(b"\n\n")
    committer = re.search(rb"(?m)^committer (.*)$", headers)
    found = re.search(rb"(?m)^Baton-Workflow: (.+)\nBaton-Committer: (\w+)$", message)
    if committer and found and found[2].decode() == _digest(committer[1]):
        return found[1].decode(errors="replace")
    return None


async def is_of_run(git: Git, commit: str, run: str) -> bool:
    """Whether that run made this very commit."""
    lines = (await git.text("cat-file", "commit", checked(commit))).split("\n")
    return f"Baton-Run: {run}" in lines and await workflow_of(git, commit) is not None


def _digest(committer: bytes) -> str:
    return hashlib.sha256(committer.strip()).hexdigest()[:12]
