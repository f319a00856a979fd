"""Runs a command step, or a worktree's setup command."""

import re
from functools import partial

from providers.registry import PROVIDERS
from runner.driver.steps.command_outputs import OutputsTooLargeError, check_fields, read_outputs
from runner.driver.steps.commit_retry import failed
from runner.driver.steps.environment import SandboxAccess, StepContext
from runner.engine.messages import Confinement, EnvScope, Failure, SetupSpec, StepResult
from runner.engine.reports import MAX_OUTPUT_BYTES
from runner.engine.run import Run
from runner.engine.transitions import failure
from runner.errors import Code
from runner.language.shell_syntax import scan_script
from runner.language.types import parse_type
from runner.process.shell import describe_exit, shell
from runner.process.supervise import Command, Sink
from runner.secrets.withholding import (
    StepEnvironment,
    private_variables,
    proxy_variables,
    withheld_named_in,
)

# The names that Baton 1.0 withheld from commands. It passed all other credentials on.
_WITHHELD = r"(?i)(^|[^a-z])(token|secret|passw(or)?d|passphrase|credentials)([^a-z]|$)|_(key|pat)$"


def is_format_1(run: Run) -> bool:
    """Return whether Baton 1.0 stored the run. Its commands are pinned, so they keep old rules."""
    return run.header["format"] == 1


async def run_command(context: StepContext) -> StepResult:
    lease = context.task.lease
    env = _environment(context, lease["envScope"])
    file = context.scratch / f"{lease['attempt']}.json"
    env.variables.update(lease["env"], BATON_OUTPUT=str(file))
    if withheld_error := check_withheld(context, "The command", lease["command"], env, "requires"):
        return failed(withheld_error)
    printed = bytearray()

    def capture(chunk: bytes) -> None:
        if len(printed) <= MAX_OUTPUT_BYTES:
            printed.extend(chunk)

    await context.host.services.stop(lease["step"])  # an earlier pass's would hold its port
    command = _with_leftovers(context, _command(context, lease["command"], env))
    status = await _run_script(context, command, env, lease.get("confine", {}), capture)
    result = StepResult(outcome="success")
    declared = parse_type(lease["output"]) if "output" in lease else None
    node = context.run.nodes[lease["step"], lease["pass"]]
    is_lenient = not declared and is_format_1(context.run)
    try:
        outputs = read_outputs(file, printed, declared, are_read=node.are_outputs_read)
        if not (declared or is_lenient):
            check_fields(node.fields_read, outputs, printed)
        result["outputs"] = outputs
    except ValueError as error:
        if is_lenient and not isinstance(error, OutputsTooLargeError):
            context.output.line(f"baton: the step has no outputs, since {error}")
        else:
            result["failure"] = failure(Code.INVALID_OUTPUT, f"The command succeeded, but {error}.")
    if status:
        result["failure"] = failure(
            Code.COMMAND_FAILED, f"The command {_describe_exit(context, status)}."
        )
    if cause := result.get("failure"):
        cause["message"] += _withheld_hint(context, lease["command"], env, "requires.env")
        result["outcome"] = "failed"
    return result


async def run_setup(context: StepContext, setup: SetupSpec) -> Failure | None:
    lease = context.task.lease
    step_secrets = [*lease["envScope"]["provide"], *lease["envScope"]["withhold"]]
    env = _environment(context, EnvScope(provide=setup["env"], withhold=step_secrets))
    if withheld_error := check_withheld(context, "Setup", setup["command"], env, "setup.requires"):
        return withheld_error
    # Setup fetches dependencies, so it keeps the network unless the machine's config forbids it.
    confine = lease.get("confine", {}).copy()
    if context.machine.allow_network:
        confine.pop("network", None)
    context.output.line(f"baton: setup: {setup['command'].strip()}")
    status = await _run_script(context, _command(context, setup["command"], env), env, confine)
    if not status:
        return None
    hint = _withheld_hint(context, setup["command"], env, "setup.requires.env")
    what = f"Setup {_describe_exit(context, status)}. Its output is in the step's log."
    return failure(Code.SETUP_FAILED, f"{what}{hint}")


def check_withheld(
    context: StepContext, subject: str, script: str, env: StepEnvironment, field: str
) -> Failure | None:
    """Return a failure if the script uses a withheld variable, which would be silently empty.

    `field` is the workflow key under which `env` would provide the variable.
    """
    named = withheld_named_in(script, env.withheld.difference(env.variables))
    if not named or is_format_1(context.run):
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
    if not is_format_1(context.run):
        return context.environment(scope)
    undeclared = context.secrets.credentials - private_variables() - context.secrets.declared
    inherited = {name for name in undeclared if not re.search(_WITHHELD, name)}  # still masked
    return context.environment(scope, inherited.difference(scope["withhold"]))


def _command(context: StepContext, script: str, env: StepEnvironment) -> Command:
    # The step's own `env` may set PATH, which must not choose the shell.
    argv = shell(script, context.secrets.environ, pipefail=not is_format_1(context.run))
    return Command(argv, context.path, env.variables)


def _with_leftovers(context: StepContext, command: Command) -> Command:
    lease = context.task.lease
    is_confined = context.sandboxed or "network" in lease.get("confine", {})
    if why := context.host.services.why_not_kept(context.run, lease, is_confined):
        note = f"baton: Stopped the processes that this step left running. {why}"
        return command._replace(on_leftovers=partial(context.output.line, note))
    return command._replace(keep=partial(context.host.services.keep, lease["step"]))


async def _run_script(
    context: StepContext,
    command: Command,
    env: StepEnvironment,
    confine: Confinement,
    also_stdout: Sink | None = None,
) -> int:
    async with context.runner(confine, SandboxAccess(readable=env.secret_files)) as run:
        with context.output.of_process(also_stdout) as sinks:
            return await run(command, *sinks)


def _describe_exit(context: StepContext, status: int) -> str:
    """Describe the exit. Mention the sandbox, since a file that it hides just looks missing."""
    return describe_exit(status) + " in the sandbox" * context.sandboxed


def _withheld_hint(context: StepContext, script: str, env: StepEnvironment, field: str) -> str:
    withheld = env.withheld.difference(env.variables)
    # Programs read the proxy variables even if the script never names them.
    names = {
        *withheld_named_in(f"{script}\n{context.output.tail()}", withheld),
        *proxy_variables(withheld),
    }
    listed = ", ".join(sorted(names))
    hint = f" It may need {listed}, which Baton withheld; list what it needs under `{field}`."
    return hint if names else ""
