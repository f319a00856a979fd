"""Tells steps and users about files of the run folder that are not on this machine."""

from __future__ import annotations

import logging
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from runner.driver.step_variables import RUN_DIR_VARIABLES
from runner.driver.workflow_dir import scripts_of
from runner.engine.messages import Failure, Lease, RunFile
from runner.engine.node import Node
from runner.engine.retry import dependents_of
from runner.engine.run import Run
from runner.engine.transitions import failure
from runner.errors import Code
from runner.fs.file_info import format_paths
from runner.store.run_dir.records import Recorded

if TYPE_CHECKING:
    from runner.driver.steps.log_output import LogOutput

logger = logging.getLogger(__name__)

_WHY_LEFT_OUT = {
    "large": "the folder is over its limit of 10,000 files or 2 GiB",
    "special": "only regular files outside .git travel",
}


def names_variable(text: str) -> bool:
    return bool(re.search("|".join(RUN_DIR_VARIABLES), text))


def names_run_dir(lease: Lease, run_dir: Path) -> bool:
    """Whether the step's own text has the folder's variable, or a path in it."""
    texts = (lease.get("command", ""), lease.get("prompt", ""), lease.get("instructions", ""))
    text = "\n".join((*texts, *lease.get("env", {}).values()))
    return str(run_dir) in text or names_variable(text)


class Losses:
    def __init__(self, run: Run, recorded: Recorded) -> None:
        self._run, self._recorded = run, recorded
        self._has_warned = False
        self._later: dict[Node, set[Node]] = {}  # a writer -> the steps that come after it

    def check(
        self, lease: Lease, lost: Mapping[str, RunFile], run_dir: Path, output: LogOutput
    ) -> Failure | None:
        """Fail a step that names the folder and follows a lost file's writer. Tell any other."""
        text = f"The run folder lacks {format_paths(sorted(lost))}, which earlier steps left there."
        if not self._has_warned:
            self._has_warned = True
            logger.warning(f"{text} {self._causes(lost)}")
        if names_run_dir(lease, run_dir) or names_variable(scripts_of(self._run, lease)):
            if error := self._failure(self._run.nodes[lease["step"], lease["pass"]], lost):
                return error
            if "prompt" in lease:
                lease["prompt"] += f"\n\n{text}"
            output.line(f"baton: {text}")
        return None

    def with_hint(self, cause: Failure, lost: Mapping[str, RunFile]) -> Failure:
        if not lost or cause["code"] not in (Code.COMMAND_FAILED, Code.SETUP_FAILED):
            return cause
        hint = f" It may need {format_paths(sorted(lost))}, which the run folder lacks here."
        return {**cause, "message": cause["message"] + hint}

    def log_left_out(self, changes: Iterable[RunFile], output: LogOutput) -> None:
        for kind, why in _WHY_LEFT_OUT.items():
            if paths := sorted(each["path"] for each in changes if each["kind"] == kind):
                output.line(f"baton: Other machines will not get {format_paths(paths)}: {why}.")

    def _failure(self, node: Node, lost: Mapping[str, RunFile]) -> Failure | None:
        conflicts, lineage = self._recorded.conflicts, set(node.lineage())
        needed, writers = {}, set()
        for path, entry in lost.items():
            if entry["kind"] != "special" or path in conflicts:
                current = (each for each in self._recorded.writers.get(path, ()) if each.is_current)
                if before := [
                    each for each in current if not lineage.isdisjoint(self._after(each))
                ]:
                    needed[path] = entry
                    writers.update(before)
        if not needed:
            return None
        message = (
            f"It uses the run folder, which lacks {format_paths(sorted(needed))}. "
            f"{self._causes(needed)}"
        )
        if not needed.keys() <= conflicts:
            first = min(writers, key=lambda each: each.order)
            message += (
                " Give a job the handoff that has them and retry, or write them again, and repeat "
                f"all that follows, with `baton retry {self._run.id} '{first.path}'`."
            )
        return failure(Code.MISSING_ARTIFACT, message)

    def _after(self, writer: Node) -> set[Node]:
        if writer not in self._later:
            around = (each for each in writer.lineage() if not each.is_root)
            self._later[writer] = {n for each in around for n in dependents_of(each.parent, [each])}
        return self._later[writer]

    def _causes(self, lost: Mapping[str, RunFile]) -> str:
        causes: dict[str, None] = {}
        for path, entry in lost.items():
            if path in self._recorded.conflicts:
                cause = (
                    "Several shards wrote one file, and their versions are beside it as "
                    "NAME.shard-N: give each item a file of its own."
                )
            elif why := _WHY_LEFT_OUT.get(entry["kind"]):
                cause = f"Some stayed on another machine, since {why}."
            else:
                cause = "Its files travel in the handoff, and not in the run ref."
            causes[cause] = None
        return " ".join(causes)
