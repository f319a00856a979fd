"""Which hosts a step may reach."""

from collections.abc import Iterable
from typing import NamedTuple, Self
from urllib.parse import urlsplit

LOOPBACK = ("localhost", "127.0.0.1", "::1")


class Endpoint(NamedTuple):
    host: str
    port: int | None  # in a list of allowed hosts, None is any port

    @classmethod
    def parse(cls, authority: str) -> Self:
        """From `host`, `host:port` or `[::1]:port`. Anything else is a ValueError."""
        parts = urlsplit(f"//{authority}")
        if not parts.hostname or parts.netloc != authority or "@" in authority:
            raise ValueError(f"{authority} is not a host")
        return cls(parts.hostname.removesuffix(".").encode("idna").decode(), parts.port)

    def __str__(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return host if self.port is None else f"{host}:{self.port}"

    def covers(self, other: Self) -> bool:
        if self.port not in (None, other.port):
            return False
        if self.host.startswith("*."):
            return other.host.endswith(self.host[1:])
        return self.host == other.host


def allowed_targets(hosts: Iterable[str], endpoints: Iterable[tuple[str, int]]) -> list[Endpoint]:
    return [
        Endpoint.parse(each) for each in (*hosts, *(str(Endpoint(*pair)) for pair in endpoints))
    ]
