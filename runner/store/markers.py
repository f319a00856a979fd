"""Marker refs on origin, refs/baton/markers/RUN/NAME, for events that the run ref cannot record.

Shards do not write the run ref, and `clean` deletes it. A marker is an empty commit, so only its
name matters. It can stop Baton from doing something, but never makes it do more.
"""

import re
import secrets
from collections.abc import Iterable
from typing import NamedTuple

from runner.git.remote import Origin, PushResult
from runner.store.manifest import Shard
from runner.store.ref_tree import empty_commit

PREFIX = "refs/baton/markers/"
_SHARD = re.compile(r"shard-v1-(\d{1,12})-([1-9]\d{0,8})-of-([1-9]\d{0,8})-(\w+)", re.ASCII)
_CANCELLED = "cancelled-v1-"


class Markers(NamedTuple):
    """The markers of one run."""

    shards: dict[str, Shard]  # by nonce: shards that started with `once` steps assigned to them
    removals: list[str]  # deletions of the run ref, and markers of an unknown kind

    @property
    def was_cancelled(self) -> bool:
        return any(name.startswith(_CANCELLED) for name in self.removals)


def shard_marker(shard: Shard, nonce: str) -> str:
    return f"shard-v1-{shard['since']}-{shard['index']}-of-{shard['count']}-{nonce}"


def removal_marker(*, cancelled: bool) -> str:
    return (_CANCELLED if cancelled else "cleaned-v1-") + secrets.token_hex(6)


def parse_markers(names: Iterable[str]) -> Markers:
    markers = Markers({}, [])
    for name in sorted(names):
        if match := _SHARD.fullmatch(name):
            since, index, count = map(int, match.groups()[:3])
            markers.shards[match[4]] = Shard(index=index, count=count, since=since)
        else:
            markers.removals.append(name)
    return markers


async def list_markers(origin: Origin, run: str) -> list[str]:
    prefix = f"{PREFIX}{run}/"
    refs = await origin.ls_remote(f"{prefix}*")
    return [ref.removeprefix(prefix) for ref in refs if ref.startswith(prefix)]


async def push_marker(
    origin: Origin, run: str, name: str, replacing: Iterable[str] = ()
) -> PushResult:
    """Push a marker, and atomically delete the markers named in `replacing`."""
    ref, commit = f"{PREFIX}{run}/{name}", await empty_commit(origin.git, "Baton marker")
    deletions = {f"{PREFIX}{run}/{each}": None for each in replacing}
    return (await origin.push({ref: commit, **deletions}, atomic=bool(deletions)))[ref]
