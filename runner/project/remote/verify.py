"""Verify a run from a handoff. It is untrusted, because an agent ran in the job that wrote it."""

from collections.abc import Awaitable, Callable, Collection, Iterator
from itertools import chain
from typing import NamedTuple

from runner.agents.registry import TOOLS
from runner.engine import history
from runner.engine.audit import find_violations, passed_required_gates
from runner.engine.events import NodeKey
from runner.engine.lineage import target_of
from runner.engine.node import Node
from runner.engine.requirements import all_steps
from runner.engine.run import Run
from runner.engine.states import Status
from runner.engine.waits import delivering_node, event_thread, outputs_for, wait_of
from runner.errors import BatonError, Code
from runner.fs.untrusted_paths import is_safe_path
from runner.language.pull import pins_the_same
from runner.project.commit_files import folder_at
from runner.project.project import Project
from runner.store.run_dir.records import is_inside
from runner.workspace.repository import HEADS, is_branch_name


class TrustedFacts(NamedTuple):
    """What this driver knows independently of the handoff."""

    branches: Collection[str]  # named by the job's own context
    commits: Collection[str]
    recorded: list[str]  # the prefix of the history that the run ref also has
    confirms: Callable[[Node], Awaitable[bool]] | None = None  # checks a gate's answer
    difference: Callable[[], Awaitable[str | None]] | None = None  # from the requested run


async def verify(project: Project, run: Run, trusted_facts: TrustedFacts) -> None:
    """Raise `handoff_untrusted` unless this run may be driven here."""
    with history.unreadable_if_damaged():
        problem = next(
            chain(find_violations(run), _unsafe_artifact_paths(run), _fork_work(run)), None
        )
    if problem:
        raise _untrusted(run, f"by its history, {problem}")
    head = await project.head()
    branches = {
        *trusted_facts.branches,
        head["ref"],
        run.base["ref"] if trusted_facts.recorded else None,
    }
    target = run.base["ref"]
    # A person's event may start a run on one of Baton's own pull requests.
    may_be_own = bool(run.config_commit and target_of(run)["commit"])
    known_target = target in branches and (may_be_own or not (target or "").startswith("baton/"))
    if target and not known_target and any(step.deliver for step in all_steps(run.definitions)):
        raise _untrusted(
            run,
            f"it delivers to the branch {target!r}, which neither this checkout nor the run ref "
            "names. Run this on that branch",
        )
    own = {*trusted_facts.commits, head["commit"]}
    base = run.base["commit"]
    kept = project.home.read_workflow_cache(project.folder_name)
    own_definitions = pins_the_same(project.files, kept, run.definitions, TOOLS)
    # Always verify the base: steps run on it, and protected paths are compared with it.
    # A pull request's head may have been rewritten since the run ref recorded it.
    is_recorded = trusted_facts.recorded and (own_definitions or run.config_commit)
    if not (base in own or is_recorded or (run.is_fork and run.config_commit)):
        branch = target if known_target else None
        if not await _in_history(project, base, head["commit"], branch):
            reason = f"its base, {base}, is in the history of neither this checkout nor its branch"
            raise _untrusted(run, reason)
    if run.config_commit:
        await _verify_config(project, run, run.config_commit, trusted_facts)
    elif not own_definitions and not await _is_pinned_at(project, run, base):
        raise _untrusted(
            run,
            f"its workflow files differ from those in {project.folder_name}, both in this checkout "
            "and at its base commit. Commit changes to them before the run starts",
        )
    if (
        not trusted_facts.recorded
        and trusted_facts.difference
        and (found := await trusted_facts.difference())
    ):
        raise _untrusted(run, found)
    await _confirm_gates(run, trusted_facts)
    _confirm_waits(run, trusted_facts)


async def _verify_config(project: Project, run: Run, commit: str, facts: TrustedFacts) -> None:
    """Check a run on a pull request's head. The checkout proves nothing: it may be that head."""
    if not await _is_on_trusted_branch(project, run, commit, facts):
        raise _untrusted(
            run,
            f"its configuration comes from {commit}, which is on neither origin's default branch "
            "nor the branch that the pull request targets. Start a new run",
        )
    if not await _is_pinned_at(project, run, commit):
        raise _untrusted(
            run,
            f"its workflow files differ from those in {project.folder_name} at {commit}, and a "
            "pull request's head gives only code. Merge changes to them before the run starts",
        )


async def _is_on_trusted_branch(
    project: Project, run: Run, commit: str, facts: TrustedFacts
) -> bool:
    repository = project.repository
    known = [each for each in facts.commits if each != run.base["commit"]]
    if commit in known:
        return True
    if not (repository and project.has_origin):
        return False
    refs = ["HEAD"]
    # Only the run ref's word is taken for the target.
    target = target_of(run)["ref"] if facts.recorded else None
    if target and is_branch_name(target) and not target.startswith("baton/"):
        refs.append(HEADS + target)
    listed = await repository.origin.ls_remote(*refs)
    tips = [*(listed[ref] for ref in refs if ref in listed), *known]
    if commit in tips:
        return True
    for tip in tips:
        if await repository.is_ancestor(commit, tip):
            return True
    return False


