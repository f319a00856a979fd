"""`baton run --dry-run`."""

from argparse import Namespace

from runner.cli.common import drafted, learn_secrets
from runner.cli.console import Console
from runner.driver.project import Project
from runner.driver.rehearsal import Rehearsal, offer_of_all
from runner.errors import Exit
from runner.views.plan import plan_data, plan_text


async def dry_run(project: Project, options: Namespace, console: Console) -> int:
    learn_secrets(project, console)
    draft = await drafted(project, options, console, keep=False)
    rehearsal = Rehearsal(draft.header, draft.definitions, options.assume)
    await rehearsal.play(offer_of_all(draft.definitions)._replace(tool_names=options.tools))
    rehearsal.check_assumptions()
    plan = console.masker.json(plan_data(rehearsal.run, rehearsal.leases))
    if console.as_json:
        console.data(plan)
    else:
        console.show(plan_text(plan))
    return Exit.OK
