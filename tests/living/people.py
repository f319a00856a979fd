"""What people and the project's own CI do to the pull request. Each text has a unique token."""

import asyncio
from itertools import count
from typing import NamedTuple

from tests.living.scenario import MINUTE, SHARED
from tests.living.world import LivingWorld


class Piece(NamedTuple):
    """Something that was written on the forge."""

    kind: str  # "feedback" or "failure" must reach the agent; "noise" or "stale" must wake nothing
    place: int | str | None = None  # a review thread's id, or the commit that failed


class People:
    def __init__(self, world: LivingWorld) -> None:
        self._world, self._forge, self._origin = world, world.forge, world.origin
        self._announce, self._random = world.pipelines.announce, world.random
        self.pieces: dict[str, Piece] = {}  # by token, oldest first
        self.files: list[str] = []  # what they have pushed to the pull request
        self._numbers, self._checked, self._retrying = count(1), set(), set()
        world.forge.add_account("colleague", "write")
        world.pipelines.after_pipeline = self._notice_failures

    def open(self) -> None:
        issue = self._forge.add_issue()
        text = f"/baton please do {self._token('feedback')}"
        self._announce("comment", self._forge.add_comment(issue.number, "writer", text), sure=True)

    def command(self) -> None:
        self._comment("writer", f"/baton please do {self._token('feedback')}")

    def chat(self) -> None:
        """Another writer says something that asks for nothing, and withdraws nothing."""
        text = f"Nice: {self._token('noise')}"
        if self._random.random() < 0.5:
            self._comment("colleague", text)
        else:
            review = self._forge.add_review(self._world.request, "colleague", "approved", text)
            self._announce("review", review)

    def review(self, author: str = "writer") -> None:
        kind = "feedback" if author == "writer" else "noise"
        state = self._random.choice(("changes_requested", "commented"))
        body = f"Mend {self._token(kind)}" if state == "changes_requested" else ""
        inline = [self._token(kind) for _ in range(self._random.randint(0 if body else 1, 2))]
        comments = [(SHARED, 1, f"Mend {token}") for token in inline]
        review = self._forge.add_review(self._world.request, author, state, body, comments)
        self._announce("review", review)
        for token, thread in zip(inline[::-1], self._forge.review_threads[::-1], strict=False):
            self.pieces[token] = Piece(kind, thread.id)
            self._announce("review_comment", thread.comments[0])

    def reply(self, author: str = "writer") -> None:
        if not self._forge.review_threads:
            return self.review(author)
        thread = self._random.choice(self._forge.review_threads)
        token = self._token("feedback" if author == "writer" else "noise", thread.id)
        reply = self._forge.add_reply(thread, author, f"And {token}")
        self._announce("review_comment", reply)
        if self._world.scenario.forge == "github":  # where a lone reply is a review of its own
            review = self._forge.add_review(self._world.request, author)
            reply.review = review.id
            self._announce("review", review)
        return None

    def reader(self) -> None:
        if act := self._random.choice((self.review, self.reply, None)):
            act("reader")
        else:
            self._comment("reader", f"/baton please do {self._token('noise')}")

    def push(self, onto: str | None = None) -> None:
        self._world.notice()
        self.files.append(f"person-{next(self._numbers)}.txt")
        self._origin.push(self._world.request.branch, {self.files[-1]: "Mine.\n"}, onto)
        self._world.pipelines.announce_own_acts("writer")

    def force_push(self) -> None:
        head = self._origin.tip(self._world.request.branch)
        self.push(self._origin.git("merge-base", "refs/heads/main", head))

    def checks_fail(self) -> None:
        self._end_checks(self._heads()[-1:], "failed", "failure")

    def checks_pass(self) -> None:
        self._end_checks(self._heads()[-1:], "success", "noise")

    def old_checks_fail(self) -> None:
        if self._checked.issuperset(self._heads()[:-1]):
            self.push()
        self._end_checks(self._heads()[:-1], "failed", "stale")

    def target_moves(self, path: str | None = None) -> None:
        number = next(self._numbers)
        self._origin.push("main", {path or f"main-{number}.txt": f"main {number}\n"})
        self._announce("push", "main")

    def target_conflicts(self) -> None:
        self.target_moves(SHARED)

    def poll(self) -> None:
        self._world.pipelines.poll()

    def merge(self) -> None:
        request = self._world.request
        if self._origin.conflicts(self._heads()[-1], self._origin.tip("main")):
            return self.close()
        self._forge.merge(request)
        self._announce("pull_request", request, action="merged", actor="writer")
        return self._announce("push", "main")

    def close(self) -> None:
        self._forge.close(self._world.request)
        self._announce("pull_request", self._world.request, action="closed", actor="writer")

    def delete(self) -> None:
        """No event announces it."""
        self._forge.delete(self._world.request)

    def retry_failed_runs(self) -> None:
        """Answer as the status comment asks, after a work job was lost."""
        for run in self._failed_runs():
            kind, number = run.thread
            self._world.note(f"writer: /baton retry {run.id}")
            comment = self._forge.add_comment(number, "writer", f"/baton retry {run.id}", kind)
            self._announce("comment", comment)

    def _failed_runs(self) -> list:
        request = self._world.request
        return [
            run
            for run in self._origin.runs()
            if (run.workflow, run.status) == ("flow", "failed") and not (request and request.gone)
        ]

    def _notice_failures(self) -> None:
        async def retry_soon() -> None:
            await asyncio.sleep(self._random.uniform(0, 5 * MINUTE))
            self.retry_failed_runs()

        if new := {(run.id, len(run.failures)) for run in self._failed_runs()} - self._retrying:
            self._retrying |= new
            # Any other failure is a problem, which a retry could only repeat.
            if len(self._retrying) <= self._world.counts["kill"]:
                self._world.spawn(retry_soon())

    def _token(self, kind: str, place: int | str | None = None) -> str:
        token = f"token-{len(self.pieces)}"
        self.pieces[token] = Piece(kind, place)
        self._world.note(f"{token} is {kind}")
        return token

    def _comment(self, author: str, text: str) -> None:
        number = self._world.request.number
        self._announce("comment", self._forge.add_comment(number, author, text, "request"))

    def _heads(self) -> list[str]:
        self._world.notice()
        return self._world.request.heads

    def _end_checks(self, heads: list[str], status: str, kind: str) -> None:
        if unchecked := [head for head in heads if head not in self._checked]:
            self._checked.add(head := unchecked[-1])
            jobs = {"test": f"{status}: {self._token(kind, head)}"}
            fields = {"request": self._world.request, "status": status, "commit": head}
            self._announce("checks", self._forge.add_pipeline(jobs=jobs, **fields))
