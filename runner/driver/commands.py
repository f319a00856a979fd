"""Running a command step, and a worktree's setup."""

from runner.driver.command_outputs import TOO_LARGE, check_fields, read_outputs
from runner.driver.format1 import has_old_commands, inherited_by_old_commands
from runner.driver.site import Reach, Site
from runner.engine.finish import failure
from runner.engine.messages import Confinement, EnvScope, Failure, SetupSpec
from runner.engine.reports import MAX_OUTPUT_BYTES
from runner.engine.requests import Result
from runner.errors import Code
from runner.language.types import parse_type
from runner.system.environment import StepEnvironment, proxies, withheld_named_in
from runner.system.process import Command, Sink
from runner.system.shell import ending, shell
from runner.system.shell_syntax import scan


async def run_command(site: Site) -> Result:
    lease = site.task.lease
    env = _environment(site, lease["envScope"])
    file = site.scratch / f"{lease['attempt']}.json"
    env.variables.update(lease["env"], BATON_OUTPUT=str(file))
    if fault := uses_withheld(site, "The command", lease["command"], env, "requires"):
        return Result(outcome="failed", failure=fault)
    printed = bytearray()

    def keep(chunk: bytes) -> None:
        if len(printed) <= MAX_OUTPUT_BYTES:
            printed.extend(chunk)

    status = await _run_script(site, lease["command"], env, lease.get("confine", {}), keep)
    result = Result(outcome="success")
    declared = parse_type(lease["output"]) if "output" in lease else None
    node = site.bench.run.nodes[lease["step"], lease["pass"]]
    try:
        outputs = read_outputs(file, printed, declared, are_read=node.are_outputs_read)
        if not (declared or has_old_commands(site.bench.run)):
            check_fields(node.fields_read, outputs, printed)
        result["outputs"] = outputs
    except ValueError as error:
        if has_old_commands(site.bench.run) and not declared and error.args != (TOO_LARGE,):
            site.output.line(f"baton: the step has no outputs, since {error}")
        else:
            result["failure"] = failure(Code.INVALID_OUTPUT, f"The command succeeded, but {error}.")
    if status:
        result["failure"] = failure(Code.COMMAND_FAILED, f"The command {_ending(site, status)}.")
    if cause := result.get("failure"):
        cause["message"] += _withheld_hint(site, lease["command"], env, "requires.env")
        result["outcome"] = "failed"
    return result


async def run_setup(site: Site, setup: SetupSpec) -> Failure | None:
    lease = site.task.lease
    guarded = [*lease["envScope"]["provide"], *lease["envScope"]["withhold"]]
    env = _environment(site, EnvScope(provide=setup["env"], withhold=guarded))
    if fault := uses_withheld(site, "Setup", setup["command"], env, "setup.requires"):
        return fault
    # Setup fetches dependencies, so only the machine's own ceiling takes the network from it.
    confine = lease.get("confine", {}).copy()
    if site.bench.project.machine.allow_network:
        confine.pop("network", None)
    site.output.line(f"baton: setup: {setup['command'].strip()}")
    status = await _run_script(site, setup["command"], env, confine)
    if not status:
        return None
    hint = _withheld_hint(site, setup["command"], env, "setup.requires.env")
    return failure(Code.SETUP_FAILED, f"Setup {_ending(site, status)}.{hint}")


def uses_withheld(
    site: Site, subject: str, script: str, env: StepEnvironment, field: str
) -> Failure | None:
    """The failure of a script that would run with a variable silently empty.

    `field` is the one whose `env` provides keys to it.
    """
    named = withheld_named_in(script, env.withheld.difference(env.variables))
    if not named or has_old_commands(site.bench.run):
        return None
    if not (used := sorted(scan(script).needs.intersection(named))):
        return None
    message = (
        f"{subject} uses {', '.join(used)}, which Baton withheld, so it was not run. "
        f"Add `env: [{', '.join(used)}]` under `{field}`, or write ${{{used[0]}:-}} if it may be "
        "empty."
    )
    if "GITHUB_OUTPUT" in used:
        message += " A step's own outputs go to $BATON_OUTPUT, as JSON."
    return failure(Code.MISSING_ENV, message)


def _environment(site: Site, scope: EnvScope) -> StepEnvironment:
    keys = site.bench.keys
    if not has_old_commands(site.bench.run):
        return site.environment(scope)
    inherited = inherited_by_old_commands(keys).difference(keys.declared, scope["withhold"])
    return site.environment(scope, inherited)


async def _run_script(
    site: Site,
    script: str,
    env: StepEnvironment,
    confine: Confinement,
    also_stdout: Sink | None = None,
) -> int:
    # The step's own `env` may set PATH, which must not choose the shell.
    argv = shell(script, site.bench.project.env, pipefail=not has_old_commands(site.bench.run))
    async with site.runner(confine, Reach(readable=env.key_files)) as run:
        with site.output.of_process(also_stdout) as sinks:
            return await run(Command(argv, site.path, env.variables), *sinks)


def _ending(site: Site, status: int) -> str:
    """A file that the sandbox hides looks like any missing file, so name the sandbox."""
    return ending(status) + " in the sandbox" * site.sandboxed


def _withheld_hint(site: Site, script: str, env: StepEnvironment, field: str) -> str:
    withheld = env.withheld.difference(env.variables)
    # Programs use a proxy without naming it.
    names = {*withheld_named_in(f"{script}\n{site.output.tail()}", withheld), *proxies(withheld)}
    listed = ", ".join(sorted(names))
    hint = f" It may need {listed}, which Baton withheld; list what it needs under `{field}`."
    return hint if names else ""
