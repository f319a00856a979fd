"""The part of `Forge` that finds, opens and updates Baton's pull requests."""

import re
from abc import abstractmethod
from collections.abc import Iterator, Sequence

from providers.api import PAGE_SIZE, TransientError
from providers.connection import ForgeConnection
from providers.errors import ForgeErrorKind, ProviderError
from providers.job import Revision
from providers.markdown import sanitize_body, sanitize_label, sanitize_title
from providers.markers import (
    Provenance,
    marker,
    read_marker,
    read_provenance,
    shorten_value,
    text_digest,
    without_markers,
)
from providers.records import (
    NewPullRequest,
    PullRequest,
    State,
)


class PullRequestCalls(ForgeConnection):
    _draft_prefix = ""

    def find_pull_request(
        self, branch: str, key: str | None = None, base: str | None = None
    ) -> PullRequest | None:
        """Find the open pull request from `branch`, or else Baton's own with `key`.

        Forks never match, and a key only matches among runs that start from the same `base` branch.
        """
        if found := next(self._list_pull_requests(branch), None):
            return found
        key = key and shorten_value(key)
        for pr in self._list_pull_requests(None) if key else ():
            is_keyed = self._is_ours(pr.author) and read_marker("key", pr.body) == key
            if is_keyed and (not base or _starts_from(pr, base)):
                return pr
        return None

    def has_pull_request(self, branch: str) -> bool:
        """Return whether a pull request is open from the branch, or onto it, even from a fork."""
        return bool(self.find_pull_request(branch)) or branch in self._open_targets(branch)

    def pull_request_at(self, url: str) -> PullRequest:
        """Fetch this repository's pull request at `url`, in any state."""
        number = re.search(r"/(?:pulls?|merge_requests)/(\d{1,12})/?$", url)
        pr = number and self._get_pull_request(int(number[1]))
        if not pr or pr.fork:
            raise ProviderError(
                f"{url} is not a pull request from a branch of {self.repository.path}",
                "Deliver this step's branch by hand.",
            )
        return pr

    def pull_request_states(self, numbers: Sequence[int]) -> Iterator[tuple[int, State]]:
        """Yield each pull request's state, asking for 100 at a time. Omit any that is gone."""
        for at in range(0, len(numbers), PAGE_SIZE):
            yield from self._get_states(numbers[at : at + PAGE_SIZE]).items()

    def ended_pull_request(self, number: int, branch: str) -> PullRequest | None:
        """Return the pull request if it is from `branch` and has ended, and no other is open."""
        pr = self._get_pull_request(number)
        if pr.state == "open" or pr.fork or pr.branch != branch:
            return None
        return None if self.find_pull_request(branch) else pr

    def open_pull_request(self, new_pr: NewPullRequest) -> PullRequest:
        """Find the pull request, or else open it. An existing one keeps its title and body."""
        sanitized = self._sanitized(new_pr, self._draft_prefix if new_pr.draft else "")
        base = new_pr.provenance and new_pr.provenance.base

        def find_or_create() -> PullRequest:
            if found := self.find_pull_request(new_pr.branch, new_pr.key, base):
                return found
            try:
                return self._create_pull_request(sanitized)
            except ProviderError as error:
                if error.kind is ForgeErrorKind.ALREADY_EXISTS:  # By an earlier try or another job.
                    raise TransientError(error.reason, "Try again.", error.status) from error
                raise

        with self._write_lock:
            pr = self._api.retrying(find_or_create)
        if pr.branch == new_pr.branch and self._is_ours(pr.author):
            return self._ensure_labels(pr, sanitized.labels)
        return pr

    def update_pull_request(self, pr: PullRequest, new_pr: NewPullRequest) -> None:
        """Update a keyed pull request for new work. Keep a title or body that a person edited."""
        prefix = self._draft_prefix if pr.title.startswith(self._draft_prefix) else ""
        sanitized = self._sanitized(new_pr, prefix)
        title, body, new = sanitized.title, sanitized.body, sanitized.provenance
        old, text = read_provenance(pr.body), without_markers(pr.body)
        assert new_pr.key and new
        if old and old.title and old.title != text_digest(pr.title.removeprefix(prefix)):
            title = pr.title
        if old and old.body and old.body != text_digest(text):
            body = sanitize_body(self.repository.provider, text, _markers(new_pr.key, new))
        target = new_pr.target if new_pr.target != pr.target else None
        self._edit_pull_request(pr.number, title, body, target)
        self._ensure_labels(pr, sanitized.labels)

    def record_work(self, number: int, work: str) -> None:
        """Name the commit that has all of Baton's work in a keyed pull request. Keep its text."""
        pr = self._get_pull_request(number)
        key, old = read_marker("key", pr.body), read_provenance(pr.body)
        if key and old and old.work != work:
            markers = _markers(key, old._replace(work=work))
            body = sanitize_body(self.repository.provider, without_markers(pr.body), markers)
            self._edit_pull_request(number, pr.title, body, None)

    @abstractmethod
    def pull_request_head(self, number: int) -> Revision:
        """Fetch a pull request's current head, which a comment event does not include."""

    def _open_targets(self, branch: str) -> Iterator[str]:
        """Yield the targets of open pull requests. Any other than `branch` may be left out."""
        raise self._unsupported("list the pull requests onto a branch")

    def _get_states(self, numbers: Sequence[int]) -> dict[int, State]:
        raise self._unsupported("ask which pull requests were merged")

    def _sanitized(self, new_pr: NewPullRequest, prefix: str) -> NewPullRequest:
        """Return the pull request with its text sanitized, and `prefix` before its title."""
        provider, key, provenance = self.repository.provider, new_pr.key, new_pr.provenance
        title = sanitize_title(provider, prefix + (new_pr.title.strip() or new_pr.branch))
        if key and provenance:
            # Hash the body as it will be stored: truncated to fit next to markers of this length.
            provenance = provenance._replace(title=text_digest(title.removeprefix(prefix)))
            sized = _markers(key, provenance._replace(body=text_digest("")))
            text = without_markers(sanitize_body(provider, new_pr.body, sized))
            provenance = provenance._replace(body=text_digest(text))
        body = sanitize_body(provider, new_pr.body, _markers(key, provenance) if key else "")
        labels = (sanitize_label(provider, label) for label in new_pr.labels)
        unique = tuple(dict.fromkeys(filter(None, labels)))
        return new_pr._replace(title=title, body=body, labels=unique, provenance=provenance)

    def _ensure_labels(self, pr: PullRequest, labels: tuple[str, ...]) -> PullRequest:
        if missing := [label for label in labels if label not in pr.labels]:
            self._add_labels(pr.number, missing)
        return pr._replace(labels=(*pr.labels, *missing))

    @abstractmethod
    def _list_pull_requests(self, branch: str | None) -> Iterator[PullRequest]:
        """List open pull requests (from `branch`, if given), oldest first. Exclude forks."""

    @abstractmethod
    def _create_pull_request(self, new_pr: NewPullRequest) -> PullRequest:
        """Create a pull request. Do not retry: the caller first checks whether it now exists."""

    @abstractmethod
    def _get_pull_request(self, number: int) -> PullRequest: ...

    @abstractmethod
    def _edit_pull_request(
        self, number: int, title: str, body: str, target: str | None
    ) -> None: ...

    @abstractmethod
    def _add_labels(self, number: int, labels: list[str]) -> None: ...


def _markers(key: str, provenance: Provenance | None) -> str:
    return marker("key", key) + (f"\n{provenance.marker}" if provenance else "")


def _starts_from(pr: PullRequest, base: str) -> bool:
    provenance = read_provenance(pr.body)
    if provenance and provenance.base:
        return provenance.base == base
    return pr.target == base or pr.target.startswith("baton/")
