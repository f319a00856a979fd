"""Connects the executor to `read`, `post` and `wait`, whose packages load on first use."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Literal

from runner.driver.run_context import RunContext
from runner.driver.steps.read import run_read
from runner.engine.events import Held
from runner.engine.messages import Lease, StepResult
from runner.engine.requirements import all_steps
from runner.engine.run import Run
from runner.language.definition import PostAction, ReadAction, WaitAction

if TYPE_CHECKING:
    from runner.posting.trust import Trust
    from runner.project.forge_client import ForgeClient


FORGE_KINDS = (ReadAction.kind, PostAction.kind, WaitAction.kind)


def calls_forge(run: Run) -> bool:
    return any(step.action.kind in FORGE_KINDS for step in all_steps(run.definitions))


class ForgeSteps:
    """Runs the steps that call the forge's API."""

    def __init__(
        self,
        context: RunContext,
        forge: ForgeClient,
        *,
        posts: Literal["send", "print", "hold"],
        inherited: int = 0,
        pinned: int = 0,
        waits: bool = True,
    ) -> None:
        """`inherited` and `pinned` say how much of the history may be forged: see `Trust`.

        `waits` is false where a wait's result would not reach the run ref of a CI run.
        """
        self._context, self._forge, self._posts = context, forge, posts
        self._lines = inherited, pinned
        self._waits = waits and not context.settings.is_shard
        self._feedback: set[str] = set()  # what its waits have taken
        self._trust: Trust | None = None
        self._lock = asyncio.Lock()  # posts and waits look before they write, so take turns

    @property
    def kinds(self) -> list[str]:
        """The kinds of step that it can take."""
        has_token = bool(self._forge.token)
        may_post = self._posts == "print" or (self._posts == "send" and has_token)
        return ["read"] * has_token + ["post"] * may_post + ["wait"] * (has_token and self._waits)

    @property
    def is_token_refused(self) -> bool:
        repository = self._context.project.repository
        return self._forge.refuses_token or bool(
            repository and repository.origin.refuses_credentials
        )

    def with_hint(self, held: Held) -> Held:
        """Add to a held step's reason what this driver lacks for it."""
        hint = self.hint_for(held["missing"])
        return held | {"reason": f"{held['reason']} {hint}"} if hint else held

    def hint_for(self, missing: list[str]) -> str:
        is_local = self._context.settings.identity["kind"] == "local"
        if "post" in missing and self._posts == "hold":
            return "Pass --post to send it from here." if is_local else "This job may not push."
        if "wait" in missing and not self._waits:
            return "Leave out --no-push." if is_local else "This job does not write the run ref."
        return self._forge.token_hint(is_local=is_local) if set(FORGE_KINDS) & set(missing) else ""

    async def run(
        self,
        lease: Lease,
        log: Callable[[str], None],
        before_writing: Callable[[], Awaitable[None]],
    ) -> StepResult:
        from runner.engine.repeats import earlier_effect

        context, forge = self._context, self._forge
        project, masker, store = context.project, context.masker, context.store
        if "read" in lease:
            return await run_read(lease, forge, project, masker)
        if "wait" in lease:
            from runner.waiting.step import WaitStep

            shared = forge, project, masker, store.run, log, before_writing, self._feedback
            async with self._lock:
                return await WaitStep(*shared, reacts=self._posts != "print").result(lease)
        node = store.run.nodes[lease["step"], lease["pass"]]
        if self._posts == "print" or earlier_effect(store.run, node, "post"):
            from runner.posting.printed import printed_post

            log(printed_post(store.run, node, masker, lease["post"]))
            return StepResult(outcome="success", outputs={"url": None, "number": None})
        from runner.posting.context import Posting
        from runner.posting.step import post
        from runner.posting.trust import Trust

        def warn(text: str) -> None:
            log(f"warning: {text}")

        self._trust = self._trust or Trust(store, forge, project, masker, *self._lines)
        async with self._lock:
            posting = Posting(store.run, node, lease["post"]["id"], forge, project, masker, warn)
            outputs = await post(posting, lease["post"], store, self._trust, before_writing)
        log(f"Posted {outputs['url']}" if outputs["url"] else "Nothing was posted.")
        return StepResult(outcome="success", outputs=outputs)
