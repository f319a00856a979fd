"""What Baton remembers of an issue or a pull request, in one ref on origin for each.

The ref is a single commit with no parent, so it never grows. It is not encrypted, and therefore
holds only ids, names of workflows and steps, and commits.
"""

import asyncio
import json
import random
import re
from collections import Counter
from collections.abc import Callable
from copy import deepcopy
from dataclasses import asdict, dataclass, field
from functools import cache
from typing import Annotated

from pydantic import StringConstraints, TypeAdapter

from providers.job import Thread
from runner.engine.run import COMMIT, RUN_ID
from runner.errors import BatonError, Code, check_format
from runner.git.errors import FailureKind, OriginError
from runner.git.remote import FetchedRef, Origin
from runner.store import ref_tree

PREFIX = "refs/baton/records/"
FORMAT = 1
STARTED_RUNS = "start"  # in `taken`: the feedback started runs of its own
RUNS_PER_WORKFLOW, RUN_LIMIT, TAKEN_LIMIT, KEY_LIMIT = 20, 200, 2000, 200

_FILE = "record.json"
_SIZE_LIMIT = 2**20
_ATTEMPTS = 12
_NAME = re.compile(rf"{PREFIX}(issue|request)-(\d{{1,12}})/record", re.ASCII)

_RunId = Annotated[str, StringConstraints(pattern=f"^(?:{RUN_ID.pattern})$")]
_Commit = Annotated[str, StringConstraints(pattern=f"^(?:{COMMIT.pattern})$")]


@dataclass(frozen=True)
class ThreadRun:
    id: _RunId
    workflow: str
    at: float  # when the run started


@dataclass(frozen=True)
class SeenCommit:
    commit: _Commit
    at: float  # when the run that saw it started


@dataclass(frozen=True)
class TakenFailure:
    commit: _Commit  # whose checks failed
    run: _RunId
    at: float  # when the run took it


@dataclass
class ThreadRecord:
    runs: list[ThreadRun] = field(default_factory=list)  # oldest first
    issue: int | None = None  # the issue that this pull request was opened for
    taken: dict[str, str] = field(default_factory=dict)  # feedback id -> run id, or STARTED_RUNS
    followers: dict[str, str] = field(default_factory=dict)  # "WORKFLOW/STEP" -> run id
    failures: dict[str, TakenFailure] = field(default_factory=dict)  # by "WORKFLOW/STEP"
    seen: dict[str, SeenCommit] = field(default_factory=dict)  # by workflow

    def add_run(self, run: ThreadRun) -> None:
        if all(each.id != run.id for each in self.runs):
            self.runs = sorted([*self.runs, run], key=lambda each: each.at)


def record_ref(thread: Thread) -> str:
    # With a suffix, since a fetch asks for a prefix, and thread 1's must not match thread 12's.
    return f"{PREFIX}{thread.kind}-{thread.number}/record"


async def fetch_records(origin: Origin) -> dict[Thread, FetchedRef]:
    """Fetch every thread's record in one call, for `load_record`."""
    refs = await origin.fetch_matching(f"{PREFIX}*")
    matches = filter(None, map(_NAME.fullmatch, refs))
    return {
        Thread("issue" if each[1] == "issue" else "request", int(each[2])): refs[each[0]]
        for each in matches
    }


async def load_record(origin: Origin, thread: Thread, commit: str) -> ThreadRecord:
    ref, file = record_ref(thread), f"{commit}:{_FILE}"
    size = await origin.git.attempt("cat-file", "-s", file)
    if size.returncode:
        raise _damaged_error(ref, f"it has no {_FILE}")
    if int(size.stdout) > _SIZE_LIMIT:
        raise _damaged_error(ref, f"it is over {_SIZE_LIMIT:,} bytes")
    return _decode(ref, await origin.git.run("cat-file", "-p", file))


async def read_record(origin: Origin, thread: Thread) -> ThreadRecord:
    """Return the thread's record, which is empty if it has none."""
    return (await _read(origin, thread))[1]


async def update_record(
    origin: Origin, thread: Thread, change: Callable[[ThreadRecord], object]
) -> ThreadRecord:
    """Edit the record in place with `change`, and return it as origin then has it.

    After a lost race or a lost reply, `change` runs again on the newer record, which may already
    have its edit. No change means no push, and an empty record has no ref.
    """
    ref = record_ref(thread)
    commit, record = await _read(origin, thread)
    for attempt in range(_ATTEMPTS):
        changed = deepcopy(record)
        change(changed)
        _trim(changed)
        if changed == record:
            return record
        new = await _write(origin, changed) if changed != ThreadRecord() else None
        result = (await origin.push({ref: new}, leases={ref: commit}))[ref]
        if result.ok:
            return changed
        if result.stale:
            await asyncio.sleep(random.uniform(0, 0.1 * attempt))
        before, (commit, record) = commit, await _read(origin, thread)
        if commit == before and not result.stale:
            message = f"{ref} on origin cannot be written: {result.reason}"
            raise OriginError(result.failure or FailureKind.TRANSIENT, message, result.reason)
    raise OriginError(FailureKind.TRANSIENT, f"Other jobs keep changing {ref}. Try again.")


def _trim(record: ThreadRecord) -> None:
    """Drop the oldest entries. A busy workflow must not push out the runs of the others."""
    counts, kept = Counter[str](), []
    for run in reversed(record.runs):
        counts[run.workflow] += 1
        if counts[run.workflow] <= RUNS_PER_WORKFLOW:
            kept.append(run)
    record.runs = kept[:RUN_LIMIT][::-1]
    record.taken = dict([*record.taken.items()][-TAKEN_LIMIT:])
    record.followers = dict([*record.followers.items()][-KEY_LIMIT:])
    record.failures = dict([*record.failures.items()][-KEY_LIMIT:])
    record.seen = dict([*record.seen.items()][-KEY_LIMIT:])


async def _read(origin: Origin, thread: Thread) -> tuple[str | None, ThreadRecord]:
    ref = record_ref(thread)
    if not (fetched := (await origin.fetch_matching(ref)).get(ref)):
        return None, ThreadRecord()
    return fetched.commit, await load_record(origin, thread, fetched.commit)


def _decode(ref: str, data: bytes) -> ThreadRecord:
    try:
        document = json.loads(data)
        if not isinstance(document, dict) or type(document.get("format")) is not int:
            raise ValueError
        check_format(f"{ref} on origin", document["format"], FORMAT)
        return _adapter().validate_json(data, strict=True)
    except (ValueError, RecursionError):
        raise _damaged_error(ref, f"its {_FILE} is not valid") from None


@cache
def _adapter() -> TypeAdapter[ThreadRecord]:
    return TypeAdapter(ThreadRecord)


async def _write(origin: Origin, record: ThreadRecord) -> str:
    git, data = origin.git, json.dumps({"format": FORMAT, **asdict(record)}, indent=1)
    tree = await ref_tree.write_tree(git, {_FILE: await ref_tree.write_blob(git, data.encode())})
    options = ("--no-gpg-sign", "-m", "Baton thread record", tree)
    return await git.text("commit-tree", *options, env=ref_tree.IDENTITY)


def _damaged_error(ref: str, why: str) -> BatonError:
    return BatonError(
        Code.RUN_UNREADABLE,
        f"{ref} on origin cannot be read, and is left as it is: {why}. To make Baton forget the "
        f"thread, run `git push origin :{ref}`.",
    )
