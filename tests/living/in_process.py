"""The fast tier: each job is the real `baton ci` command, as a task on the simulation's loop.

Stand-ins replace only what would start a process or open a socket: git and worktrees are in memory,
the agent is called directly, and the real API clients' requests go straight to the fake forge.
Bundles and the run's page are left out. A killed job's calls have no more effect.
"""

import asyncio
import io
import json
import os
import time
import traceback
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch
from urllib.parse import parse_qsl, urlsplit

import requests
from urllib3 import HTTPResponse

from runner.cli import parser
from runner.cli.commands import ci
from runner.cli.console import Console
from runner.errors import BatonError, Code, Exit
from runner.process.signals import Signals
from runner.process.supervise import Completed
from runner.project.forge_client import ForgeClient
from runner.store import claim
from runner.views.log_handler import logging_to
from tests.living.jobs import SimulatedJob
from tests.living.memory_git import MemoryGit
from tests.living.memory_worktree import MemoryWorktree
from tests.living.scenario import SHARED
from tests.rigs import forge_server

_REMOTE = ("ls-remote", "fetch", "push")


@dataclass
class _Running:
    job: SimulatedJob
    task: asyncio.Task
    refs: dict[str, str]  # of its clone
    worktree: MemoryWorktree | None = None


_running: ContextVar[_Running] = ContextVar("running")


class _JobConsole(Console):
    def write(self, data: bytes) -> None:
        if not (job := _running.get().job).is_killed:
            job.out += data.decode()

    def write_error(self, text: str) -> None:
        if not (job := _running.get().job).is_killed:
            job.log += text


