"""`baton` with no command: check every workflow, and show each one's plan."""

from argparse import Namespace

from runner.cli.commands.check import checks_data, checks_status
from runner.cli.common import open_project
from runner.cli.console import Console
from runner.dryrun.simulator import Simulator, profile_for_all_steps
from runner.errors import BatonError
from runner.project.new_run import new_header
from runner.views.init_text import no_workflow_hint
from runner.views.plan import plan_data, plan_text


async def main(options: Namespace, console: Console) -> int:
    project = await open_project(options, console)
    pulled, base = project.pull(), await project.head()
    plans, commands = [], []
    for name in pulled.workflows:
        try:
            definitions = pulled.pin(name)
        except BatonError:
            continue  # the diagnostics say why
        simulator = Simulator(new_header(project, definitions, {}, base), definitions, ())
        await simulator.play(profile_for_all_steps(definitions))
        plans.append(console.masker.json(plan_data(simulator.run, simulator.leases)))
        flow = definitions.workflows[name]
        inputs = "".join(f" --input {n}=…" for n in flow.inputs if n not in flow.input_defaults)
        alias = pulled.aliases.by_workflow.get(name)
        also = console.masker.text(f"  # or its alias, {alias}") if alias else ""
        commands.append(f"  baton run {name}{inputs}{also}")
    diagnostics = console.masker.text("\n".join(map(str, pulled.diagnostics)))
    parts = [*map(plan_text, plans), diagnostics]
    if plans:
        parts.append("\n".join(["Nothing was run. To start one:", *commands]))
    text = "\n\n".join(filter(None, parts)) or no_workflow_hint(project.folder_name)
    console.result(checks_data(pulled, console) | {"plans": plans}, text)
    return checks_status(pulled)
