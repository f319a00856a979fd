"""Call the forge's API from async code: connect on first use, and run each call in a thread."""

from __future__ import annotations

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextvars import copy_context
from functools import cached_property
from typing import TYPE_CHECKING, Literal, TypeVar

from providers.errors import ForgeErrorKind, ProviderError
from providers.job import Thread
from providers.repository import HostedRepository, from_origin
from runner.engine.run import Run
from runner.engine.waits import event_thread
from runner.errors import BatonError, Code
from runner.project.project import Project
from runner.secrets.sources import SecretSources

if TYPE_CHECKING:
    from providers.forge import Forge

T = TypeVar("T")


class ForgeClient:
    def __init__(
        self,
        project: Project,
        secrets: SecretSources,
        repository: HostedRepository | None = None,
        token: str | None = None,
    ) -> None:
        """`repository` defaults to the one that origin's URL names."""
        self.project, self._secrets = project, secrets
        self._repository, self._token = repository, token
        self.refuses_token = False  # whether the last call was unauthorized
        self._lock = asyncio.Lock()  # cancelling a call stops the client, so run one at a time

    @cached_property
    def repository(self) -> HostedRepository:
        local = self.project.repository
        return self._repository or from_origin(local.origin.url if local else "", self.project.env)

    @property
    def token(self) -> str | None:
        """The API token, or None if there is none or origin is not on a known forge."""
        try:
            names = self.repository.provider.token_variables
        except ProviderError:
            return None
        return self._token or next(filter(None, map(self._secrets.value, names)), None)

    def token_hint(self, *, is_local: bool) -> str:
        """Say why there is no `token`, and the fix."""
        if not (self._repository or self.project.has_origin):
            return "This repository has no remote named origin: `git remote add origin URL`."
        try:
            names = " or ".join(self.repository.provider.token_variables)
        except ProviderError as error:
            return str(error)
        if is_local:
            return f"Set {names}: see `baton env set`."
        return f"Give this job the input `token`, or set {names}."

    async def call(self, ask: Callable[[Forge], T], code: Code = Code.PLATFORM_FAILED) -> T:
        """Run `ask` on the API. A forge error is raised as a BatonError with `code`."""
        future: Future[T] = Future()
        future.set_running_or_notify_cancel()

        def work() -> None:
            try:
                future.set_result(ask(self._forge))
            except Exception as error:
                future.set_exception(error)

        async with self._lock:
            # A daemon thread, so that a job that is told to stop need not wait for the reply.
            threading.Thread(target=copy_context().run, args=[work], daemon=True).start()
            self.refuses_token = False
            try:
                return await asyncio.wrap_future(future)
            except ProviderError as error:
                self.refuses_token = error.kind is ForgeErrorKind.UNAUTHORIZED
                raise BatonError(code, str(error)) from error
            except asyncio.CancelledError:
                if abandoned := vars(self).pop("_forge", None):
                    abandoned.stop()
                raise

    @cached_property
    def _forge(self) -> Forge:
        return self.repository.connect(self.project.env, self.token)


def available_deliveries(project: Project, forge: ForgeClient) -> list[Literal["pr", "push"]]:
    """Return the kinds of delivery available here to a driver that may push."""
    if not project.has_origin:
        return []
    return ["pr", "push"] if forge.token else ["push"]


def thread_name(thread: Thread) -> str:
    """Return the thread in the form that a run's header stores."""
    return f"{thread.kind}:{thread.number}"


def thread_of(run: Run) -> Thread | None:
    """Return the issue or pull request whose event started the run, if any."""
    thread = event_thread(run)
    return Thread(**thread) if thread else None
