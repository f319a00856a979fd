"""Choose the agent session that a prompt resumes."""

import hashlib
import json

from runner.engine.background import background_for
from runner.engine.messages import SessionRef
from runner.engine.node import Node
from runner.engine.run import Run
from runner.engine.scope import NodeScope
from runner.engine.states import STOPPED
from runner.language.definition import PromptAction, Step


def session_for(run: Run, node: Node, prompt: PromptAction) -> SessionRef | None:
    earlier = node.previous
    source: Node | None = None
    if node.session or prompt.continues_session or prompt.thread_session:
        source = node  # its own session is that of an interrupted attempt
    elif prompt.session_from:
        is_retry = earlier and earlier.session and earlier.status in STOPPED
        source = earlier if is_retry else NodeScope(run, node).resolve(prompt.session_from)
    found = (_latest_session(run, source) or _remembered(run, source)) if source else None
    if not found or run.is_dry_run:
        return found
    return {**found, "background": background_for(run, node)}


def session_ref(node: Node) -> SessionRef:
    assert node.session
    session, driver = node.session, node.attempts[-1]["driver"]
    reference = SessionRef(step=node.path, tool=session["tool"], id=session["id"], driver=driver)
    if "handle" in session:
        reference["handle"] = session["handle"]
    return reference


def has_thread_session(step: Step) -> bool:
    return isinstance(step.action, PromptAction) and step.action.thread_session


def thread_key(node: Node) -> str:
    """Name a step across runs, in which an item may have another index."""
    names = (each.step.id if each.is_step else _digest(each.item) for each in node.lineage())
    return ".".join(reversed([*names][:-1]))


def _digest(item: object) -> str:
    return hashlib.sha256(json.dumps(item, sort_keys=True).encode()).hexdigest()[:12]


def _latest_session(run: Run, step: Node) -> SessionRef | None:
    source = step if step.path in run.paths_with_sessions else None
    while source and not source.session:
        source = source.previous
    return session_ref(source) if source else None


def _remembered(run: Run, step: Node) -> SessionRef | None:
    memory = run.root.memory
    if not (memory and has_thread_session(step.step)):
        return None
    return memory["sessions"].get(thread_key(step))
