"""Gives a driver's steps the run folder, and records what they leave in it."""

from __future__ import annotations

import asyncio
import json
import logging
import os
from collections.abc import Iterable
from contextlib import suppress
from itertools import islice
from typing import TYPE_CHECKING, NamedTuple

from runner.driver.run_dir_losses import Losses
from runner.driver.task import Task
from runner.engine.messages import Failure, Lease, RunFile, RunFiles
from runner.engine.run import Run, is_built_in
from runner.engine.teardown import is_tearing_down
from runner.engine.transitions import failure
from runner.errors import BatonError, Code
from runner.fs.file_info import format_paths
from runner.secrets.masker import Masker
from runner.store.database import Store
from runner.store.home import RunFolder
from runner.store.run_dir import lifetime
from runner.store.run_dir.records import Recorded, earlier_places, is_inside, relocate

if TYPE_CHECKING:
    from runner.driver.steps.log_output import LogOutput
    from runner.store.run_dir.contents import Contents

logger = logging.getLogger(__name__)


class _Attempt(NamedTuple):
    secrets: frozenset[str]  # those that it was given
    changes: dict[str, RunFile]  # since it began, by any step: a shared folder cannot tell which


class RunDir:
    """Call `open`, then `begin` and `end` around each attempt, and `close` when none is running."""

    def __init__(self, folder: RunFolder, store: Store, masker: Masker, *, is_shard: bool) -> None:
        self._folder, self._path, self._store, self._masker = folder, folder.run_dir, store, masker
        self._recorded = Recorded(store.run)
        self._losses = Losses(store.run, self._recorded)
        self._sequence, self._is_shard = self._recorded.sequence, is_shard
        self._shard: list[str] | None = None
        self._places = earlier_places(store.run, self._path)
        self._contents: Contents | None = None  # until the folder is used
        self._attempts: dict[Task, _Attempt] = {}
        self._unrecorded = 0  # attempts that may have left changes which no record has
        self._has_begun = False
        self._users = len(store.run.run_dir_users)  # the steps whose files it knows of
        self._lock = asyncio.Lock()

    async def open(self, *, keeps: bool = False) -> None:
        """Bring the folder to what the history says, unless this machine has it so already."""
        run = self._store.run
        if not lifetime.is_needed(run):
            return
        try:
            left = lifetime.read_state(self._folder) if self._path.is_dir() else None
            lifetime.create(self._folder)
            if self._recorded.entries or self._is_used():
                lifetime.write_state(self._folder, lifetime.IN_USE)
                # `finally` may need what an interrupted step wrote, and that step will not rerun.
                keeps |= _outsider_was_last(run) or (
                    left == lifetime.IN_USE and is_tearing_down(run)
                )
                changes = await asyncio.to_thread(self._restore, left, keeps)
                if changes and not self._is_shard:
                    with self._store.change("run folder", clock_ran=False):
                        run.update(run.root, run_files=[*run.root.run_files, self._record(changes)])
            self.close()
            if not self._is_shard:  # its handoff also stands for the run as it was at the scatter
                entries = Recorded(run).entries.values()
                lifetime.drop_copies(self._folder, run, [each.get("sha256") for each in entries])
        except OSError as error:
            raise self._error(error) from error

    def begin(self, task: Task, output: LogOutput) -> Failure | None:
        """Return a failure if the step must not start, because files that it may need are lost."""
        lease = task.lease
        try:
            lifetime.create(self._folder)
            if not self._has_begun:
                lifetime.write_state(self._folder, lifetime.IN_USE)
                self._has_begun, self._shard = True, _shard_of(self._store.run)
            self._add_kept_files()
        except OSError as error:
            raise self._error(error) from error
        relocate(lease, self._places, self._path)
        lost = self._contents.lost if self._contents else None
        if lost and (refusal := self._losses.check(lease, lost, self._path, output)):
            return refusal
        self._attempts[task] = _Attempt(_secrets_of(lease), {})
        return None

    async def check(self, task: Task) -> Failure | None:
        """Store the folder's changes so far. Return a failure if the step left a secret in it."""
        try:
            if not (self._contents or self._is_used()):
                return None
            async with self._lock:
                lifetime.create(self._folder)
                changes, secrets = await asyncio.to_thread(self._use().look)
                for attempt in self._attempts.values():
                    attempt.changes.update((each["path"], each) for each in changes)
                own = sorted(path for path in secrets if self._is_only_suspect(task, secrets[path]))
                if own:
                    await asyncio.to_thread(self._use().undo, own)
        except OSError as error:
            return failure(Code.MISSING_ARTIFACT, f"The run folder could not be saved: {error}.")
        return _secret_failure(own, secrets) if own else None

    async def end(self, task: Task, outputs: object, output: LogOutput) -> Failure | None:
        """Like `check`, and add what changed while the attempt ran to its report."""
        if task not in self._attempts:
            return None
        error = await self.check(task)
        changes = list(self._attempts.pop(task).changes.values())
        # A later job must know this path, to replace it in what it reads from these outputs.
        place = f"{self._folder.id}/{self._path.name}"
        if changes or (outputs and place in json.dumps(outputs, default=str)):
            task.result["run_files"] = self._record(changes)
        self._losses.log_left_out(changes, output)
        return error

    async def abandon(self, task: Task) -> None:
        """Record nothing of an attempt that will start again, so the next driver undoes it."""
        if (attempt := self._attempts.pop(task, None)) and (self._contents or self._is_used()):
            self._unrecorded += 1
            with suppress(OSError):
                async with self._lock:
                    differences = await asyncio.to_thread(self._use().differences)
                    if not (attempt.changes or differences):
                        self._unrecorded -= 1

    def hint_for(self, cause: Failure) -> Failure:
        """Add the lost files to a step's own failure, which they may have caused."""
        return self._losses.with_hint(cause, self._contents.lost) if self._contents else cause

    def close(self) -> None:
        """Note that the folder matches the history, so that changes from now on are kept."""
        if lifetime.is_needed(self._store.run) and not (self._unrecorded or self._attempts):
            with suppress(OSError):
                self._add_kept_files()
            state = None
            if self._contents:
                state = lifetime.Left(Recorded(self._store.run).digest, list(self._contents.lost))
            with suppress(OSError):  # the next driver then goes by the history alone
                lifetime.write_state(self._folder, state)

    def discard_if_done(self) -> None:
        lifetime.discard_if_done(self._folder, self._store.run)

    def _add_kept_files(self) -> None:
        """A rerun may keep a step, with its files, after this driver has opened the folder."""
        run = self._store.run
        if "rerun" not in run.header or len(run.run_dir_users) == self._users:
            return
        kept = (node for node in islice(run.run_dir_users, self._users, None) if node.reused)
        for record in (record for node in kept for record in node.run_files):
            self._use().add(filter(is_inside, record["files"]))
            self._sequence = max(self._sequence, record["sequence"])
        self._users, self._places = len(run.run_dir_users), earlier_places(run, self._path)

    def _error(self, error: OSError) -> BatonError:
        message = f"The run folder {self._path} could not be prepared: {error}."
        return BatonError(Code.SYSTEM_ERROR, message, cause=error)

    def _is_used(self) -> bool:
        try:
            return bool(os.listdir(self._path))  # noqa: PTH208 (quicker)
        except (FileNotFoundError, NotADirectoryError):
            return False

    def _use(self) -> Contents:
        from runner.store.run_dir.contents import Contents

        if not self._contents:
            self._contents = Contents(self._folder, self._masker, self._recorded.entries)
        return self._contents

    def _restore(self, left: lifetime.Left | None, keeps_unrecorded: bool) -> list[RunFile]:
        """Return what a person or an outside driver has changed since the last record."""
        contents, entries = self._use(), self._recorded.entries
        if left.digest == self._recorded.digest if left else not entries:
            contents.bring_back(left.lost if left else ())
        elif keeps_unrecorded:
            contents.bring_back(entries)
        elif undone := contents.reset():
            paths = format_paths(undone)
            logger.info(f"The run folder is put back as the finished steps left it: {paths}.")
        changes, secrets = contents.look()
        if secrets:
            contents.undo(secrets)
            logger.warning(_secret_failure(sorted(secrets), secrets)["message"])
        return changes

    def _is_only_suspect(self, task: Task, secrets: set[str]) -> bool:
        """If not, another step may still be using the file, and will answer for it when it ends."""
        given = [each for each, attempt in self._attempts.items() if attempt.secrets & secrets]
        return (given or list(self._attempts)) == [task]

    def _record(self, changes: Iterable[RunFile]) -> RunFiles:
        self._sequence += 1
        files = sorted(changes, key=lambda each: each["path"])
        record = RunFiles(sequence=self._sequence, folder=str(self._path), files=files)
        if self._shard:
            record["shard"] = self._shard
        return record