class InProcess:
    def __init__(self, forge, folder: Path) -> None:
        with patch.object(forge_server, "_server", lambda *_: SimpleNamespace(url="")):
            self.forge = forge = forge()
        forge.url, forge.store_url = "http://forge.invalid", "http://store.invalid"
        forge.api_url, forge.origin, forge.git = forge.url + forge.api_path, folder, self._forge_git
        self._git = MemoryGit()

    @contextmanager
    def installed(self) -> Iterator[None]:
        clock, call_forge = claim.Clock(time.time), ForgeClient.call

        async def calling_forge(*arguments, **options):
            await _pause("a call to the forge")
            return await call_forge(*arguments, **options)

        replacements = {
            "runner.git.client.capture": self._capture,
            "runner.git.client.stream": self._stream,
            "runner.git.client.registry_for_call": lambda *_: None,
            "runner.workspace.bundler.write_bundle": _nothing,
            "runner.workspace.worktree_manager.WorktreeManager.open": self._opener(),
            "runner.driver.steps.environment.StepHost.run": _run_agent,
            "runner.driver.steps.checkouts.Checkouts.compare_with_base": _nothing,
            "runner.driver.driver.needs_sandbox": lambda *_: False,
            "runner.driver.lease_loop.POLL_SECONDS": 30,
            "runner.ci.reporting.Reporter.write_page": _nothing,
            "runner.ci.records.PACK_AT": 10**6,  # packing needs a repository of its own
            "runner.ci.job.catching_signals": lambda **_: nullcontext(Signals()),
            "runner.project.forge_client.ForgeClient.call": calling_forge,
            "runner.project.forge_client.threading": SimpleNamespace(Thread=_NoThread),
            "runner.store.claim.Clock": lambda: clock,
            "runner.cli.parser.build_parser": _build_parser,
            "requests.adapters.HTTPAdapter.send": self._send,
            "pathlib.Path.cwd": lambda: _running.get().job.folder / "repo",
        }
        with ExitStack() as stack:
            for name, replacement in replacements.items():
                stack.enter_context(patch(name, replacement))
            yield

    def git(self, *arguments: str, stdin: bytes = b"") -> tuple[int, bytes]:
        return self._git.run(arguments, stdin, {}, self._git.refs)

    async def run(self, job: SimulatedJob) -> None:
        for name in "objects", "refs":
            (job.folder / "repo/.git" / name).mkdir(parents=True)
        task = asyncio.create_task(self._main(job))
        await asyncio.wait([task])
        job.status = -9 if job.is_killed else task.result()

    async def _main(self, job: SimulatedJob) -> int:
        _running.set(_Running(job, asyncio.current_task(), {}))
        console = _JobConsole(dict(os.environ) | job.env, as_json=True)
        try:
            with logging_to(console):
                return int(await ci.main(parser.parse(job.arguments, console.env), console) or 0)
        except BatonError as error:
            console.report_error(error)
        except Exception:
            console.report_error(BatonError(Code.INTERNAL_ERROR, traceback.format_exc(limit=-3)))
        return Exit.REFUSED

    def _forge_git(self, *arguments: str) -> str | None:
        status, output = self.git(*arguments)
        return None if status else output.decode().rstrip("\n")

    async def _capture(self, command, *_) -> Completed:
        arguments, job = command.argv[1:], _running.get().job
        if arguments[0] in _REMOTE:
            await _pause(f"git {arguments[0]}")
        if "--show-toplevel" in arguments:
            answer = f"{command.cwd}\n{command.cwd}/.git\n{command.cwd}/.git\n"
        elif "--symbolic-full-name" in arguments:
            answer = f"{job.pipeline.commit}\nrefs/heads/{job.pipeline.branch}\n"
        elif arguments[0] == "config":
            answer = "local\0file:.git/config\0remote.origin.url\nfile:///origin.git\0"
        else:
            refs = _running.get().refs
            return Completed(*self._git.run(arguments, command.stdin, command.env, refs), b"")
        return Completed(0, answer.encode(), b"")

    async def _stream(self, command, on_stdout, _) -> int:
        done = await self._capture(command)
        on_stdout(done.stdout)
        return done.returncode

    def _opener(self):
        def opening(manager, spec, attempt, *, more_merges, **_):
            running, repository = _running.get(), manager._repository
            running.worktree = MemoryWorktree(self._git, repository, spec, attempt, repository.root)
            return running.worktree.opened(more_merges)

        return opening

    def _send(self, request, **_) -> requests.Response:
        running, url = _running.get(), urlsplit(request.url)
        if not running.job.survives(f"{request.method} {url.path}"):
            running.task.cancel()
            raise requests.ConnectionError
        headers = {name.lower(): value for name, value in request.headers.items()}
        sent = (url.path, dict(parse_qsl(url.query)), headers, json.loads(request.body or "null"))
        serve = self.forge._serve_store if url.hostname == "store.invalid" else self.forge._serve
        reply, _ = serve(forge_server.Call(request.method, *sent))
        is_json = isinstance(reply.body, dict | list)
        body = json.dumps(reply.body).encode() if is_json else reply.body or b""
        kind = {"Content-Type": "application/json" if is_json else "text/html"}
        raw = HTTPResponse(
            io.BytesIO(body), kind | reply.headers, reply.status, preload_content=False
        )
        return _ADAPTER.build_response(request, raw)


_ADAPTER = requests.adapters.HTTPAdapter()
_build_parser = cache(parser.build_parser)


class _NoThread:
    def __init__(self, target, args, daemon) -> None:
        self.start = lambda: target(*args)


async def _nothing(*_) -> None:
    pass


async def _pause(call: str) -> None:
    running = _running.get()
    if not await running.job.pause(call):
        running.task.cancel()
        await asyncio.sleep(0)
        raise asyncio.CancelledError


async def _run_agent(host, command, *_) -> int:
    running = _running.get()
    job, worktree = running.job, running.worktree
    texts = command.stdin.decode(), worktree.read(SHARED)
    files, result = job.world.agent.answer(job, command.env, *texts)
    await _pause("agent")
    worktree.write(files)
    Path(command.env["BATON_RESULT"]).write_text(json.dumps(result))
    return 0
