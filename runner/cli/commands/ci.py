"""`baton ci`."""

from __future__ import annotations

import os
import time
from argparse import Namespace
from pathlib import Path

from providers.context import detect
from providers.errors import ProviderError
from providers.job import Job
from providers.log import open_log
from runner.ci.config import JobConfig, JobContext
from runner.ci.exit_policy import may_end_unfinished, what_is_missing
from runner.ci.install_agents import install_tools
from runner.ci.job import JobResult, work
from runner.ci.own_events import NothingToStart
from runner.ci.safe_directory import trust_checkout
from runner.ci.step_timeout import deadline_of_step
from runner.cli.ci_options import PREFIX
from runner.cli.common import learn_secrets, show_run
from runner.cli.console import Console
from runner.cli.local_driver import exit_status
from runner.cli.settings import declared_by_job, with_machine
from runner.driver.capabilities import DriverSettings
from runner.engine.advance import in_share
from runner.engine.messages import Identity
from runner.engine.run import Run
from runner.engine.summary import latest_nodes, still_held, summarise
from runner.errors import BatonError, Code, Exit
from runner.project.new_run import RunRequest
from runner.project.project import Project

_KEY_ADVICE = {
    "github": "Add the secret {key}, and pass it in the `env` of the step that uses Baton. "
    "A fork's or Dependabot's pull request gets no secrets.",
    "gitlab": "Add {key} as a masked CI/CD variable. A protected one is absent on other branches.",
    "generic": "Set {key} in this job's environment.",
}


async def main(options: Namespace, console: Console) -> int:
    request = _request(options, console)
    # Steps inherit this environment. Under this name the token is masked, and withheld from them.
    env = {name: value for name, value in console.env.items() if not name.startswith(PREFIX)}
    env |= {"BATON_TOKEN": request.token} if request.token else {}
    try:
        job = detect(env)
    except ProviderError as error:
        raise BatonError(Code.PLATFORM_FAILED, str(error)) from error
    console.log = open_log(job.platform, console.write_error)
    env |= await trust_checkout(Path.cwd(), job.workspace, env)
    project = await Project.open(Path.cwd(), env, options.dir, request.token, options.tools)
    limit = await deadline_of_step(job, project)
    if limit is not None and (request.deadline is None or limit < request.deadline):
        request, minutes = request._replace(deadline=limit), max(0, limit - time.monotonic()) / 60
        console.say(f"This step has `timeout-minutes`, so --max-duration is {minutes:.0f}m.")
    settings = _settings(options, job, project)
    if tools := await install_tools(options.install, project.home.root, env, console.say):
        env["PATH"] = os.pathsep.join([*map(str, tools), env.get("PATH", os.defpath)])
    context = JobContext(
        project,
        job,
        request,
        console.log,
        lambda run: (learn_secrets(project, console, run), console.masker),
    )
    try:
        ending = await work(context, settings)
    except NothingToStart as nothing:
        if console.as_json:
            console.data({"run": None, "status": "skipped", "reason": str(nothing)})
        else:
            console.show(str(nothing))
        return Exit.OK
    _close(ending.run, options, console)
    return _exit_status(ending, options, console)


def _request(options: Namespace, console: Console) -> JobConfig:
    if options.scatter and options.shard:
        raise BatonError(Code.INVALID_USAGE, "A job either scatters or is a shard, not both.")
    if (options.scatter or options.shard) and not options.state:
        raise BatonError(Code.INVALID_USAGE, "Shards travel as handoffs, so give --state DIR.")
    name = options.name or console.env.get(f"{PREFIX}WORKFLOW", "").strip()
    return JobConfig(
        start=RunRequest(name, options.inputs, options.input, options.last_valid) if name else None,
        run=options.run,
        key=options.key,
        state=Path(options.state).resolve() if options.state else None,
        searched=[Path(folder).resolve() for folder in options.sources],
        push=options.push is not False,
        checkpoint=not options.no_checkpoint,
        comment=not options.no_comment,
        takeover=options.takeover,
        allow_any_actor=options.allow_any_actor,
        respond=options.respond,
        note=options.note,
        retry_failed=options.retry_failed,
        shard=options.shard,
        shards=options.shards,
        deadline=options.max_duration and time.monotonic() + options.max_duration,
        token=console.env.get(f"{PREFIX}TOKEN", "").strip() or None,
        artifact=options.artifact,
        dotenv=Path(options.dotenv).resolve() if options.dotenv else None,
        min_format=options.min_format,
    )


def _settings(options: Namespace, job: Job, project: Project) -> DriverSettings:
    machine = os.uname().nodename
    if job.pipeline:
        shard = " {}/{}".format(*options.shard) if options.shard else ""
        machine = f"{job.name}{shard} ({job.pipeline}.{job.attempt})"
    identity = Identity(kind=job.kind, machine=machine, workspace=str(project.root))
    settings = with_machine(declared_by_job(options, identity), options, project)
    return settings._replace(secret_hint=_KEY_ADVICE[job.kind])


def _close(run: Run, options: Namespace, console: Console) -> None:
    summary = summarise(run)
    if run.share is not None and not console.as_json:
        own = {node.path for node in latest_nodes(run) if in_share(run, node)}
        summary["steps"] = [step for step in summary["steps"] if step["path"] in own]
    show_run(summary, console, handed_on=_is_continued(options))


def _is_continued(options: Namespace) -> bool:
    return bool(options.handoff or options.scatter or options.shard)


def _exit_status(ending: JobResult, options: Namespace, console: Console) -> int:
    run = ending.run
    if ending.signal:
        return Exit.SIGNALLED + ending.signal
    status = Exit.OK if options.shard else exit_status(run, unpushed=ending.unpushed)
    if status != Exit.UNFINISHED:
        return status
    unpushed = ending.unpushed
    why = ending.why_unfinished
    if may_end_unfinished(
        run, continued=_is_continued(options), park=options.park, unpushed=unpushed
    ):
        if why:
            console.log.annotate("warning", console.masker.text(why))
        return Exit.OK
    why = why or f"{what_is_missing(run, still_held(run), unpushed=unpushed)}."
    console.log.annotate("error", console.masker.text(f"The run is unfinished. {why}"))
    return status
