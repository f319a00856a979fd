"""Bring the sessions that a thread's earlier runs had into this run, with what those runs did.

Each session is copied, so runs that resume it at once cannot affect each other.
"""

import asyncio
import hashlib
import logging
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from tempfile import mkdtemp

from runner.agents.sessions import SessionStore, UnusableSessionError
from runner.driver.run_context import RunContext
from runner.engine.background import RUN_LIMIT, describe_run
from runner.engine.messages import Memory, SessionRef
from runner.engine.requirements import all_steps
from runner.engine.run import Run
from runner.engine.sessions import has_thread_session, last_copy, session_ref, thread_key
from runner.engine.teardown import has_outcome
from runner.errors import BatonError, Code
from runner.fs.temporary import TemporaryFolder
from runner.memory.earlier_runs import EarlierRun, runs_here, runs_on_origin
from runner.memory.trust import trust_of
from runner.project.forge_client import ForgeClient, thread_of
from runner.project.project import Project
from runner.project.remote.sources import RunSources, state_key
from runner.project.runs import is_from_ci

logger = logging.getLogger(__name__)

SESSION_LIMIT = 100  # that one run takes over
BACKGROUND_LIMIT = 2 * RUN_LIMIT  # characters, for all the earlier runs


async def recall(context: RunContext, forge: ForgeClient | None, folders: Sequence[Path]) -> None:
    """Record the fact `memory`, and copy its sessions into the run's folder.

    `folders` may hold earlier runs' handoffs, which then need no download.
    """
    project, run = context.project, context.store.run
    thread = thread_of(run)
    if not thread or has_outcome(run) or not _lacks_a_session(run):
        return
    forge = forge or ForgeClient(project, context.secrets)
    with TemporaryFolder(project.home.root) as scratch:
        if is_from_ci(run) and project.has_origin:
            earlier = await runs_on_origin(project, run, thread, scratch)
        else:
            earlier = runs_here(project, run, thread)
        earlier = await _trusted(run, earlier, forge)
        if not (latest := _latest_sessions(earlier)):
            return
        # A handle may have come down through several runs, each with its own content.
        sessions = {key: _copy_of(source) for key, source in latest.items()}
        store = SessionStore(context.folder.sessions)
        for each in earlier:
            handles = {
                source["handle"]: sessions[key]["handle"]
                for key, source in latest.items()
                if source["run"] == each.run.id and not store.has(sessions[key]["handle"])
            }
            if handles:
                await _copy(project, forge, each, handles, store, scratch, folders)
    memory = Memory(sessions=sessions, background=context.masker.text(_background(earlier)))
    if memory != run.root.memory:
        with context.store.change("recall", clock_ran=False) as run:
            run.update(run.root, memory=memory)


def _lacks_a_session(run: Run) -> bool:
    """Whether a step with `session: thread` may yet need one from another run."""
    nodes = [node for node in run.latest.values() if node.has_action]
    having = {id(node.step) for node in nodes if node.path in run.paths_with_sessions}
    lacking = {id(node.step) for node in nodes if node.path not in run.paths_with_sessions}
    steps = filter(has_thread_session, all_steps(run.definitions))
    return any(id(step) in lacking or id(step) not in having for step in steps)


async def _trusted(run: Run, earlier: list[EarlierRun], forge: ForgeClient) -> list[EarlierRun]:
    if not earlier:
        return []
    own, *others = await trust_of([run, *(each.run for each in earlier)], forge)
    kept = [each for each, trust in zip(earlier, others, strict=True) if trust >= own]
    if left_out := [each.run.id for each in earlier if each not in kept]:
        logger.info(
            f"This run does not remember {', '.join(left_out)}, which read a fork's code or was "
            "not started by a writer."
        )
    return kept


def _latest_sessions(earlier: list[EarlierRun]) -> dict[str, SessionRef]:
    """Return the session in which each step's conversation last went on, by `thread_key`."""
    found: list[tuple[tuple[bool, float], str, SessionRef]] = []
    for each in earlier:
        used: dict[str, float] = {}  # by handle, since other steps may have continued it
        # Another step may have continued what a step that did not run had remembered.
        latest = dict(each.run.root.memory["sessions"]) if each.run.root.memory else {}
        for node in each.run.nodes.values():
            if handle := node.session and node.session.get("handle"):
                used[handle] = max(used.get(handle, 0), node.attempts[-1]["began"])
                if has_thread_session(node.step):
                    latest[thread_key(node)] = session_ref(node)
        for key, first in latest.items():
            last = last_copy(each.run, first)
            if (at := used.get(last.get("handle", ""))) is not None:
                found.append(((not each.inherited, at), key, {**last, "run": each.run.id}))
    sessions: dict[str, SessionRef] = {}
    for _, key, reference in sorted(found, key=lambda entry: entry[0], reverse=True):
        if len(sessions) < SESSION_LIMIT:
            sessions.setdefault(key, reference)
    return sessions


def _copy_of(source: SessionRef) -> SessionRef:
    handle = hashlib.sha256(ascii((source["run"], source["handle"])).encode()).hexdigest()[:32]
    return {**source, "handle": handle}


def _background(earlier: list[EarlierRun]) -> str:
    limit, texts = min(RUN_LIMIT, BACKGROUND_LIMIT // len(earlier)), []
    for run, *_ in earlier:
        title = f"An earlier run, {run.id} ({run.root.status})"
        texts.append(describe_run(run, run.nodes.values(), title, limit))
    return "\n\n".join(texts)


async def _copy(
    project: Project,
    forge: ForgeClient,
    earlier: EarlierRun,
    handles: dict[str, str],
    target: SessionStore,
    scratch: Path,
    folders: Sequence[Path],
) -> None:
    """Copy those that can still be had. A step whose session is missing starts a fresh one."""
    folder = project.home.run_folder(earlier.run.id).sessions
    if earlier.state:
        sources = RunSources(project, earlier.run.id, state_key(project), scratch)
        sources.recorded, unpacked = earlier.state, Path(mkdtemp(dir=scratch))
        with suppress(BatonError):  # a damaged one is as good as none
            sources.read_handoffs(folders)
        sources.handoffs = [each for each in sources.handoffs if each.extends(earlier.state)]
        if not (sources.handoffs or forge.token):
            logger.warning(f"this job has no token to download the sessions of run {sources.run}.")
            return
        await sources.fetch_artifact(forge)
        for handoff in sources.handoffs:
            await asyncio.to_thread(handoff.unpack, unpacked, ("sessions",))
        folder = unpacked / "sessions"
    source = SessionStore(folder)
    for theirs, own in handles.items():
        try:
            with suppress(UnusableSessionError):
                await asyncio.to_thread(target.save, own, source.load(theirs))
        except OSError as error:
            message = f"A session could not be copied: {error}."
            raise BatonError(Code.SYSTEM_ERROR, message, cause=error) from error