def _fork_work(run: Run) -> Iterator[str]:
    if run.is_fork and (run.branch_nodes or run.strays):
        yield "it has commits on a fork's head, where no step may write"


def _unsafe_artifact_paths(run: Run) -> Iterator[str]:
    for node in run.run_dir_users:
        for entry in (each for record in node.run_files for each in record["files"]):
            if not is_inside(entry):
                yield f"{node.title} left {entry['path'][:200]!r}, which is outside the run folder"
    for node in run.nodes.values() if run.has_artifacts else ():
        for path in (artifact["path"] for artifact in node.artifacts):
            if not is_safe_path(path):
                yield f"{node.title} built {path[:200]!r}, which is outside its folder"


async def _in_history(
    project: Project, commit: str | None, head: str | None, branch: str | None
) -> bool:
    repository = project.repository
    if not (repository and commit):
        return False
    if head and await repository.is_ancestor(commit, head):
        return True
    tip = await repository.fetch_branch(branch) if branch and project.has_origin else None
    return bool(tip and await repository.is_ancestor(commit, tip))


async def _is_pinned_at(project: Project, run: Run, commit: str | None) -> bool:
    repository = project.repository
    if not (repository and commit and project.folder.is_relative_to(project.root)):
        return False
    folder = await folder_at(repository, commit, project.folder_name)
    return pins_the_same(folder, {}, run.definitions, TOOLS)


async def _confirm_gates(run: Run, trusted_facts: TrustedFacts) -> None:
    """Require independent confirmation of the answer to each required gate that was passed."""
    passed = passed_required_gates(run)
    on_record: dict[NodeKey, object] = {}
    if passed:
        lines = (line for line in trusted_facts.recorded[1:] if '"answer"' in line)
        patches = (patch for entry in history.parse_events(lines) for patch in entry["nodes"])
        on_record = {key: facts["answer"] for key, _, facts in patches if "answer" in facts}
    for node in passed:
        if on_record.get(node.key) == node.answer:
            continue
        if not (trusted_facts.confirms and await trusted_facts.confirms(node)):
            raise _untrusted(
                run,
                f'it has passed the required gate "{node.path}", and neither the run ref, this '
                "job's --respond nor a comment confirms that. Answer it in a job that may push, "
                "or give this job the same --respond",
            )


def _confirm_waits(run: Run, trusted_facts: TrustedFacts) -> None:
    """Require the run ref to have each wait's result. Only a job that writes there runs a wait."""
    waits = [n for n in run.nodes.values() if wait_of(n)]
    on_record: dict[NodeKey, dict[str, object]] = {node.key: {} for node in waits}
    for entry in history.parse_events(trusted_facts.recorded[1:] if waits else ()):
        for key, _, facts in entry["nodes"]:
            if key in on_record:
                on_record[key].update(facts)
    for node in waits:
        recorded = on_record[node.key]
        has_result = (node.outputs, node.status is Status.SUCCEEDED) == (
            recorded.get("outputs"),
            recorded.get("status") == Status.SUCCEEDED,
        )
        has_seen = (node.watched, node.work) == (recorded.get("watched"), recorded.get("work"))
        has_time = node.parked in (None, recorded.get("parked")) or not _has_thread(run, node)
        if not (has_seen and has_time and (has_result or _ends_by_itself(run, node))):
            raise _untrusted(
                run,
                f'the run ref does not confirm the result of the wait "{node.path}". Go on from '
                "the run ref, without this handoff",
            )


def _has_thread(run: Run, node: Node) -> bool:
    """A wait with none is a plain pause, which any job may park."""
    return bool(event_thread(run) or delivering_node(run, node))


def _ends_by_itself(run: Run, node: Node) -> bool:
    """Whether the engine may have given the wait its outputs, with no look at the forge."""
    if node.watched:
        return False
    if node.status is not Status.SUCCEEDED:  # its loop may have run out
        ran_out = node.step.loop and node.turn > node.step.loop.max_iterations
        return bool(ran_out and node.previous and node.outputs == node.previous.outputs)
    thread = event_thread(run)
    is_on_pr = (thread and thread["kind"] == "request") or delivering_node(run, node)
    reasons = ("nothing",) if thread else ("nothing", "expired")
    return not is_on_pr and node.outputs in map(outputs_for, reasons)


def _untrusted(run: Run, reason: str) -> BatonError:
    return BatonError(Code.HANDOFF_UNTRUSTED, f"Nothing of run {run.id} was run here: {reason}.")
