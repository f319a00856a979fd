"""The shapes of run.json."""

from functools import cache
from pathlib import Path
from typing import Any, Literal, NotRequired, TypeVar

from pydantic import TypeAdapter, ValidationError
from typing_extensions import TypedDict

from runner.errors import BatonError, Code
from runner.fs.untrusted_paths import open_regular
from runner.store.encryption import DOCUMENT_LIMIT, StateKey, unwrap

INDEX = "run.json"
BUNDLE = "branches.bundle"
# A new bundle has this name from just before run.json names it until just after.
NEXT_BUNDLE = "branches.bundle.next"

Section = Literal["artifacts", "sessions", "logs"]
SECTIONS: tuple[Section, ...] = ("artifacts", "sessions", "logs")

Shape = TypeVar("Shape")


class Shard(TypedDict):
    index: int  # from 1
    count: int
    since: int  # the sequence number of the scattered state


class Writer(TypedDict):
    """Who wrote a handoff. Where a CI has no such thing, a text is empty and `attempt` is 1."""

    key: str
    pipeline: str
    job: str
    attempt: int
    nonce: str  # of its claim on the run ref
    artifact: str  # the name that it uploads its handoff under
    shard: NotRequired[Shard]
    began: NotRequired[float]  # when its job started, in seconds
    retries: NotRequired[int]  # how often its job ran before, where `attempt` does not tell


class Segment(TypedDict):
    """The first `size` bytes of a file. What follows them is an update that was not finished."""

    name: str
    size: int
    sha256: str


class Manifest(TypedDict):
    run: str
    sequence: int
    digest: str  # of the history's lines, however they are stored
    writer: Writer
    earlier: list[Writer]
    history: list[Segment]
    bundle: list[Segment]
    artifacts: list[Segment]
    sessions: list[Segment]
    logs: list[Segment]


def segments_of(manifest: Manifest) -> list[Segment]:
    packs = [segment for section in SECTIONS for segment in manifest[section]]
    return [*manifest["history"], *manifest["bundle"], *packs]


def read_document(path: Path) -> bytes:
    with open_regular(path) as file:
        return file.read(DOCUMENT_LIMIT + 1)


def load(shape: type[Shape], data: bytes, key: StateKey | None) -> Shape:
    """Decrypt and check a document. A ValueError says what is wrong with it."""
    try:
        checked: Shape = _adapter(shape).validate_python(unwrap(data, key), strict=True)  # type: ignore[arg-type]
    except ValidationError as error:
        place = ".".join(map(str, error.errors()[0]["loc"]))
        raise ValueError(f"its index has no valid {place}") from None
    return checked


@cache
def _adapter(shape: type) -> TypeAdapter[Any]:
    return TypeAdapter(shape)


def describe(writer: Writer) -> str:
    job = f"job {writer['job']!r}" if writer["job"] else "a job"
    pipeline = f" of pipeline {writer['pipeline']!r}" if writer["pipeline"] else ""
    return f"{job}{pipeline}, attempt {writer['attempt']}"


def unreadable(source: object, reason: object) -> BatonError:
    return BatonError(
        Code.RUN_UNREADABLE,
        f"The run in {source} cannot be read as format 1, and is left as it is: {reason}.",
    )
