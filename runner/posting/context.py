"""What the keys of a `post` step share: its markers, its bodies and its calls to the forge."""

import hashlib
from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

from providers.bodies import render_body
from providers.forge import Forge
from providers.markers import MarkerName, marker, read_markers
from providers.provider import Provider
from providers.threads import ThreadComment, ThreadInfo
from runner.engine.node import Node
from runner.engine.run import Run
from runner.errors import Code
from runner.posting.values import Parts
from runner.project.forge_client import ForgeClient
from runner.project.project import Project
from runner.secrets.masker import Masker

T = TypeVar("T")
Written = TypeVar("Written", ThreadComment, ThreadInfo)

BODY_BYTES = 60_000  # leaves room for markers under every forge's limit
_EARLIER_POSTS = 10


class Posted(NamedTuple):
    url: str | None = None  # None if there was nothing to do
    number: int | None = None


class PlannedWrite(NamedTuple):
    """One key's writes, which have passed its guards."""

    new: Sequence[str]  # names each comment, review or issue that it creates, for `max_posts`
    write: Callable[[], Awaitable[Posted]]
    free: Sequence[str] = ()  # those that a person asked for, which are not counted


@dataclass
class Posting:
    """One attempt at a `post` step."""

    run: Run
    node: Node
    id: str  # the same in a retry
    forge: ForgeClient
    project: Project
    masker: Masker
    warn: Callable[[str], None]

    @property
    def provider(self) -> Provider:
        return self.forge.repository.provider

    @property
    def workflow(self) -> str:
        return self.run.definitions.name

    @property
    def step_name(self) -> str:
        """Names the step across runs, in which its items may have other indexes."""
        return digest(self.workflow, *(n.step.id for n in self.node.lineage() if n.is_step))

    def name(self, *what: object) -> str:
        """Name one thing that this step posts. Its marker tells a retry that it exists."""
        return f"{self.run.id}.{digest(self.node.path)}.{digest(self.id, *what)}"

    def render(self, parts: Parts, limit: int = BODY_BYTES) -> str:
        return masked_body(self.provider, self.masker, parts, limit)

    async def call(self, request: Callable[[Forge], T]) -> T:
        return await self.forge.call(request, Code.POST_FAILED)


def masked_body(provider: Provider, masker: Masker, parts: Parts, limit: int = BODY_BYTES) -> str:
    # Masked again afterwards, since rendering decodes entities, which could spell a secret.
    return masker.text(render_body(provider, parts, limit, masker.text))


def digest(*values: object) -> str:
    return hashlib.sha256(ascii(values).encode()).hexdigest()[:12]


def marked(body: str, name: str, *more: tuple[MarkerName, str], replaces: str = "") -> str:
    """Put markers before a body. Those of the text that it `replaces` stay, for re-runs."""
    earlier = read_markers("post", replaces)[:_EARLIER_POSTS]
    lines = [marker("post", each) for each in (name, *earlier)] + [marker(*each) for each in more]
    return "\n".join(lines) + f"\n\n{body}".rstrip()


def own(api: Forge, listed: Iterable[Written]) -> list[Written]:
    """Keep Baton's posts. Anyone can copy a marker, and a person may share Baton's account."""
    return [e for e in listed if read_markers("post", e.body) and api.is_ours(e.author)]


def named(name: str, listed: Iterable[Written]) -> list[Written]:
    return [each for each in listed if name in read_markers("post", each.body)]


def create_once(
    api: Forge,
    find: Callable[[], list[T]],
    create: Callable[[], T],
    remove: Callable[[T], None],
) -> T:
    """Create something unless `find`, which lists the oldest first, shows that it exists."""

    def find_or_create() -> list[T]:
        if found := find():
            return found
        created = create()
        return find() or [created]

    existing: list[T] = api.retrying(find_or_create)
    for extra in existing[1:]:  # from a request that the forge carried out late
        remove(extra)
    return existing[0]
