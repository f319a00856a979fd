"""Running a command step, and a worktree's setup."""

import asyncio
import signal
from pathlib import Path

from runner.driver.site import Site
from runner.engine.finish import failure
from runner.engine.messages import Confinement, EnvScope, Failure, SetupSpec
from runner.engine.reports import MAX_OUTPUT_BYTES
from runner.engine.requests import Result
from runner.errors import Code
from runner.language.values import Json, parse_json
from runner.store.paths import open_regular
from runner.system.environment import StepEnvironment, withheld_named_in
from runner.system.process import Command, Sink, shell

# A runner that cancels a job may signal the step before Baton. That is no failure of the step's.
_OWN_SIGNAL_GRACE = 1.5
_STOP_STATUSES = {status for s in (signal.SIGINT, signal.SIGTERM) for status in (-s, 128 + s)}
_TOO_LARGE = "its outputs are over the limit of 16 MiB; pass large files as `artifacts`"


async def run_command(site: Site) -> Result:
    lease = site.task.lease
    env = site.environment(lease["envScope"])
    file = site.scratch / f"{lease['attempt']}.json"
    env.variables.update(lease["env"], BATON_OUTPUT=str(file))
    printed = bytearray()

    def keep(chunk: bytes) -> None:
        if len(printed) <= MAX_OUTPUT_BYTES:
            printed.extend(chunk)

    status = await _run_script(site, lease["command"], env, lease.get("confine", {}), keep)
    result = Result(outcome="success")
    try:
        result["outputs"] = _outputs(file, printed, declared="output" in lease)
    except ValueError as error:
        if "output" in lease or error.args == (_TOO_LARGE,):
            result["failure"] = failure(Code.INVALID_OUTPUT, f"The command succeeded, but {error}.")
        else:
            site.output.line(f"baton: the step has no outputs, since {error}")
    if status:
        result["failure"] = failure(Code.COMMAND_FAILED, f"The command {_ending(status)}.")
    if cause := result.get("failure"):
        cause["message"] += _withheld_hint(lease["command"], env, "`requires.env`")
        result["outcome"] = "failed"
    return result


async def run_setup(site: Site, setup: SetupSpec) -> Failure | None:
    lease = site.task.lease
    guarded = [*lease["envScope"]["provide"], *lease["envScope"]["withhold"]]
    env = site.environment(EnvScope(provide=setup["env"], withhold=guarded))
    # Setup fetches dependencies, so only the machine's own ceiling takes the network from it.
    confine = lease.get("confine", {}).copy()
    if site.bench.project.machine.allow_network:
        confine.pop("network", None)
    site.output.line(f"baton: setup: {setup['command'].strip()}")
    status = await _run_script(site, setup["command"], env, confine, lambda _: None)
    if not status:
        return None
    hint = _withheld_hint(setup["command"], env, "`setup.requires.env`")
    return failure(Code.SETUP_FAILED, f"Setup {_ending(status)}.{hint}")


async def _run_script(
    site: Site, script: str, env: StepEnvironment, confine: Confinement, also_stdout: Sink
) -> int:
    # The step's own `env` may set PATH, which must not choose the shell.
    command = Command(shell(script, site.bench.project.env), site.path, env.variables)
    async with site.runner(confine) as run:
        with site.output.of_process() as (stdout, stderr):

            def on_stdout(chunk: bytes) -> None:
                also_stdout(chunk)
                stdout(chunk)

            status = await run(command, on_stdout, stderr)
    if status in _STOP_STATUSES:
        await asyncio.sleep(_OWN_SIGNAL_GRACE)
    return status


def _outputs(file: Path, printed: bytearray, *, declared: bool) -> Json:
    """Raises ValueError, with the end of a sentence."""
    try:
        with open_regular(file) as opened:
            written = opened.read(MAX_OUTPUT_BYTES + 1)
    except FileNotFoundError:
        written = b""
    except (OSError, ValueError):
        raise ValueError("$BATON_OUTPUT is not a plain file that can be read") from None
    data = written if written.strip() else printed
    from_file = data is written
    if len(data) > MAX_OUTPUT_BYTES:
        if from_file or declared:
            raise ValueError(_TOO_LARGE)
        return None
    try:
        return parse_json(data.decode()) if data or declared else None
    except ValueError as error:
        if from_file:
            raise ValueError(f"$BATON_OUTPUT does not hold one JSON value: {error}") from None
        if declared:
            raise ValueError(
                "it declares `output`, and neither wrote JSON to $BATON_OUTPUT nor printed one "
                f"JSON value and nothing else ({error})"
            ) from None
        return None


def _ending(status: int) -> str:
    return f"exited with status {status}" if status > 0 else f"was killed by signal {-status}"


def _withheld_hint(script: str, env: StepEnvironment, key: str) -> str:
    names = ", ".join(withheld_named_in(script, env.withheld))
    hint = f" It names {names}, which Baton withheld; list what it needs under {key}."
    return hint if names else ""
