"""`baton next`: give an outside driver its next lease."""

from argparse import Namespace
from typing import Any

from runner.agents.reported_usage import add_cost
from runner.cli.common import load_secrets, open_project
from runner.cli.console import Console
from runner.cli.payload import read_payload, total_tokens
from runner.driver import workflow_dir
from runner.driver.capabilities import machine_profile
from runner.engine.messages import NextRequest, identity_of
from runner.engine.protocol import answer_next
from runner.engine.run import is_built_in
from runner.errors import BatonError, Code
from runner.project.open_run import open_run
from runner.project.runs import Purpose
from runner.skill.invoke import Caller
from runner.store.run_dir import lifetime


async def main(options: Namespace, console: Console) -> None:
    request, ignored = read_payload(options.payload, NextRequest, _from_other_forms)
    driver = request["driver"]
    if is_built_in(driver):
        message = f'driver.kind: "{driver["kind"]}" is a kind of Baton\'s own. Choose another.'
        raise BatonError(Code.INVALID_JSON, message)
    project = await open_project(options, console)
    if project.machine.auto_approve:
        request["autoApprove"] = True
    async with open_run(project, options.run, Purpose.CHANGE_LOCAL) as found:
        # The start was confirmed, and a driver asks many times.
        Caller.of(console.env).check_invoke(found.run.definitions, confirmed=True)
        secrets = load_secrets(project, console, found.run)
        identity, can = identity_of(driver), driver.get("can", {})
        profile = machine_profile(identity, can, project.machine, secrets, found.run.definitions)
        for entry in request.get("running", ()):
            if not isinstance(entry, str) and "usage" in entry:
                add_cost(entry, found.run.definitions.config.prices)
                entry["usage"] = console.masker.record(entry)["usage"]
        with found.change("next") as run:
            answer = answer_next(run, request, profile)
        workflow_dir.lend(found.folder, found.run, answer.get("lease"))
        if "lease" in answer:
            lifetime.lend(found.folder, found.run, answer["lease"])
        lifetime.discard_if_done(found.folder, found.run)
    console.data(answer | {"ignored": console.masker.json(ignored)})


def _from_other_forms(payload: Any) -> None:
    match payload:
        case {"driver": {"can": {"workspace": list(modes)}}}:  # teamai's, which no step here has
            modes[:] = [mode for mode in modes if mode not in ("clone", "team")]
    match payload:
        case {"running": list(entries)}:
            for entry in entries:
                total_tokens(entry)
