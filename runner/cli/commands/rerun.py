"""`baton rerun`: run today's workflow on an earlier run's inputs, and keep its unchanged work."""

import logging
import time
from argparse import Namespace
from contextlib import ExitStack, closing

from providers.registry import token_names
from runner.cli.common import check_invoke, load_secrets, open_project
from runner.cli.console import Console
from runner.cli.local_driver import drive_locally, local_settings, watch_if_asked
from runner.driver.strict import refuse_unmet
from runner.engine.earlier_results import read_earlier
from runner.engine.messages import Identity
from runner.engine.requirements import all_steps
from runner.engine.rerun_plan import Plan, Request, carry_over, plan_rerun
from runner.errors import BatonError, Code, Exit
from runner.language.definition import PromptAction
from runner.project.new_run import NewRun, RunRequest, begin_run
from runner.project.open_run import open_run
from runner.project.runs import OpenRun, Purpose, is_from_ci
from runner.rerun.branches import protect_commits
from runner.rerun.draft import check_step_names, draft_rerun, related_runs
from runner.rerun.files import EarlierFiles
from runner.store.database import Database
from runner.store.driver_lock import driver_lock
from runner.views.rerun_plan import plan_data, plan_text

logger = logging.getLogger(__name__)


async def main(options: Namespace, console: Console) -> int:
    project = await open_project(options, console)
    settings = local_settings(options, project, None)
    with ExitStack() as stack:
        async with open_run(project, options.run, Purpose.READ_FILES) as earlier:
            files = EarlierFiles(earlier)
            draft, plan = await _plan(earlier, files, settings.identity, options, console)
            moved = await project.has_moved_from(earlier.run)
            data = plan_data(plan, earlier.run.base["commit"] if moved else None)
            if options.dry_run:
                console.result(data, plan_text(data))
                return Exit.OK
            check_invoke(draft.definitions, options, console)
            has_commit = bool(draft.header["base"]["commit"])
            await refuse_unmet(project, draft.definitions, has_commit=has_commit)
            draft.header["rerun"] = plan.rerun
            run = await begin_run(project, draft)
            logger.info(plan_text(data))
            carry_over(earlier.run, run)
            folder = project.home.run_folder(run.id)
            stack.enter_context(driver_lock(folder.lock, run.id))
            files.copy_to(folder, plan.rerun)
        if project.repository:
            await protect_commits(project.repository, run.id, plan.rerun)
        store = stack.enter_context(closing(Database.create(folder.database, run, time.time)))
        status = await drive_locally(
            *(OpenRun(project, folder, store), settings, options.push, console),
            moved=moved,
            post=options.post,
            watch=options.watch,
        )
    return await watch_if_asked(project, store.run, status, settings, options, console)


async def _plan(
    earlier: OpenRun, files: EarlierFiles, driver: Identity, options: Namespace, console: Console
) -> tuple[NewRun, Plan]:
    project, old = earlier.project, earlier.run
    if earlier.is_running:
        message = f"Run {old.id} is running. Let it stop, or run `baton cancel {old.id}`."
        raise BatonError(Code.INVALID_STATE, message)
    load_secrets(project, console, old)
    asked = RunRequest(old.definitions.name, options.inputs, options.input, options.last_valid)
    draft = await draft_rerun(project, old, asked, console.masker, keep=not options.dry_run)
    for warning in draft.warnings:
        logger.info(str(warning))
    check_step_names(draft.definitions, options.start_from, "--from")
    check_step_names(draft.definitions, options.repeat, "--repeat")
    await files.fetch_commits()
    named, checkout = (options.start_from, options.repeat), (await project.head())["commit"]
    request = Request(draft.header, draft.definitions, driver, *named, checkout)
    results = read_earlier(old, earlier.store.lines())
    plan = plan_rerun(request, results, list(related_runs(project, old)), files)
    if not old.root.settled:
        logger.warning(
            f"run {old.id} is not over. If it goes on, both runs may deliver or post. "
            f"To end it, run `baton cancel {old.id}`."
        )
    if plan.first and _resumes_sessions(draft) and files.lost_sessions(plan.rerun):
        where = f" A CI run's are in its handoff, which needs {token_names()} and may have expired."
        logger.warning(
            "some kept steps' sessions are not here, so a prompt that resumes one starts afresh, "
            f"with a record of what was done.{where * is_from_ci(old)}"
        )
    return draft, plan


def _resumes_sessions(draft: NewRun) -> bool:
    actions = (step.action for step in all_steps(draft.definitions))
    prompts = (each for each in actions if isinstance(each, PromptAction))
    return any(p.session_from or p.continues_session or p.thread_session for p in prompts)
