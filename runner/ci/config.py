"""A job's configuration: the parsed values of its inputs."""

import time
from argparse import Namespace
from collections.abc import Mapping
from contextlib import suppress

from providers.output_files import DOTENV_NAME, dotenv_name
from runner.ci.inputs import JobInputs, all_inputs
from runner.errors import BatonError, Code
from runner.fs.files import remove
from runner.project.new_run import RunRequest


class JobConfig(JobInputs):
    """The value of each input in `JobInputs`, and settings derived from them."""

    start: RunRequest | None
    deadline: float | None  # on the monotonic clock

    def __init__(self, options: Namespace, env: Mapping[str, str]) -> None:
        for attribute, row in all_inputs().items():
            if row.group:
                setattr(self, attribute, getattr(options, attribute))
            elif row.exported:
                setattr(self, attribute, env.get(row.variable, "").strip() or None)
        if self.role:
            self._apply_role(env)
        if self.wake:
            self._apply_wake()
        if self.scatter and self.shard:
            raise BatonError(Code.INVALID_USAGE, "A job either scatters or is a shard, not both.")
        if (self.scatter or self.shard) and not self.state:
            raise BatonError(Code.INVALID_USAGE, "Shards travel as handoffs, so give --state DIR.")
        name = options.name or self.workflow
        request = RunRequest(name or "", self.inputs, self.input, self.last_valid, is_form=True)
        self.start = request if name else None
        self.handoff_folders = [*filter(None, [self.state]), *self.searched]
        # The folder for unencrypted files. An encrypted handoff has none.
        self.public_folder = None if "BATON_STATE_KEY" in env else self.state
        self.deadline = self.max_duration and time.monotonic() + self.max_duration

    def _apply_role(self, env: Mapping[str, str]) -> None:
        if self.scatter or self.shard or self.key or self.respond:
            message = "A job with a `role` takes no `scatter`, `shard`, `key` or `respond`."
            raise BatonError(Code.INVALID_USAGE, message)
        is_work = self.role == "work"
        self.push = self.comment = not is_work
        self.checkpoint = self.park = True
        self.handoff = self.role != "publish"
        if not is_work:
            self.only, self.install = [], []
        if self.role in ("work", "publish"):  # where outputs are variables, the start job sets it
            self.run = self.run or env.get(dotenv_name("run"))

    def _apply_wake(self) -> None:
        if self.scatter or self.shard or self.key or self.respond:
            message = "A job with `wake` takes no `scatter`, `shard`, `key` or `respond`."
            raise BatonError(Code.INVALID_USAGE, message)
        if self.role not in (None, "commands", "events") or not (self.push and self.checkpoint):
            message = (
                "A job with `wake` writes run refs. Leave out its `role`, `push` and `checkpoint`."
            )
            raise BatonError(Code.INVALID_USAGE, message)
        self.park = True

    @property
    def is_continued(self) -> bool:
        """Whether a later job is expected to continue the run."""
        return bool(self.handoff or self.scatter or self.shard)

    def remove_dotenv_files(self) -> None:
        """Remove whatever a step left at the dotenv paths, since later jobs would read it."""
        for path in filter(None, (self.dotenv, self.state and self.state / DOTENV_NAME)):
            with suppress(OSError):  # reported later, when the outputs are written
                remove(path)
