"""The key `review`: one review with its new findings, on the commit that was read."""

from collections.abc import Collection, Sequence
from functools import partial
from typing import NamedTuple

from providers.forge import Forge
from providers.job import Thread
from providers.markers import MarkerName, read_markers, text_digest
from providers.posts import InlineComment, PositionRefused
from providers.threads import ReviewThread, ThreadComment
from runner.engine.run import Run
from runner.errors import BatonError, Code
from runner.posting import findings
from runner.posting.context import (
    BODY_BYTES,
    PlannedWrite,
    Posted,
    Posting,
    create_once,
    digest,
    marked,
    named,
    own,
)
from runner.posting.findings import Placed
from runner.posting.values import ReviewPost
from runner.reading.diff import FileHunks, hunks

MAX_INLINE = 30
MAX_LISTED = 100  # findings in the body
_SUMMARY_BYTES = 20_000  # if findings follow it
_PER_FINDING_BYTES = 100  # its marker, and the lines between


class _Existing(NamedTuple):
    """Baton's earlier posts on the pull request, oldest first."""

    bodies: list[ThreadComment]
    inline: dict[ThreadComment, ReviewThread]


async def plan_review(
    posting: Posting, thread: Thread, commit: str | None, post: ReviewPost
) -> PlannedWrite:
    """`commit` is the one that the run read. If it read none, the review is on the head."""
    refs = await posting.call(lambda api: api.reader.refs(thread.number))
    commit = commit or refs.head.commit
    files: dict[str, FileHunks] = {}
    lines: dict[str, list[str]] = {}
    paths = {finding.path for finding in post.findings or ()}
    if paths and (repository := posting.project.repository):
        try:
            files = await hunks(repository, refs, commit, paths)
            lines = await findings.read_files(repository, commit, paths)
        except BatonError as error:
            if error.code is not Code.READ_FAILED:
                raise
            posting.warn(f"the findings go in the review's body. {error.message}")
    placed = [
        findings.place(each, posting.workflow, files.get(each.path), lines.get(each.path, ()))
        for each in post.findings or ()
    ]
    review = _Review(posting, thread, commit, post)
    if not await posting.call(partial(review.choose, placed)):
        posting.warn("no review was posted: it has nothing that an earlier one lacks.")
        return PlannedWrite([], _nothing)
    if (more := len(review.new) - len(review.inline(())) - MAX_LISTED) > 0:
        posting.warn(f"{more} findings were left out: a review's body lists {MAX_LISTED}.")
    return PlannedWrite([review.name], partial(posting.call, review.send))


async def _nothing() -> Posted:
    return Posted()


