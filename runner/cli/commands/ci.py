"""`baton ci`: start or continue a run as one CI job."""

import logging
import os
import time
from argparse import Namespace
from copy import copy
from pathlib import Path

from providers.errors import ProviderError
from providers.job import Job
from providers.registry import detect
from runner.ci.config import JobConfig
from runner.ci.exit_policy import may_end_unfinished, unfinished_message
from runner.ci.input_types import PREFIX
from runner.ci.install_agents import install_tools
from runner.ci.job import CiJob, JobResult
from runner.ci.job_definition import step_deadline
from runner.ci.own_events import NothingToStart
from runner.ci.reporting import report_no_run
from runner.ci.safe_directory import trust_checkout
from runner.cli.common import load_secrets, show_run
from runner.cli.console import Console
from runner.cli.local_driver import exit_status
from runner.cli.settings import driver_settings
from runner.driver.capabilities import DriverSettings
from runner.engine.advance import in_share
from runner.engine.messages import Identity
from runner.engine.run import Run, built_in_kind
from runner.engine.states import STOPPED
from runner.engine.summary import latest_nodes, still_held, summarise
from runner.engine.teardown import pending_status
from runner.errors import BatonError, Code, Exit
from runner.project.new_run import RunRequest
from runner.project.project import Project
from runner.secrets.masker import Masker
from runner.secrets.sources import SecretSources
from runner.skill.invoke import Caller
from runner.views.log_handler import annotation
from runner.views.phrases import holds_in_role

logger = logging.getLogger(__name__)


async def main(options: Namespace, console: Console) -> int:
    config = JobConfig(options, console.env)
    # Steps inherit this environment. Under this name the token is masked, and withheld from them.
    env = {name: value for name, value in console.env.items() if not name.startswith(PREFIX)}
    env |= {"BATON_TOKEN": config.token} if config.token else {}
    try:
        job = detect(env)
    except ProviderError as error:
        raise BatonError(Code.PLATFORM_FAILED, str(error)) from error
    console.log = job.provider.open_log(console.write_error)
    env |= await trust_checkout(Path.cwd(), job.workspace, env)
    project = await Project.open(Path.cwd(), env, config.dir, config.token, config.tools)
    console.project = project
    limit = await step_deadline(job, project)
    if limit is not None and (config.deadline is None or limit < config.deadline):
        config.deadline, minutes = limit, max(0, limit - time.monotonic()) / 60
        logger.info(f"This step has `timeout-minutes`, so --max-duration is {minutes:.0f}m.")
    settings = _settings(options, config, job, project)
    # A forge's job is bound by no `invoke`, and the forge says who answered its gate.
    caller = Caller(None) if job.pipeline else Caller.of(env)
    if config.start and not (config.role or (job.head and job.head.fork)):  # a fork picks no name
        config.start = _checked_start(project, config.start, caller, confirmed=options.confirmed)

    def secrets(run: Run | None) -> tuple[SecretSources, Masker]:
        if run:  # the job has found its run, and has not yet changed it
            caller.check_invoke(run.definitions, confirmed=options.confirmed)
            caller.check_answer(run, config.respond and config.respond[0])
        return load_secrets(project, console, run), console.masker

    async def drive(ci_job: CiJob) -> JobResult:
        if tools := await install_tools(config.install, project.home.root, env):
            env["PATH"] = os.pathsep.join([*map(str, tools), env.get("PATH", os.defpath)])
        return await ci_job.work(settings, console.log)

    try:
        if config.wake:
            from runner.ci.waking.command import WakeJob

            result = await WakeJob(project, job, config, secrets, drive).wake()
        elif config.role:
            from runner.ci.roles.play import play

            result = await play(project, job, config, secrets, drive)
        else:
            result = await drive(CiJob(project, job, config, secrets))
            if result.run.parked and config.push and config.checkpoint and project.has_origin:
                from runner.ci.waking.command import WakeJob

                result = await WakeJob(project, job, config, secrets, drive).recheck(result)
    except NothingToStart as nothing:
        report_no_run(job, config, console.masker.text(str(nothing)))
        console.result({"run": None, "status": "skipped", "reason": str(nothing)}, str(nothing))
        return Exit.OK
    _show_summary(result.run, project, config, console)
    return _exit_status(result, config, console)


def _checked_start(
    project: Project, start: RunRequest, caller: Caller, *, confirmed: bool
) -> RunRequest:
    """Replace an alias with its workflow's name, and refuse a start that `invoke` forbids."""
    try:
        pulled = copy(project).pull()  # once a project has read its files, it keeps to them
        start = start._replace(name=pulled.name_for(start.name))
        definitions = pulled.pin(start.name, start.last_valid) if caller.sign else None
    except BatonError as error:
        if error.code is Code.ALIAS_CONFLICT:
            raise
        return start  # the job reports this, unless it resumes a run and needs no files
    if definitions:
        caller.check_invoke(definitions, confirmed=confirmed)
    return start


def _settings(options: Namespace, config: JobConfig, job: Job, project: Project) -> DriverSettings:
    machine = os.uname().nodename
    if job.pipeline:
        shard = " {}/{}".format(*options.shard) if options.shard else ""
        machine = f"{job.name}{shard} ({job.pipeline}.{job.attempt})"
    identity = Identity(kind=built_in_kind(job.kind), machine=machine, workspace=str(project.root))
    hint, folders = job.provider.secret_hint, config.handoff_folders
    given = driver_settings(options, identity, project.machine, secret_hint=hint, excluded=folders)
    if config.cache_dir:
        from runner.workspace.cache_store import FOLDER

        given = given._replace(excluded=[*folders, config.cache_dir / FOLDER])
    return given._replace(only=config.only, cache_dir=config.cache_dir)


def _show_summary(run: Run, project: Project, config: JobConfig, console: Console) -> None:
    summary = summarise(run)
    if run.share is not None and not console.as_json:
        own = {node.path for node in latest_nodes(run) if in_share(run, node)}
        summary["steps"] = [step for step in summary["steps"] if step["path"] in own]
    if not console.as_json:
        summary["held"] = holds_in_role(summary["held"], config.role)
    is_woken = bool(run.parked and (config.role or config.wake))
    show_run(summary, project, console, handed_on=config.is_continued or is_woken)


def _exit_status(result: JobResult, config: JobConfig, console: Console) -> int:
    run, unpushed, why = result.run, result.unpushed, result.unfinished_reason
    if result.signal:
        return Exit.SIGNALLED + result.signal
    is_judged_elsewhere = config.shard or config.role in ("commands", "events")
    status = Exit.OK if is_judged_elsewhere else exit_status(run, unpushed=unpushed)
    if status != Exit.UNFINISHED:
        return status
    if config.role == "publish" and pending_status(run) in STOPPED:
        return Exit.FAILED  # `finally` gets a pipeline of its own, and this one's check must be red
    if may_end_unfinished(run, continued=config.is_continued, park=config.park, unpushed=unpushed):
        if why:
            logger.warning(why, extra=annotation())
        return Exit.OK
    why = why or f"{unfinished_message(run, still_held(run), unpushed=unpushed)}."
    logger.error(f"The run is unfinished. {why}", extra=annotation())
    return status
