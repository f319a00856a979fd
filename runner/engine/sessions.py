"""Choose the agent session that a prompt resumes."""

from runner.engine.messages import SessionRef
from runner.engine.node import Node
from runner.engine.run import Run
from runner.engine.scope import NodeScope
from runner.engine.states import STOPPED
from runner.language.definition import PromptAction


def session_for(run: Run, node: Node, prompt: PromptAction) -> SessionRef | None:
    earlier = node.previous
    source: Node | None = None
    if node.session:
        source = node  # resume the interrupted attempt's session
    elif prompt.continues_session or prompt.thread_session:
        source = earlier
    elif prompt.session_from:
        is_retry = earlier and earlier.session and earlier.status in STOPPED
        source = earlier if is_retry else NodeScope(run, node).resolve(prompt.session_from)
    if source and source.path not in run.paths_with_sessions:
        return None
    while source and not source.session:
        source = source.previous
    if not (source and source.session):
        return None
    session, driver = source.session, source.attempts[-1]["driver"]
    reference = SessionRef(step=source.path, tool=session["tool"], id=session["id"], driver=driver)
    if "handle" in session:
        reference["handle"] = session["handle"]
    return reference
