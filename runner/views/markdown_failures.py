"""Renders why a run failed as Markdown, and what became of the work that it did not deliver."""

import re
from collections.abc import Iterator, Sequence
from shlex import quote

from providers.job import Job
from providers.markdown import code_block, inline
from runner.engine.answers import answering_prompts
from runner.engine.delivery import ancestors
from runner.engine.node import Node
from runner.engine.retry_advice import needs_new_run, to_set_up_again
from runner.engine.run import Run
from runner.engine.states import Status
from runner.errors import Code
from runner.language.definition import CommandAction
from runner.secrets.masker import Masker
from runner.views.finally_text import set_up_command, set_up_text
from runner.views.markdown_gates import takes_comments
from runner.views.markdown_parts import (
    MAX_PER_KIND,
    code,
    fit_parts,
    link,
    masked,
    masked_block,
    size,
    step_name,
)
from runner.views.markdown_results import answer_markdown, delivering_passes
from runner.views.phrases import clipped, count, name_list
from runner.views.priority import causes

NEW_RUN = "A retry would fail in the same way. Mend the cause, and start a new run."
_FAILURE_BYTES, _BRANCH_BYTES, _ANSWER_BYTES = 10_000, 1500, 2500
_LOG_BYTES, _LOG_LINES, _LOG_COLUMNS, _COMMAND_CHARACTERS = 3000, 40, 300, 300
_COLOUR = r"\x1b\[[ -?]*[@-~]?"


def failures_markdown(run: Run, masker: Masker, job: Job) -> Iterator[str]:
    groups, loops = _causes_and_loops(run)
    parts = (_failure(nodes, loops.get(nodes[0]), masker) for nodes in groups)
    yield from fit_parts(_FAILURE_BYTES, parts, len(groups), "failure")
    if run.root.status is not Status.FAILED:
        return
    yield from _undelivered(run, masker, job)
    if not run.root.end:
        yield from _ways_on(run, job)


def _ways_on(run: Run, job: Job) -> Iterator[str]:
    if needs_new_run(run):
        yield NEW_RUN
        return
    ways = ["re-run the job"] if job.kind != "generic" else []
    if takes_comments(run, job):
        ways.append(f"comment {code(f'/baton retry {run.id}')}")
    ways.append(f"run {code(f'baton retry {run.id} && baton resume {run.id}')} in a clone")
    yield f"To try again and keep what succeeded, {', or '.join(ways)}."
    if paths := to_set_up_again(run):
        ways = [f"run {code(set_up_command(run.id, paths))} in a clone"]
        if takes_comments(run, job) and len(paths) == 1:
            ways.insert(0, f"comment {code(f'/baton retry {run.id} {quote(paths[0])}')}")
        yield f"Its {inline(set_up_text(paths))} instead. To do so, {', or '.join(ways)}."


def failed_again_markdown(run: Run, masker: Masker, job: Job) -> str:
    """Render the comment that tells a thread that a retry has failed too."""
    title = f"**❌ Run {run.id} of {inline(run.definitions.name)} failed again.**"
    what = what_failed(run, masker)
    log = f", and so does {link('the log', job.url)} of its job" if job.url else ""
    return " ".join((title, *what, f"Its status comment above says more{log}.\n"))


def what_failed(run: Run, masker: Masker) -> list[str]:
    """Return a sentence for each of the run's first failures."""
    return [f"{_what_failed(nodes, masker)}." for nodes in _causes_and_loops(run)[0][:3]]


def _causes_and_loops(run: Run) -> tuple[list[list[Node]], dict[Node, Node]]:
    """Return the failures, less the loops that only ran out on one, and each such step's loop."""
    groups = causes(run)
    shown = {node for nodes in groups for node in nodes}
    loops = {step: node for node in shown for step in _still_failing(node) if step in shown}
    explained = set(loops.values())
    kept = ([node for node in nodes if node not in explained] for nodes in groups)
    return list(filter(None, kept)), loops


def _still_failing(node: Node) -> Iterator[Node]:
    """If the node's loop ran out, yield the other steps in it that failed in its last pass."""
    if not node.failure or node.failure["code"] != Code.LOOP_EXHAUSTED:
        return
    inside = list(node.children.values())
    if node.is_step and node.step.loop and not inside:
        inside = [node.parent.children[name] for name in node.step.loop.range]
    for step in inside:
        if step is not node and step.status is Status.FAILED:
            yield from (step, *step.descendants())


