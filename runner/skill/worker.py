"""The plug-in that makes Baton's driver a session's worker."""

import asyncio
import logging
import signal
import time

from runner.agents.registry import TOOLS, session_of
from runner.driver.plugin import ActionRunner, Plugin
from runner.driver.run_context import RunContext
from runner.driver.step_variables import attendance
from runner.driver.task import Task
from runner.engine.events import Held
from runner.engine.leasing import leases_of
from runner.engine.messages import Capabilities, DriverProfile, Lease
from runner.language.pinned import agents_named
from runner.skill.exchange import Exchange, task_id
from runner.skill.prompts import SessionPrompts
from runner.skill.turn import why_held
from runner.store.driver_lock import is_held
from runner.views.progress import Progress

logger = logging.getLogger(__name__)

IDLE_SECONDS = 4 * 3600  # with no call for this long, the session counts as abandoned
_POLL_SECONDS = 0.1
# What Baton does itself. The rest needs a hold on the agent, and a session is not Baton's to limit.
_KEPT = ("setup", "rebuild", "deliver", "workspace", "labels", "read", "wait")


class StatusLines(Progress):
    """Leaves out what steps print, which `baton logs` has."""

    def lines(self, lease: Lease, text: str) -> None:
        pass


class SessionWorker(Plugin):
    def __init__(self, context: RunContext) -> None:
        self._context, self._exchange = context, Exchange(context.folder)
        self._prompts = SessionPrompts(context, self._exchange)

    def declare(self, profile: DriverProfile) -> DriverProfile:
        env, own = self._context.project.env, profile.can
        can = Capabilities(host=True, hitl=attendance(env) == "attended")
        can.update({name: own[name] for name in _KEPT if name in own})  # type: ignore[literal-required, typeddict-item]
        can["isolation"] = "worktree" if self._context.workspace.has_commits else "none"
        if own.get("network"):
            can["network"] = "commands"
        names = {}
        if (session := session_of(env)) and session.tool:
            # It does every prompt but those that name another tool, as for a second opinion.
            agents = agents_named(self._context.store.run.definitions).difference(TOOLS)
            can["tools"], names = [session.tool], dict.fromkeys([*agents, "default"], session.tool)
        return profile._replace(can=can, tool_names=names, confinement_hint="")

    def borrower_of(self, lease: Lease) -> str | None:
        node = self._context.store.run.nodes[lease["step"], lease["pass"]]
        return task_id(node) if "prompt" in lease else None

    def runner_for(self, lease: Lease) -> ActionRunner | None:
        return self._prompts.run if "prompt" in lease else None

    def after_report(self, task: Task) -> None:
        self._prompts.forget(task)

    def explain_hold(self, held: Held) -> Held:
        # The engine's words for a tool are that it is not installed, which nobody has checked.
        names_tool = any(word.startswith("tool.") for word in held["missing"])
        reason = why_held(held) if names_tool else held["reason"]
        return held | {"reason": f"It is not for a coding session. {reason}", "by": "session"}

    async def run_in_background(self) -> None:
        """Stop like any driver on a signal, which commits the session's edits and frees its steps.

        That happens only while the worker just waits for the session, so no command is cut short.
        """
        while not (reason := self._is_only_waiting() and self._reason_to_stop()):
            await asyncio.sleep(_POLL_SECONDS)
        logger.info(f"The session's tasks are withdrawn: {reason}.")
        signal.raise_signal(signal.SIGTERM)

    def _is_only_waiting(self) -> bool:
        leased = leases_of(self._context.store.run, self._context.settings.identity)
        return bool(leased) and all(self._prompts.is_open(n.attempts[-1]["id"]) for n in leased)

    def _reason_to_stop(self) -> str | None:
        if is_held(self._exchange.takeover):
            return "`baton resume` takes the run over"
        try:
            idle = time.time() - self._exchange.called.stat().st_mtime
        except FileNotFoundError:
            return "the run's folder is gone"
        return "it has not called for hours" if idle > IDLE_SECONDS else None
