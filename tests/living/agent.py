"""The scripted agent. It records what each attempt was given, and leaves a file that names it."""

import re
from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple

from tests.living.scenario import MINUTE, SHARED

if TYPE_CHECKING:
    from tests.living.jobs import SimulatedJob
    from tests.living.world import LivingWorld

TOKEN = re.compile(r"\btoken-\d+\b")


class AgentCall(NamedTuple):
    """One attempt at a prompt."""

    number: int
    run: str
    reason: str  # a wait's, or "asked" in a run's first prompt, or "tidy"
    tokens: frozenset[str]
    job: "SimulatedJob"
    met_quota: bool

    @property
    def file(self) -> str:
        return f"work-{self.number}.txt"


class ScriptedAgent:
    def __init__(self, world: "LivingWorld") -> None:
        self._world = world
        self.calls: list[AgentCall] = []
        self._news: dict[str, str] = {}  # by session

    def answer(
        self, job: "SimulatedJob", env: Mapping[str, str], prompt: str, shared: str
    ) -> tuple[dict[str, str], dict]:
        """Return the files to write and the tool's result. `shared` is that file's text."""
        # A recap of a lost session comes first. After a quota, only the session has the news.
        found = re.findall(r"(?s)<news>(.*?)</news>", prompt)
        news = found[-1] if found else self._news[env["BATON_SESSION"]]
        world, tokens = self._world, frozenset(TOKEN.findall(news))
        met_quota = world.happens("quota")
        call = AgentCall(len(self.calls), env["BATON_RUN"], news.split()[0], tokens, job, met_quota)
        self.calls.append(call)
        world.note(f"{job}: call {call.number} gets {call.reason} {sorted(tokens)}")
        session = f"session-{call.number}"
        self._news[session] = news
        if met_quota:
            failure = {"code": "quota", "message": "Used up.", "retry_after": 30 * MINUTE}
            return {f"draft-{call.number}.txt": "\n"}, {"session": session, "failure": failure}
        files, result = {call.file: f"{call.reason}\n"}, {"session": session}
        if not world.request or "<<<<<<<" in shared:
            files[SHARED] = f"call {call.number}\n"
        if env["BATON_SCHEMA"]:
            threads = re.findall(r'"id": ?"([^"]+)"', news)
            result["outputs"] = {"replies": [{"thread": t, "body": "Mended."} for t in threads]}
        return files, result
