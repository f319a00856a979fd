"""Empty commits at refs/baton/markers/RUN/NAME on origin, for what no run ref can record.

A shard does not write the run ref, and `clean` removes it. Only the names matter. A marker can
keep Baton from doing something, and never makes it do more.
"""

import re
import secrets
from collections.abc import Iterable
from typing import NamedTuple

from runner.git.remote import Origin, Pushed
from runner.store.manifest import Shard
from runner.store.ref_tree import empty_commit

PREFIX = "refs/baton/markers/"
_SHARD = re.compile(r"shard-v1-(\d{1,12})-([1-9]\d{0,8})-of-([1-9]\d{0,8})-(\w+)", re.ASCII)
_CANCELLED = "cancelled-v1-"


class Markers(NamedTuple):
    """One run's."""

    shards: dict[str, Shard]  # those that began with `once` steps in their share, by nonce
    removals: list[str]  # of the run ref. A marker of an unknown kind counts as one.

    @property
    def was_cancelled(self) -> bool:
        return any(name.startswith(_CANCELLED) for name in self.removals)


def shard_marker(shard: Shard, nonce: str) -> str:
    return f"shard-v1-{shard['since']}-{shard['index']}-of-{shard['count']}-{nonce}"


def removal_marker(*, cancelled: bool) -> str:
    return (_CANCELLED if cancelled else "cleaned-v1-") + secrets.token_hex(6)


def parse(names: Iterable[str]) -> Markers:
    markers = Markers({}, [])
    for name in sorted(names):
        if match := _SHARD.fullmatch(name):
            since, index, count = map(int, match.groups()[:3])
            markers.shards[match[4]] = Shard(index=index, count=count, since=since)
        else:
            markers.removals.append(name)
    return markers


async def listed(origin: Origin, run: str) -> list[str]:
    prefix = f"{PREFIX}{run}/"
    refs = await origin.ls_remote(f"{prefix}*")
    return [ref.removeprefix(prefix) for ref in refs if ref.startswith(prefix)]


async def put(origin: Origin, run: str, name: str, replacing: Iterable[str] = ()) -> Pushed:
    ref, commit = f"{PREFIX}{run}/{name}", await empty_commit(origin.git, "Baton marker")
    gone = {f"{PREFIX}{run}/{each}": None for each in replacing}
    return (await origin.push({ref: commit, **gone}, atomic=bool(gone)))[ref]
