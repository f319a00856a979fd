"""Choose the agent session that a prompt resumes.

A tool continues its own session in place. Another tool has to copy it, and that copy then
*replaces* it for every later step, unless the copy is only a fork.
"""

import hashlib
import json

from runner.engine.background import background_for
from runner.engine.events import Attempt
from runner.engine.messages import Lease, Session, SessionRef
from runner.engine.node import Node
from runner.engine.run import Run
from runner.engine.scope import NodeScope
from runner.engine.states import STOPPED
from runner.language.definition import PromptAction, Step


def session_for(run: Run, node: Node, prompt: PromptAction) -> SessionRef | None:
    source = _source(run, node, prompt)
    found = (_latest_session(run, source) or _remembered(run, source)) if source else None
    if not found or run.is_dry_run:
        return found
    found = {**last_copy(run, found), "background": background_for(run, node)}
    if "rerun" in run.header:  # the stored session may have turns of steps that were not kept
        writer = run.session_writers.get(found.get("handle"))
        if not writer:
            found["version"] = ""  # as the thread had left it
        elif reused := writer.reused:
            found["version"] = version_name(reused["run"], writer.path, reused.get("number", 0))
    return found


def version_name(run: str, path: str, number: int) -> str:
    """Name a session as one pass of a step has left it."""
    return f"{run} {path} {number}"


def last_copy(run: Run, session: SessionRef) -> SessionRef:
    """Return the session in which this conversation went on, through any number of tools."""
    seen = set()
    while (key := _key(session)) in run.replaced_sessions and key not in seen:
        seen.add(key)
        node = run.replaced_sessions[key]
        session = session_ref(node) if node.session else session
    return session


def record_lease(run: Run, node: Node, lease: Lease) -> None:
    """Note which session a new attempt resumes, and whether it only gets a fork."""
    prompt = node.step.action
    if not ("session" in lease and isinstance(prompt, PromptAction) and run.header["format"] > 1):
        return
    key, source = _key(lease["session"]), _source(run, node, prompt)
    run.update_attempt(node, {**node.attempts[-1], "resumes": key})
    busy = {*run.leased.values(), *run.draining.values()}
    users = [each for each in busy if each.attempts[-1].get("resumes") == key]
    is_foreign = run.share is not None and source and run.share.isdisjoint(source.lineage())
    for each in sorted(users, key=lambda n: n.order) if is_foreign or users[1:] else ():
        if not each.attempts[-1].get("forks"):
            run.update_attempt(each, {**each.attempts[-1], "forks": True})


def record_report(run: Run, node: Node, attempt: Attempt, session: Session | None) -> None:
    """Let an attempt's copy replace the session that it was made from."""
    if not session or "resumes" not in attempt or attempt.get("forks"):
        return
    if session["how"] == "copied" and _key(session) != attempt["resumes"]:
        run.update(node, replaces=[*node.replaces, attempt["resumes"]])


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


def _source(run: Run, node: Node, prompt: PromptAction) -> Node | None:
    if node.session or prompt.continues_session or prompt.thread_session:
        return node  # its own session is that of an interrupted attempt
    if not prompt.session_from:
        return None
    earlier = node.previous
    is_retry = earlier and earlier.session and earlier.status in STOPPED
    return earlier if is_retry else NodeScope(run, node).resolve(prompt.session_from)


def _key(session: Session | SessionRef) -> str:
    return session.get("handle") or f"{session['tool']} {session['id']}"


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
