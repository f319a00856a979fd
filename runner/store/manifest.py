"""The schema of a handoff's manifest, run.json, and how it is loaded and validated."""

from functools import cache
from pathlib import Path
from typing import Any, Literal, NotRequired, TypeVar

from pydantic import TypeAdapter, ValidationError
from typing_extensions import TypedDict

from runner.errors import BatonError, Code
from runner.fs.untrusted_paths import open_regular
from runner.store.encryption import DOCUMENT_LIMIT, StateKey, decode_document

MANIFEST_FILE = "run.json"
Section = Literal["artifacts", "sessions", "logs"]
SECTIONS: tuple[Section, ...] = ("artifacts", "sessions", "logs")

Schema = TypeVar("Schema")


class Shard(TypedDict):
    index: int  # from 1
    count: int
    since: int  # the length of the history when the run was split into shards


class Reservation(TypedDict):
    """Keeps a run for the work jobs of a generated pipeline. It counts only in the run ref."""

    pipeline: str
    since: int  # the length of the history when it was made
    until: float  # in Unix time; it ends then if the forge cannot say whether the pipeline has


class Woken(TypedDict):
    """Says that a wake has passed the run on, so that other wakes leave it meanwhile."""

    pipeline: str  # the one that it started, or else its own
    grace: float  # until this Unix time, a pipeline whose id is unknown may only be queued


class WriterInfo(TypedDict):
    """The CI job that wrote a handoff. Fields that a CI lacks are empty, and `attempt` is 1."""

    key: str
    pipeline: str
    job: str
    attempt: int
    nonce: str  # identifies the job's claim on the run ref
    artifact: str  # the name that it uploads its handoff under
    shard: NotRequired[Shard]
    began: NotRequired[float]  # when its job started, in seconds
    retries: NotRequired[int]  # earlier runs of the job, if `attempt` does not count them
    role: NotRequired[str]  # in a generated pipeline; "pin" for the write that created the run
    finished: NotRequired[bool]  # a work job ran all that it could, and was not stopped
    reserved: NotRequired[Reservation]
    queued: NotRequired[list[int]]  # `/baton` comments that came while the run was reserved
    pipelines: NotRequired[int]  # how many have had the run since a person last gave a command
    woken: NotRequired[Woken]
    wakes: NotRequired[int]  # how often it was woken since a job last brought it to a clean stop
    rechecks: NotRequired[int]  # how often in a row it woke itself, and then finished no step


class Segment(TypedDict):
    """The first `size` bytes of a file. Any bytes after them belong to an unfinished update."""

    name: str
    size: int
    sha256: str


class Manifest(TypedDict):
    run: str
    sequence: int  # the number of history lines
    digest: str  # SHA-256 of the history's lines, independent of segments and encryption
    writer: WriterInfo
    earlier: list[WriterInfo]  # previous writers, newest first
    history: list[Segment]
    bundle: list[Segment]
    artifacts: list[Segment]
    sessions: list[Segment]
    logs: list[Segment]


def all_segments(manifest: Manifest) -> list[Segment]:
    packs = [segment for section in SECTIONS for segment in manifest[section]]
    return [*manifest["history"], *manifest["bundle"], *packs]


def read_document(path: Path) -> bytes:
    with open_regular(path) as file:
        return file.read(DOCUMENT_LIMIT + 1)


def load_document(schema: type[Schema], data: bytes, key: StateKey | None) -> Schema:
    """Decrypt a document and validate it against `schema`. Raises ValueError with the reason."""
    try:
        checked: Schema = _adapter(schema).validate_python(decode_document(data, key), strict=True)  # type: ignore[arg-type]
    except ValidationError as error:
        field = ".".join(map(str, error.errors()[0]["loc"]))
        raise ValueError(f"its index has no valid {field}") from None
    return checked


@cache
def _adapter(schema: type) -> TypeAdapter[Any]:
    return TypeAdapter(schema)


def describe_writer(writer: WriterInfo) -> str:
    job = f"job {writer['job']!r}" if writer["job"] else "a job"
    pipeline = f" of pipeline {writer['pipeline']!r}" if writer["pipeline"] else ""
    return f"{job}{pipeline}, attempt {writer['attempt']}"


def unreadable_error(source: object, reason: object) -> BatonError:
    return BatonError(
        Code.RUN_UNREADABLE,
        f"The run in {source} cannot be read as format 1, and is left as it is: {reason}.",
    )
