"""Find a job's run, and then start it, or verify and restore it.

The stages are those of `open_run` (see project/remote/), with the job's checks between them.
"""

import logging
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from providers.comment_command import CommentCommand
from providers.job import Job
from runner.ci import reruns, start
from runner.ci.comment_arguments import candidate_runs, names_run
from runner.ci.comment_commands import RunCommands
from runner.ci.config import JobConfig
from runner.ci.own_events import skip_own_event
from runner.ci.run_match import RunMatch
from runner.ci.triggers.chain import refuse_long_chain
from runner.ci.waking.followers import following_runs
from runner.engine import history
from runner.engine.requirements import all_steps
from runner.engine.run import RUN_ID, Run
from runner.engine.sessions import has_thread_session
from runner.errors import BatonError, Code
from runner.language.definition import Definitions, PostAction, ReadAction, WaitAction
from runner.project.forge_client import ForgeClient
from runner.project.new_run import NewRun, begin_run, new_run_id
from runner.project.project import Project
from runner.project.remote import lost_jobs, restore, verify
from runner.project.remote.sources import (
    WITHOUT_REF,
    RunSources,
    only_run,
    open_sources,
    resolve_run_id,
    runs_with_handoffs,
)
from runner.secrets.masker import Masker
from runner.store.database import Database
from runner.store.encryption import StateKey
from runner.store.handoff import find_handoffs
from runner.store.home import RunFolder
from runner.store.manifest import Shard, WriterInfo
from runner.store.run_ref import RefUnavailable
from runner.store.select_state import StateSelection, select_state

if TYPE_CHECKING:
    from runner.ci.triggers.handwritten import HandwrittenEvent

logger = logging.getLogger(__name__)

_RECENT_RUNS = 20  # how many of a thread's runs to search when a comment names none


class JobRun(NamedTuple):
    store: Database
    earlier: list[WriterInfo]  # the jobs that had the run before, the latest first
    is_late: bool = False  # this is a shard, and the run ref shows its scatter already merged
    inherited: int = 0  # the history's length when this job got the run
    recorded: int = 0  # how many of those lines the run ref has