class _Review:
    def __init__(self, posting: Posting, thread: Thread, commit: str, post: ReviewPost) -> None:
        self._posting, self._thread, self._commit, self._post = posting, thread, commit, post
        self.name = posting.name("review", *thread)
        self.new: list[Placed] = []
        # With these, a later review without new findings can tell that it adds nothing.
        words = " ".join(part["text"] for part in post.body).split()
        self._said = [digest(posting.step_name, post.request_changes, *words)]
        if post.findings is not None:
            self._said.append(digest(posting.step_name, post.request_changes, commit))

    def choose(self, placed: Sequence[Placed], api: Forge) -> bool:
        """Choose the new findings, and return whether there is a review to post or to finish."""
        existing = self._existing(api)
        posts = [*existing.bodies, *existing.inline]
        begun = named(self.name, posts)
        earlier = [each.body for each in posts if each not in begun]
        known = (value for body in earlier for value in read_markers("finding", body))
        self.new = findings.new_findings(placed, known)
        if begun or self.new or _was_asked_for(self._posting.run):
            return True
        # Only the step's latest review stands, so a return to an older verdict is news.
        said = (read_markers("said", each.body) for each in reversed(existing.bodies))
        latest = next((each for each in said if self._posting.step_name in each), [])
        has_verdict = bool(self._post.body or self._post.request_changes)
        return has_verdict and set(latest).isdisjoint(self._said)

    def inline(self, refused: Collection[str]) -> list[Placed]:
        fitting = [each for each in self.new if each.hunk][:MAX_INLINE]
        return [each for each in fitting if str(each.fingerprint) not in refused]

    def send(self, api: Forge) -> Posted:
        existing = _Existing([], {})
        refused: set[str] = set()

        def find() -> list[ThreadComment]:
            nonlocal existing
            existing = self._existing(api)
            return named(self.name, existing.bodies)

        def create() -> ThreadComment:
            while True:
                done = {_fingerprint(each.body) for each in named(self.name, existing.inline)}
                inline = [e for e in self.inline(refused) if str(e.fingerprint) not in done]
                shown = done | {str(each.fingerprint) for each in inline}
                try:
                    return api.writer.create_review(
                        self._thread.number,
                        self._commit,
                        self._body([e for e in self.new if str(e.fingerprint) not in shown]),
                        [self._comment(api, each) for each in inline],
                        request_changes=self._post.request_changes,
                    )
                except PositionRefused as error:
                    assert inline
                    listed = {_fingerprint(each.body) for each in error.comments}
                    refused.update(listed or shown)
                    if found := find():
                        return found[0]

        def remove(extra: ThreadComment) -> None:
            api.writer.withdraw_review(self._thread.number, extra.id)

        review, seen = create_once(api, find, create, remove), set()
        for comment in named(self.name, existing.inline):
            if _fingerprint(comment.body) in seen:
                thread = existing.inline[comment]
                api.writer.delete_inline_comment(self._thread.number, thread, comment.id)
            seen.add(_fingerprint(comment.body))
        return Posted(review.url)

    def _existing(self, api: Forge) -> _Existing:
        # The bodies last: a review that lands in between is then found, and not begun again.
        threads = list(api.reader.review_threads(self._thread.number))
        bodies = own(api, api.reader.comments(self._thread))
        return _Existing(bodies, {c: each for each in threads for c in own(api, each.comments[:1])})

    def _comment(self, api: Forge, placed: Placed) -> InlineComment:
        finding, posting = placed.finding, self._posting
        assert placed.hunk
        info = api.writer.suggestion_info(finding.end_line - finding.line + 1)
        text = findings.inline_text(posting.provider, posting.masker, finding, info)
        finding_marker, workflow = str(placed.fingerprint), text_digest(posting.workflow)
        body = marked(text, self.name, ("finding", finding_marker), ("workflow", workflow))
        old_line = placed.hunk[finding.end_line]
        return InlineComment(
            finding.path, placed.old_path, finding.line, finding.end_line, old_line, body
        )

    def _body(self, others: Sequence[Placed]) -> str:
        posting, listed = self._posting, others[:MAX_LISTED]
        pieces = [posting.render(self._post.body, _SUMMARY_BYTES if listed else BODY_BYTES)]
        room = BODY_BYTES - len(pieces[0].encode()) - _PER_FINDING_BYTES * len(listed)
        shown: list[tuple[MarkerName, str]] = [
            ("said", each) for each in (posting.step_name, *self._said)
        ]
        pieces += ["#### More findings"] * bool(listed and (pieces[0] or others != self.new))
        for index, each in enumerate(listed):
            share = room // (len(listed) - index)
            pieces.append(
                findings.listed_text(posting.provider, posting.masker, each.finding, share)
            )
            room -= len(pieces[-1].encode())
            shown.append(("finding", str(each.fingerprint)))
        if more := len(others) - len(listed):
            pieces.append(f"And {more} more, which are in the outputs of run {posting.run.id}.")
        default = "See the comments on the changed lines." if self.new else "No new findings."
        text = "\n\n".join(filter(None, pieces)) or default
        return marked(text, self.name, *shown)


def _was_asked_for(run: Run) -> bool:
    """Whether a person started the run, and so waits for an answer."""
    if "event" not in run.header:
        return "pipeline" not in run.header["origin"]
    return run.header["event"]["kind"] in ("comment", "label", "manual")


def _fingerprint(body: str) -> str:
    return "".join(read_markers("finding", body))