def _what_failed(nodes: Sequence[Node], masker: Masker) -> str:
    failure, names = nodes[0].failure, name_list([node.path or "The run" for node in nodes], "step")
    assert failure
    return f"{inline(names)} failed: {masked(failure['code'], masker)}"


def _failure(nodes: Sequence[Node], loop: Node | None, masker: Masker) -> str:
    node = nodes[0]
    assert node.failure
    parts = [f"#### ❌ {_what_failed(nodes, masker)}"]
    if loop:
        limit = loop.flow.loop if loop.children and loop.workflow else loop.step.loop
        passes = count(limit.max_iterations, "pass") if limit else "all passes"
        name = inline(clipped(loop.path, 200) or "the workflow")
        parts.append(f"It still fails after {passes} of the loop of {name}.")
    # Steps are grouped by their message, so their commands and logs may differ.
    action = node.step.action if not node.is_root and node.has_action and node.attempts else None
    script = action.script.strip() if isinstance(action, CommandAction) else None
    if script is None or node.failure["code"] not in (Code.COMMAND_FAILED, Code.TIMEOUT):
        return "\n\n".join((*parts, masked_block(node.failure["message"], masker)))
    of = f" of {step_name(node.path, node.number)}" if len(nodes) > 1 else ""
    command = code_block(clipped(masker.text(script), _COMMAND_CHARACTERS))
    parts += [f"The command{of}:", command, masked_block(node.failure["message"], masker)]
    if end := _log_end(node.log or "", masker):
        parts += ["The end of its log:", end]
    return "\n\n".join(parts)


def _log_end(log: str, masker: Masker) -> str:
    # Colours may split a secret, so mask after they are gone, and before anything is cut.
    text = masker.for_logs.text(re.sub(_COLOUR, "", log))
    lines = (line.rstrip().rpartition("\r")[2] for line in text.split("\n"))
    kept = [clipped(line, _LOG_COLUMNS) for line in lines if line][-_LOG_LINES:]
    while len(kept) > 1 and size(code_block("\n".join(kept))) > _LOG_BYTES:
        del kept[0]
    return code_block("\n".join(kept)) if kept else ""


def _undelivered(run: Run, masker: Masker, job: Job) -> Iterator[str]:
    steps = (node for node in run.root.descendants() if node.step.deliver and not node.is_fan_out)
    stopped = [node for node in steps if node.stopped or node.skip in ("stop", "cut")]
    if not stopped:
        return
    delivered = delivering_passes(run)
    names = inline(name_list([node.path for node in stopped], "step"))
    yield f"#### 📦 Not delivered: {names}" if delivered else "#### 📦 Nothing was delivered"
    if branches := _branches_with_work(run, delivered):
        lines = (_branch(run, node, masker, job) for node in branches)
        yield from fit_parts(_BRANCH_BYTES, lines, len(branches), "branch")
    prompts = answering_prompts(stopped[0])
    if not prompts:
        return
    first, last = (answer_markdown(prompts[at], masker, _ANSWER_BYTES) for at in (0, -1))
    agent = f"The agent of {step_name(stopped[0].path, 1)}" if stopped[1:] else "The agent"
    if first:
        yield f"{agent} answered:\n\n{first}"
    if last and last != first:
        yield f"Its last answer:\n\n{last}"


def _branches_with_work(run: Run, delivered: Sequence[Node]) -> list[Node]:
    """Return the branch nodes on origin whose work is neither delivered nor on another of them."""
    current = (node for node in run.branch_nodes.values() if node.is_current and node.tip)
    pushed = [node for node in current if node.tip == node.pushed != node.first_from]
    done = [node.branch_node for node in delivered if node.branch_node]
    below = {each for node in (*done, *pushed[-MAX_PER_KIND:]) for each in ancestors(run, node)}
    below.update(done)
    return [node for node in pushed if node not in below]


def _branch(run: Run, node: Node, masker: Masker, job: Job) -> str:
    name, base = code(clipped(masker.text(run.branch(node)), 300)), run.base["commit"]
    if job.repository and base and node.tip:
        name = link(name, job.repository.range_url(base, node.tip))
    return f"The work is on the branch {name}."
