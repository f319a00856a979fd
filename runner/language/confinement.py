"""Combines the network and isolation of nested `requires`. The nearest wins, unless strict."""

from __future__ import annotations

from fnmatch import fnmatchcase
from typing import NamedTuple

from runner.language.definition import Isolation, Network, Requirements

ISOLATION_LEVELS = ("none", "worktree", "sandbox")


class Confined(NamedTuple):
    """What holds at one level of a workflow, and the minimum that strict levels around it set."""

    network: Network = None
    isolation: Isolation | None = None
    strict_network: Network = None
    strict_isolation: Isolation = "none"

    @property
    def is_strict_sandbox(self) -> bool:
        return self.strict_isolation == "sandbox"

    @property
    def has_strict_network(self) -> bool:
        return self.strict_network not in (None, True)

    def inside(self, level: Requirements) -> Confined:
        """Return what holds under a further level's `requires`."""
        network, isolation = self.network, self.isolation
        if level.network is not None:
            network = _within(level.network, self.strict_network)
        if level.isolation:
            isolation = max(level.isolation, self.strict_isolation, key=ISOLATION_LEVELS.index)
        if level.strict:
            return Confined(network, isolation, network, isolation or "none")
        return self._replace(network=network, isolation=isolation)


def _within(wanted: Network, limit: Network) -> Network:
    if limit is None or limit is True:
        return wanted
    if wanted is True:
        return limit
    allowed = [each.lower() for each in limit or ()]
    return tuple(host for host in wanted or () if _is_listed(host.lower(), allowed)) or False


def _is_listed(host: str, allowed: list[str]) -> bool:
    return host in allowed or any(fnmatchcase(host, each) for each in allowed if each[0] == "*")