def _secrets_of(lease: Lease) -> frozenset[str]:
    of_setup = lease["setup"]["env"] if "setup" in lease else ()
    return frozenset(lease["envScope"]["provide"] if "envScope" in lease else ()).union(of_setup)


def _secret_failure(paths: list[str], secrets: dict[str, set[str]]) -> Failure:
    names = ", ".join(sorted({name for path in paths for name in secrets[path]}))
    return failure(
        Code.SECRET_IN_COMMIT,
        f"The run folder had the value of {names} in {format_paths(paths)}, and that change was "
        "undone. Every later step can read the folder, and it travels in the handoff. Keep the "
        "secret out of it, or delete the file before the step ends.",
    )


def _shard_of(run: Run) -> list[str] | None:
    """Name a shard by its scatter's first item and its own, which a re-run of it shares."""
    if not (run.share and run.root.scattered):
        return None
    path, number = run.root.scattered[0][0]
    return [f"{path} {number}", min(run.share, key=lambda item: item.order).path]


def _outsider_was_last(run: Run) -> bool:
    """Whether an outside driver may have left files, which no record has yet."""
    own = outside = float("-inf")
    for attempt in (each for node in run.nodes.values() for each in node.attempts):
        if is_built_in(attempt["driver"]):
            own = max(own, attempt["began"])
        else:
            outside = max(outside, attempt.get("ended", float("inf")))
    return outside > own