@dataclass
class RunOpener:
    """Opens a job's run. Call `run_id`, lock that run's sources, and then call `open`."""

    project: Project
    job: Job
    config: JobConfig
    forge: ForgeClient
    commands: RunCommands
    masker: Masker
    writer: WriterInfo  # this job, as its handoff and its claim will name it
    state_key: StateKey | None
    on_claim: Callable[[RunSources, WriterInfo], None] | None = None  # may refuse the run

    async def run_id(self) -> str:
        config, job, project = self.config, self.job, self.project
        folders, key = config.handoff_folders, self.state_key
        if self.commands.command and (thread := job.thread) and not config.run:
            runs = await self.forge.call(lambda api: api.list_run_ids(thread))
            runs = list(dict.fromkeys([*runs, *await following_runs(project, thread)]))
            return await self.commented_run(self.commands.command, runs)
        if config.run:
            found = await resolve_run_id(project, config.run, folders, key)
        else:
            found = start.pipeline_run_id(job, config.key)
            if not found or not (config.start or find_handoffs(folders, found)):
                # An earlier job of this pipeline may have resumed an older run.
                handed = runs_with_handoffs(folders, key, job.pipeline, config.key)
                found = only_run(handed, "Name one with --run or --key.") or found
        if not found and (config.run or not config.start):
            await skip_own_event(project, self.job, config)
            raise self._not_found_error()
        return found or new_run_id()

    async def open(self, sources: RunSources, folder: RunFolder) -> JobRun:
        self.writer["began"] = self.commands.pipeline_began
        sources.read_handoffs(self.config.handoff_folders)
        if self.job.download_failed:
            await self._require_current_ref(sources)
        # Check a new run before claiming it, or a refused start would leave an empty run ref.
        known = await sources.ref_exists() or bool(sources.handoffs)
        is_outage = isinstance(sources.error, RefUnavailable)
        run = None if known or is_outage else await self._begin(sources)
        await self._claim(sources)
        if self.on_claim:
            self.on_claim(sources, self.writer)
        if self.config.shard or sources.choose().winner:
            return await self._resume(sources, folder)
        run = run or await self._begin(sources)
        markers = await lost_jobs.read_markers(self.project, sources, run)
        reruns.record_lost_start(run, self.job, markers)
        return JobRun(Database.create(folder.database, run, time.time), [])

    async def commented_run(self, command: CommentCommand, runs: list[str]) -> str:
        """Return which of a thread's runs the comment is meant for."""
        runs = [run for run in runs if RUN_ID.fullmatch(run)]
        named = [run for run in runs if any(names_run(target, run) for target in command.targets)]
        if not named and (unknown := next(filter(RUN_ID.fullmatch, command.targets), None)):
            message = f"Run {unknown} has no status comment in this thread. Comment where it has."
            raise BatonError(Code.RUN_NOT_FOUND, message)
        if not runs:
            message = "No run has a status comment in this thread, and a command never starts one."
            raise BatonError(Code.RUN_NOT_FOUND, message)
        runs = named or runs
        if len(runs) > 1:
            loaded = []
            for name in runs[-_RECENT_RUNS:]:
                run = await self._load(name)
                if run and str(command.comment_id) in run.root.comments:
                    return name  # an earlier job has applied the comment
                loaded += [run] if run else []
            runs = [run.id for run in candidate_runs(command, loaded) if self.commands.fits(run)]
        if found := only_run(
            runs, f"Add a run's id: `/baton {command.verb} {''.join(runs[-1:])}`."
        ):
            return found
        raise BatonError(Code.RUN_NOT_FOUND, "No run of this thread waits for that comment.")

    async def _load(self, name: str) -> Run | None:
        async with open_sources(self.project, name, self.state_key) as sources:
            sources.read_handoffs(self.config.handoff_folders)
            await sources.read_ref()
            winner = sources.choose().winner
            return history.load(winner.lines()) if winner else None

    async def _require_current_ref(self, sources: RunSources) -> None:
        """After a failed download, stop unless the run ref has all that the handoffs have.

        It does if an earlier attempt of this job read them and then released the run. Otherwise,
        continuing would set their work aside.
        """
        await sources.read_ref()
        job, state = self.job, sources.recorded
        writers = [state.writer, *state.manifest["earlier"]] if state else []
        own = (w for w in writers if (w["pipeline"], w["job"]) == (job.pipeline, job.identity))
        failed = "The handoffs of this pipeline's jobs could not be downloaded"
        if sources.is_claimed or not any(writer["attempt"] < job.attempt for writer in own):
            raise BatonError(
                Code.PLATFORM_FAILED,
                f"{failed}, so this job has done nothing, and their work is still in them. Run it "
                'again. If that fails too, use "Re-run all jobs", which repeats what the run ref '
                "does not have. With `actions: read`, the Action has a second way to download "
                "them.",
            )
        logger.warning(f"{failed}. Going on from the run ref.")

    def _not_found_error(self, error: BatonError | None = None) -> BatonError:
        config = self.config
        if config.shard:
            rest = "a shard does not start from the run ref. Make it need the job that scatters."
        elif error:
            rest = error.message
        elif config.run:
            rest = "origin has no run ref. Check the id, or give its handoff with --from."
        else:
            rest = (
                "found no run ref under its pipeline's name. Make this job need the one that "
                "starts the run, with the same `key`; give the run's id with --run; or name a "
                "workflow, to start one."
            )
        return BatonError(
            Code.RUN_NOT_FOUND,
            f"There is no run {config.run or 'of this pipeline'} to resume: this job was given no "
            f"handoff of it, and {rest}",
        )

    async def _begin(self, sources: RunSources) -> Run:
        draft = await self._draft(sources)
        return await begin_run(self.project, draft, self.config.handoff_folders)

    async def _draft(self, sources: RunSources) -> NewRun:
        config, project = self.config, self.project
        await skip_own_event(project, self.job, config)
        if not config.start or config.run or config.shard or self.job.command:
            raise self._not_found_error(sources.error)
        if self.job.rerun and isinstance(sources.error, RefUnavailable):
            raise sources.error  # the run may well be there, and a new start would repeat its steps
        if self.job.head and self.job.head.fork:
            from runner.ci.triggers.trusted import leave_forks_files

            await leave_forks_files(project, config.start.name)
        draft = await start.annotated_draft(project, config.start, self.masker)
        if event := self._event_of(draft.definitions):
            return await event.draft(draft, config.start, sources.run, config)
        await start.fill_header(project, self.job, draft, sources.run)
        refuse_long_chain(draft.header)
        if not config.allow_any_actor:
            await start.refuse_outsider(self.job, self.forge)
        return draft

    def _event_of(self, definitions: Definitions) -> "HandwrittenEvent | None":
        """Return the reader of the job's event, if the workflow has `on` or uses the forge."""
        on_forge = PostAction | ReadAction | WaitAction
        uses_event = (
            definitions.workflows[definitions.name].on
            or any(map(has_thread_session, all_steps(definitions)))  # it goes by the event's actor
            or any(workflow.event_paths for workflow in definitions.workflows.values())
            or any(isinstance(s.action, on_forge) for s in all_steps(definitions))
        )
        if not (uses_event and self.job.repository) or self.config.role:
            return None
        from runner.ci.triggers.handwritten import HandwrittenEvent

        return HandwrittenEvent(self.project, self.job, self.forge, self.masker)

    async def _claim(self, sources: RunSources) -> None:
        config = self.config
        if config.shard or not (config.push and config.checkpoint):
            await sources.read_ref()
            if not (config.shard or config.role) and self.project.has_origin:
                logger.info(f"This job does not write the run ref, {WITHOUT_REF}.")
            return
        takeover = config.takeover or await self._cancel_takes_over(sources)
        obstacle = await sources.claim_ref(self.writer, takeover=takeover, forge=self.forge)
        if obstacle and config.role:
            raise BatonError(Code.GIT_FAILED, obstacle)
        if isinstance(sources.error, RefUnavailable):  # going on might repeat recorded steps
            hint = "Run this job again, or with --no-checkpoint to do without the run ref."
            raise BatonError(Code.GIT_FAILED, f"{sources.error.message}\n{hint}")
        if obstacle:
            logger.warning(f"this job cannot write the run ref, {WITHOUT_REF}. {obstacle}")

    async def _cancel_takes_over(self, sources: RunSources) -> bool:
        """Return whether a valid, new cancel comment should take the claim from its holder."""
        command = self.commands.command
        if not (command and command.verb == "cancel" and sources.is_claimed):
            return False
        await sources.read_ref()
        if sources.recorded is None:
            return True
        with sources.trial() as trial:
            return self.commands.would_apply_comment(trial)

    async def _resume(self, sources: RunSources, folder: RunFolder) -> JobRun:
        config, job = self.config, self.job
        if config.role == "start":
            await sources.fetch_work(self.forge, job.pipeline)
        if job.repository and not config.shard:
            await sources.fetch_artifact(self.forge)
        if config.role == "start" and sources.lacks_files:
            self.writer["artifact"] = ""  # so that later pipelines go back to the one with sessions
        choice = self._shard_state(sources, *config.shard) if config.shard else sources.choose()
        assert choice.winner
        candidate = await restore.read_candidate(self.project, sources, choice.winner, folder)
        run = candidate.run
        event = self._event_of(run.definitions)
        match = RunMatch(self.project, job, config, event.derive if event else None)
        await match.refuse_other_run(run, is_recorded=bool(candidate.recorded))
        earlier = [choice.winner.writer, *choice.winner.manifest["earlier"]]
        for writer in earlier:
            if writer["pipeline"] == job.pipeline and "began" in writer:
                self.commands.pipeline_began = min(self.commands.pipeline_began, writer["began"])
        branches, commits = start.event_branches(job), [job.base.commit] if job.base else []
        if event and run.config_commit and not candidate.recorded:
            branches, commits = await event.trusted_head(run)
        trusted_facts = verify.TrustedFacts(
            branches,
            commits,
            candidate.recorded,
            lambda node: self.commands.confirms(run, node),
            lambda: match.difference(run),
        )
        store = await restore.restore_run(
            self.project,
            sources,
            choice,
            candidate,
            trusted_facts,
            folder,
            is_shard=bool(config.shard),
        )
        if (
            run.config_commit and not config.role
        ):  # the checkout's secrets and variables are a head's
            from runner.ci.triggers.trusted import use_files_at

            await use_files_at(self.project, run.config_commit)
        is_late = bool(config.shard) and choice.winner is sources.recorded
        return JobRun(store, earlier, is_late, store.run.revision, len(candidate.recorded))

    def _shard_state(self, sources: RunSources, index: int, count: int) -> StateSelection:
        """Select a shard's state: the scattered state, or the shard's own earlier attempt.

        The run ref wins only if the run is past that scatter, which leaves the shard nothing to do.
        """
        choice, ref = select_state(sources.handoffs), sources.recorded
        if choice.winner is None:
            raise self._not_found_error()
        if (
            ref
            and ref.extends(choice.winner)
            and restore.has_merge_event(ref.lines(choice.winner.sequence))
        ):
            choice = StateSelection(ref, None, [], [])
        assert choice.winner
        since = choice.winner.sequence
        for handoff in restore.shards_of_open_scatter(choice.winner.lines(), choice):
            shard = handoff.writer["shard"]
            if (shard["index"], shard["count"]) == (index, count):
                choice, since = choice._replace(winner=handoff, files=handoff), shard["since"]
        self.writer["shard"] = Shard(index=index, count=count, since=since)
        return choice._replace(shards=[], losers=[])
