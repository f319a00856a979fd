"""Add one record to origin, as a ref of its own."""

import asyncio
import hashlib
import logging
from functools import partial

from runner.engine.run import Run
from runner.errors import BatonError, Code
from runner.git.client import Git
from runner.git.remote import Origin
from runner.store.encryption import StateKey
from runner.store.ref_tree import IDENTITY, write_tree
from runner.store.run_ref import ADDED_RECORDS, RecordRefs

logger = logging.getLogger(__name__)


def record_refs(git: Git, run: Run, key: StateKey | None) -> RecordRefs | None:
    """Return what adds the run's record to a write, unless another job is about to go on."""
    is_at_rest = run.root.settled or run.parked or run.gates
    return partial(_refs_if_possible, git, run, key) if is_at_rest else None


async def push_record(origin: Origin, run: Run, key: StateKey | None, tip: str = "") -> None:
    """Add the run's record in a push of its own. `tip` is its run ref's commit, if it has one."""
    [result] = (await origin.push(await _refs(origin.git, run, key, tip))).values()
    if not result.ok:
        raise BatonError(Code.GIT_FAILED, f"Origin did not take the run's record: {result.reason}")


async def _refs_if_possible(git: Git, run: Run, key: StateKey | None, tip: str) -> dict[str, str]:
    try:
        return await _refs(git, run, key, tip)
    except Exception as error:  # whatever is wrong, the run's own state must still be written
        logger.warning(f"the run's record is left for later. {error}")
        return {}


async def _refs(git: Git, run: Run, key: StateKey | None, tip: str) -> dict[str, str]:
    from runner.records.build import record_of
    from runner.records.envelope import encode_line

    line = await asyncio.to_thread(encode_line, record_of(run), tip, key)
    # The record is the message of an empty commit, which takes one start of git instead of three.
    tree = _empty_tree(tip) if tip else await write_tree(git, {})
    options = ("--no-gpg-sign", tree)
    commit = await git.text("commit-tree", *options, stdin=b"Baton record\n\n" + line, env=IDENTITY)
    return {f"{ADDED_RECORDS}{run.id}-{commit[:12]}": commit}


def _empty_tree(other_id: str) -> str:
    """Return the id of the tree that git always has, in the hash function of `other_id`."""
    return hashlib.new("sha1" if len(other_id) == 40 else "sha256", b"tree 0\0").hexdigest()
