"""Running a command step, and a worktree's setup."""

from providers.registry import PROVIDERS
from runner.driver.steps.command_outputs import OutputsTooLargeError, check_fields, read_outputs
from runner.driver.steps.format1 import has_old_commands, inherited_by_old_commands
from runner.driver.steps.step_context import SandboxAccess, StepContext
from runner.engine.messages import Confinement, EnvScope, Failure, SetupSpec, StepResult
from runner.engine.reports import MAX_OUTPUT_BYTES
from runner.engine.transitions import failure
from runner.errors import Code
from runner.language.types import parse_type
from runner.process.shell import describe_exit, shell
from runner.process.shell_syntax import scan_script
from runner.process.spawn import Command, Sink
from runner.secrets.environment import StepEnvironment, proxy_variables, withheld_named_in


async def run_command(context: StepContext) -> StepResult:
    lease = context.task.lease
    env = _environment(context, lease["envScope"])
    file = context.scratch / f"{lease['attempt']}.json"
    env.variables.update(lease["env"], BATON_OUTPUT=str(file))
    if refusal := uses_withheld(context, "The command", lease["command"], env, "requires"):
        return StepResult(outcome="failed", failure=refusal)
    printed = bytearray()

    def keep(chunk: bytes) -> None:
        if len(printed) <= MAX_OUTPUT_BYTES:
            printed.extend(chunk)

    status = await _run_script(context, lease["command"], env, lease.get("confine", {}), keep)
    result = StepResult(outcome="success")
    declared = parse_type(lease["output"]) if "output" in lease else None
    node = context.run.nodes[lease["step"], lease["pass"]]
    is_lenient = not declared and has_old_commands(context.run)
    try:
        outputs = read_outputs(file, printed, declared, are_read=node.are_outputs_read)
        if not (declared or has_old_commands(context.run)):
            check_fields(node.fields_read, outputs, printed)
        result["outputs"] = outputs
    except ValueError as error:
        if is_lenient and not isinstance(error, OutputsTooLargeError):
            context.output.line(f"baton: the step has no outputs, since {error}")
        else:
            result["failure"] = failure(Code.INVALID_OUTPUT, f"The command succeeded, but {error}.")
    if status:
        result["failure"] = failure(Code.COMMAND_FAILED, f"The command {_ending(context, status)}.")
    if cause := result.get("failure"):
        cause["message"] += _withheld_hint(context, lease["command"], env, "requires.env")
        result["outcome"] = "failed"
    return result


async def run_setup(context: StepContext, setup: SetupSpec) -> Failure | None:
    lease = context.task.lease
    guarded = [*lease["envScope"]["provide"], *lease["envScope"]["withhold"]]
    env = _environment(context, EnvScope(provide=setup["env"], withhold=guarded))
    if refusal := uses_withheld(context, "Setup", setup["command"], env, "setup.requires"):
        return refusal
    # Setup fetches dependencies, so only the machine's own ceiling takes the network from it.
    confine = lease.get("confine", {}).copy()
    if context.machine.allow_network:
        confine.pop("network", None)
    context.output.line(f"baton: setup: {setup['command'].strip()}")
    status = await _run_script(context, setup["command"], env, confine)
    if not status:
        return None
    hint = _withheld_hint(context, setup["command"], env, "setup.requires.env")
    return failure(Code.SETUP_FAILED, f"Setup {_ending(context, status)}.{hint}")


def uses_withheld(
    context: StepContext, subject: str, script: str, env: StepEnvironment, field: str
) -> Failure | None:
    """The failure of a script that would run with a variable silently empty.

    `field` is the one whose `env` provides secrets to it.
    """
    named = withheld_named_in(script, env.withheld.difference(env.variables))
    if not named or has_old_commands(context.run):
        return None
    if not (used := sorted(scan_script(script).needs.intersection(named))):
        return None
    message = (
        f"{subject} uses {', '.join(used)}, which Baton withheld, so it was not run. "
        f"Add `env: [{', '.join(used)}]` under `{field}`, or write ${{{used[0]}:-}} if it may be "
        "empty."
    )
    if any(provider.output_variable in used for provider in PROVIDERS.values()):
        message += " A step's own outputs go to $BATON_OUTPUT, as JSON."
    return failure(Code.MISSING_ENV, message)


def _environment(context: StepContext, scope: EnvScope) -> StepEnvironment:
    if not has_old_commands(context.run):
        return context.environment(scope)
    inherited = inherited_by_old_commands(context.secrets) - context.secrets.declared
    return context.environment(scope, inherited.difference(scope["withhold"]))


async def _run_script(
    context: StepContext,
    script: str,
    env: StepEnvironment,
    confine: Confinement,
    also_stdout: Sink | None = None,
) -> int:
    # The step's own `env` may set PATH, which must not choose the shell.
    argv = shell(script, context.secrets.environ, pipefail=not has_old_commands(context.run))
    async with context.runner(confine, SandboxAccess(readable=env.secret_files)) as run:
        with context.output.of_process(also_stdout) as sinks:
            return await run(Command(argv, context.path, env.variables), *sinks)


def _ending(context: StepContext, status: int) -> str:
    """A file that the sandbox hides looks like any missing file, so name the sandbox."""
    return describe_exit(status) + " in the sandbox" * context.sandboxed


def _withheld_hint(context: StepContext, script: str, env: StepEnvironment, field: str) -> str:
    withheld = env.withheld.difference(env.variables)
    # Programs use a proxy without naming it.
    names = {
        *withheld_named_in(f"{script}\n{context.output.tail()}", withheld),
        *proxy_variables(withheld),
    }
    listed = ", ".join(sorted(names))
    hint = f" It may need {listed}, which Baton withheld; list what it needs under `{field}`."
    return hint if names else ""
