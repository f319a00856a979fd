"""`baton run --dry-run`: simulate a run and print its plan, without running or storing it."""

import logging
from argparse import Namespace

from runner.cli.common import draft_from_options, load_secrets
from runner.cli.console import Console
from runner.driver.capabilities import held_on_this_machine
from runner.dryrun.simulator import Simulator, profile_for_all_steps
from runner.errors import Exit
from runner.project.new_run import NewRun
from runner.project.project import Project
from runner.project.unpriced import unpriced
from runner.views.phrases import held_by_reason, name_list
from runner.views.plan import plan_data, plan_text

logger = logging.getLogger(__name__)


async def dry_run(project: Project, options: Namespace, console: Console) -> int:
    load_secrets(project, console)
    draft = await draft_from_options(project, options, console, keep=False)
    for warning in unpriced(project, draft.definitions, options.tools):
        logger.info(str(warning))
    if options.pipeline:
        return await _play_jobs(project, draft, options, console)
    simulator = Simulator(draft.header, draft.definitions, options.assume)
    profile = profile_for_all_steps(draft.definitions)._replace(tool_names=options.tools)
    await simulator.play(profile)
    simulator.check_assumptions()
    profile = profile._replace(best_effort=options.best_effort or project.machine.best_effort)
    held = await held_on_this_machine(
        simulator.run, simulator.leases, profile, project.machine, project.env
    )
    plan = console.masker.json(plan_data(simulator.run, simulator.leases) | {"held": held})
    holds = (
        f"This machine would hold {name_list(steps, 'step')}. {reason}"
        for (_, reason), steps in held_by_reason(plan["held"]).items()
    )
    console.result(plan, lambda: "\n\n".join([plan_text(plan), *holds]))
    return Exit.OK


async def _play_jobs(project: Project, draft: NewRun, options: Namespace, console: Console) -> int:
    from runner.cli.commands.check import warn_if_stale
    from runner.cli.pipeline_inputs import declare
    from runner.dryrun.pipeline import simulate_pipeline
    from runner.views.pipeline_jobs import jobs_text

    simulator, jobs, rest, found = await simulate_pipeline(
        project, draft, options.assume, options.pipeline, declare
    )
    simulator.check_assumptions()
    more = {"jobs": jobs, "not_played": rest, "diagnostics": [each._asdict() for each in found]}
    plan = console.masker.json(plan_data(simulator.run, simulator.leases) | more)
    console.result(plan, lambda: f"{plan_text(plan)}\n\n{jobs_text(plan)}")
    await warn_if_stale(project)
    return Exit.FAILED if any(each.severity == "error" for each in found) else Exit.OK
