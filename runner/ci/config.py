"""What a pipeline asks of one job, and what that job has to work with."""

from __future__ import annotations

import time
from argparse import Namespace
from collections.abc import Callable, Mapping
from contextlib import suppress

from providers.job import Job
from providers.log import Log
from providers.outputs import DOTENV_NAME
from runner.ci.comment_commands import RunCommands
from runner.ci.inputs import JobInputs, all_inputs
from runner.engine.run import Run
from runner.errors import BatonError, Code
from runner.fs.files import remove
from runner.project.forge_client import ForgeClient
from runner.project.new_run import RunRequest
from runner.project.project import Project
from runner.project.remote.sources import new_writer, state_key
from runner.secrets.masker import Masker
from runner.secrets.sources import SecretSources


class JobConfig(JobInputs):
    """The value of each input in `JobInputs`, and what follows from them."""

    start: RunRequest | None
    deadline: float | None  # on the monotonic clock

    def __init__(self, options: Namespace, env: Mapping[str, str]) -> None:
        for attribute, row in all_inputs().items():
            if row.group:
                setattr(self, attribute, getattr(options, attribute))
            elif row.exported:
                setattr(self, attribute, env.get(row.variable, "").strip() or None)
        if self.scatter and self.shard:
            raise BatonError(Code.INVALID_USAGE, "A job either scatters or is a shard, not both.")
        if (self.scatter or self.shard) and not self.state:
            raise BatonError(Code.INVALID_USAGE, "Shards travel as handoffs, so give --state DIR.")
        name = options.name or self.workflow
        self.start = RunRequest(name, self.inputs, self.input, self.last_valid) if name else None
        self.deadline = self.max_duration and time.monotonic() + self.max_duration

    @property
    def is_continued(self) -> bool:
        """Whether a later job is expected to take the run further."""
        return bool(self.handoff or self.scatter or self.shard)

    def remove_dotenv_files(self) -> None:
        """A step may have put a file, a link or a folder there, which later jobs would read."""
        for path in filter(None, (self.dotenv, self.state and self.state / DOTENV_NAME)):
            with suppress(OSError):  # writing the outputs reports it
                remove(path)


class JobContext:
    def __init__(
        self,
        project: Project,
        job: Job,
        request: JobConfig,
        log: Log,
        learn_secrets: Callable[[Run | None], tuple[SecretSources, Masker]],
    ) -> None:
        self.project, self.job, self.request, self.log = project, job, request, log
        self._learn_secrets = learn_secrets
        self.keys, self.masker = learn_secrets(None)
        self.forge = ForgeClient(project, self.keys, job.repository, request.token)
        self.orders = RunCommands(job, self.forge, request.respond, request.note)
        self.state_key = state_key(project)
        self.folders = [*filter(None, [request.state]), *request.searched]
        artifact = (
            job.name
            if job.provider.artifacts_named_by_job and request.artifact
            else request.artifact
        )
        pipeline = job.pipeline or ""
        self.writer = new_writer(job.identity, request.key, pipeline, job.attempt, artifact)
        if job.retries:
            self.writer["retries"] = job.retries

    def learn_secrets_of(self, run: Run) -> None:
        self.keys, self.masker = self._learn_secrets(run)
