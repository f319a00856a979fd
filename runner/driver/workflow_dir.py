"""Writes out a workflow's pinned folder, which its steps find at $BATON_WORKFLOW_DIR.

Each attempt, and each setup, gets a copy of its own, so that no step's edits reach another step.
"""

import asyncio
import shutil
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from runner.engine.messages import Lease
from runner.engine.requirements import inherited
from runner.engine.run import Run
from runner.fs.files import atomic_replace, remove
from runner.fs.untrusted_paths import create_parents
from runner.language.layout import MODES, VARIABLES
from runner.store.home import RunFolder


def variables_for(copy: Path | None) -> dict[str, str]:
    return dict.fromkeys(VARIABLES, str(copy)) if copy else {}


def step_folder(run: Run, lease: Lease) -> str | None:
    """Return the folder of the file that defines the step. A called file has its own, or none."""
    if "command" not in lease and "prompt" not in lease:
        return None
    parents = run.nodes[lease["step"], lease["pass"]].lineage()
    return next(each.workflow.folder for each in parents if each.workflow)


def setup_folder(run: Run, lease: Lease) -> str | None:
    """Return the folder of the file that defines the step's setup, which may be a caller."""
    setup = inherited(run.nodes[lease["step"], lease["pass"]]).setup if "setup" in lease else None
    return setup.folder if setup else None


def scripts_of(run: Run, lease: Lease) -> str:
    """Return the text of the folder's files that the step's command or prompt names."""
    text, holder = lease.get("command") or lease.get("prompt", ""), step_folder(run, lease)
    if not (holder and any(name in text for name in VARIABLES)):
        return ""
    own = (path for path in run.definitions.files if path.startswith(f"{holder}/"))
    return "\n".join(run.definitions.files[path] for path in own if path.rpartition("/")[2] in text)


@asynccontextmanager
async def temporary_copy(run: Run, holder: str | None, scratch: Path) -> AsyncIterator[Path | None]:
    """Yield a copy beside `scratch`. Inside that, Landlock could not keep it read-only."""
    if not holder:
        yield None
        return
    parent = scratch.with_name(f"{scratch.name}.workflow")
    try:
        remove(parent)
        yield _write(run.definitions.files, holder, parent)
    finally:
        with suppress(OSError):  # the next driver clears what is left
            await asyncio.to_thread(remove, parent)


def lend(folder: RunFolder, run: Run, lease: Lease | None) -> None:
    """Give an outside driver's lease its copies, and remove those of attempts that have ended."""
    if not any(flow.folder for flow in run.definitions.workflows.values()):
        return
    lent = folder.path / "lent-workflows"
    for each in lent.glob("[!.]*"):
        attempt = each.name.partition(".")[0]
        if attempt in run.attempts and attempt not in run.leased and attempt not in run.draining:
            shutil.rmtree(each, ignore_errors=True)
    if not lease:
        return

    def copy_of(holder: str, use: str) -> Path:
        parent = lent / f"{lease['attempt']}.{use}"
        if not parent.exists():  # a lease that is sent again keeps its copy
            lent.mkdir(exist_ok=True)
            with atomic_replace(parent) as draft:
                _write(run.definitions.files, holder, draft)
        return parent / holder.rpartition("/")[2]

    if holder := step_folder(run, lease):
        copy = copy_of(holder, "step")
        lease["workflowDir"] = str(copy)
        if "command" in lease:  # so it also works with a driver that does not know the field
            lease["env"] = variables_for(copy) | lease["env"]
    if holder := setup_folder(run, lease):
        lease["setup"]["workflowDir"] = str(copy_of(holder, "setup"))


def _write(files: Mapping[str, str], holder: str, parent: Path) -> Path:
    from runner.language.workflow_folder import EXECUTABLE, modes_in

    copy = parent / holder.rpartition("/")[2]
    parent.mkdir(mode=0o700)
    copy.mkdir()
    modes = modes_in(files.get(f"{holder}/{MODES}"))
    for path in (each for each in modes if f"{holder}/{each}" in files):
        file = create_parents(copy, path)
        file.write_bytes(files[f"{holder}/{path}"].encode())
        file.chmod(0o755 if modes[path] == EXECUTABLE else 0o644)
    return copy
