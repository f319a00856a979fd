"""Keep what a fork or an outsider told an agent away from the runs of writers."""

from collections.abc import Sequence
from enum import IntEnum

from runner.engine.run import Run
from runner.project.forge_client import ForgeClient
from runner.project.runs import is_from_ci


class RunTrust(IntEnum):
    """A run remembers only runs that are trusted at least as much as itself."""

    FORK = 0
    OUTSIDER = 1
    WRITER = 2


async def trust_of(runs: Sequence[Run], forge: ForgeClient) -> list[RunTrust]:
    """Rate each run, by the access that its actor has now."""
    actors = set(filter(None, map(_actor_to_check, runs)))
    writers: set[str] = set()
    if actors and forge.token:
        writers = await forge.call(lambda api: api.reader.writers(actors))

    def rate(run: Run) -> RunTrust:
        if run.is_fork or ((run.header.get("event") or {}).get("pr") or {}).get("fork"):
            return RunTrust.FORK
        actor = _actor_to_check(run)
        return RunTrust.WRITER if actor is None or actor in writers else RunTrust.OUTSIDER

    return list(map(rate, runs))


def _actor_to_check(run: Run) -> str | None:
    """Return who started it ("" if unknown), or None if that takes write access."""
    if not (is_from_ci(run) and run.is_open_to_outsiders):
        return None
    event = run.header.get("event")
    if event and event["kind"] not in ("comment", "label", "issue", "manual"):
        return None
    return (event and event["actor"]) or ""
